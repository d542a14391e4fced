"""Synchronous gallery searches over Redis. They bypass the batch queues, and store nothing."""

import secrets
from collections.abc import Callable

from faceline.arrays import Arrays, Floats
from faceline.base_model import DeferredModel
from faceline.coordination.heartbeats import format_missing_group_hint
from faceline.coordination.messages import ShardGroup
from faceline.errors import OutageError
from faceline.storage.array_codec import read_arrays, read_header, serialize_arrays
from faceline.storage.redis_client import RedisClient

POP_TIMEOUT_SECONDS = 8
MAX_POP_COUNT = 4
"""A worker's first search may have to load its shards."""


class SearchRequest(DeferredModel):
    collection: str
    model: str
    epoch: int
    reply_to: str


class SearchRpc:
    def __init__(self, redis: RedisClient, collection: str) -> None:
        self._redis, self._collection = redis, collection

    def request_search(self, group_count: int, model: str, epoch: int, features: Floats) -> list[Arrays]:
        """Return every shard group's nearest people."""
        reply_keys = {
            group: self._redis.get_key("reply", secrets.token_hex(8))
            for group in ShardGroup.list_groups(group_count)
        }
        for group, reply_to in reply_keys.items():
            request = SearchRequest(collection=self._collection, model=model, epoch=epoch, reply_to=reply_to)
            header = request.model_dump_json().encode()
            self._push_item(self._get_queue_key(group), serialize_arrays({"features": features}, header))
        return [self._wait_for_reply(group, reply_to) for group, reply_to in reply_keys.items()]

    def serve_request(self, group: ShardGroup, search: Callable[[SearchRequest, Floats], Arrays]) -> None:
        with self._redis.translate_errors() as redis:
            item = redis.blpop([self._get_queue_key(group)], POP_TIMEOUT_SECONDS)
        if item:
            request = SearchRequest.model_validate_json(read_header(item[1]))
            matches = search(request, read_arrays(item[1])["features"])
            self._push_item(request.reply_to, serialize_arrays(matches))

    def _push_item(self, key: str, item: bytes) -> None:
        with self._redis.translate_errors() as redis, redis.pipeline() as pipeline:
            pipeline.rpush(key, item).expire(key, POP_TIMEOUT_SECONDS * MAX_POP_COUNT).execute()

    def _wait_for_reply(self, group: ShardGroup, key: str) -> Arrays:
        with self._redis.translate_errors() as redis:
            for _ in range(MAX_POP_COUNT):
                if reply := redis.blpop([key], POP_TIMEOUT_SECONDS):
                    return read_arrays(reply[1])
        raise OutageError(f"no answer from {format_missing_group_hint(group)}")

    def _get_queue_key(self, group: ShardGroup) -> str:
        return self._redis.get_key("lookup", group)
