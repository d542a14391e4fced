"""Hints that wake the reconciler. Without them it finds the same changes in the store, later."""

from contextlib import suppress

from faceline.base_model import DeferredModel
from faceline.collection_names import DEFAULT_COLLECTION, qualify_id
from faceline.coordination.indexer_hints import IndexerHints
from faceline.errors import OutageError
from faceline.jobs.counts import BatchCounts
from faceline.storage.redis_client import RedisClient

QUEUE_NAME = "job-events"
EVENT_BATCH_SIZE = 500


class JobEvent(DeferredModel):
    """Without `batch`, the job's document may have changed."""

    collection: str = DEFAULT_COLLECTION
    job_id: str
    batch: tuple[int, BatchCounts] | None = None
    """The index and counts of a batch that has a new result."""
    is_job_task_finished: bool = False

    @property
    def job_key(self) -> str:
        return qualify_id(self.collection, self.job_id)


class EventQueue:
    def __init__(self, redis: RedisClient, collection: str) -> None:
        """All collections share one queue; `collection` is set on the events that are published."""
        self._redis, self._collection = redis, collection
        self.indexer_hints = IndexerHints(redis, collection)

    def publish_event(self, event: JobEvent) -> None:
        event.collection = self._collection
        with suppress(OutageError), self._redis.translate_errors() as redis:
            # The hint goes first, so that no job ends before the catalog's status knows of its results.
            self.indexer_hints.publish_hint(event.job_id, event.batch[0] if event.batch else -1)
            redis.rpush(self._redis.get_key(QUEUE_NAME), event.model_dump_json())

    def poll_events(self, timeout_seconds: float) -> list[JobEvent]:
        items = self._redis.pop_items(QUEUE_NAME, timeout_seconds, EVENT_BATCH_SIZE)
        return [*map(JobEvent.model_validate_json, items)]
