"""Routes that declare a permission, and enforce it before any of the body is read."""

from collections.abc import Callable, Coroutine
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from anyio import to_thread
from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from faceline.access import ROLES_BY_PERMISSION, KeyInfo, Permission, Role
from faceline.client import Client
from faceline.endpoints import GLOBAL_PATHS, find_model_type
from faceline.errors import NotFoundError, PermissionDeniedError
from faceline.jobs.repository import JobNotFoundError
from faceline_workers.api.errors import ERROR_RESPONSES

CSRF_PARAMETER = "proof"
F = TypeVar("F", bound=Callable[..., Any])


def require(permission: Permission) -> Callable[[F], F]:
    """Declare the permission of a route function."""

    def declare_permission(function: F) -> F:
        vars(function)["permission"] = permission
        return function

    return declare_permission


def create_router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], responses=ERROR_RESPONSES, route_class=AuthorizedRoute)


class AuthorizedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if "permission" not in vars(endpoint):
            raise TypeError(f"The route {path} declares no permission: decorate its function with @require.")
        self.permission: Permission = vars(endpoint)["permission"]
        self.is_global = path.removeprefix("/v1").startswith(GLOBAL_PATHS)
        extra = {"x-permission": self.permission.value, "security": [{"HTTPBearer": []}]}
        options |= {
            "openapi_extra": extra | (options["openapi_extra"] or {}),
            "operation_id": options["name"],
        }
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_authorized_request(request: Request) -> Response:
            request.scope["path_params"] = {
                name: unquote(value) for name, value in request.path_params.items()
            }
            await self._authorize_request(request)
            if unknown := request.query_params.keys() - self._query_names - {CSRF_PARAMETER}:
                message = (
                    f"unknown parameter; this route takes {', '.join(sorted(self._query_names)) or 'none'}"
                )
                raise RequestValidationError(
                    [{"loc": ("query", name), "msg": message} for name in sorted(unknown)]
                )
            return await handle_request(request)

        return handle_authorized_request

    async def _authorize_request(self, request: Request) -> None:
        key: KeyInfo = request.state.key
        if not key.has_permission(self.permission):
            roles = " or ".join(role for role in Role if role in ROLES_BY_PERMISSION[self.permission])
            scope = ", not limited to a collection" if self.permission == Permission.SYSTEM else ""
            raise PermissionDeniedError(
                f"This needs a key with the role {roles}{scope}; this key's role is {key.role}."
            )
        if not key.can_use_collection(request.state.collection):
            raise PermissionDeniedError(f"This key is limited to the collection {key.collection!r}.")
        collection = None if self.is_global else request.state.collection
        request.state.client = client = await request.app.state.clients.get_client(collection)
        if key.role == Role.SUBMIT:
            await to_thread.run_sync(partial(_require_job_owner, client, key, **request.path_params))

    @cached_property
    def _query_names(self) -> set[str]:
        """A route that parses its own form also accepts the form's scalar fields in the query."""
        names = set()
        for parameter in self.dependant.query_params:
            model = find_model_type(parameter.field_info.annotation)
            fields = model.model_fields if model else {parameter.name: parameter.field_info}
            names |= {field.alias or name for name, field in fields.items()}
        for content in (self.openapi_extra or {}).get("requestBody", {}).get("content", {}).values():
            properties = content["schema"].get("properties", {}).items()
            names |= {name for name, schema in properties if "items" not in schema and "format" not in schema}
        return names


def _require_job_owner(client: Client, key: KeyInfo, job: str = "", face: str = "", **_: str) -> None:
    """Another key's job gives the same error as one that does not exist."""
    try:
        if (job_id := job or face.partition(".")[0]) and not key.can_read_job(
            client.jobs.status(job_id).owner
        ):
            raise JobNotFoundError(job_id)
    except NotFoundError:
        if face:
            raise NotFoundError(f"There is no face {face!r}.") from None
        raise


async def _get_client(request: Request) -> Client:
    client: Client = request.state.client
    return client


CollectionClient = Annotated[Client, Depends(_get_client)]
