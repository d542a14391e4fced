"""Equal bytes are analyzed once, and each file still has its record."""

import pytest

from faceline.jobs.types import INBOX
from faceline.media.identity import compute_photo_id, get_photo_key
from faceline.pipeline.page_results import PageResult, collect_faces
from faceline.storage.object_keys import get_inbox_prefix
from faceline_workers.inbox.ingestion import Inbox
from faceline_workers.tasks.reuse import reuse_analyses
from tests.catalog.archives import (
    ADA,
    BOB,
    enroll_people,
    get_photo,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.media.document_files import build_scanned_pdf
from tests.stacks import get_repositories, wait_for_job, wait_until

MARKER_QUALITY = 0.123
"""No analysis gives this value, so a face that has it was copied."""


def mark_analyses(client, job):
    def mark_faces(_, result):
        for face in collect_faces(result.pages):
            face.quality = MARKER_QUALITY
        return True

    get_repositories(client).results.update_results(job.id, [0], mark_faces)


def wait_until_published(client, data):
    repositories, key = get_repositories(client), get_photo_key(compute_photo_id(data))
    crop_format = repositories.gallery.get_active_version().crop_format
    wait_until(lambda: repositories.analyses.find_batches(crop_format, [key]))


def read_outcomes(client, job_id):
    """Return each file's source, and for each face its name and whether it was copied."""
    return {
        record.source: [(face.person, face.quality == MARKER_QUALITY) for face in record.faces]
        for record in client.results(job_id)
    }


@pytest.fixture
def ada(client, portraits):
    """The bytes of a photo whose stored analysis is marked, and from before the person's enrollment."""
    data = read_photos(portraits, ADA)[0]
    mark_analyses(client, submit_files(client, {"first.jpg": data}))
    enroll_people(client, portraits, ADA, BOB)
    wait_until_published(client, data)
    return data


def test_a_second_job_and_the_inbox_reuse_the_stored_analysis(client, portraits, ada):
    job = submit_files(client, {"a.jpg": ada, "b.jpg": read_photos(portraits, BOB)[0], "c.jpeg": ada})

    expected = {"a.jpg": [(ADA, True)], "b.jpg": [(BOB, False)], "c.jpeg": [(ADA, True)]}
    assert read_outcomes(client, job.id) == expected
    assert get_photo(client, "a.jpg").sources == ["a.jpg", "c.jpeg", "first.jpg"]

    repositories = get_repositories(client)
    key = f"{get_inbox_prefix(client.settings.collection)}again.jpg"
    repositories.root_store.put_object(key, ada)
    Inbox(repositories).ingest_objects([repositories.root_store.stat_object(key)])
    assert [*wait_until(lambda: read_outcomes(client, INBOX)).values()] == [[(ADA, True)]]


def test_the_indexer_restores_the_index_after_redis_loses_it(client, ada):
    repositories = get_repositories(client)
    with repositories.redis.translate_errors() as redis:
        redis.delete(*redis.keys(repositories.redis.get_key("analyses*")))
    repositories.indexer_hints.publish_hint()
    wait_until_published(client, ada)

    assert read_outcomes(client, submit_files(client, {"a.jpg": ada}).id) == {"a.jpg": [(ADA, True)]}


@pytest.mark.parametrize("removal", ["delete", "erase"])
def test_a_deleted_or_erased_analysis_is_not_reused(client, ada, removal):
    if removal == "delete":
        client.photos.delete([compute_photo_id(ada)])
    else:
        client.people.erase(ADA)

    job = submit_files(client, {"a.jpg": ada})

    assert read_outcomes(client, job.id) == {"a.jpg": [(ADA if removal == "delete" else None, False)]}


def test_repetitions_in_one_batch_have_the_records_of_their_first_file(client, portraits):
    enroll_people(client, portraits, ADA, BOB)
    pdf = build_scanned_pdf([read_photos(portraits, person)[0] for person in (ADA, BOB)])
    contents = {"pdf": pdf, "jpg": b"text", "txt": b"text"}

    job = submit_files(client, {f"{n}.{suffix}": data for n in "ab" for suffix, data in contents.items()})

    volatile = {"id": True, "source": True, "faces": {"__all__": {"id"}}}
    records = [record.model_dump(exclude=volatile) for record in client.results(job.id)]
    assert [record["status"] for record in records] == ["done", "failed", "skipped"] * 2
    assert [face["person"] for face in records[3]["faces"]] == [ADA, BOB]
    assert records[:3] == records[3:]


def test_a_repetition_in_one_batch_is_not_pending(client, portraits):
    enroll_people(client, portraits, ADA)
    repositories = get_repositories(client)
    pages = [PageResult(file_index=index, source=f"{index}.jpg") for index in range(3)]
    photo_ids = dict(enumerate(map(compute_photo_id, (b"a", b"b", b"a"))))

    pages = reuse_analyses(
        pages,
        photo_ids,
        repositories.gallery.get_active_version(),
        repositories.analyses,
        repositories.results,
    )

    assert [page.file_index for page in pages if page.status is None] == [0, 1]


def test_an_analysis_with_other_extraction_settings_is_not_reused(client, ada):
    wait_for_job(client, client.models.train(recipe="eigenface", options={"extraction": "plain"}))
    wait_for_catalog(client)  # The stored features are now in the new feature space.

    (faces,) = read_outcomes(client, submit_files(client, {"a.jpg": ada}).id).values()

    assert not any(is_copied for _, is_copied in faces)
