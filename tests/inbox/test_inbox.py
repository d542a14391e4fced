import json
import os
import secrets
from contextlib import contextmanager, nullcontext

import pytest
from pydantic import SecretStr

from faceline_workers.inbox.notifications import poll_keys
from faceline_workers.local.binaries import ensure_program
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.supervisor import Supervisor
from tests.stacks import (
    create_s3_client,
    get_photo_path,
    start_stack,
    stop_children,
    wait_for_job,
    wait_until,
)


@contextmanager
def start_seaweedfs(directory):
    """Start a second S3 implementation, which sends no bucket notifications, and yield its settings."""
    secret, config = secrets.token_hex(16), directory / "s3.json"
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": secret}],
        "actions": ["Admin"],
    }
    config.write_text(json.dumps({"identities": [identity]}))
    port_flags = [
        f"{component}.port{suffix}"
        for component in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = find_free_ports(*[0] * len(port_flags))
    command = [
        *(
            ensure_program("weed", "seaweedfs"),
            "server",
            f"-dir={directory}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ),
        *(
            "-s3",
            f"-s3.config={config}",
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
        ),
        *(f"-{flag}={port}" for flag, port in zip(port_flags, ports, strict=True)),
    ]
    with Supervisor(directory, grace=0) as supervisor:
        supervisor.start("seaweedfs", command, os.environ)
        yield {
            "s3_endpoint": f"http://127.0.0.1:{ports[0]}",
            "s3_access_key": "test",
            "s3_secret_key": SecretStr(secret),
        }


@pytest.fixture(scope="module", params=["minio", "seaweedfs"])
def stack(request, tmp_path_factory, portraits):
    server = (
        start_seaweedfs(tmp_path_factory.mktemp("weed")) if request.param == "seaweedfs" else nullcontext({})
    )
    with (
        server as store,
        start_stack(tmp_path_factory.mktemp("home"), roles=("reconciler", "intake"), **store) as stack,
    ):
        stack.client.enroll(portraits / "gallery")
        wait_until(lambda: stack.repositories.jobs.find_job("inbox"))
        stack.sends_notifications = request.param == "minio"
        yield stack


@pytest.fixture
def upload_photo(stack, portraits):
    s3 = create_s3_client(stack.settings)
    return lambda key, person: s3.put_object(
        Bucket="faceline", Key=f"inbox/{key}", Body=get_photo_path(portraits, person).read_bytes()
    )


def get_inbox_names(stack, directory):
    prefix = f"s3://faceline/inbox/{directory}/"
    records = (record for record in stack.client.results("inbox") if record.source.startswith(prefix))
    return sorted((record.source.removeprefix(prefix), record.faces[0].person) for record in records)


def test_inbox_accepts_keys_with_special_characters(stack, upload_photo):
    keys = ["a b.jpg", "a+b.jpg", "a%20b.jpg", "김/Zoë #1?.jpg"]
    expected = sorted((key, f"Synthetic 0{number}") for number, key in enumerate(keys, 1))

    for key, person in expected:
        upload_photo(f"keys/{key}", person)

    wait_until(lambda: len(get_inbox_names(stack, "keys")) == len(keys))
    assert get_inbox_names(stack, "keys") == expected


def test_replaced_object_supersedes_its_record(stack, upload_photo):
    upload_photo("replaced/x.jpg", "Synthetic 01")
    wait_until(lambda: get_inbox_names(stack, "replaced"))

    upload_photo("replaced/x.jpg", "Synthetic 02")

    wait_until(lambda: get_inbox_names(stack, "replaced") == [("x.jpg", "Synthetic 02")])
    counts = stack.client.jobs.wait("inbox").counts
    assert (counts.superseded, counts.done) == (1, counts.total - 1)


def test_unchanged_object_is_not_reprocessed_after_redis_is_flushed(stack, upload_photo):
    upload_photo("same/x.jpg", "Synthetic 01")
    wait_until(lambda: get_inbox_names(stack, "same"))
    previous_total = stack.client.jobs.wait("inbox").counts.total

    with stack.repositories.redis.translate_errors() as redis:
        redis.flushall()
    upload_photo("same/x.jpg", "Synthetic 01")
    upload_photo("same/y.jpg", "Synthetic 02")

    wait_until(lambda: len(get_inbox_names(stack, "same")) == 2)
    assert stack.client.jobs.wait("inbox").counts.total == previous_total + 1


def test_inbox_uses_the_active_model_and_can_be_rematched(stack, upload_photo, portraits):
    upload_photo("later/before.jpg", None)
    wait_until(lambda: get_inbox_names(stack, "later"))
    stack.client.enroll(get_photo_path(portraits, None), person="New Person")

    upload_photo("later/after.jpg", None)

    wait_until(lambda: len(get_inbox_names(stack, "later")) == 2)
    assert get_inbox_names(stack, "later") == [("after.jpg", "New Person"), ("before.jpg", None)]
    wait_for_job(stack.client, stack.client.jobs.rematch("inbox"))
    assert {person for _, person in get_inbox_names(stack, "later")} == {"New Person"}


def test_listing_finds_objects_uploaded_while_the_intake_was_down(stack, upload_photo):
    with stop_children(stack, "intake"):
        upload_photo("missed/a b+c.jpg", "Synthetic 04")
        if stack.sends_notifications:
            wait_until(
                lambda: (
                    "inbox/missed/a b+c.jpg"
                    in poll_keys(stack.repositories.store, stack.repositories.redis, 1)
                )
            )

    assert wait_until(lambda: get_inbox_names(stack, "missed")) == [("a b+c.jpg", "Synthetic 04")]
