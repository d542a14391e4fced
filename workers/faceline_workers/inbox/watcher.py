"""The intake process: it watches every collection's inbox, and delivers webhooks."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import islice

from faceline.collection_names import DEFAULT_COLLECTION
from faceline.coordination.heartbeats import INTAKE_LOCK
from faceline.errors import FacelineError, NotFoundError
from faceline.repositories import Repositories
from faceline.retry import run_forever
from faceline.settings import Settings
from faceline.storage.object_keys import ALL_INBOXES_PREFIX, get_inbox_collection
from faceline.storage.object_store import ObjectInfo
from faceline_workers.inbox import notifications
from faceline_workers.inbox.ingestion import Inbox
from faceline_workers.webhook_sender import WebhookSender

LISTING_PAGE_SIZE = 1000
MIN_SWEEP_INTERVAL_SECONDS = 0.5
MAX_SWEEP_DUTY_CYCLE = 0.1


def run_intake(settings: Settings) -> None:
    repositories, is_leader = Repositories(settings), threading.Event()
    sender = WebhookSender(repositories.store, repositories.redis, settings)

    def send_webhooks() -> None:
        is_leader.wait()
        sender.send_due_webhooks()

    def run_as_leader() -> None:
        with repositories.redis.hold_lock(INTAKE_LOCK) as lock_lost:
            is_leader.set()
            try:
                InboxWatcher(repositories, settings.inbox_sweep_seconds).run_until(lock_lost)
            finally:
                is_leader.clear()

    threading.Thread(target=run_forever, args=[send_webhooks], daemon=True).start()
    run_forever(run_as_leader)


class InboxWatcher:
    """Notifications make it prompt, and a sweep of one listing page at a time finds what they miss."""

    def __init__(self, root: Repositories, max_interval_seconds: float) -> None:
        self._root, self._max_interval_seconds = root, max_interval_seconds
        root.store.create_bucket()
        notifications.subscribe_to_bucket(root.store)
        self._inboxes = {(DEFAULT_COLLECTION, ""): Inbox(root)}
        """By collection name and creation time, since a name can be used again."""

    def run_until(self, stop: threading.Event) -> None:
        """The first pass over the inboxes is not paced. Later the interval doubles while nothing arrives."""
        last_key, is_first_pass, interval, swept_at, min_interval = "", True, 0.0, 0.0, 0.0
        while not stop.is_set():
            if (remaining := swept_at + max(interval, min_interval) - time.monotonic()) > 0:
                if self._ingest_objects(
                    self._stat_notified_objects(min(remaining + 0.01, MIN_SWEEP_INTERVAL_SECONDS))
                ):
                    interval = MIN_SWEEP_INTERVAL_SECONDS
                continue
            started_at = time.monotonic()
            page = list(
                islice(self._root.store.list_objects(ALL_INBOXES_PREFIX, last_key), LISTING_PAGE_SIZE)
            )
            last_key = page[-1].key if len(page) == LISTING_PAGE_SIZE else ""
            has_changes, swept_at = self._ingest_objects(page), time.monotonic()
            is_first_pass = is_first_pass and bool(last_key)
            if last_key and (has_changes or is_first_pass):
                interval = min_interval = 0
            else:
                interval = max(
                    MIN_SWEEP_INTERVAL_SECONDS,
                    0 if has_changes else min(2 * interval, self._max_interval_seconds),
                )
                min_interval = min((swept_at - started_at) / MAX_SWEEP_DUTY_CYCLE, self._max_interval_seconds)

    def _stat_notified_objects(self, timeout_seconds: float) -> list[ObjectInfo]:
        """A notification may be late or repeated, so the store is asked for each object's current state."""
        objects: list[ObjectInfo] = []
        for key in sorted(notifications.poll_keys(self._root.store, self._root.redis, timeout_seconds)):
            with suppress(FacelineError, ValueError):  # Not a valid key in this store.
                objects += filter(None, [self._root.store.stat_object(key)])
        return objects

    def _ingest_objects(self, objects: list[ObjectInfo]) -> bool:
        """Return whether any object was new, or waits for its previous version's record."""
        objects_by_collection = defaultdict(list)
        for info in objects:
            if not info.key.endswith("/") and (collection := get_inbox_collection(info.key)):
                objects_by_collection[collection].append(info)
        has_changes = False
        for collection, own_objects in objects_by_collection.items():
            with suppress(NotFoundError):  # The objects of a collection that does not exist are left alone.
                has_changes |= self._get_inbox(collection).ingest_objects(own_objects)
        return has_changes

    def _get_inbox(self, collection: str) -> Inbox:
        is_default = collection == DEFAULT_COLLECTION
        key = (collection, "" if is_default else str(self._root.collections.get_settings(collection).created))
        if key not in self._inboxes:
            self._inboxes[key] = Inbox(self._root.open_collection(collection))
        return self._inboxes[key]
