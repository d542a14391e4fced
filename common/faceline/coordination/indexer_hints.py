"""Hints that wake the indexers. Without them an indexer finds the same changes in the store, later."""

from contextlib import suppress
from typing import NamedTuple

from faceline.errors import OutageError
from faceline.storage.redis_client import RedisClient

STREAM_NAME = "indexer-hints"
MAX_STREAM_LENGTH = 20_000
HINTS_PER_READ = 1000
ERROR_TTL_SECONDS = 8
CLUSTERING_REQUEST = -2
"""The `batch_index` of a hint that asks for clustering without the usual delay."""
DELETION_NOTICE = -3
"""The `batch_index` of a hint that the collection was deleted."""


class IndexerHint(NamedTuple):
    """Without `job_id`, the collection's events or active version may have changed."""

    collection: str
    job_id: str = ""
    batch_index: int = -1


class IndexerHints:
    """A stream, because each catalog has its own indexer."""

    def __init__(self, redis: RedisClient, collection: str) -> None:
        self._redis, self._collection, self._key = redis, collection, redis.get_key(STREAM_NAME)

    def publish_hint(self, job_id: str = "", batch_index: int = -1, *, collection: str | None = None) -> None:
        collection = collection or self._collection
        fields = {"hint": f"{collection} {job_id} {batch_index}"}
        with suppress(OutageError), self._redis.translate_errors() as redis:
            position = redis.xadd(self._key, fields, maxlen=MAX_STREAM_LENGTH)
            if job_id:
                redis.hset(f"{self._key}:published", collection, position)

    def acknowledge_hints(self, lock_name: str, position: bytes) -> None:
        """Record that an indexer has applied this collection's hints up to `position`."""
        with self._redis.translate_errors() as redis:
            redis.hset(f"{self._key}:applied:{lock_name}", self._collection, position)

    def has_unapplied_hints(self, lock_name: str) -> bool:
        """Whether a job has changed in a way that the indexer's backlog does not show yet."""
        with self._redis.translate_errors() as redis:
            published, applied = (
                [*map(int, (redis.hget(f"{self._key}:{name}", self._collection) or b"0").split(b"-"))]
                for name in ("published", f"applied:{lock_name}")
            )
        return published > applied

    def get_last_position(self) -> bytes:
        with self._redis.translate_errors() as redis:
            return next((position for position, _ in redis.xrevrange(self._key, count=1)), b"0")

    def poll_hints(self, position: bytes, timeout_seconds: float) -> tuple[list[IndexerHint], bytes]:
        """Return the hints of all collections after `position`, and the position of the last."""
        with self._redis.translate_errors() as redis:
            block = round(timeout_seconds * 1000) or None
            streams = redis.xread({self._key: position}, count=HINTS_PER_READ, block=block)
        entries = streams[0][1] if streams else []
        values = (fields[b"hint"].decode().split(" ") for _, fields in entries)
        hints = [IndexerHint(collection, job_id, int(index)) for collection, job_id, index in values]
        return hints, entries[-1][0] if entries else position

    def is_indexer_running(self, lock_name: str) -> bool:
        return self._redis.is_locked(lock_name)

    def report_error(self, message: str) -> None:
        """Tell clients why this collection's indexer makes no progress."""
        with suppress(OutageError), self._redis.translate_errors() as redis:
            redis.set(self._redis.get_key("indexer-error", self._collection), message, ex=ERROR_TTL_SECONDS)

    def find_error(self) -> str | None:
        with self._redis.translate_errors() as redis:
            message = redis.get(self._redis.get_key("indexer-error", self._collection))
        return f"The indexer fails, and keeps trying: {message.decode()}" if message else None
