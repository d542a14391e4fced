"""Which inbox objects have been ingested: an index in Redis of the inbox's manifests."""

from typing import NamedTuple

from faceline.errors import OutageError
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import INBOX
from faceline.storage.redis_client import RedisClient

# The manifest count shares a hash with the object keys, so that a wipe cannot leave one without the other.
COUNT_FIELD = "count"
APPEND_SCRIPT = """
if (redis.call('HGET', KEYS[1], 'count') or '0') ~= ARGV[1] then return end
for i = 2, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('HSET', KEYS[1], 'count', ARGV[1] + 1)
"""


class IndexEntry(NamedTuple):
    batch_index: int
    file_index: int
    etag: str


class InboxIndex:
    def __init__(self, redis: RedisClient, jobs: JobRepository) -> None:
        self._redis, self._jobs, self._key = redis, jobs, redis.get_key("inbox", "seen")

    def get_entries(self, keys: list[str], batch_count: int) -> list[IndexEntry | None]:
        """Return each key's latest entry in the inbox's first `batch_count` manifests."""
        while True:
            with self._redis.translate_errors() as redis:
                indexed_count, *values = redis.hmget(self._key, [COUNT_FIELD, *keys])
            if int(indexed_count or 0) >= batch_count:
                return [_parse_entry(value) if value else None for value in values]
            for batch_index in range(int(indexed_count or 0), batch_count):
                self._index_manifest(batch_index)

    def _index_manifest(self, batch_index: int) -> None:
        if (manifest := self._jobs.find_manifest(INBOX, batch_index)) is None:
            raise OutageError(f"manifest {batch_index} of the inbox is missing from the store")
        pairs = ((entry.key, f"{batch_index} {i} {entry.etag}") for i, entry in enumerate(manifest.entries))
        with self._redis.translate_errors() as redis:
            redis.eval(APPEND_SCRIPT, 1, self._key, batch_index, *(item for pair in pairs for item in pair))


def _parse_entry(value: bytes) -> IndexEntry:
    batch_index, file_index, etag = value.decode().split(" ", 2)
    return IndexEntry(int(batch_index), int(file_index), etag)
