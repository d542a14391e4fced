"""The outbox: webhooks are kept in the store until they are delivered."""

import json
from dataclasses import dataclass

from pydantic import Field

from faceline.collection_names import qualify_id
from faceline.jobs.counts import BatchCounts, JobCounts
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import INBOX, Job, PhotoJob
from faceline.services.job_status import JobStatusReader
from faceline.storage.documents import Document
from faceline.storage.object_keys import OUTBOX_PREFIX
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

OUTBOX_HINTS_KEY = "outbox-hints"


class WebhookDelivery(Document):
    id: str
    job_id: str = Field(alias="job")
    url: str
    body: str
    attempt_count: int = Field(default=0, alias="tries")


@dataclass
class WebhookOutbox:
    _store: ObjectStore
    _redis: RedisClient
    _jobs: JobRepository
    _statuses: JobStatusReader
    _inbox_url: str | None
    _collection: str

    def post_job_end(self, job: Job) -> None:
        delivery_id = f"{job.id}-{job.generation}-{job.state}"
        if isinstance(job, PhotoJob) and job.webhook and job.last_webhook_id != delivery_id:
            status = self._statuses.describe_job(job).model_dump(mode="json")
            self._post_event(delivery_id, job.id, job.webhook, f"job.{job.state}", status)
            self._jobs.update_job(
                job.id, lambda job: setattr(job, "last_webhook_id", delivery_id), notify=False
            )

    def post_inbox_batch(self, batch_index: int, counts: BatchCounts) -> None:
        if self._inbox_url:
            data = {
                "id": INBOX,
                "after": f"{batch_index}.0",
                "counts": counts.model_dump(include=set(JobCounts.model_fields)),
            }
            self._post_event(f"{INBOX}-{batch_index}", INBOX, self._inbox_url, "inbox.batch", data)

    def _post_event(self, delivery_id: str, job_id: str, url: str, event_type: str, data: object) -> None:
        body = json.dumps({"type": event_type, "collection": self._collection, "data": data})
        delivery_id = qualify_id(self._collection, delivery_id)
        delivery = WebhookDelivery(id=delivery_id, job_id=job_id, url=url, body=body)
        self._store.create_object(OUTBOX_PREFIX + delivery_id, delivery.to_json())
        with self._redis.translate_errors() as redis:
            redis.rpush(self._redis.get_key(OUTBOX_HINTS_KEY), OUTBOX_PREFIX + delivery_id)
