"""Authentication from the headers alone, before routing and before any of the body is read."""

import re
from urllib.parse import unquote

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from faceline.access import KeyInfo, acting_key
from faceline.endpoints import GLOBAL_PATHS
from faceline.errors import AuthenticationError, FacelineError, OutageError
from faceline_workers import console
from faceline_workers.api.credentials import SESSION_PATH
from faceline_workers.api.errors import convert_error
from faceline_workers.api.keys import KeyAuthenticator
from faceline_workers.api.sessions import SessionAuthenticator

LIVENESS_PATH = "/healthz"
COLLECTION_PATH = re.compile(r"/v1/collections/([^/]+)(/.+)")
INVALID_KEY_MESSAGE = (
    "The API key is missing, wrong, expired or revoked. Send it as `Authorization: Bearer KEY`."
)
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": console.POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class AuthenticationMiddleware:
    """Sets `request.state.key`, and moves a `/v1/collections/NAME` prefix to `request.state.collection`."""

    def __init__(self, app: ASGIApp, sessions: SessionAuthenticator, authenticator: KeyAuthenticator) -> None:
        self._app, self._sessions, self._authenticator = app, sessions, authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # Routes are matched before decoding, or the %2F in a name would split its segment.
        scope["path"] = scope["raw_path"].decode(errors="replace")
        if scope["path"] == LIVENESS_PATH:
            return await self._app(scope, receive, send_with_headers)
        request = Request(scope)
        try:
            if not (key := await self._authenticate_request(request)):
                raise AuthenticationError(INVALID_KEY_MESSAGE)
        except (FacelineError, OutageError) as error:
            return await _create_rejection(request, error)(scope, receive, send_with_headers)
        request.state.key, request.state.collection = key, key.collection
        if (match := COLLECTION_PATH.fullmatch(scope["path"])) and not match[2].startswith(GLOBAL_PATHS):
            request.state.collection, scope["path"] = unquote(match[1]), f"/v1{match[2]}"
        token = acting_key.set(key)
        try:
            return await self._app(scope, receive, send_with_headers)
        finally:
            acting_key.reset(token)

    async def _authenticate_request(self, request: Request) -> KeyInfo | None:
        is_sign_in = (request.method, request.scope["path"]) == ("POST", SESSION_PATH)
        if "Authorization" in request.headers:
            scheme, _, token = request.headers["Authorization"].partition(" ")
            if scheme.lower() != "bearer":
                return None
            if key := await self._authenticator.authenticate_token(token.strip()):
                return key
            key_id = self._sessions.authenticate_link(token) if is_sign_in else None
        else:
            key_id = None if is_sign_in else await self._sessions.authenticate_session(request)
        return await self._authenticator.get_key(key_id) if key_id else None


async def reauthenticate_request(request: Request) -> None:
    """Raise if the key of a long-lived request has expired or was revoked since the request began."""
    if not await request.app.state.authenticator.get_key(request.state.key.id):
        raise AuthenticationError(INVALID_KEY_MESSAGE)


def _create_rejection(request: Request, error: Exception) -> Response:
    response = console.render_sign_in_page() if request.scope["path"] == "/" else convert_error(error)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
