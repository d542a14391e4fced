"""`@endpoint` publishes a service method over HTTP.

The API server derives a route from the method's signature, and the HTTP client derives the matching request.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from faceline.access import Permission
from faceline.errors import InvalidInputError
from faceline.media.limits import MAX_FILE_BYTES
from faceline.retry import retry_on_outage
from faceline.schemas import Page

JPEG = "image/jpeg"
BINARY = "application/octet-stream"
SOURCE_HEADER = "X-Faceline-Source"
"""Carries the percent-encoded name of a `NamedBytes` response."""
GLOBAL_PATHS = ("/keys", "/collections")
"""Routes under these paths belong to no collection."""
MAX_RAW_BODY_BYTES = MAX_FILE_BYTES + 2**20
PLACEHOLDER = re.compile(r"{(\w+)}")

NamedBytes = tuple[bytes, str]
"""A file's bytes and its name."""
Photo = str | Path | bytes | NamedBytes
"""A path, a file's bytes, or its bytes and its name."""
ThreadPoolName = Literal["default", "identification", "uploads", "gallery", "exports", "previews"]
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Location(Enum):
    PATH = auto()
    QUERY = auto()
    QUERY_MODEL = auto()
    """A model whose fields are query parameters."""
    JSON = auto()
    PHOTO = auto()
    RAW_BODY = auto()


class Parameter(NamedTuple):
    name: str
    public_name: str
    location: Location
    annotation: Any
    default: Any
    """An ellipsis if the parameter is required."""


@dataclass(frozen=True, eq=False)
class Endpoint:
    function: Callable[..., Any]
    method: str
    path: str
    permission: Permission
    operation_id: str
    status_code: int | None
    media_type: str
    thread_pool: ThreadPoolName
    sort_key: Callable[[Any], tuple[Any, ...]] | None
    get_cursor: Callable[[Any], str] | None
    body_name: str | None
    max_body_bytes: int

    @cached_property
    def _type_hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @property
    def return_type(self) -> Any:
        return self._type_hints["return"]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def parameters(self) -> list[Parameter]:
        _, *declared = self.signature.parameters.values()
        annotations = [self._type_hints[parameter.name] for parameter in declared]
        has_json_body = self.method not in ("GET", "DELETE") and not any(
            a in (Photo, bytes) for a in annotations
        )
        placeholders, parameters = PLACEHOLDER.findall(self.path), []
        for parameter, annotation in zip(declared, annotations, strict=True):
            public_name = FieldInfo.from_annotation(annotation).alias or parameter.name
            if placeholders:
                location, public_name = Location.PATH, placeholders.pop(0)
            elif annotation in (Photo, bytes):
                location = Location.RAW_BODY if annotation is bytes else Location.PHOTO
            elif has_json_body:
                location = Location.JSON
            else:
                location = Location.QUERY_MODEL if find_model_type(annotation) else Location.QUERY
            default = ... if parameter.default is parameter.empty else parameter.default
            parameters.append(Parameter(parameter.name, public_name, location, annotation, default))
        return parameters

    def select_parameters(self, *locations: Location) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.location in locations]


def endpoint(
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
    path: str,
    permission: Permission,
    operation_id: str,
    *,
    status_code: int | None = None,
    media_type: str = BINARY,
    thread_pool: ThreadPoolName = "default",
    sort_key: Callable[[Any], tuple[Any, ...]] | None = None,
    get_cursor: Callable[[Any], str] | None = None,
    body_name: str | None = None,
    max_body_bytes: int = MAX_RAW_BODY_BYTES,
) -> Callable[[F], F]:
    """Declare the decorated method's route. Direct calls to the method are unaffected.

    The placeholders in `path` bind to the leading parameters, in order. `media_type` describes `bytes`.
    `sort_key` orders and pages a returned list. `body_name` names the JSON body's schema.
    A method that pages a bare list itself, by `after` and `limit`, gives `get_cursor` for an item.
    A `bytes` parameter is the raw request body, of at most `max_body_bytes`.
    """

    def declare_endpoint(function: F) -> F:
        options = (status_code, media_type, thread_pool, sort_key, get_cursor, body_name, max_body_bytes)
        vars(function)["endpoint"] = Endpoint(function, method, path, permission, operation_id, *options)
        return function

    return declare_endpoint


def list_endpoints(service_type: type) -> list[Endpoint]:
    members = (member for base in service_type.__mro__ for member in vars(base).values())
    return [
        vars(member)["endpoint"]
        for member in members
        if inspect.isfunction(member) and "endpoint" in vars(member)
    ]


def find_model_type(annotation: Any) -> type[BaseModel] | None:
    """Return `Model` for the annotations `Model` and `Model | None`."""
    candidates = (annotation, *getattr(annotation, "__args__", ()))
    return next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), None)


def iterate_pages(get_page: Callable[..., Page[T]]) -> Iterator[T]:
    """Yield the items of every page. An invalid request raises at once, not during iteration."""

    def iterate_items(page: Page[T]) -> Iterator[T]:
        yield from page.items
        while page.next is not None:
            page = retry_on_outage(partial(get_page, after=page.next))
            yield from page.items

    return iterate_items(get_page(after=None))


def read_photo(photo: Photo) -> NamedBytes:
    if isinstance(photo, tuple):
        return photo
    if isinstance(photo, bytes):
        return photo, "photo"
    path = Path(photo)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes for one file.")
        return path.read_bytes(), path.name.encode(errors="backslashreplace").decode()
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}.") from None
