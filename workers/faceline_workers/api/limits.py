"""Limits on request size and concurrency."""

import math
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from faceline.endpoints import ThreadPoolName

T = TypeVar("T")
MAX_JSON_BYTES = 32 * 2**20
"""Enough for a million face ids."""


class BodyLimitMiddleware:
    """Rejects a body by its Content-Length, or else as soon as the received bytes exceed the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_bytes = 0

        def check_size(size: int) -> None:
            limit, hint = scope.get("body_limit", (MAX_JSON_BYTES, "Send it in parts."))
            if size > limit:
                detail = f"The request exceeds the limit of {limit:,} bytes. {hint}"
                raise HTTPException(413, detail, {"Connection": "close"})

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            if scope["type"] == "http" and not received_bytes:
                check_size(int(Request(scope).headers.get("Content-Length", 0)))
            message = await receive()
            received_bytes += len(message.get("body", b""))
            check_size(received_bytes)
            return message

        await self._app(scope, receive_with_limit, send)


def apply_upload_limit(request: Request, max_bytes: float = math.inf, hint: str = "") -> None:
    """Replace the JSON limit by FACELINE_MAX_UPLOAD_BYTES, or by `max_bytes` if that is lower."""
    configured = request.app.state.settings.max_upload_bytes
    configured_limit = (configured, "Send fewer files at once, or raise FACELINE_MAX_UPLOAD_BYTES.")
    request.scope["body_limit"] = (max_bytes, hint) if max_bytes < configured else configured_limit


class ThreadPool:
    """Threads reserved for one type of request, so that other types cannot starve it."""

    def __init__(self, thread_count: int) -> None:
        self._limiter = CapacityLimiter(thread_count)

    async def run(self, function: Callable[[], T]) -> T:
        return await to_thread.run_sync(function, limiter=self._limiter)


THREAD_POOLS: dict[ThreadPoolName, ThreadPool] = {
    "default": ThreadPool(40),
    "identification": ThreadPool(8),
    "uploads": ThreadPool(16),
    "gallery": ThreadPool(16),
    "exports": ThreadPool(4),
    "previews": ThreadPool(2),
}
