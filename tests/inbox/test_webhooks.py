import json
import queue
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from faceline import JobOptions
from faceline.errors import InvalidInputError
from faceline.storage.object_keys import OUTBOX_PREFIX
from faceline.storage.redis_client import RedisClient
from faceline_workers import webhook_sender
from faceline_workers.webhooks import WebhookDelivery
from tests.stacks import TIMEOUT_SECONDS, create_s3_client, get_photo_path, start_stack
from tests.storage.clients import create_store


@pytest.fixture(scope="module")
def receiver():
    """Yield the address of a server that answers 500 to each webhook's first attempt, and a reader."""
    deliveries, seen_ids = queue.Queue(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204 if self.headers["webhook-id"] in seen_ids else 500)
            self.end_headers()
            seen_ids.add(self.headers["webhook-id"])
            deliveries.put((body, dict(self.headers)))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", lambda: deliveries.get(timeout=TIMEOUT_SECONDS)
        server.shutdown()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, receiver):
    settings = {"webhook_hosts": (receiver[0],), "inbox_webhook": f"http://{receiver[0]}/inbox"}
    with start_stack(tmp_path_factory.mktemp("home"), roles=("reconciler", "intake"), **settings) as stack:
        yield stack


def test_job_webhook_is_signed_and_retried_after_a_failure(stack, receiver, portraits):
    host, get_delivery = receiver

    job = stack.client.submit(portraits / "photos", JobOptions(webhook=f"http://{host}/done"))

    (first_body, _), (body, headers) = get_delivery(), get_delivery()
    event = Webhook(stack.settings.webhook_secret.get_secret_value()).verify(body, headers)
    assert body == first_body
    assert (event["type"], event["data"]["id"], event["data"]["counts"]["done"]) == ("job.done", job.id, 27)


def test_inbox_webhook_carries_the_batch_cursor(stack, receiver, portraits):
    create_s3_client(stack.settings).upload_file(
        str(get_photo_path(portraits, None)), "faceline", "inbox/one.jpg"
    )

    event, _ = (json.loads(receiver[1]()[0]) for _ in range(2))

    (record,) = stack.client.results.page("inbox", after=event["data"]["after"]).records
    assert (event["type"], record.source) == ("inbox.batch", "s3://faceline/inbox/one.jpg")


def test_equal_job_ids_in_two_collections_get_their_own_webhooks(stack, receiver, portraits):
    (host, get_delivery), photos = receiver, sorted((portraits / "photos").rglob("*.jpg"))
    counts, job_ids = {"press": 1, "sport": 2}, set()
    for name, count in counts.items():
        stack.client.collections.create(name)
        options = JobOptions(webhook=f"http://{host}/{name}", idempotency_key="same")
        job_ids.add(stack.client.for_collection(name).submit(photos[:count], options).id)

    events = {headers["webhook-id"]: json.loads(body) for body, headers in (get_delivery() for _ in range(4))}

    assert len(job_ids) == 1
    assert {event["collection"]: event["data"]["counts"]["done"] for event in events.values()} == counts


def test_hung_receiver_delays_no_other(stack, receiver, monkeypatch):
    host, get_delivery = receiver
    monkeypatch.setattr(webhook_sender, "TIMEOUT_SECONDS", None)
    store = create_store(stack.settings, prefix="hung/")
    redis = RedisClient(stack.settings.redis_url.get_secret_value(), "hung/")
    with socket.create_server(("127.0.0.1", 0)) as hung_server:
        hosts = (f"127.0.0.1:{hung_server.getsockname()[1]}", host)
        for index, url in enumerate([f"http://{hosts[0]}/"] * 3 + [f"http://{host}/"]):
            delivery = WebhookDelivery(id=str(index), job_id="job", url=url, body=str(index))
            store.put_object(OUTBOX_PREFIX + delivery.id, delivery.to_json())
        settings = stack.settings.model_copy(update={"webhook_hosts": hosts})

        webhook_sender.WebhookSender(store, redis, settings).send_due_webhooks()

        assert get_delivery()[0] == b"3"


@pytest.mark.parametrize(
    "url", ["http://localhost/", "http://127.0.0.1:1/", "ftp://{host}/", "http://{host}@localhost/"]
)
def test_submit_rejects_webhooks_to_unlisted_hosts(stack, receiver, url):
    with pytest.raises(InvalidInputError, match="webhook"):
        stack.client.submit(options=JobOptions(webhook=url.format(host=receiver[0])))
