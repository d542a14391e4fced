"""Services whose `@endpoint` methods are HTTP requests. Their other methods run unchanged."""

from collections.abc import Callable
from functools import cache, wraps
from pkgutil import resolve_name
from typing import Any
from urllib.parse import unquote

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from faceline.container import PUBLISHED_SERVICES
from faceline.endpoints import (
    BINARY,
    SOURCE_HEADER,
    Endpoint,
    Location,
    NamedBytes,
    list_endpoints,
    read_photo,
)
from faceline.errors import FacelineError, InvalidInputError
from faceline.remote.transport import HttpTransport, quote_segment
from faceline.remote.uploads import RemoteSubmissionService


class DirectAccessError(FacelineError, AttributeError):
    def __init__(self) -> None:
        super().__init__(
            "This operation needs direct access to the servers: run it where FACELINE_URL is not set."
        )


class RemoteServices:
    """The counterpart of `container.Services`. Each published service is imported and built on first use."""

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport
        self.submission = RemoteSubmissionService(self.uploads)

    def __getattr__(self, name: str) -> Any:
        if name not in PUBLISHED_SERVICES:
            raise DirectAccessError
        vars(self)[name] = service = self._create_service(resolve_name(PUBLISHED_SERVICES[name]))
        return service

    def _create_service(self, service_type: type) -> object:
        def get_dependency(service: object, attribute: str) -> Any:
            """A field that holds another service gets its remote form. A repository has none."""
            field_type = service_type.__annotations__.get(attribute)
            class_name = getattr(field_type, "__name__", field_type)
            names = (name for name, path in PUBLISHED_SERVICES.items() if path.endswith(f":{class_name}"))
            return self.submission if class_name == "SubmissionService" else getattr(self, next(names, ""))

        methods = {
            e.function.__name__: _create_method(e, self._transport) for e in list_endpoints(service_type)
        }
        namespace = {**methods, "__getattr__": get_dependency, "__repr__": object.__repr__}
        return object.__new__(type(f"Remote{service_type.__name__}", (service_type,), namespace))


def _create_method(endpoint: Endpoint, transport: HttpTransport) -> Callable[..., Any]:
    @wraps(endpoint.function)
    def call_endpoint(*args: Any, **kwargs: Any) -> Any:
        path, options = _encode_request(endpoint, endpoint.signature.bind(*args, **kwargs).arguments)
        response = transport.send_request(endpoint.method, path, **options)
        if endpoint.return_type is type(None):
            return None
        if endpoint.return_type is bytes:
            return response.content
        if endpoint.return_type == NamedBytes:
            return response.content, unquote(response.headers[SOURCE_HEADER])
        try:
            return _get_response_adapter(endpoint).validate_json(response.content)
        except ValidationError:
            raise FacelineError(
                f"{transport.url} did not answer as a Faceline server of this version."
            ) from None

    return call_endpoint


@cache
def _get_response_adapter(endpoint: Endpoint) -> TypeAdapter[Any]:
    return TypeAdapter(endpoint.return_type)


def _encode_request(endpoint: Endpoint, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the path and httpx's request options. Omitted arguments take the server's defaults."""
    path, options = endpoint.path, dict[str, Any]()
    query, body = dict[str, Any](), dict[str, Any]()
    for name, public_name, location, *_ in endpoint.parameters:
        if name not in arguments:
            continue
        value = arguments[name]
        if location == Location.PATH:
            path = path.replace(f"{{{public_name}}}", quote_segment(value))
        elif location == Location.PHOTO:
            data, filename = read_photo(value)
            options.setdefault("files", []).append(("file", (filename or "photo", data, BINARY)))
        elif location == Location.RAW_BODY:
            options |= {"content": value, "headers": {"Content-Type": BINARY}}
        elif location == Location.QUERY_MODEL:
            query |= _encode_value(name, value) or {}
        else:
            (body if location == Location.JSON else query)[public_name] = _encode_value(name, value)
    if endpoint.select_parameters(Location.JSON):
        options["json"] = body
    return path, options | {"params": {name: value for name, value in query.items() if value is not None}}


def _encode_value(name: str, value: object) -> Any:
    try:
        return to_jsonable_python(value, by_alias=True)
    except (PydanticSerializationError, UnicodeError) as error:
        raise InvalidInputError(f"The value of {name} cannot be sent: {error}") from None
