"""MinIO's bucket notifications. They are only hints: the sweep finds whatever they miss."""

import logging
from urllib.parse import unquote_plus

from minio import Minio
from minio.notificationconfig import NotificationConfig, PrefixFilterRule, QueueConfig
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic.aliases import AliasPath

from faceline.errors import FacelineError, OutageError
from faceline.storage import object_keys
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

log = logging.getLogger(__name__)
TARGET = "FACELINE"
EVENTS_KEY = "inbox-events"
EVENT_BATCH_SIZE = 1000


class _Event(BaseModel):
    key: str = Field(validation_alias=AliasPath("s3", "object", "key"))


class _Notification(BaseModel):
    events: list[_Event] = Field(validation_alias="Event")


_NOTIFICATIONS = TypeAdapter(list[_Notification])


def subscribe_to_bucket(store: ObjectStore) -> None:
    """Ask for the inbox's events, keeping the bucket's other rules. Most stores but MinIO decline."""
    queue = f"arn:minio:sqs::{TARGET}:redis"
    rule = QueueConfig(
        events=["s3:ObjectCreated:*"],
        queue=queue,
        prefix_filter_rule=PrefixFilterRule(store.prefix + object_keys.ALL_INBOXES_PREFIX),
    )

    def add_rule(s3: Minio) -> None:
        config: NotificationConfig = s3.get_bucket_notification(bucket_name=store.bucket)
        rules = config.queue_config_list
        if [known.prefix_filter_rule for known in rules if known.queue == queue] != [rule.prefix_filter_rule]:
            rules[:] = [*(known for known in rules if known.queue != queue), rule]
            s3.set_bucket_notification(bucket_name=store.bucket, config=config)

    try:
        store.call_minio(add_rule)
    except (FacelineError, OutageError, ValueError):
        log.info("the store sends no notifications; the inbox is swept instead")


def poll_keys(store: ObjectStore, redis: RedisClient, timeout_seconds: float) -> set[str]:
    """Return the inbox keys that are notified within `timeout_seconds`."""
    keys = (
        key
        for item in redis.pop_items(EVENTS_KEY, timeout_seconds, EVENT_BATCH_SIZE)
        for key in parse_keys(item)
    )
    return {
        key.removeprefix(store.prefix)
        for key in keys
        if key.startswith(store.prefix + object_keys.ALL_INBOXES_PREFIX)
    }


def parse_keys(item: bytes) -> list[str]:
    """The keys in one entry of MinIO's `access` format; none if it is anything else."""
    try:
        return [
            unquote_plus(event.key) for part in _NOTIFICATIONS.validate_json(item) for event in part.events
        ]
    except ValidationError:
        return []
