"""Leases: which dispatch of each batch is current, and which dispatches wait in a queue."""

import json
from collections.abc import Iterable

from pydantic import TypeAdapter

from faceline.coordination.messages import BatchMessage, JobMessage
from faceline.storage.redis_client import RedisClient

MESSAGE_ADAPTER: TypeAdapter[JobMessage] = TypeAdapter(BatchMessage | JobMessage)


class LeaseTable:
    def __init__(self, redis: RedisClient) -> None:
        self._redis, self._key = redis, redis.get_key("dispatches")

    def acquire_lease(self, message: JobMessage) -> None:
        with self._redis.translate_errors() as redis:
            redis.hset(self._key, message.lease_key, message.model_dump_json())

    def release_lease(self, message: JobMessage) -> None:
        with self._redis.translate_errors() as redis:
            redis.hdel(self._key, message.lease_key)

    def list_leases(self) -> list[JobMessage]:
        with self._redis.translate_errors() as redis:
            return [*map(MESSAGE_ADAPTER.validate_json, redis.hvals(self._key))]

    def is_lease_current(self, message: JobMessage) -> bool:
        with self._redis.translate_errors() as redis:
            lease = redis.hget(self._key, message.lease_key)
        return bool(lease) and json.loads(lease)["dispatch_id"] == message.dispatch_id

    def list_queued(self, queue_names: Iterable[str]) -> dict[str, list[str]]:
        """Return the dispatch keys that wait in each Celery queue. A task id is `dispatch_key#suffix`."""
        names = [*map(str, queue_names)]
        with self._redis.translate_errors() as redis, redis.pipeline() as pipeline:
            for name in names:
                pipeline.lrange(self._redis.get_key(name), 0, -1)
            return {
                name: [json.loads(item)["headers"]["id"].partition("#")[0] for item in items]
                for name, items in zip(names, pipeline.execute(), strict=True)
            }
