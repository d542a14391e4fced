"""The ASGI application: routers and middleware."""

from pkgutil import resolve_name

from fastapi import APIRouter, FastAPI
from fastapi.routing import APIRoute

from faceline.client import Client
from faceline.container import PUBLISHED_SERVICES
from faceline.endpoints import list_endpoints
from faceline.errors import InvalidInputError
from faceline_workers import console
from faceline_workers.api import errors
from faceline_workers.api.authentication import AuthenticationMiddleware
from faceline_workers.api.clients import ClientPool
from faceline_workers.api.credentials import Credentials
from faceline_workers.api.endpoint_routes import add_endpoint_route
from faceline_workers.api.keys import KeyAuthenticator
from faceline_workers.api.limits import BodyLimitMiddleware
from faceline_workers.api.openapi import Application
from faceline_workers.api.routes import console as console_routes
from faceline_workers.api.routes import identification, jobs, monitoring, people, results, session, uploads
from faceline_workers.api.routing import create_router
from faceline_workers.api.sessions import SessionAuthenticator

HANDWRITTEN_ROUTERS = [
    jobs.router,
    uploads.router,
    results.router,
    identification.router,
    people.router,
    monitoring.router,
    console_routes.router,
]
"""A route in these replaces the generated route that has its operation id."""
TAGS_BY_SERVICE = {"identification": "instant", "explanation": "instant", "health": "monitoring"}
"""Client generators name their modules by tag, so these keep the released tags."""


def create_app(client: Client) -> FastAPI:
    if not (root_key := client.settings.api_key):
        raise InvalidInputError("The API does not start without a key: set FACELINE_API_KEY.")
    app = Application(exception_handlers=errors.EXCEPTION_HANDLERS)
    app.state.settings, app.state.clients = client.settings, ClientPool(client)
    app.state.credentials = credentials = Credentials(root_key)
    app.state.sessions = sessions = SessionAuthenticator(credentials, client.get_service("sessions"))
    app.state.authenticator = authenticator = KeyAuthenticator(root_key, client.keys.read_stored_keys)

    app.router.routes += list_api_routes()
    for router in (monitoring.public_router, session.router, console.router):
        app.include_router(router)

    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(AuthenticationMiddleware, sessions=sessions, authenticator=authenticator)
    return app


def list_api_routes() -> list[APIRoute]:
    """Return the routes that need a permission, with `/photos/count` before `/photos/{photo}`."""
    routers: list[APIRouter] = [*HANDWRITTEN_ROUTERS]
    handwritten_ids = {getattr(route, "name", "") for router in routers for route in router.routes}
    for service_name, service_path in PUBLISHED_SERVICES.items():
        routers.append(create_router(TAGS_BY_SERVICE.get(service_name, service_name)))
        for endpoint in list_endpoints(resolve_name(service_path)):
            if endpoint.operation_id not in handwritten_ids:
                add_endpoint_route(routers[-1], service_name, endpoint)
    routes = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]
    return sorted(routes, key=lambda route: [(part.startswith("{"), part) for part in route.path.split("/")])
