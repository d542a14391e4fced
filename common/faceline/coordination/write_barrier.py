"""The pause of all writers during the last passes of a backup."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from faceline.errors import FacelineError, OutageError
from faceline.storage.redis_client import RedisClient

BACKUP_LOCK = "backup"
CHECK_INTERVAL_SECONDS = 0.2


class WriteBarrier:
    def __init__(self, redis: RedisClient) -> None:
        self._redis, self._checked_at = redis, float("-inf")

    @contextmanager
    def pause_writers(self) -> Iterator[None]:
        """The pause ends by itself if this process dies."""
        with self._redis.hold_lock(BACKUP_LOCK):
            time.sleep(CHECK_INTERVAL_SECONDS)
            yield

    def wait_until_open(self) -> None:
        if time.monotonic() < self._checked_at + CHECK_INTERVAL_SECONDS:
            return
        with suppress(OutageError, FacelineError):  # A write never fails because of Redis.
            while self._redis.is_locked(BACKUP_LOCK):
                time.sleep(CHECK_INTERVAL_SECONDS)
        self._checked_at = time.monotonic()
