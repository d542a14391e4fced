"""A whole stack behind a proxy that fails as cloud stores do."""

import shutil

import pytest

from benchmarks.chaos.proxy import create_error_response, start_fault_proxy
from benchmarks.speed.cloud_store import run_user_operations
from faceline.jobs.batch_writer import MAX_BATCH_BYTES
from faceline_workers.local.stack import Stack
from tests.stacks import create_s3_client, get_photo_path, start_stack, wait_for_job, wait_until


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with start_stack(
        tmp_path_factory.mktemp("home"), workers=0, roles=(), source_s3_buckets=("archive",)
    ) as servers:
        yield servers


@pytest.fixture(scope="module")
def proxy(servers):
    with start_fault_proxy(servers.settings.s3_endpoint) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def stack(servers, proxy, portraits):
    stack = Stack(servers.settings.model_copy(update={"s3_endpoint": proxy.url}), servers.supervisor)
    stack.start_workers(1)
    stack.start("reconciler")
    stack.start("intake")
    stack.client.enroll(portraits / "gallery")
    return stack


@pytest.fixture(autouse=True)
def reset_proxy(proxy):
    yield
    proxy.failure_rate, proxy.intercept = 0, lambda request: None


def refuse_reads(proxy, name, code):
    refusal = create_error_response(403, code)
    proxy.intercept = lambda request: refusal if f"/{name}" in request.target.partition("?")[0] else None


@pytest.mark.parametrize("code", ["InvalidObjectState", "AccessDenied"])
def test_unreadable_inbox_objects_fail_alone_and_can_be_retried(stack, servers, proxy, portraits, code):
    client, photo = stack.client, get_photo_path(portraits, "Synthetic 01").read_bytes()
    refuse_reads(proxy, "cold", code)

    def get_records():
        return [record for record in client.results("inbox") if code in record.source]

    for name, data in {
        "cold.jpg": photo,
        "cold-large.jpg": photo + bytes(MAX_BATCH_BYTES),
        "warm.jpg": photo,
    }.items():
        servers.repositories.store.put_object(f"inbox/{code}/{name}", data)
    wait_until(lambda: servers.repositories.jobs.find_job("inbox") and len(get_records()) == 3)

    failed = [record for record in get_records() if record.status == "failed"]
    assert len(failed) == 2 and all("cold" in record.source and code in record.error for record in failed)
    proxy.intercept = lambda request: None
    wait_for_job(client, client.jobs.retry("inbox"))
    assert [record.faces[0].person for record in get_records()] == ["Synthetic 01"] * 3


def test_archived_zip_fails_alone(stack, servers, proxy, portraits, tmp_path):
    s3 = create_s3_client(servers.settings)
    s3.create_bucket(Bucket="archive")
    s3.upload_file(
        shutil.make_archive(tmp_path / "cold", "zip", portraits / "gallery"), "archive", "cold.zip"
    )
    s3.upload_file(str(get_photo_path(portraits, None)), "archive", "warm.jpg")
    refuse_reads(proxy, "cold", "InvalidObjectState")

    cold, warm = stack.client.results(wait_for_job(stack.client, stack.client.submit("s3://archive")).id)

    assert (cold.status, warm.status) == ("failed", "done") and "archived" in cold.error


def test_doctor_reports_a_store_that_ignores_conditions(stack, proxy):
    success = create_error_response(200, "", {"etag": '"0"'})
    proxy.intercept = lambda request: success if b"twice" in request.body else None

    assert any("ignores If-None-Match" in problem for problem in stack.client.health(thorough=True).problems)


def test_user_operations_succeed_while_requests_fail(stack, proxy, portraits):
    proxy.failure_rate = 0.1
    proxy.counts.clear()

    run_user_operations(stack.client, portraits, sorted((portraits / "photos").iterdir())[:12])

    assert proxy.counts["faults"] > 10
