"""Delivery of the outbox's webhooks, signed as Standard Webhooks prescribes."""

import base64
import hmac
import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import urllib3

from faceline.errors import InvalidInputError, OutageError
from faceline.services.submission import validate_webhook_url
from faceline.settings import WEBHOOK_SECRET_PREFIX, Settings
from faceline.storage.object_keys import OUTBOX_PREFIX
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient
from faceline_workers.webhooks import OUTBOX_HINTS_KEY, WebhookDelivery

log = logging.getLogger(__name__)
MAX_ATTEMPT_COUNT = 20
MAX_BACKOFF_SECONDS = 3600
TIMEOUT_SECONDS = 5
POLL_INTERVAL_SECONDS = 0.5
LISTING_INTERVAL_SECONDS = 60
"""A listing finds the webhooks whose hint Redis has lost."""
MAX_THREADS_PER_HOST = 16


@dataclass
class _PendingWebhook:
    url: str
    due_at: float = 0


def compute_signature(secret: str, delivery_id: str, timestamp: int, body: str) -> str:
    key = base64.b64decode(secret.removeprefix(WEBHOOK_SECRET_PREFIX))
    digest = hmac.digest(key, f"{delivery_id}.{timestamp}.{body}".encode(), "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class WebhookSender:
    """Delivers at least once, with exponential backoff from a second up to an hour.

    Each URL is served by a thread of its own, so a receiver that hangs delays no other.
    """

    def __init__(self, store: ObjectStore, redis: RedisClient, settings: Settings) -> None:
        self._store, self._redis, self._settings = store, redis, settings
        self._http = urllib3.PoolManager(timeout=TIMEOUT_SECONDS, retries=False, maxsize=MAX_THREADS_PER_HOST)
        self._pending: dict[str, _PendingWebhook] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._next_listing_at = 0.0

    def send_due_webhooks(self) -> None:
        if time.monotonic() >= self._next_listing_at:
            self._add_pending([info.key for info in self._store.list_objects(OUTBOX_PREFIX)])
            self._next_listing_at = time.monotonic() + LISTING_INTERVAL_SECONDS
        self._threads = {url: thread for url, thread in self._threads.items() if thread.is_alive()}
        due_keys = defaultdict(list)
        for key, pending in self._pending.copy().items():
            if pending.due_at <= time.monotonic() and pending.url not in self._threads:
                due_keys[pending.url].append(key)
        for url, keys in due_keys.items():
            host = urlsplit(url).netloc
            if sum(urlsplit(other).netloc == host for other in self._threads) < MAX_THREADS_PER_HOST:
                self._threads[url] = threading.Thread(
                    target=self._attempt_deliveries, args=[keys], daemon=True
                )
                self._threads[url].start()
        try:
            hints = self._redis.pop_items(OUTBOX_HINTS_KEY, POLL_INTERVAL_SECONDS, 1000)
            self._add_pending([hint.decode() for hint in hints])
        except OutageError:
            self._next_listing_at = 0
            raise

    def _add_pending(self, keys: list[str]) -> None:
        for key in keys:
            if key not in self._pending and (delivery := WebhookDelivery.from_store(self._store, key)):
                self._pending[key] = _PendingWebhook(delivery.url)

    def _attempt_deliveries(self, keys: list[str]) -> None:
        with suppress(OutageError):  # The rest stay due.
            for key in keys:
                # It is read again, because another intake may have led in the meantime.
                delivery = WebhookDelivery.from_store(self._store, key)
                if delivery and not self._attempt_delivery(delivery):
                    backoff_seconds = min(2 ** (delivery.attempt_count - 1), MAX_BACKOFF_SECONDS)
                    self._pending[key].due_at = time.monotonic() + backoff_seconds
                    self._store.put_object(key, delivery.to_json())
                else:
                    self._store.delete_objects([key])
                    del self._pending[key]

    def _attempt_delivery(self, delivery: WebhookDelivery) -> bool:
        """Return whether the webhook needs no further attempt."""
        delivery.attempt_count += 1
        if error := self._send_request(delivery):
            text = "webhook attempt %d of %d failed: %s"
            log.warning(
                text, delivery.attempt_count, MAX_ATTEMPT_COUNT, error, extra={"job": delivery.job_id}
            )
        return not error or delivery.attempt_count >= MAX_ATTEMPT_COUNT

    def _send_request(self, delivery: WebhookDelivery) -> str | None:
        """Return the error, if any. Redirects are not followed, since they could lead to an unlisted host."""
        if self._settings.webhook_secret is None:
            return "FACELINE_WEBHOOK_SECRET is not set"
        secret, now = self._settings.webhook_secret.get_secret_value(), int(time.time())
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(now),
            "webhook-signature": compute_signature(secret, delivery.id, now, delivery.body),
        }
        try:
            validate_webhook_url(delivery.url, self._settings.webhook_hosts)
            with self._http.request(
                "POST",
                delivery.url,
                body=delivery.body,
                headers=headers,
                redirect=False,
                preload_content=False,
            ) as response:
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except InvalidInputError as error:
            return str(error)
        except urllib3.exceptions.HTTPError as error:
            return type(error).__name__
