"""Which batch result has an analysis of a photo: the part of the catalog that workers need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from faceline.storage.redis_client import RedisClient

BatchKey = tuple[str, int]
"""A job id and a batch index."""


@dataclass
class AnalysisIndex:
    """A hash for each crop format. An entry may be stale, so its reader checks the result."""

    _redis: RedisClient

    def find_batches(self, crop_format: str, photo_keys: list[int]) -> set[BatchKey]:
        with self._redis.translate_errors() as redis:
            values = redis.hmget(self._redis.get_key("analyses", crop_format), photo_keys)
        pairs = (value.decode().split(" ") for value in set(values) if value)
        return {(job_id, int(batch_index)) for job_id, batch_index in pairs}

    def get_position(self, generation: str) -> int:
        """Return the last file id that this catalog generation has published; 0 after a loss of Redis."""
        with self._redis.translate_errors() as redis:
            return int(redis.hget(self._redis.get_key("analyses-position"), generation) or 0)

    def add_entries(
        self, entries: Iterable[tuple[str, int, BatchKey]], generation: str, position: int
    ) -> None:
        """Each entry is a crop format, a photo key and the batch that has the photo."""
        mappings: dict[str, dict[int, str]] = defaultdict(dict)
        for crop_format, photo_key, (job_id, batch_index) in entries:
            mappings[crop_format][photo_key] = f"{job_id} {batch_index}"
        with self._redis.translate_errors() as redis, redis.pipeline() as pipeline:
            for crop_format, mapping in mappings.items():
                pipeline.hset(self._redis.get_key("analyses", crop_format), mapping=mapping)
            pipeline.hset(self._redis.get_key("analyses-position"), generation, position)
            pipeline.execute()
