"""Cost follows the work, not the history."""

from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.chaos.proxy import start_fault_proxy
from faceline.client import Client
from faceline.gallery.pruning import AUTOMATIC_KEEP_COUNT, select_retained_names
from faceline.gallery.versions import ModelManifest
from faceline.jobs.order import get_job_cursor
from faceline.jobs.types import JobState, PhotoJob
from faceline.sources.input_files import InputFile
from faceline.storage.object_keys import get_job_key
from tests.stacks import get_photo_path, start_stack, wait_for_job

NOW = datetime(2027, 1, 31, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(tmp_path_factory.mktemp("home")) as stack:
        yield stack


def test_unindexed_jobs_are_listed_and_a_page_reads_only_its_own(stack):
    jobs = [
        PhotoJob(id=f"{n:016x}", state=JobState.DONE, created=NOW - timedelta(days=400 + n), ended=NOW)
        for n in range(300)
    ]
    stack.repositories.store.put_objects((get_job_key(job.id), job.to_json()) for job in jobs)
    assert [status.id for status in stack.client.jobs.list()] == [job.id for job in jobs]
    stack.client.jobs.delete(jobs[11].id)

    with start_fault_proxy(stack.settings.s3_endpoint) as proxy:
        client = Client(stack.settings.model_copy(update={"s3_endpoint": proxy.url}))
        page = client.jobs.list(after=get_job_cursor(jobs[9].id, jobs[9].created), limit=3)

    assert [status.id for status in page] == [jobs[n].id for n in (10, 12, 13)]
    assert 0 < proxy.counts["requests"] < 70


def test_old_versions_are_pruned_and_a_retry_uses_the_active_one(stack, portraits):
    client, photo = stack.client, get_photo_path(portraits, None).read_bytes()
    client.enroll(uploads=[InputFile("0.jpg", photo)], person="Ada")
    job = wait_for_job(client, client.submit(uploads=[InputFile("broken.jpg", photo[:300])]))
    gallery = stack.repositories.gallery

    def add_person(editor):
        rows = editor.get_person_rows(1)
        editor.add_rows(
            type(rows)(**vars(rows) | {"person_ids": rows.person_ids + editor.version.person_count})
        )

    while gallery.publish_change("added a person", add_person).version.name != f"v{2 * AUTOMATIC_KEEP_COUNT}":
        pass

    names = [model.name for model in client.models.list()]
    assert len(names) <= AUTOMATIC_KEEP_COUNT + 1  # One more if midnight fell in this test.
    assert client.models.activate(names[AUTOMATIC_KEEP_COUNT - 1]).people == AUTOMATIC_KEEP_COUNT
    assert client.people.crop("Ada", "0.jpg")
    retried = wait_for_job(client, client.jobs.retry(job.id))
    assert (retried.counts.failed, retried.model in names) == (1, True)


@pytest.mark.unit
def test_retention_keeps_daily_versions_those_before_a_removal_and_each_feature_space():
    history = [(40, 1), (39, 2), (5, 3), (5, 4), (2, 5), (2, 6), (2, 5), *((0, 6 + n) for n in range(22))]
    fields = {"recipe": "", "feature_space_digest": "", "unfitted_space_digest": "", "crop_format": ""}
    versions = [
        ModelManifest(name=f"v{number}", created=NOW - timedelta(days=age), photo_count=photo_count, **fields)
        for number, (age, photo_count) in enumerate(history, 1)
    ]

    versions[0].feature_space_digest = "another"

    retained = select_retained_names(versions[::-1], NOW)

    assert retained == {f"v{number}" for number in (1, 2, 4, 6, 7, *range(10, 30))}
