"""Resumable uploads as a browser sends them, and the rules for lists and errors."""

import io
import threading
import zipfile
from collections import Counter

import pytest
from PIL import ExifTags, Image

from faceline.errors import OutageError
from faceline.media.metadata.dates import read_taken_at
from faceline.remote import enrollment, uploads
from faceline.sources.input_files import InputFile
from tests.api.service import read_uploads
from tests.public_interface import create_offline_app
from tests.sources.test_archive_quirks import NOON, PAIRED_FILES
from tests.stacks import create_s3_client, wait_until


@pytest.fixture
def upload(service):
    return "/v1/uploads/" + service.send_request("POST", "/v1/uploads", 201)["job"]


def get_sources(service, upload):
    job = service.wait_for_job(service.send_request("POST", f"{upload}/complete"))
    return [record["source"] for record in service.get_records(job)]


def test_processing_starts_with_first_part_and_repeated_part_adds_nothing(service, upload, portraits):
    files = read_uploads(portraits / "photos")[:5]
    for _ in range(2):
        assert service.send_request("POST", f"{upload}/files?offset=0", files=files[:2])["offset"] == 2
    job_path = upload.replace("uploads", "jobs")
    assert "upload" not in str(service.send_request("GET", job_path)["waiting_for"])
    status = wait_until(
        lambda: (status := service.send_request("GET", job_path))["counts"]["done"] and status
    )
    assert status["ended"] is None

    assert (
        service.send_request("POST", f"{upload}/files?offset=3", 409, files=files[3:])["code"] == "conflict"
    )
    service.send_request("POST", f"{upload}/files?offset=1", 409, files=files[2:])
    assert service.send_request("POST", f"{upload}/files?offset=1", files=files[1:])["offset"] == 5
    assert get_sources(service, upload) == [name for _, (name, _) in files]
    service.send_request("POST", f"{upload}/files?offset=5", 409, files=files[:1])
    service.send_request("DELETE", upload, 409)


def test_archive_arrives_in_chunks(service, upload):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name in ("a.txt", "b.txt"):
            writer.writestr(name, "text" * 100)
    data = archive.getvalue()
    service.send_request("PUT", f"{upload}/chunks/1", 409, content=b"out of order")
    for index, chunk in ((0, b"stale"), (1, b"stale"), (2, b"stale"), (0, data[:300]), (1, data[300:])):
        service.send_request("PUT", f"{upload}/chunks/{index}", content=chunk)
    assert service.send_request("GET", upload)["chunk_count"] == 2
    for _ in range(2):
        assert service.send_request("POST", f"{upload}/assemble?offset=0&name=big.zip")["offset"] == 2
    assert service.send_request("GET", upload)["chunk_count"] == 0
    assert get_sources(service, upload) == ["big.zip/a.txt", "big.zip/b.txt"]


def test_idempotency_header_finds_the_same_upload(service):
    first, second = (
        service.send_request("POST", "/v1/uploads", 201, headers={"Idempotency-Key": "k"}) for _ in range(2)
    )
    assert first == second


def test_cursor_survives_changes_between_pages(service):
    def create_job():
        return service.send_request("POST", "/v1/uploads", 201)["job"]

    for _ in range(5):
        create_job()
    expected = [job["id"] for job in service.send_request("GET", "/v1/jobs")]
    response = service.http.get("/v1/jobs?limit=2")
    actual = [job["id"] for job in response.json()]
    service.send_request("DELETE", f"/v1/jobs/{actual[-1]}", 204)
    while "X-Next-Cursor" in response.headers:
        create_job()
        response = service.http.get(response.url.join(response.links["next"]["url"]))
        actual += [job["id"] for job in response.json()]
    assert actual == expected


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/jobs?after=nonsense", 400, "invalid_input"),
        ("GET", "/v1/jobs/inbox/results?persn=Ada", 422, "validation_failed"),
        ("GET", "/v1/jobs?limit=none", 422, "validation_failed"),
        ("GET", "/v1/nothing", 404, "not_found"),
        ("GET", "/v1/collections/nothing/jobs", 404, "not_found"),
        ("PUT", "/v1/jobs", 405, "method_not_allowed"),
        ("POST", "/v1/jobs/inbox/cancel", 409, "conflict"),
        ("GET", "/v1/uploads/inbox", 409, "conflict"),
    ],
)
def test_error_has_stable_code(service, method, path, status, code):
    assert service.send_request(method, path, status)["code"] == code


def test_remote_submit_survives_lost_responses_and_reordered_parts(service, monkeypatch):
    client, attempts = service.create_remote_client(), Counter()
    append_frames, second_part_sent = client.uploads.append_frames, threading.Event()

    def append_unreliably(job_id, frames, *, offset):
        attempts[offset] += 1
        if offset == 0 and attempts[offset] == 1:
            second_part_sent.wait()
            raise OutageError("the request was lost")
        second_part_sent.set()
        upload = append_frames(job_id, frames, offset=offset)
        if offset and attempts[offset] == 1:
            raise OutageError("the response was lost")
        return upload

    monkeypatch.setattr(client.uploads, "append_frames", append_unreliably)
    files = [InputFile(f"{index}.txt", None, "not an image", skipped=True) for index in range(100)]
    job = client.submit(uploads=files)
    assert len(attempts) > 2 and min(attempts.values()) >= 2
    assert [record.source for record in client.results(job.id, follow=True)] == [
        file.source for file in files
    ]


def test_remote_enroll_resumes_and_retries(service, portraits, monkeypatch):
    client, sent_digests = service.create_remote_client(), []
    staging, request_enrollment = client.get_service("enrollment_parts"), enrollment._request_enrollment
    put_part, failures = staging.put_part, {2: OutageError("the request was lost"), 4: KeyboardInterrupt()}

    failures["enrollment"] = OutageError("the connection was closed")

    def put_unreliably(digest, frames):
        if failure := failures.pop(len(sent_digests), None):
            raise failure
        put_part(digest, frames)
        sent_digests.append(digest)

    def fail_once(*arguments):
        if failure := failures.pop("enrollment", None):
            raise failure
        return request_enrollment(*arguments)

    monkeypatch.setattr(uploads, "MAX_BATCH_BYTES", 1)
    monkeypatch.setattr(staging, "put_part", put_unreliably)
    monkeypatch.setattr(enrollment, "_request_enrollment", fail_once)
    with pytest.raises(KeyboardInterrupt):
        client.enroll(portraits / "gallery")
    assert len(sent_digests) == 4 and all(map(staging.has_part, sent_digests))

    assert client.enroll(portraits / "gallery").enrolled == 24 and not failures
    assert len(sent_digests) == len(set(sent_digests)) == 23
    assert not any(map(staging.has_part, sent_digests))


def test_pair_in_two_parts_is_analyzed_once(service, upload):
    names = ["a.DNG", "b.jpg", "other-time.dng", "a.JPG", "b.nef", "other-time.jpg"]
    for offset in (0, 3, 0, 3):
        files = [("file", (name, PAIRED_FILES[name])) for name in names[offset : offset + 3]]
        service.send_request("POST", f"{upload}/files?offset={offset}", files=files)
    records = service.get_records(service.wait_for_job(service.send_request("POST", f"{upload}/complete")))
    assert {record["source"]: record["error"] for record in records if record["status"] == "skipped"} == {
        "a.JPG": "the same shot as a.DNG",
        "b.nef": "the same shot as b.jpg",
    }


def test_unreadable_raw_does_not_hide_a_later_jpeg(service, upload):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: NOON}
    unreadable = exif.tobytes().removeprefix(b"Exif\0\0")
    assert read_taken_at(unreadable)
    for offset, file in enumerate([("a.nef", unreadable), ("a.JPG", PAIRED_FILES["a.JPG"])]):
        service.send_request("POST", f"{upload}/files?offset={offset}", files=[("file", file)])
    records = service.get_records(service.wait_for_job(service.send_request("POST", f"{upload}/complete")))
    assert records[0]["status"] == "failed" and records[1]["error"] is None


def test_pair_in_the_inbox_is_analyzed_once(service):
    s3, count = create_s3_client(service.settings), 0
    for names in (["b.jpg", "other-time.dng"], ["b.nef", "other-time.jpg"]):
        for name in names:
            s3.put_object(Bucket="faceline", Key=f"inbox/{name}", Body=PAIRED_FILES[name])
        count += len(names)
        wait_until(lambda count=count: len(service.get_records({"id": "inbox"})) == count)
    records = service.get_records({"id": "inbox"})
    assert [record["error"] for record in records if record["status"] == "skipped"] == [
        "the same shot as b.jpg"
    ]


@pytest.mark.unit
def test_every_list_has_a_cursor():
    document, unpaged = create_offline_app().openapi(), set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            content = operation["responses"].get("200", {}).get("content", {})
            schema = content.get("application/json", {}).get("schema", {})
            is_list = schema.get("type") == "array" or schema.get("$ref", "").endswith("Page")
            if (
                method == "get"
                and is_list
                and "after" not in [p["name"] for p in operation.get("parameters", [])]
            ):
                unpaged.add(path.replace("/collections/{collection}", ""))
    # The pages of one photo are part of it, and their number is limited.
    assert unpaged == {"/v1/photos/{photo}/pages", "/v1/jobs/{job}/photos/{photo}/pages"}
