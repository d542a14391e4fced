"""Erasure reaches unnamed faces and every file of the catalog."""

import numpy as np
import pytest

from faceline.catalog.blocklist import PersonMatcher
from faceline.errors import NotFoundError, OutageError
from faceline.pipeline.page_results import collect_faces
from faceline.services.erasure import ErasureService
from faceline.sources.input_files import InputFile
from faceline_workers.local.stack import Stack
from tests.catalog.archives import (
    ADA,
    BOB,
    CY,
    compose_photo,
    enroll_people,
    find_files_containing,
    get_names,
    get_photo,
    list_sources,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import get_repositories, start_stack, wait_until


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def stack(request, tmp_path_factory):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    with start_stack(
        tmp_path_factory.mktemp("home"), roles=("reconciler", "indexer"), catalog_url=url
    ) as stack:
        yield stack


def read_faces(client, job):
    return collect_faces(get_repositories(client).results.read_result(job.id, 0).pages)


def submit_people(client, portraits):
    return submit_files(
        client, {f"{p}/{n}.jpg": data for p in (ADA, BOB) for n, data in enumerate(read_photos(portraits, p))}
    )


def test_erasure_finds_unnamed_faces_and_leaves_nothing_in_the_catalog(client, stack, portraits):
    (first,) = enroll_people(client, portraits, BOB)
    job = submit_people(client, portraits)
    enroll_people(client, portraits, ADA)
    client.people.rename(ADA, "Unmistakable")
    client.faces.name("Unmistakable", [get_photo(client, f"{ADA}/0.jpg").faces[0].id])
    wait_for_catalog(client)
    faces, repositories = read_faces(client, job), get_repositories(client)
    snippets = [s for face in faces[:3] for s in (face.features.tobytes()[:32], face.crop[-300:-200])]
    snippets += [b"Unmistakable", repr(faces[1].matches[0].distance).encode()]
    client.models.activate(first.model)  # Two of her faces lose their name.
    wait_for_catalog(client)
    assert find_files_containing(stack.settings.home / "catalog", snippets)

    preview = client.people.erase("Unmistakable", dry_run=True)
    assert list_sources(client, person="Unmistakable") == [f"{ADA}/0.jpg"]
    receipt = client.people.erase("Unmistakable")

    assert receipt == preview.model_copy(update={"dry_run": False})
    assert (receipt.gallery_photos, receipt.named_faces, receipt.unnamed_faces, receipt.labels) == (
        5,
        1,
        2,
        1,
    )
    assert [bool(face.crop) for face in read_faces(client, job)] == [False] * 3 + [True] * 3
    assert not find_files_containing(repositories.catalog.open_database().directory, snippets)
    assert not any(snippet in data for data in repositories.store.read_prefix("") for snippet in snippets)
    assert list_sources(client, unknown=True) == []
    assert not any(
        event.undoable or event.photos for event in client.events.list() if "erased" in event.summary
    )
    assert (
        client.search(portraits / "gallery" / ADA / min((portraits / "gallery" / ADA).iterdir()).name) == []
    )


def test_an_interrupted_erasure_is_completed_by_repeating_it(client, portraits, monkeypatch):
    enroll_people(client, portraits, ADA, BOB)
    job = submit_people(client, portraits)
    client.faces.ignore([get_photo(client, f"{ADA}/0.jpg").faces[0].id])

    def fail(*_):
        raise OutageError("injected")

    with monkeypatch.context() as patch, pytest.raises(OutageError):
        patch.setattr(ErasureService, "erase_from_gallery", fail)
        client.people.erase(ADA)
    receipt = client.people.erase(ADA)

    assert (receipt.named_faces, receipt.unnamed_faces) == (2, 1)
    assert [bool(face.crop) for face in read_faces(client, job)] == [False] * 3 + [True] * 3
    with pytest.raises(NotFoundError):
        client.people.show(ADA)


@pytest.mark.parametrize("block_future", [True, False])
def test_only_a_block_drops_faces_from_later_photos(client, portraits, block_future):
    enroll_people(client, portraits, ADA, BOB)

    receipt = client.people.erase(ADA, block_future=block_future)
    job = submit_people(client, portraits)

    assert receipt.blocked == any("embeddings" in note for note in receipt.remaining) == block_future
    assert [bool(face.crop) for face in read_faces(client, job)] == [not block_future] * 3 + [True] * 3
    assert get_repositories(client).results.read_result(job.id, 0).revision == 0  # As the worker stored it.
    assert list(get_names(client).values()) == [[None]] * 3 + [[BOB]] * 3
    assert enroll_people(client, portraits, ADA)[0].enrolled


def test_another_api_host_zeroes_its_own_segments(client, stack, portraits, tmp_path):
    """With SQLite that host has its own catalog and indexer; with PostgreSQL its indexer stands by."""
    other_host = Stack(stack.settings.model_copy(update={"home": tmp_path}), stack.supervisor)
    other_host.start("indexer", name="other-indexer")
    try:
        enroll_people(client, portraits, ADA, BOB)
        snippets = [
            face.features.tobytes()[:32] for face in read_faces(client, submit_people(client, portraits))[:3]
        ]
        directory = tmp_path / "catalog" / client.settings.collection
        wait_until(lambda: find_files_containing(directory, snippets))

        client.people.erase(ADA)

        wait_until(lambda: not find_files_containing(directory, snippets))
    finally:
        stack.supervisor.stop("other-indexer")


@pytest.mark.parametrize("correction", ["relabel", "undo"])
def test_erasure_removes_a_mislabeled_face_from_the_other_persons_gallery(client, portraits, correction):
    enroll_people(client, portraits, ADA, BOB)
    data = compose_photo(read_photos(portraits, ADA)[0], read_photos(portraits, BOB)[0])
    job, repositories = submit_files(client, {"both.jpg": data}), get_repositories(client)
    ada_id, bob_id = (f.id for f in sorted(get_photo(client, "both.jpg").faces, key=lambda f: f.box[0]))
    ada_snippets, bob_snippets = (
        [face.features.tobytes()[:32], face.crop[-300:-200]]
        for face in sorted(read_faces(client, job), key=lambda face: face.box[0])
    )
    client.faces.name(BOB, [bob_id])
    client.faces.name(BOB, [ada_id])
    event_id = next(client.events.list()).id
    wait_for_catalog(client)
    assert sum(stored == data for stored in repositories.store.read_prefix("gallery/")) == 2
    if correction == "undo":
        client.events.undo(event_id)
    else:
        client.faces.name(ADA, [ada_id])
    wait_for_catalog(client)

    client.people.erase(ADA)

    objects = list(repositories.store.read_prefix(""))
    assert not any(snippet in stored for stored in objects for snippet in ada_snippets)
    gallery_objects = list(repositories.store.read_prefix("gallery/"))
    assert gallery_objects.count(data) == 1
    assert any(bob_snippets[1] in stored for stored in gallery_objects)
    assert (
        repositories.gallery.get_active_version().photo_count
        == len([*(portraits / "gallery" / BOB).iterdir()]) + 1
    )


def read_snippets(client, job):
    return [
        s for face in read_faces(client, job) for s in (face.features.tobytes()[:32], face.crop[-300:-200])
    ]


def is_stored(client, snippets):
    return any(s in data for data in get_repositories(client).store.read_prefix("") for s in snippets)


def test_deleting_a_photo_removes_its_gallery_copies_from_every_version(client, portraits):
    enroll_people(client, portraits, BOB)
    data = read_photos(portraits, ADA)[0]
    snippets = [data, *read_snippets(client, submit_files(client, {"a.jpg": data}))]
    photo = get_photo(client, "a.jpg")
    client.faces.name(BOB, [photo.faces[0].id])
    wait_for_catalog(client)

    client.photos.delete([photo.photo_id])

    wait_for_catalog(client)
    assert not is_stored(client, snippets)


def test_erasure_finds_a_mislabeled_face_whose_job_was_deleted(client, portraits):
    enroll_people(client, portraits, BOB)
    ada, bob = read_photos(portraits, ADA)[0], read_photos(portraits, BOB)[0]
    jobs = [submit_files(client, {source: data}) for source, data in (("a.jpg", ada), ("b.jpg", bob))]
    ada_snippets = [ada, *read_snippets(client, jobs[0])]
    ada_id, bob_id = (get_photo(client, source).faces[0].id for source in ("a.jpg", "b.jpg"))
    client.faces.name(BOB, [ada_id, bob_id])
    wait_for_catalog(client)
    client.faces.clear([ada_id])
    wait_for_catalog(client)
    for job in jobs:
        client.jobs.delete(job.id)
    enroll_people(client, portraits, ADA)
    assert is_stored(client, ada_snippets)

    client.people.erase(ADA)

    assert not is_stored(client, ada_snippets)
    assert is_stored(client, [bob])  # Its label stands.


def test_erasure_finds_a_photo_that_was_enrolled_as_someone_else_and_removed(client, portraits):
    enroll_people(client, portraits, ADA, BOB)
    ada, cy = read_photos(portraits, ADA)[0], read_photos(portraits, CY)[0]
    report = client.enroll(uploads=[InputFile("a.jpg", ada), InputFile("c.jpg", cy)], person=BOB)
    client.events.undo(report.event_id)
    assert is_stored(client, [ada])

    client.people.erase(ADA)

    assert not is_stored(client, [ada])
    assert is_stored(client, [cy])


def test_erasure_after_a_rollback_finds_every_face_that_had_the_name(client, portraits, monkeypatch):
    (first,) = enroll_people(client, portraits, BOB)
    enroll_people(client, portraits, ADA)
    job = submit_people(client, portraits)
    client.models.activate(first.model)
    wait_for_catalog(client)
    monkeypatch.setattr(PersonMatcher, "match_faces", lambda _, features, __: np.zeros(len(features), bool))

    assert client.people.erase(ADA).unnamed_faces == 3

    assert [bool(face.crop) for face in read_faces(client, job)] == [False] * 3 + [True] * 3
