"""`Client` and the CLI behave the same on both transports: direct, and HTTP alone."""

import json
import shutil
from dataclasses import replace
from datetime import date
from itertools import islice

import pytest

from faceline import Client, JobOptions, Settings
from faceline.errors import (
    ConflictError,
    FacelineError,
    IdempotencyConflictError,
    InvalidInputError,
    NotFoundError,
)
from faceline.sources.input_files import InputFile
from faceline.sources.traversal import walk_sources
from tests.api.service import read_uploads
from tests.stacks import get_names_by_file, load_ground_truth, run_cli, wait_for_job


@pytest.fixture(scope="module")
def direct(service, portraits):
    client = Client(service.settings)
    client.enroll(portraits / "gallery")
    return client


@pytest.fixture(scope="module")
def remote(service, direct):
    return service.create_remote_client()


@pytest.fixture(params=["direct", "remote"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def job(remote, portraits):
    return wait_for_job(remote, remote.submit(portraits / "photos", JobOptions(strangers=1e-4)))


def test_submit_names_people_and_reports_progress(client, portraits):
    stored_counts = []
    job = client.submit(
        portraits / "photos",
        JobOptions(strangers=1e-4),
        pace=lambda job: stored_counts.append(job.file_count),
    )
    names = get_names_by_file(client.results(job.id, follow=True))
    assert names == {source: [person] for source, person in load_ground_truth(portraits).items()}
    assert 0 < stored_counts[0] < 27 == wait_for_job(client, job).counts.done
    assert job.title == "photos"


def test_submit_keeps_names_refs_and_files_without_data(client, portraits):
    photo = (portraits / "photos/01-1.jpg").read_bytes()
    files = [
        InputFile('é/"a"\n%2F.jpg', photo, ref="box 7"),
        InputFile("notes.txt", None, "not an image", skipped=True),
        InputFile("locked.jpg", None, "it cannot be read"),
        InputFile("empty.jpg", b""),
    ]
    job = wait_for_job(client, client.submit(uploads=files))
    page = client.results.page(job.id)
    assert [(record.source, record.status, record.ref) for record in page.records] == [
        (files[0].source, "done", "box 7"),
        ("notes.txt", "skipped", None),
        ("locked.jpg", "failed", None),
        ("empty.jpg", "failed", None),
    ]
    assert client.results.original(job.id, page.photos[0]) == (photo, files[0].source)


def test_sample_limits_the_job(client, portraits):
    assert wait_for_job(client, client.submit(portraits / "photos", JobOptions(sample=2))).counts.total == 2


def interrupt_after(files, file_count):
    yield from islice(files, file_count)
    raise KeyboardInterrupt


def create_text_files(file_count):
    return [InputFile(f"{index}.txt", None, "not an image", skipped=True) for index in range(file_count)]


def test_interrupted_upload_resumes_by_idempotency_key(client, request):
    files, options = (
        create_text_files(60),
        JobOptions(idempotency_key=request.node.name, title=request.node.name),
    )
    with pytest.raises(KeyboardInterrupt):
        client.submit(options=options, uploads=interrupt_after(files, 50))
    (partial,) = [job for job in client.jobs.list() if job.title == options.title]
    assert 0 < partial.counts.total < 60 and not partial.ended

    job = wait_for_job(client, client.submit(options=options, uploads=files))
    assert job.id == partial.id == client.submit(options=options, uploads=files).id
    assert [record.source for record in client.results(job.id)] == [file.source for file in files]
    for other_options, other_files in ((options, files[1:]), (replace(options, strangers=0.2), files)):
        with pytest.raises(IdempotencyConflictError) as conflict:
            client.submit(options=other_options, uploads=other_files)
        assert conflict.value.job_id == job.id


def test_interrupted_upload_without_key_leaves_no_job(client):
    with pytest.raises(KeyboardInterrupt):
        client.submit(
            options=JobOptions(title="abandoned"), uploads=interrupt_after(create_text_files(60), 50)
        )
    assert "abandoned" not in [job.title for job in client.jobs.list()]


@pytest.mark.parametrize("name", ["AC/DC 100% ?#", ".."])
def test_enroll_rename_and_erase(client, portraits, name):
    statuses = []
    report = client.enroll(portraits / "photos/09-1.jpg", person="Nine", watch=statuses.append)
    assert (report.enrolled, report.people) == (1, 1) and statuses
    person = client.people.rename("Nine", name)
    assert client.people.show(name) == person.model_copy(update={"event_id": None})
    assert client.people.crop(name, "09-1.jpg").startswith(b"\xff\xd8")
    client.people.erase(name)
    with pytest.raises(NotFoundError):
        client.people.show(person.id)


def test_enroll_by_names_table(client, portraits):
    files = (file for file in walk_sources([portraits / "photos"]) if file.source.startswith("08-"))
    report = client.enroll(uploads=files, names=b"file,name\n08-1.jpg,Eight\n08-2.jpg,Eight\n")
    assert (report.enrolled, [issue.source for issue in report.refused]) == (2, ["08-3.jpg"])
    client.people.erase("Eight")


READS = {
    "status": lambda client, job, photo: client.jobs.status(job),
    "results": lambda client, job, photo: list(client.results(job, person="Synthetic 02", status="done")),
    "page": lambda client, job, photo: client.results.page(job, after="0.3", limit=2, unknown=True),
    "record": lambda client, job, photo: client.results.record(job, "0.1"),
    "crop": lambda client, job, photo: client.results.crop(f"{job}.0.0.0"),
    "near_misses": lambda client, job, photo: client.review.near_misses(job),
    "people": lambda client, job, photo: client.people.list(),
    "models": lambda client, job, photo: (client.models.list(), client.models.show()),
    "identify": lambda client, job, photo: client.identify(photo, strangers=0.1),
    "verify": lambda client, job, photo: client.verify(photo, photo.read_bytes()),
    "explain": lambda client, job, photo: client.explain(photo),
    "photos": lambda client, job, photo: list(client.photos.list(person=["Synthetic 02"], job=job)),
    "dated photos": lambda client, job, photo: list(client.photos.list(from_date=date(2001, 2, 3))),
    "search": lambda client, job, photo: client.search(photo, limit=2),
    "summaries": lambda client, job, photo: client.people.summaries(search="synthetic", limit=2),
    "events": lambda client, job, photo: client.events.page(limit=3),
    "collections": lambda client, job, photo: client.collections.list(),
    "health": lambda client, job, photo: client.health().model,
}


@pytest.mark.parametrize("name", READS)
def test_transports_return_equal_values(direct, remote, job, portraits, name):
    direct.catalog.wait()
    arguments = job.id, portraits / "photos/02-1.jpg"
    assert READS[name](remote, *arguments) == READS[name](direct, *arguments)


def test_transports_export_equal_files(direct, remote, job, tmp_path):
    direct.catalog.wait()
    exported = {}
    for name, client in {"direct": direct, "remote": remote}.items():
        (directory := tmp_path / name).mkdir()
        client.exports.records(job.id, directory / "records.csv")
        client.photos.export(directory / "photos", job=job.id, person="Synthetic 03")
        exported[name] = read_uploads(directory)
    assert exported["remote"] == exported["direct"] and len(exported["direct"]) == 4


def test_label_and_undo(client, job):
    face_id = f"{job.id}.0.0.0"
    client.catalog.wait()
    result = client.faces.reject("Synthetic 01", [face_id])
    assert client.photos.show(client.faces.show(face_id).photo_id).faces[0].person is None
    assert client.events.undo(result.event_id).undoes == result.event_id
    client.catalog.wait()
    assert client.photos.show(client.faces.show(face_id).photo_id).faces[0].person == "Synthetic 01"


def test_transports_evaluate_alike(direct, remote, portraits, tmp_path):
    (tmp_path / "Synthetic 01").mkdir()
    shutil.copy(portraits / "photos/01-1.jpg", tmp_path / "Synthetic 01")
    expected, actual = direct.evaluate(tmp_path), remote.evaluate(tmp_path)
    assert (actual.figures, actual.trade_off) == (expected.figures, expected.trade_off)


FAILURES = {
    "unknown job": (NotFoundError, lambda client: client.jobs.status("no/job")),
    "unknown person": (NotFoundError, lambda client: list(client.results("inbox", person="Nobody"))),
    "unknown version": (NotFoundError, lambda client: client.models.activate("v999")),
    "unknown photo": (NotFoundError, lambda client: client.photos.show("0" * 64)),
    "inbox": (ConflictError, lambda client: client.jobs.cancel("inbox")),
    "rate": (InvalidInputError, lambda client: client.identify(b"", strangers=5)),
    "rematch rate": (InvalidInputError, lambda client: client.jobs.rematch("inbox", strangers=5)),
    "no face": (InvalidInputError, lambda client: client.verify(b"text", b"text")),
    "missing source": (InvalidInputError, lambda client: client.submit("no-such-directory")),
    "unlisted bucket": (InvalidInputError, lambda client: client.submit("s3://unlisted/")),
    "unlisted gallery": (InvalidInputError, lambda client: client.enroll("s3://unlisted/")),
    "webhook": (InvalidInputError, lambda client: client.submit(options=JobOptions(webhook="ftp://x"))),
}


@pytest.mark.parametrize("name", FAILURES)
def test_transports_raise_equal_errors(direct, remote, name):
    error_type, call = FAILURES[name]
    with pytest.raises(error_type) as expected:
        call(direct)
    with pytest.raises(error_type) as actual:
        call(remote)
    assert str(actual.value) == str(expected.value)


def test_remote_client_cannot_make_server_read_its_disk(remote, portraits):
    with pytest.raises(InvalidInputError, match="direct access"):
        remote.models.train(options={"selector": str(portraits / "truth.csv")})
    with pytest.raises(FacelineError, match="direct access"):
        remote.models.ensure()


def test_local_stack_key_is_not_sent_to_remote_url(service, monkeypatch):
    monkeypatch.setenv("FACELINE_HOME", str(service.settings.home))
    assert Settings.load().api_key
    monkeypatch.setenv("FACELINE_URL", service.url)
    with pytest.raises(FacelineError, match="FACELINE_API_KEY"):
        Client()


def test_cli_prints_the_same_over_http(service, job, portraits, tmp_path):
    variables = {"FACELINE_URL": service.url, "FACELINE_API_KEY": service.key}
    for command in (
        ("results", job.id, "--csv"),
        ("jobs", "status", job.id),
        ("identify", portraits / "photos/01-1.jpg"),
        ("people", "show", "Nobody"),
    ):
        expected = run_cli(service.settings.home, *command, check=False)
        actual = run_cli(tmp_path, *command, check=False, **variables)
        assert (actual.returncode, actual.stdout, actual.stderr) == (
            expected.returncode,
            expected.stdout,
            expected.stderr,
        )
        assert actual.returncode == ("Nobody" in command)
    submitted = run_cli(
        tmp_path, "submit", portraits / "photos", "--sample", 3, "--wait", "--json", **variables
    )
    assert json.loads(submitted.stdout)["counts"]["done"] == 3
