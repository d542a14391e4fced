import io
import shutil
import tarfile

import pytest
from PIL import Image

from faceline import JobOptions
from faceline.errors import ConflictError, InvalidInputError, NotFoundError
from faceline.jobs.types import Source
from faceline.schemas import Status
from faceline.services import results
from faceline.sources.traversal import InputFile, walk_sources
from tests.catalog.archives import add_comment
from tests.sources.test_archive_quirks import PAIRED_FILES
from tests.stacks import (
    create_s3_client,
    get_names_by_file,
    get_photo_path,
    get_repositories,
    hold_job_midway,
    load_ground_truth,
    start_stack,
    stop_children,
    wait_for_job,
    wait_until,
)

STRICT_OPTIONS = JobOptions(strangers=1e-4)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, portraits):
    with start_stack(tmp_path_factory.mktemp("home"), source_s3_buckets=("archive", "faceline")) as stack:
        stack.client.enroll(portraits / "gallery")
        yield stack


@pytest.fixture
def client(stack):
    return stack.client


@pytest.fixture(scope="module")
def expected_names(portraits):
    return {source: [person] for source, person in load_ground_truth(portraits).items()}


@pytest.fixture(scope="module")
def source_s3(stack, portraits):
    s3 = create_s3_client(stack.settings)
    s3.create_bucket(Bucket="archive")
    for photo in (portraits / "photos").iterdir():
        s3.upload_file(str(photo), "archive", f"a #1+%/{photo.name}")
    s3.put_object(Bucket="archive", Key="a #1+%-old/other.jpg", Body=b"outside the prefix")
    return s3


def copy_photos(portraits, copy_count):
    """Each copy has its own bytes, so that it is analyzed."""
    photos = list(walk_sources([portraits / "photos"]))
    return [
        InputFile(f"{index}/{p.source}", add_comment(p.data, str(index)))
        for index in range(copy_count)
        for p in photos
    ]


def list_keys(client, prefix=""):
    return [found.key for found in get_repositories(client).store.list_objects(prefix)]


def test_directory_job_identifies_people_and_leaves_impostors_unknown(client, portraits, expected_names):
    status = wait_for_job(client, client.submit(portraits / "photos", STRICT_OPTIONS))

    assert get_names_by_file(client.results(status.id)) == expected_names
    assert (status.state, status.counts.done, status.counts.named) == ("done", 27, 18)
    assert list_keys(client, "scratch/") == []


def test_every_file_gets_a_record_with_its_status(client, portraits, tmp_path):
    photo = next((portraits / "photos").iterdir()).read_bytes()
    files = {"truncated.jpg": photo[:3000], "empty.jpg": b"", "notes.txt": b"text", "valid.jpg": photo}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    Image.new("RGB", (300, 200), "teal").save(tmp_path / "blank.png")

    records = {
        record.source: record for record in client.results(wait_for_job(client, client.submit(tmp_path)).id)
    }

    assert {source: record.status for source, record in records.items()} == {
        "truncated.jpg": "failed",
        "empty.jpg": "failed",
        "notes.txt": "skipped",
        "blank.png": "no_face",
        "valid.jpg": "done",
    }
    assert "empty" in records["empty.jpg"].error
    assert records["blank.png"].attempts > records["valid.jpg"].attempts == 1


def test_tiff_pages_are_retried_independently(client, portraits, tmp_path):
    first, second = (Image.open(get_photo_path(portraits, f"Synthetic 0{n}")) for n in (1, 2))
    pages = [Image.new("RGB", (200, 200), "white"), second.rotate(90, expand=True)]
    first.save(tmp_path / "album.tif", save_all=True, append_images=pages)

    (record,) = client.results(wait_for_job(client, client.submit(tmp_path / "album.tif")).id)

    assert [(face.page, face.person) for face in record.faces] == [(1, "Synthetic 01"), (3, "Synthetic 02")]
    assert len({face.id for face in record.faces}) == 2


def test_zip_archive_gives_the_same_results_as_its_directory(client, portraits, expected_names, tmp_path):
    archive_file = shutil.make_archive(tmp_path / "photos", "zip", portraits / "photos")

    assert (
        get_names_by_file(
            client.results(wait_for_job(client, client.submit(archive_file, STRICT_OPTIONS)).id)
        )
        == expected_names
    )


def test_s3_prefix_is_read_in_place_and_not_modified(client, source_s3, expected_names):
    before = source_s3.list_objects_v2(Bucket="archive")["Contents"]

    status = wait_for_job(
        client, client.submit(Source(uri="s3://archive/a #1+%", ref="caller-ref"), STRICT_OPTIONS)
    )

    records = list(client.results(status.id))
    assert get_names_by_file(records) == expected_names
    assert {(record.ref, record.source.rpartition("/")[0]) for record in records} == {
        ("caller-ref", "s3://archive/a #1+%")
    }
    assert list_keys(client, f"data/{status.id}/uploads") == []
    client.jobs.delete(status.id)
    assert source_s3.list_objects_v2(Bucket="archive")["Contents"] == before


def test_tar_archive_in_a_bucket_is_streamed(client, source_s3, portraits, expected_names):
    with tarfile.open(fileobj=(archive_file := io.BytesIO()), mode="w:gz") as tar:
        tar.add(portraits / "photos", "photos")
    source_s3.put_object(Bucket="archive", Key="photos.tar.gz", Body=archive_file.getvalue())

    status = wait_for_job(client, client.submit("s3://archive/photos.tar.gz", STRICT_OPTIONS))

    assert get_names_by_file(client.results(status.id)) == expected_names


@pytest.mark.parametrize("source", ["s3://faceline/gallery", "s3://elsewhere/photos"])
def test_submit_rejects_unlisted_buckets_and_the_store_bucket(client, source):
    with pytest.raises(InvalidInputError, match="bucket"):
        client.submit(source)


def test_empty_prefix_cancels_the_job_with_an_error(client, source_s3):
    status = wait_for_job(client, client.submit("s3://archive/mistyped"))

    assert (status.state, status.error) == ("cancelled", "There is nothing at s3://archive/mistyped.")


def test_large_video_in_a_bucket_is_skipped_by_its_signature(client, source_s3):
    source_s3.put_object(Bucket="archive", Key="film/clip", Body=b"\0\0\0\x18ftypmp42" + bytes(17 << 20))

    job = wait_for_job(client, client.submit("s3://archive/film"))

    assert job.counts.skipped == 1
    assert get_repositories(client).jobs.find_manifest(job.id, 0).entries[0].status == "skipped"


def test_system_files_and_paired_raws_in_a_bucket_are_skipped(client, source_s3):
    for name in ("a.DNG", "a.JPG", "other-time.dng", "other-time.jpg"):
        source_s3.put_object(Bucket="archive", Key=f"nas/{name}", Body=PAIRED_FILES[name])
    source_s3.put_object(Bucket="archive", Key="nas/@eaDir/a.jpg", Body=PAIRED_FILES["a.JPG"])

    job = wait_for_job(client, client.submit("s3://archive/nas"))

    skipped = [record.source for record in client.results(job.id, status="skipped")]
    assert (skipped, job.counts.done) == (["s3://archive/nas/@eaDir/a.jpg", "s3://archive/nas/a.DNG"], 3)


def test_sample_option_limits_the_file_count(client, source_s3, portraits):
    for source in (portraits / "photos", "s3://archive/a #1+%/"):
        assert wait_for_job(client, client.submit(source, JobOptions(sample=5))).counts.total == 5


def test_pagination_returns_each_record_once_while_the_job_runs(stack, client, portraits):
    input_files = copy_photos(portraits, copy_count=6)
    with hold_job_midway(stack, input_files) as job:
        page = client.results.page(job.id, limit=7)
        sources = [record.source for record in page.records]
        while page.records:
            page = client.results.page(job.id, after=page.next, limit=7)
            sources += [record.source for record in page.records]
        assert not page.complete and 0 < len(sources) < len(input_files)

    while not page.complete:
        page = client.results.page(job.id, after=page.next, limit=7)
        sources += [record.source for record in page.records]

    assert sources == [input_file.source for input_file in input_files]


def test_sparse_page_ends_early_with_a_valid_cursor(client, monkeypatch):
    job = wait_for_job(client, client.submit(uploads=[InputFile(f"{n}.txt", b"text") for n in range(100)]))
    monkeypatch.setattr(results, "SPARSE_PAGE_SIZE", 2)

    first = client.results.page(job.id)

    assert (len(first.records), first.next, first.complete) == (30, "2.0", False)
    assert [record.source for record in client.results(job.id)] == [f"{n}.txt" for n in range(100)]


def test_results_filter_by_person_and_status(client, portraits, expected_names):
    job = wait_for_job(client, client.submit(portraits / "photos", STRICT_OPTIONS))

    assert get_names_by_file(client.results(job.id, person="Synthetic 02")) == {
        source: people for source, people in expected_names.items() if people == ["Synthetic 02"]
    }
    assert len(list(client.results(job.id, unknown=True))) == 9
    assert list(client.results(job.id, status=Status.FAILED)) == []
    with pytest.raises(NotFoundError, match="Nobody"):
        client.results(job.id, person="Nobody")


def test_idempotency_key_resumes_an_upload_without_duplicates(client, portraits, expected_names):
    options = JobOptions(idempotency_key="once", strangers=STRICT_OPTIONS.strangers)

    def generate_interrupted_uploads():
        yield from list(walk_sources([portraits / "photos"]))[:20]
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        client.submit(uploads=generate_interrupted_uploads(), options=options)
    (interrupted_job,) = [job for job in client.jobs.list() if not job.ended]
    assert "rest of its upload" in interrupted_job.waiting_for[-1]

    jobs = [client.submit(uploads=walk_sources([portraits / "photos"]), options=options) for _ in range(2)]

    assert {job.id for job in jobs} == {interrupted_job.id}
    assert wait_for_job(client, interrupted_job).counts.total == 27
    assert get_names_by_file(client.results(interrupted_job.id)) == expected_names
    with pytest.raises(ConflictError, match="something else"):
        client.submit(uploads=walk_sources([portraits / "gallery"]), options=options)


def test_waiting_job_reports_its_cause_and_can_be_cancelled_and_retried(stack, client, portraits):
    with stop_children(stack, "worker-1"):
        job = client.submit(portraits / "photos")
        wait_until(lambda: any("segment stage" in cause for cause in client.jobs.status(job.id).waiting_for))
        assert client.jobs.status(job.id).state == "waiting"
        assert client.jobs.cancel(job.id).state == "cancelled"

    status = wait_for_job(client, client.jobs.retry(job.id))

    assert (status.state, status.counts.done) == ("done", 27)


def test_retry_reprocesses_only_failed_files(client, source_s3, portraits):
    photo = get_photo_path(portraits, "Synthetic 03").read_bytes()
    source_s3.put_object(Bucket="archive", Key="retry/bad.jpg", Body=photo[:2000])
    source_s3.put_object(Bucket="archive", Key="retry/good.jpg", Body=photo)
    job = wait_for_job(client, client.submit("s3://archive/retry"))
    assert job.counts.failed == 1
    source_s3.put_object(Bucket="archive", Key="retry/bad.jpg", Body=photo)
    source_s3.delete_object(Bucket="archive", Key="retry/good.jpg")

    status = wait_for_job(client, client.jobs.retry(job.id))

    assert (status.counts.failed, status.counts.done) == (0, 2)
    assert get_names_by_file(client.results(job.id)) == {
        "bad.jpg": ["Synthetic 03"],
        "good.jpg": ["Synthetic 03"],
    }


def test_deleting_a_running_job_removes_all_its_keys(stack, client, portraits):
    with hold_job_midway(stack, copy_photos(portraits, copy_count=4)) as job:
        client.jobs.delete(job.id)

    wait_for_job(client, client.submit(portraits / "photos"))  # Queued behind the deleted batches.
    wait_until(lambda: not [key for key in list_keys(client) if job.id in key])
    with get_repositories(client).redis.translate_errors() as redis:
        wait_until(lambda: not redis.keys(f"*{job.id}*"))
    with pytest.raises(NotFoundError):
        client.jobs.status(job.id)


def test_export_during_a_rematch_is_complete(stack, client, portraits):
    job = wait_for_job(client, client.submit(portraits / "photos"))

    with stop_children(stack, "worker-1"):
        assert client.jobs.rematch(job.id).counts.pending == 27
        assert len(list(client.results(job.id))) == 27


def test_small_job_finishes_before_earlier_large_jobs(stack, client, portraits):
    with stop_children(stack, "worker-1"):
        large_jobs = [client.submit(uploads=copy_photos(portraits, copy_count=15)) for _ in range(7)]
        small_job = client.submit(get_photo_path(portraits, None))

    wait_for_job(client, small_job)

    assert all(client.jobs.status(job.id).counts.pending for job in large_jobs)
    for job in large_jobs:
        client.jobs.delete(job.id)


def test_job_without_faces_recommends_the_neural_recipe(client):
    Image.new("RGB", (120, 90), "olive").save(blank_image := io.BytesIO(), "PNG")

    status = wait_for_job(
        client, client.submit(uploads=[InputFile(f"{n}.png", blank_image.getvalue()) for n in range(30)])
    )

    assert "--recipe neural" in status.advice[0]


def test_identify_matches_the_job_result_and_stores_nothing(client, portraits):
    photo = get_photo_path(portraits, "Synthetic 04")
    (job_record,) = client.results(wait_for_job(client, client.submit(photo)).id)
    wait_until(lambda: not list_keys(client, "open/"))
    before = list_keys(client)

    record = client.identify(photo)

    assert record.faces[0].person == job_record.faces[0].person == "Synthetic 04"
    assert record.faces[0].matches[0].score == pytest.approx(job_record.faces[0].matches[0].score, abs=1e-4)
    assert list_keys(client) == before


def test_verify_distinguishes_same_and_different_people(client, portraits):
    same_person_photos = sorted((portraits / "gallery" / "Synthetic 01").iterdir())

    assert client.verify(same_person_photos[0], same_person_photos[1]).same
    assert not client.verify(same_person_photos[0], get_photo_path(portraits, "Synthetic 02")).same
