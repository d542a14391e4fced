"""Resolves a browser's cookie or sign-in link to a key id."""

import math
import time
from collections.abc import Container

import anyio
from fastapi import Request

from faceline.errors import OutageError
from faceline.services.sessions import SessionService
from faceline_workers.api.credentials import Credentials, TokenType
from faceline_workers.api.keys import MAX_CACHE_AGE_SECONDS
from faceline_workers.api.limits import ThreadPool

DIAGNOSTIC_PATHS = ("/", "/v1/health", "/v1/keys/current")
"""What the console needs, with its static files, to report that the store is down."""


class SessionAuthenticator:
    def __init__(self, credentials: Credentials, service: SessionService) -> None:
        self._credentials, self._service = credentials, service
        self._revoked_ids: Container[str] = ()
        self._read_at = -math.inf
        self._lock, self._thread_pool = anyio.Lock(), ThreadPool(1)

    def authenticate_link(self, text: str) -> str | None:
        token = self._credentials.verify_token(TokenType.LINK, text)
        return token.key_id if token else None

    async def authenticate_session(self, request: Request) -> str | None:
        if not (session := self._credentials.verify_session(request)):
            return None
        try:
            await self._refresh_revoked_ids()
        except OutageError:
            path = request.scope["path"]
            if path not in DIAGNOSTIC_PATHS and not path.startswith("/static/"):
                raise
        return None if session.id in self._revoked_ids else session.key_id

    async def revoke_session(self, request: Request) -> None:
        """Takes effect here at once, and on other API hosts within MAX_CACHE_AGE_SECONDS."""
        if session := self._credentials.verify_session(request):
            async with self._lock:
                await self._thread_pool.run(lambda: self._service.revoke_session(session.id, session.expiry))
                self._read_at = -math.inf

    async def _refresh_revoked_ids(self) -> None:
        min_read_at = time.monotonic() - MAX_CACHE_AGE_SECONDS
        if self._read_at < min_read_at:
            async with self._lock:  # Concurrent requests share one read.
                if self._read_at < min_read_at:
                    started_at = time.monotonic()
                    self._revoked_ids = await self._thread_pool.run(self._service.read_revoked_ids)
                    self._read_at = started_at
