"""Listing, searching, exporting and deleting photos, on both databases."""

import hashlib
import io
import json
import secrets
import shutil
from datetime import datetime

import msgspec
import pytest
from PIL import Image

from faceline import Client, JobOptions
from faceline.catalog.events import Event
from faceline.catalog.schemas import PhotoFilter
from faceline.catalog.sync_types import SourceChanges, SyncedFile
from faceline.errors import FacelineError, InvalidInputError, NotFoundError
from tests.catalog.archives import (
    ADA,
    BOB,
    CY,
    add_comment,
    compose_photo,
    enroll_people,
    get_names,
    get_photo,
    list_sources,
    read_answers,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import create_s3_client, get_repositories, start_stack, wait_until


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def stack(request, tmp_path_factory):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    with start_stack(
        tmp_path_factory.mktemp("home"), roles=("reconciler", "indexer"), catalog_url=url
    ) as stack:
        yield stack


@pytest.fixture(scope="module")
def archive(stack, portraits):
    """The default collection with two jobs, which tests only read."""
    client = stack.client
    ada, bob, strangers = (read_photos(portraits, person) for person in (ADA, BOB, None))
    enroll_people(client, portraits, ADA, BOB, CY)
    files = {
        "2019/ada.jpg": compose_photo(ada[0], taken_at="2019:07:31 23:59:59"),
        "2019/trip/both.jpg": compose_photo(ada[1], bob[0], taken_at="2019:08:01 00:00:00"),
        "2020/bob.jpg": compose_photo(bob[1], taken_at="2020:01:01 12:00:00"),
        "stranger.jpg": strangers[0],
        "broken.jpg": ada[2][:200],
        "notes.txt": b"no picture",
    }
    jobs = [
        submit_files(client, files),
        submit_files(client, {"2019/copy.jpg": files["2019/ada.jpg"], "ada.jpg": ada[2]}),
    ]
    return client, files, jobs


def test_equal_bytes_are_one_photo_with_two_sources(archive):
    client, files, _ = archive

    record = client.photos.show(hashlib.sha256(files["2019/ada.jpg"]).hexdigest())

    assert record.sources == ["2019/ada.jpg", "2019/copy.jpg"]
    assert (record.taken_at, [face.person for face in record.faces]) == (
        datetime(2019, 7, 31, 23, 59, 59),
        [ADA],
    )
    assert get_photo(client, "broken.jpg").status == "failed"


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (
            {},
            ["2020/bob.jpg", "2019/trip/both.jpg", "2019/copy.jpg", "stranger.jpg", "broken.jpg", "ada.jpg"],
        ),
        ({"person": [ADA]}, ["2019/trip/both.jpg", "2019/copy.jpg", "ada.jpg"]),
        ({"person": [ADA, BOB]}, ["2019/trip/both.jpg"]),
        ({"person": [ADA, CY]}, []),
        ({"unknown": True}, ["stranger.jpg"]),
        ({"to": "2019-07-31"}, ["2019/copy.jpg"]),
        ({"from": "2019-08-01"}, ["2020/bob.jpg", "2019/trip/both.jpg"]),
        ({"prefix": "2019/"}, ["2019/trip/both.jpg", "2019/copy.jpg"]),
        ({"prefix": "2019/a"}, ["2019/copy.jpg"]),
        ({"prefix": "20%"}, []),
        ({"prefix": "20", "person": [BOB], "from": "2020-01-01"}, ["2020/bob.jpg"]),
    ],
)
def test_filters_give_the_same_photos_by_page_and_by_count(archive, filters, expected):
    client, filters, sources, after = archive[0], PhotoFilter(**filters), [], None

    while not sources or after:
        page = client.photos.page(filters, after=after, limit=1)
        sources, after = [*sources, *(record.source for record in page.items or [None] if record)], page.next
        if not page.items:
            break

    dated_count = sum(source.startswith("20") for source in expected)  # The two jobs may share a second.
    assert (sources[:dated_count], sorted(sources)) == (expected[:dated_count], sorted(expected))
    assert client.photos.count(filters).count == len(expected)


def test_exported_records_equal_the_listed_ones(client, portraits):
    enroll_people(client, portraits, ADA, BOB)
    ada, bob = read_photos(portraits, ADA), read_photos(portraits, BOB)
    dated = compose_photo(ada[0], bob[0], taken_at="2019:08:01 00:00:00")
    submit_files(client, {"a.jpg": dated, "b.jpg": ada[1], "c.jpg": bob[1], "broken.jpg": ada[2][:200]})
    submit_files(client, {"copy.jpg": dated})
    client.faces.reject(ADA, [get_photo(client, "b.jpg").faces[0].id])
    client.faces.name(CY, [get_photo(client, "c.jpg").faces[0].id])
    wait_for_catalog(client)

    (structs,) = client.photos.iterate_chunks()

    expected = [record.model_dump_json() for record in client.photos.list()]
    assert len(expected) == 4
    assert [json.loads(msgspec.json.encode(s), object_pairs_hook=list) for s in structs] == [
        json.loads(text, object_pairs_hook=list) for text in expected
    ]


def test_jobs_directories_and_people_are_listed(archive):
    client, _, jobs = archive

    assert list_sources(client, job=jobs[1].id) == ["2019/copy.jpg", "ada.jpg"]
    assert [d.prefix for d in client.photos.directories()] == ["2019/", "2020/"]
    assert [(d.prefix, d.name) for d in client.photos.directories(prefix="2019/")] == [("2019/trip/", "trip")]
    assert [(p.name, p.photo_count) for p in client.people.summaries().items] == [(ADA, 3), (BOB, 2), (CY, 0)]
    first = client.people.faces(ADA, limit=2)
    scores = [face.score for face in first.items + client.people.faces(ADA, after=first.next).items]
    assert (len(scores), scores) == (3, sorted(scores))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda photos: photos.page(after="x"), InvalidInputError),
        (lambda photos: photos.page(after="1_" + "9" * 30), InvalidInputError),
        (lambda photos: photos.list(persons=[ADA]), InvalidInputError),
        (lambda photos: photos.list(from_date="2020-01-01", to_date="2019-01-01"), InvalidInputError),
        (lambda photos: photos.list(person="Nobody"), NotFoundError),
        (lambda photos: photos.list(job="0" * 16), NotFoundError),
        (lambda photos: photos.show("0" * 64), NotFoundError),
        (lambda photos: photos.show("../jobs"), NotFoundError),
        (lambda photos: photos.delete(["0" * 64]), NotFoundError),
    ],
)
def test_invalid_requests_are_refused(archive, call, error):
    with pytest.raises(error):
        call(archive[0].photos)


def test_export_copies_originals_and_replaces_no_file(archive, tmp_path):
    client, files, _ = archive
    (tmp_path / "2020").mkdir()
    (tmp_path / "2020/bob.jpg").write_bytes(b"another file")

    reports = [client.photos.export(tmp_path, person=BOB) for _ in range(2)]

    assert [(report.exported, report.failed) for report in reports] == [(2, [])] * 2
    expected = [b"another file", files["2020/bob.jpg"], files["2019/trip/both.jpg"]]
    assert sorted(path.read_bytes() for path in tmp_path.rglob("*.jpg")) == sorted(expected)
    assert client.photos.xmp(tmp_path, PhotoFilter(person=[ADA], prefix="2019/")).written == 3
    assert ADA in (tmp_path / "2019/copy.jpg.xmp").read_text()
    assert next(client.events.list()).action == "export"


def test_a_rebuild_and_a_deleted_directory_give_the_same_answers(archive, stack):
    client = archive[0]
    expected = read_answers(client)

    client.catalog.rebuild()
    wait_for_catalog(client)
    assert read_answers(client) == expected

    hits = client.search(archive[1]["2020/bob.jpg"])
    expected = read_answers(client)
    shutil.rmtree(stack.settings.home / "catalog", ignore_errors=True)
    wait_for_catalog(client)
    assert read_answers(client) == expected
    assert client.search(archive[1]["2020/bob.jpg"]) == hits != []


def test_a_client_without_a_catalog_fails_only_on_catalog_commands(archive, stack, tmp_path):
    client = Client(stack.settings.model_copy(update={"home": tmp_path, "catalog_url": None}))

    with pytest.raises(FacelineError, match="FACELINE_CATALOG_URL"):
        client.photos.page()
    assert len(client.people.list()) == 3


def test_search_finds_a_face_elsewhere_with_nobody_enrolled(client, portraits):
    ada, bob = read_photos(portraits, ADA), read_photos(portraits, BOB)
    others = [data for person in (CY, None) for data in read_photos(portraits, person)]
    files = {f"{index}.jpg": data for index, data in enumerate([*ada, *bob, *others])}
    submit_files(client, files | {"copy.jpg": ada[1]})

    hits = client.search(ada[0])

    assert {hit.photo_id for hit in hits} == {hashlib.sha256(data).hexdigest() for data in ada[1:]}
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True) and len(hits) == 2
    assert len(client.search(ada[0], limit=1)) == 1
    with pytest.raises(InvalidInputError, match="from 1 to 1"):
        client.search(ada[0], face=2)
    wait_for_catalog(client, clusters=True)
    assert [item.face_count for item in client.review.queue(kind="cluster").items][:3] == [3, 3, 3]


def test_deleting_a_photo_removes_its_upload_crop_features_and_previews(client, stack, portraits):
    deleted, kept = read_photos(portraits, ADA)[0], read_photos(portraits, BOB)[0]
    job = submit_files(client, {"a.jpg": deleted, "b.jpg": kept})
    record, repositories = get_photo(client, "a.jpg"), get_repositories(client)
    preview = client.photos.preview(record.photo_id, size=200)
    assert max(Image.open(io.BytesIO(preview)).size) <= 256
    face = repositories.results.read_result(job.id, 0).pages[0].faces[0]
    snippets = [deleted[-300:-200], preview[-300:-200], face.crop[-300:-200], face.features.tobytes()[:32]]

    client.photos.delete([record.photo_id])

    assert list_sources(client) == [record.source for record in client.results(job.id)] == ["b.jpg"]
    assert client.photos.original(get_photo(client, "b.jpg").photo_id) == kept
    assert not any(snippet in data for data in repositories.store.read_prefix("") for snippet in snippets)
    segments = repositories.catalog.open_database().segments.directory.rglob("*.f32")
    assert [snippets[3] in path.read_bytes() for path in segments] == [False]


def test_a_photo_whose_inbox_object_has_gone_is_deleted(tmp_path, portraits):
    with start_stack(tmp_path, roles=("reconciler", "intake", "indexer")) as stack:
        client, s3 = stack.client, create_s3_client(stack.settings)
        s3.put_object(Bucket="faceline", Key="inbox/a.jpg", Body=read_photos(portraits, ADA)[0])
        wait_until(lambda: stack.repositories.catalog.is_reachable)
        (record,) = wait_until(lambda: client.photos.page().items)
        s3.delete_object(Bucket="faceline", Key="inbox/a.jpg")
        with pytest.raises(NotFoundError, match="replaced or removed"):
            client.photos.preview(record.photo_id)

        client.photos.delete([record.photo_id])

        assert list_sources(client) == list(client.results("inbox")) == []


def test_deleting_a_job_removes_the_photos_that_have_no_other_source(client, portraits):
    first, second = read_photos(portraits, ADA)[:2]
    job = submit_files(client, {"a.jpg": first, "b.jpg": second})
    submit_files(client, {"c.jpg": second})

    client.jobs.delete(job.id)

    wait_until(lambda: get_names(client) == {"c.jpg": [None]})  # Through the indexer's hints alone.


def test_a_very_long_source_is_indexed(client, portraits):
    source = "/".join(secrets.token_hex(50) for _ in range(60)) + ".jpg"

    submit_files(client, {source: read_photos(portraits, ADA)[0]})

    assert list_sources(client, prefix=source[:150]) == [source]


def test_a_synced_file_is_listed_while_it_has_a_source(client, portraits):
    data, catalog = read_photos(portraits, ADA)[0], get_repositories(client).catalog
    submit_files(client, {"a.jpg": data}, JobOptions(is_source=False))
    file = SyncedFile(
        path="/disk/x/a.jpg", photo_id=hashlib.sha256(data).hexdigest(), directory="/disk/x/", stamp="1"
    )
    assert list_sources(client) == []

    catalog.append_event(Event(action="sync", sources=SourceChanges(root="/disk", updated=[file])))
    assert list_sources(client, prefix="x/") == list_sources(client, prefix="/disk/x") == ["/disk/x/a.jpg"]

    catalog.append_event(Event(action="sync", sources=SourceChanges(root="/disk", removed=[file.path])))
    assert list_sources(client) == []


def sync_file(client, root, name, data):
    submit_files(client, {name: data}, JobOptions(is_source=False))
    photo_id = hashlib.sha256(data).hexdigest()
    file = SyncedFile(path=f"{root}/{name}", photo_id=photo_id, directory=f"{root}/", stamp=photo_id)
    event = Event(action="sync", sources=SourceChanges(root=root, updated=[file]))
    get_repositories(client).catalog.append_event(event)
    return photo_id


def test_sidecars_follow_the_collision_naming_of_an_export(client, portraits, tmp_path):
    enroll_people(client, portraits, ADA, BOB)
    people = {read_photos(portraits, person)[0]: person for person in (ADA, BOB)}
    for index, data in enumerate(people):
        sync_file(client, f"/disk{index}", "IMG_0001.jpg", data)

    for first in (ADA, BOB):
        directory = tmp_path / first
        client.photos.export(directory, person=first)
        client.photos.export(directory)
        client.photos.xmp(directory)

        paths = list(directory.glob("*.jpg"))
        assert len(paths) == 2
        for path in paths:
            assert people[path.read_bytes()] in path.with_suffix(".jpg.xmp").read_text()
    client.photos.xmp(tmp_path / "empty")
    assert len(list((tmp_path / "empty").glob("*.xmp"))) == 2


def test_deletion_includes_unlisted_earlier_deliveries(client, portraits):
    data = read_photos(portraits, ADA)[0]
    earlier, current, listed = (add_comment(data, f"{text} caption") for text in ("old", "new", "listed"))
    sync_file(client, "/disk", "a.jpg", earlier)
    photo_id = sync_file(client, "/disk", "a.jpg", current)
    listed_id = sync_file(client, "/disk", "copy.jpg", listed)
    store = get_repositories(client).store
    assert any(b"old caption" in stored for stored in store.read_prefix(""))

    assert client.photos.delete([photo_id]).photo_count == 1

    assert not any(b"old caption" in stored or b"new caption" in stored for stored in store.read_prefix(""))
    assert any(listed in stored for stored in store.read_prefix(""))
    assert [record.photo_id for record in client.photos.list()] == [listed_id]


def test_deletion_includes_jobs_that_are_not_indexed(client, portraits, tmp_path):
    data = read_photos(portraits, ADA)[0]
    jobs = [submit_files(client, {name: data}) for name in ("a.jpg", "b.jpg")]
    record = get_photo(client, "a.jpg")
    # This catalog has no indexer; a label indexes only the batch of its face.
    other = Client(client.settings.model_copy(update={"home": tmp_path, "catalog_url": None}))
    get_repositories(other).catalog.create_directory()
    other.faces.ignore([record.faces[0].id])

    other.photos.delete([record.photo_id])

    assert [list(client.results(job.id)) for job in jobs] == [[], []]
