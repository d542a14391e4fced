from contextlib import suppress

import pytest

from faceline import JobOptions
from faceline.errors import NotFoundError
from faceline.gallery.editor import GalleryEditor
from faceline.pipeline.page_results import collect_faces
from faceline.services import erasure
from faceline.sources.traversal import InputFile, walk_sources
from faceline.storage import object_keys
from tests.catalog.archives import add_comment
from tests.stacks import (
    get_names_by_file,
    get_photo_path,
    get_repositories,
    hold_job_midway,
    load_ground_truth,
    start_stack,
    wait_for_job,
    wait_until,
)

ERASED_NAME = "Synthetic 03"


def collect_person_byte_patterns(client, job, person):
    """Return byte strings that only this person's name, photos, crops and features contain."""
    repositories, number = get_repositories(client), int(person.id.removeprefix("id:"))
    found = {ERASED_NAME.encode()}
    for key in repositories.store.list_objects(object_keys.get_person_prefix(number)):
        found.add(repositories.store.get_object(key.key)[1400:1464])
    for version in repositories.versions.list_versions():
        found |= {
            row.tobytes()[:32]
            for row in GalleryEditor(repositories.gallery.models, version).get_person_rows(number).features
        }
    for batch in range(repositories.jobs.get_job(job.id).batch_count):
        for face in collect_faces(repositories.results.read_result(job.id, batch).pages):
            if face.person_id == number:
                found |= {face.crop[1400:1464], face.features.tobytes()[:32]}
    return found


def find_locations_containing(stack, patterns):
    """Return the object keys, Redis keys and file paths whose content includes any of `patterns`."""
    repositories = stack.repositories
    contents = {
        found.key: repositories.store.get_object(found.key) or b""
        for found in repositories.store.list_objects("")
    }
    with repositories.redis.translate_errors() as redis:
        redis.config_set("rdbcompression", "no")
        contents |= {key: redis.dump(key) or b"" for key in redis.scan_iter()}
    for path in stack.settings.home.rglob("*"):
        with suppress(OSError):
            contents[path] = path.read_bytes()
    return [location for location, data in contents.items() if any(pattern in data for pattern in patterns)]


def test_erased_person_is_absent_from_all_storage_and_after_rollback(tmp_path, more_portraits):
    with start_stack(tmp_path) as stack:
        client = stack.client
        first_version = client.enroll(more_portraits / "gallery").model
        fitted = get_repositories(client).versions.get_version(
            wait_for_job(client, client.models.train(fit=True)).model
        )
        job = wait_for_job(client, client.submit(more_portraits / "photos", JobOptions(strangers=1e-4)))
        patterns = collect_person_byte_patterns(client, job, client.people.show(ERASED_NAME))
        assert len(patterns) > 15
        assert any("parts" in str(location) for location in find_locations_containing(stack, patterns))

        client.people.erase(ERASED_NAME)

        wait_until(
            lambda: not find_locations_containing(stack, patterns), 60
        )  # The trash is emptied each second.
        assert (
            get_repositories(client).store.get_object(
                object_keys.ARTIFACTS_PREFIX + fitted.feature_space_digest
            )
            is None
        )
        assert client.models.show(fitted.name).fitted
        expected = {
            source: [None if name == ERASED_NAME else name]
            for source, name in load_ground_truth(more_portraits).items()
        }
        for version in (fitted.name, first_version):
            assert client.models.activate(version).people == 9
            assert (
                client.identify(get_photo_path(more_portraits, ERASED_NAME), strangers=1e-4).faces[0].person
                is None
            )
            wait_for_job(client, client.jobs.rematch(job.id))
            assert get_names_by_file(client.results(job.id)) == expected
        with pytest.raises(NotFoundError):
            client.people.show(ERASED_NAME)


def test_job_running_during_an_erasure_stores_no_data_of_the_person(tmp_path, portraits):
    with start_stack(tmp_path) as stack:
        client = stack.client
        client.enroll(portraits / "gallery")
        number = int(client.people.show(ERASED_NAME).id.removeprefix("id:"))
        photos = list(walk_sources([portraits / "photos"]))
        input_files = [
            InputFile(f"{index}/{p.source}", add_comment(p.data, str(index)))
            for index in range(12)
            for p in photos
        ]

        with hold_job_midway(stack, input_files) as job:
            wait_until(lambda: list(client.results(job.id, person=ERASED_NAME)))
            client.people.erase(ERASED_NAME)
            assert client.jobs.status(job.id).counts.pending

        assert wait_for_job(client, job).counts.done == len(input_files)
        for batch in range(get_repositories(client).jobs.get_job(job.id).batch_count):
            assert not get_repositories(client).results.read_result(job.id, batch).erase_people({number})


def test_rematch_during_an_erasure_does_not_hide_faces_from_it(tmp_path, portraits, monkeypatch):
    with start_stack(tmp_path) as stack:
        client, scrub = stack.client, erasure.ErasureService.erase_from_gallery
        client.enroll(portraits / "gallery")
        job = wait_for_job(client, client.submit(get_photo_path(portraits, ERASED_NAME)))

        def erase_then_rematch(*arguments):
            scrub(*arguments)
            wait_for_job(client, client.jobs.rematch(job.id))

        monkeypatch.setattr(erasure.ErasureService, "erase_from_gallery", erase_then_rematch)
        client.people.erase(ERASED_NAME)

        (face,) = collect_faces(get_repositories(client).results.read_result(job.id, 0).pages)
        assert (face.crop, face.features.any()) == (b"", False)
