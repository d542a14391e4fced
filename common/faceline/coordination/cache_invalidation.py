"""Telling workers to drop their cached models, without their polling the object store."""

from contextlib import suppress
from dataclasses import dataclass

from faceline.coordination.heartbeats import Heartbeats
from faceline.errors import OutageError
from faceline.retry import poll_until
from faceline.storage.redis_client import RedisClient

KEY_NAME = "cache-epoch"
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 10


@dataclass
class CacheInvalidation:
    _redis: RedisClient
    _heartbeats: Heartbeats

    def get_epoch(self) -> int:
        with self._redis.translate_errors() as redis:
            return int(redis.get(self._redis.get_key(KEY_NAME)) or 0)

    def invalidate_worker_caches(self) -> None:
        """Wait for the live workers. One that is unavailable now empties its cache when it returns."""
        with self._redis.translate_errors() as redis:
            epoch = redis.incr(self._redis.get_key(KEY_NAME))
        with suppress(OutageError):
            poll_until(
                lambda: all(worker.epoch >= epoch for worker in self._heartbeats.get_cluster_state().workers),
                ACKNOWLEDGEMENT_TIMEOUT_SECONDS,
            )
