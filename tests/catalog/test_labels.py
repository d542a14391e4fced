"""Labels, the gallery photos that they add, and the spreading of names."""

import pytest

from faceline.catalog.schemas import ImportedLabel
from faceline.errors import ConflictError, InvalidInputError, NotFoundError
from faceline.sources.traversal import InputFile
from tests.catalog.archives import (
    ADA,
    BOB,
    CY,
    add_comment,
    enroll_people,
    get_names,
    get_photo,
    list_sources,
    read_answers,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import get_names_by_file, stop_children, wait_for_job, wait_until


@pytest.fixture
def files(portraits):
    people = {"a": ADA, "b": BOB}
    return {
        f"{key}{n}.jpg": data for key in people for n, data in enumerate(read_photos(portraits, people[key]))
    }


def get_face(client, source):
    return get_photo(client, source).faces[0]


def get_gallery(client):
    return {person.name: [photo.source for photo in person.photos] for person in client.people.list()}


def test_an_enrollment_reaches_old_photos_and_job_records_with_no_command(client, files, portraits):
    job = submit_files(client, files)

    (report,) = enroll_people(client, portraits, ADA)

    expected = {source: [ADA if source[0] == "a" else None] for source in files}
    wait_until(lambda: get_names(client) == get_names_by_file(client.results(job.id)) == expected)
    wait_until(lambda: client.jobs.status(job.id).counts.named == 3)
    client.events.undo(report.event_id)
    wait_for_catalog(client)
    assert (
        get_names(client) == get_names_by_file(client.results(job.id)) == {source: [None] for source in files}
    )


def test_a_label_is_visible_at_once_without_an_indexer(client, stack, files):
    job = submit_files(client, files)

    with stop_children(stack, "indexer"):
        client.faces.name("Ada", [get_face(client, "a0.jpg").id])
        assert list_sources(client, person="Ada") == ["a0.jpg"]
        assert not client.catalog.status().current

    wait_for_catalog(client)
    assert get_gallery(client) == {"Ada": ["a0.jpg"]}
    assert next(client.results(job.id)).faces[0].corrected


def test_naming_a_face_again_moves_it_to_the_other_gallery(client, files):
    submit_files(client, files)
    face_ids = [get_face(client, source).id for source in ("a0.jpg", "a1.jpg")]
    client.faces.name("Wrong", face_ids)
    wait_for_catalog(client)
    assert get_face(client, "a2.jpg").person == "Wrong"

    event_id = client.faces.name("Ada", face_ids).event_id
    wait_for_catalog(client)
    assert (get_gallery(client), get_face(client, "a2.jpg").person) == ({"Ada": ["a0.jpg", "a1.jpg"]}, "Ada")

    undo = client.events.undo(event_id)
    wait_for_catalog(client)
    assert (get_gallery(client), get_face(client, "a2.jpg").person) == (
        {"Wrong": ["a0.jpg", "a1.jpg"]},
        "Wrong",
    )
    with pytest.raises(ConflictError, match="undone already"):
        client.events.undo(event_id)

    client.events.undo(undo.id)
    assert get_face(client, "a0.jpg").person == "Ada"


def test_labels_survive_redelivery_a_move_a_caption_and_training(client, files, portraits):
    enroll_people(client, portraits, ADA, BOB)
    job = submit_files(client, files)
    client.faces.label(ADA, name=[get_face(client, "b0.jpg").id], reject=[get_face(client, "a0.jpg").id])
    client.faces.ignore([get_face(client, "a1.jpg").id])
    client.jobs.delete(job.id)
    wait_for_job(client, client.models.train())

    edited = {
        "moved.jpg": files["a0.jpg"],
        "b0.jpg": add_comment(files["b0.jpg"], "caption"),
        "a1.jpg": files["a1.jpg"],
    }
    job = submit_files(client, edited | {"a0.jpg": files["a2.jpg"]})

    expected = {"moved.jpg": [None], "b0.jpg": [ADA], "a1.jpg": [None], "a0.jpg": [ADA]}
    assert get_names(client) == get_names_by_file(client.results(job.id)) == expected
    assert [person.name for person in get_face(client, "moved.jpg").rejected] == [ADA]
    assert get_face(client, "a1.jpg").ignored and not get_face(client, "a0.jpg").label
    assert list_sources(client, unknown=True) == ["moved.jpg"]

    client.faces.clear([get_face(client, source).id for source in ("moved.jpg", "b0.jpg")])
    wait_for_catalog(client)
    assert get_names(client) == expected | {"moved.jpg": [ADA], "b0.jpg": [BOB]}


def test_a_refused_request_changes_nothing(client, files):
    submit_files(client, files)
    face_id, before = get_face(client, "a0.jpg").id, read_answers(client)

    with pytest.raises(NotFoundError):
        client.faces.label("New", name=[face_id], reject=[face_id[:-1] + "7"])
    with pytest.raises(InvalidInputError):
        client.faces.label("New", name=[face_id], reject=[face_id])
    with pytest.raises(NotFoundError):
        client.faces.reject("New", [face_id])

    assert read_answers(client) == before


def test_a_rollback_keeps_labels_and_restores_no_face_whose_label_fell(client, files, portraits):
    (first,) = enroll_people(client, portraits, CY)
    submit_files(client, files)
    face_id = get_face(client, "a0.jpg").id
    client.faces.name("Wrong", [face_id])
    wrong_version = wait_for_catalog(client).model
    client.faces.name("Ada", [face_id])
    wait_for_catalog(client)
    preview = client.catalog.preview_rollback(first.model)
    assert [(p.name, p.photos, p.removed) for p in preview.people] == [("Ada", ["a0.jpg"], True)]

    client.models.activate(wrong_version)
    wait_for_catalog(client)
    client.catalog.rebuild()
    wait_for_catalog(client)

    assert list(get_gallery(client)) == [CY]
    assert {source: names for source, names in get_names(client).items() if names != [None]} == {
        "a0.jpg": ["Ada"]
    }


def test_renames_merges_and_gallery_removals_are_undone(client, files, portraits):
    enroll_people(client, portraits, ADA, BOB)
    submit_files(client, files)
    client.faces.name(BOB, [get_face(client, "b0.jpg").id])
    wait_for_catalog(client)
    before = (get_names(client), get_gallery(client))

    changes = [client.people.remove_photo(ADA, before[1][ADA][0]), client.people.rename(BOB, "José")]
    changes.append(client.people.merge("José", ADA))
    wait_for_catalog(client)
    assert list_sources(client, person=ADA) == list(files)
    with pytest.raises(ConflictError, match="undo that first"):
        client.events.undo(changes[1].event_id)
    client.events.undo(changes[2].event_id)
    assert [person.name for person in client.people.summaries(search="JOSE").items] == ["José"]
    for change in changes[:2]:
        client.events.undo(change.event_id)

    wait_for_catalog(client)
    assert (get_names(client), get_gallery(client)) == before
    assert [event.undone for event in client.events.list()][:6] == [False] * 3 + [True] * 3


def test_imports_yield_to_a_user_repeat_without_effect_and_are_undone_whole(client, files):
    submit_files(client, files)
    ids = {source: get_face(client, source).id for source in files}
    client.faces.name("Ada", [ids["a0.jpg"]])
    labels = [
        ImportedLabel(face=ids["a0.jpg"], name="Outranked"),
        ImportedLabel(face=ids["b0.jpg"], name="Bob"),
        ImportedLabel(face=ids["b0.jpg"], name="Guess", inferred=True),
        ImportedLabel(face=ids["b1.jpg"], name="Bob", inferred=True),
    ]

    result = client.faces.import_labels(labels)

    faces = [get_face(client, source) for source in ("a0.jpg", "b0.jpg", "b1.jpg")]
    assert [(face.person, face.label) for face in faces] == [
        ("Ada", "user"),
        ("Bob", "imported"),
        ("Bob", "inferred"),
    ]
    assert client.faces.import_labels(labels).event_id is None
    wait_for_catalog(client)
    assert get_gallery(client) == {"Ada": ["a0.jpg"], "Bob": ["b0.jpg"]}
    client.events.undo(result.event_id)
    wait_for_catalog(client)
    assert (list(get_gallery(client)), list_sources(client, person="Bob")) == (["Ada"], [])

    client.faces.import_labels([ImportedLabel(face=ids["b2.jpg"], name="Bob", inferred=True, doubtful=True)])
    suggestions = {item.person.name: item.faces for item in client.review.queue(kind="suggestion").items}
    assert (suggestions["Bob"], get_face(client, "b2.jpg").person) == ([ids["b2.jpg"]], None)


def test_a_drawn_face_is_listed_cropped_and_cleared(client, files):
    submit_files(client, {"a0.jpg": files["a0.jpg"]})
    photo_id = get_photo(client, "a0.jpg").photo_id

    client.faces.draw(photo_id, "Hidden", (2, 4, 20, 24))

    client.catalog.rebuild()
    wait_for_catalog(client)
    _, drawn = client.photos.show(photo_id).faces
    assert (drawn.person, drawn.box, drawn.drawn) == ("Hidden", (2, 4, 20, 24), True)
    assert client.faces.crop(drawn.id).startswith(b"\xff\xd8")
    with pytest.raises(InvalidInputError):
        client.faces.draw(photo_id, "Outside", (9000, 0, 20, 20))
    client.faces.clear([drawn.id])
    assert len(client.photos.show(photo_id).faces) == 1


def test_clusters_span_jobs_and_leave_out_labeled_faces(client, files, portraits):
    strangers = {f"s{index}.jpg": data for index, data in enumerate(read_photos(portraits, None)[::3])}
    submit_files(client, {source: files[source] for source in files if source != "a2.jpg"} | strangers)
    wait_for_catalog(client, clusters=True)
    submit_files(client, {"a2.jpg": files["a2.jpg"]})
    wait_until(lambda: not client.catalog.status().unclustered_faces)  # With no request.
    sources = {get_face(client, source).id: source for source in files}

    def list_clusters():
        items = client.review.queue(kind="cluster").items
        return [sorted(sources[id_] for id_ in item.faces) for item in items if item.faces[0] in sources]

    assert sorted(list_clusters()) == [["a0.jpg", "a1.jpg", "a2.jpg"], ["b0.jpg", "b1.jpg", "b2.jpg"]]
    client.faces.ignore([get_face(client, source).id for source in ("a0.jpg", "b0.jpg", "b1.jpg")])
    assert list_clusters() == [["a1.jpg", "a2.jpg"]]


def test_one_person_enrolled_twice_is_suggested_for_a_merge(client, portraits):
    enroll_people(client, portraits, ADA, BOB, CY)
    client.enroll(uploads=[InputFile("a.jpg", read_photos(portraits, ADA)[0])], person="Duplicate")

    assert [(s.person.name, s.into.name) for s in client.people.suggest_merges()] == [("Duplicate", ADA)]
