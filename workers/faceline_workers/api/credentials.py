"""The signed tokens that represent an API key in a browser."""

import hmac
import secrets
import time
from enum import IntEnum
from typing import NamedTuple

from fastapi import Request
from pydantic import SecretStr

from faceline.access import ROOT_KEY_ID

SESSION_PATH = "/session"
CSRF_HEADER = "X-Faceline-Proof"
CSRF_PARAMETER = "proof"
"""Carries the CSRF token in the URLs of images and downloads, which cannot set a header."""


class TokenType(IntEnum):
    """Each value is the token's lifetime in seconds."""

    LINK = 15 * 60
    SESSION = 7 * 24 * 3600


class Token(NamedTuple):
    expiry: int
    id: str
    key_id: str


class Credentials:
    """Every API replica accepts the tokens, and a new FACELINE_API_KEY invalidates them all."""

    def __init__(self, key: SecretStr) -> None:
        self._key = key.get_secret_value().encode()
        # Browsers share cookies among a host's ports, so each stack needs its own cookie name.
        self.cookie_name = f"faceline-{self._compute_signature('cookie')[:8]}"

    def create_token(self, token_type: TokenType, key_id: str = ROOT_KEY_ID) -> str:
        payload = f"{int(time.time()) + token_type}.{secrets.token_hex(8)}.{key_id}"
        return self._sign_payload(token_type, payload)

    def verify_token(self, token_type: TokenType, text: str) -> Token | None:
        payload = text.rpartition(".")[0]
        if not _compare_tokens(text, self._sign_payload(token_type, payload)):
            return None
        expiry, token_id, key_id = payload.split(".")
        return Token(int(expiry), token_id, key_id) if time.time() < int(expiry) else None

    def create_csrf_token(self, session_token: str) -> str:
        """Return the token that the console keeps in local storage, which other ports cannot read."""
        return self._compute_signature(f"proof {session_token}")

    def verify_session(self, request: Request) -> Token | None:
        """Return the request's session, without checking whether it was revoked.

        A browser sends the cookie to every port of the host, so alone it grants only the console's own files.
        """
        cookie, path = request.cookies.get(self.cookie_name, ""), request.scope["path"]
        is_read = request.method in ("GET", "HEAD")
        csrf_token = request.headers.get(CSRF_HEADER, "")
        if is_read and not csrf_token:
            csrf_token = request.query_params.get(CSRF_PARAMETER, "")
        is_console_file = is_read and (path == "/" or path.startswith("/static/"))
        if is_console_file or _compare_tokens(csrf_token, self.create_csrf_token(cookie)):
            return self.verify_token(TokenType.SESSION, cookie)
        return None

    def _sign_payload(self, token_type: TokenType, payload: str) -> str:
        return f"{payload}.{self._compute_signature(f'{token_type.name} {payload}')}"

    def _compute_signature(self, message: str) -> str:
        return hmac.new(self._key, message.encode(), "sha256").hexdigest()[:32]


def _compare_tokens(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(), expected.encode())
