"""Resolves a bearer token or a key id to a valid key."""

import hmac
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

import anyio
from pydantic import SecretStr

from faceline.access import ROOT_KEY, KeyInfo
from faceline.services.keys import compute_key_digest, parse_key_id
from faceline.storage.api_keys import StoredKey
from faceline_workers.api.limits import ThreadPool

MAX_CACHE_AGE_SECONDS = 2
"""Bounds the time for which a revoked key still works."""


class KeyAuthenticator:
    """The key table is read on demand, so an idle server makes no store requests."""

    def __init__(self, root_key: SecretStr, read_stored_keys: Callable[[], dict[str, StoredKey]]) -> None:
        self._root_key, self._read_stored_keys = root_key.get_secret_value().encode(), read_stored_keys
        self._keys: dict[str, StoredKey] = {}
        self._read_at = -math.inf
        self._lock, self._thread_pool = anyio.Lock(), ThreadPool(1)

    async def authenticate_token(self, token: str) -> KeyInfo | None:
        if hmac.compare_digest(token.encode("latin-1"), self._root_key):
            return ROOT_KEY
        stored = await self._find_stored_key(key_id) if (key_id := parse_key_id(token)) else None
        return (
            stored.info if stored and hmac.compare_digest(compute_key_digest(token), stored.digest) else None
        )

    async def get_key(self, key_id: str) -> KeyInfo | None:
        """Return the key with this id, unless it has expired or was revoked."""
        if key_id == ROOT_KEY.id:
            return ROOT_KEY
        stored = await self._find_stored_key(key_id)
        return stored.info if stored else None

    async def _find_stored_key(self, key_id: str) -> StoredKey | None:
        # An unknown id forces a read, so that a new key works at once on every host.
        min_read_at = time.monotonic() - (MAX_CACHE_AGE_SECONDS if key_id in self._keys else 0)
        if self._read_at < min_read_at:
            async with self._lock:  # Concurrent requests share one read.
                if self._read_at < min_read_at:
                    started_at = time.monotonic()
                    self._keys = await self._thread_pool.run(self._read_stored_keys)
                    self._read_at = started_at
        stored = self._keys.get(key_id)
        return None if stored and stored.info.expires and stored.info.expires <= datetime.now(UTC) else stored
