import shutil
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from faceline import JobOptions
from faceline.client import Client
from faceline.container import Services
from faceline.errors import ConflictError, InvalidInputError, NotFoundError
from faceline.jobs.types import JobState, TrainingJob, create_job_id
from faceline.sources.traversal import walk_sources
from faceline.storage import object_keys
from faceline.synthetic import portrait
from tests.stacks import (
    TIMEOUT_SECONDS,
    get_names_by_file,
    get_photo_path,
    get_repositories,
    load_ground_truth,
    start_stack,
    stop_children,
    wait_for_job,
)

STRICT_OPTIONS = JobOptions(strangers=1e-4)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(tmp_path_factory.mktemp("home")) as stack:
        stack.client.models.ensure()
        yield stack


@pytest.fixture
def client(stack):
    """A client whose gallery and person registry are empty."""
    stack.repositories.store.delete_objects([object_keys.PERSON_REGISTRY_KEY])
    stack.client.models.activate("v1")
    return stack.client


def identify_person(client, photo):
    return client.identify(photo).faces[0].person


def test_gallery_of_one_photo_identifies_its_person(client, portraits):
    report = client.enroll(next((portraits / "gallery" / "Synthetic 01").iterdir()), person="Zoë")

    assert (report.enrolled, report.people) == (1, 1)
    assert identify_person(client, get_photo_path(portraits, "Synthetic 01")) == "Zoë"
    assert identify_person(client, get_photo_path(portraits, "Synthetic 02")) is None


def test_repeated_enrollment_changes_nothing(client, portraits):
    first = client.enroll(portraits / "gallery")

    second_report = client.enroll(portraits / "gallery")

    assert (second_report.model, second_report.enrolled, second_report.unchanged) == (first.model, 0, 24)


def test_enrollment_rewrites_only_the_affected_shard(client, portraits):
    before = get_repositories(client).versions.get_version(client.enroll(portraits / "gallery").model)

    after = get_repositories(client).versions.get_version(
        client.enroll(get_photo_path(portraits, None), person="New").model
    )

    assert sum(old != new for old, new in zip(before.shard_digests, after.shard_digests, strict=True)) == 1
    assert (after.person_count, after.photo_count) == (7, 25)


def test_concurrent_enrollments_are_all_kept(client, portraits):
    directories = sorted((portraits / "gallery").iterdir())
    barrier = threading.Barrier(len(directories), timeout=TIMEOUT_SECONDS)

    def generate_uploads(directory):
        barrier.wait()  # Every enrollment has begun before any can publish.
        yield from walk_sources([directory])

    with ThreadPoolExecutor(len(directories)) as pool:
        list(
            pool.map(
                lambda path: client.enroll(uploads=generate_uploads(path), person=path.name), directories
            )
        )

    assert [(person.name, len(person.photos)) for person in client.people.list()] == [
        (directory.name, 4) for directory in directories
    ]


def test_enrollment_reports_refused_and_flagged_photos(client, portraits, tmp_path):
    gallery = shutil.copytree(portraits / "gallery", tmp_path / "gallery")
    (gallery / "Nobody").mkdir()
    Image.new("RGB", (200, 200), "gray").save(gallery / "Nobody" / "blank.png")
    (gallery / "Synthetic 01" / "empty.jpg").touch()
    (gallery / ".DS_Store").write_bytes(b"junk")
    shutil.copy(get_photo_path(portraits, "Synthetic 02"), gallery / "Synthetic 01" / "misfiled.jpg")

    report = client.enroll(gallery)

    assert {issue.source for issue in report.refused} == {"Nobody/blank.png", "Synthetic 01/empty.jpg"}
    assert ("Synthetic 01/misfiled.jpg", "looks like Synthetic 02") in {
        (r.source, r.reason) for r in report.flagged
    }
    assert len(get_repositories(client).people.get_registry().people) == 6


def test_nfc_and_nfd_names_are_one_person(client, portraits):
    photos = sorted((portraits / "gallery" / "Synthetic 01").iterdir())
    for form, photo in zip(("NFC", "NFD"), photos, strict=False):
        client.enroll(photo, person=unicodedata.normalize(form, "Zoë 김"))

    assert [(person.name, len(person.photos)) for person in client.people.list()] == [("Zoë 김", 2)]
    assert client.people.show(unicodedata.normalize("NFD", "Zoë 김")).name == "Zoë 김"


def test_external_ids_distinguish_people_with_the_same_name(client, portraits, tmp_path):
    for number in (1, 2):
        shutil.copy(get_photo_path(portraits, f"Synthetic 0{number}"), tmp_path / f"{number}.jpg")

    report = client.enroll(
        tmp_path, names=b"file,name,id\n1.jpg,Same Name,a\n2.jpg,Same Name,b\n3.jpg,Absent,c\n"
    )

    assert [person.external_id for person in client.people.list()] == ["a", "b"]
    assert len(report.refused) == 1
    with pytest.raises(ConflictError, match="2 people are called"):
        client.people.show("Same Name")


def test_rename_and_merge_apply_to_existing_results(client, portraits):
    client.enroll(portraits / "gallery")
    job = wait_for_job(client, client.submit(portraits / "photos", STRICT_OPTIONS))

    client.people.rename("Synthetic 01", "=Renamed <b>")
    merged = client.people.merge("Synthetic 02", "Synthetic 03")

    assert len(list(client.results(job.id, person="=Renamed <b>"))) == 3
    assert len(list(client.results(job.id, person="Synthetic 03"))) == 6
    assert len(merged.photos) == 8
    assert identify_person(client, get_photo_path(portraits, "Synthetic 02")) == "Synthetic 03"
    with pytest.raises(ConflictError, match="merge"):
        client.people.rename("Synthetic 04", "Synthetic 05")


def test_reenrollment_after_rename_and_merge_creates_no_duplicates(client, portraits):
    client.enroll(portraits / "gallery")
    client.people.rename("Synthetic 01", "Renamed")
    client.people.merge("Synthetic 02", "Synthetic 03")

    assert client.enroll(portraits / "gallery").enrolled == 0


def test_rejection_persists_after_the_person_is_merged(client, portraits):
    client.enroll(portraits / "gallery")
    job = wait_for_job(client, client.submit(get_photo_path(portraits, "Synthetic 01")))
    client.review.reject(next(client.results(job.id)).faces[0].id, "Synthetic 01")
    client.people.merge("Synthetic 01", "Synthetic 02")

    wait_for_job(client, client.jobs.rematch(job.id))

    (face,) = next(client.results(job.id)).faces
    assert (face.person, face.matches[0].person) == (None, "Synthetic 02")


def test_rollback_restores_a_removed_photo(client, portraits):
    enrolled = client.enroll(portraits / "gallery")
    photo = client.people.show("Synthetic 01").photos[0]

    assert photo not in client.people.remove_photo("Synthetic 01", photo.source).photos
    client.models.activate(enrolled.model)

    assert photo in client.people.show("Synthetic 01").photos


def test_rematch_identifies_new_people_without_the_uploads(client, portraits):
    job = wait_for_job(client, client.submit(portraits / "photos", STRICT_OPTIONS))
    get_repositories(client).store.delete_prefix(f"data/{job.id}/uploads/")
    enrolled = client.enroll(portraits / "gallery")

    status = wait_for_job(client, client.jobs.rematch(job.id))

    assert (job.counts.named, status.counts.named) == (0, 18)
    assert get_names_by_file(client.results(job.id)) == {
        source: [person] for source, person in load_ground_truth(portraits).items()
    }
    assert {record.model for record in client.results(job.id)} == {enrolled.model}


def test_training_keeps_people_and_rematch_uses_the_new_feature_space(client, more_portraits):
    client.enroll(more_portraits / "gallery")
    job = wait_for_job(client, client.submit(more_portraits / "photos", STRICT_OPTIONS))
    before, people = get_names_by_file(client.results(job.id)), client.people.list()

    trained = client.models.show(wait_for_job(client, client.models.train(shards=3, fit=True)).model)
    wait_for_job(client, client.jobs.rematch(job.id))

    assert (trained.active, trained.shards, trained.fitted, trained.photos) == (True, 3, True, 40)
    assert trained.held_out_accuracy == 1
    assert client.people.list() == people
    assert get_names_by_file(client.results(job.id)) == before


@pytest.mark.parametrize("fit", [False, True])
def test_training_includes_photos_enrolled_after_its_listing(client, more_portraits, fit):
    client.enroll(more_portraits / "gallery")
    repositories, people = get_repositories(client), client.people.list()
    # This job listed no photos, so all count as enrolled after its listing.
    name = repositories.versions.get_active_name()
    job = TrainingJob(
        id=create_job_id(), state=JobState.UPLOADING, model=name, source_version=name, shard_count=3, fit=fit
    )
    repositories.jobs.create_job(job)

    trained = client.models.show(
        Services(repositories, client.settings).get_job_handler(job).finalize_job(job)
    )
    repositories.jobs.delete_job(job.id)

    assert (trained.active, trained.shards, trained.fitted, trained.photos) == (True, 3, fit, 40)
    assert trained.held_out_accuracy == 1
    assert client.people.list() == people


def test_training_can_change_the_recipe(client, portraits, models):
    client = Client(client.settings.model_copy(update={"models": models}))
    client.enroll(portraits / "gallery")
    job = wait_for_job(client, client.submit(portraits / "photos"))

    trained = client.models.show(wait_for_job(client, client.models.train(recipe="neural")).model)

    assert (trained.recipe, trained.people) == ("neural", 6)
    assert identify_person(client, get_photo_path(portraits, "Synthetic 05")) == "Synthetic 05"
    with pytest.raises(ConflictError, match="submit its photos again"):
        client.jobs.rematch(job.id)


def test_named_cluster_is_enrolled_and_corrections_survive_a_rematch(client, tmp_path):
    for person, shots in ((20, 6), (21, 4), (22, 1)):
        for shot in range(shots):
            Image.fromarray(portrait(person, shot)[0]).save(tmp_path / f"{person}-{shot}.jpg")
    job = wait_for_job(client, client.submit(tmp_path, STRICT_OPTIONS))
    wait_for_job(client, client.review.discover(job.id))
    larger_cluster, smaller_cluster = client.review.groups(job.id)
    assert (len(larger_cluster.faces), len(smaller_cluster.faces)) == (6, 4)

    client.review.name(larger_cluster.faces[:4], "Named")
    assert wait_for_job(client, job).counts.named == 6
    assert client.review.groups(job.id) == [smaller_cluster]

    client.review.correct(larger_cluster.faces[4], None)
    client.review.reject(larger_cluster.faces[5], "Named")
    client.review.correct(smaller_cluster.faces[0], "Named")
    wait_for_job(client, client.models.train(shards=2))
    wait_for_job(client, client.jobs.rematch(job.id))
    named_face_ids = {face.id for record in client.results(job.id, person="Named") for face in record.faces}
    assert named_face_ids == {*larger_cluster.faces[:4], smaller_cluster.faces[0]}


def test_invalid_arguments_are_named_in_the_error(client):
    with pytest.raises(NotFoundError, match="v999"):
        client.models.activate("v999")
    with pytest.raises(InvalidInputError, match="shards"):
        client.models.train(shards=0)
    with pytest.raises(InvalidInputError, match="strangers"):
        JobOptions(strangers=1)


def test_prune_keeps_versions_in_use(stack, client, portraits):
    pinned_version = client.enroll(portraits / "gallery").model
    with stop_children(stack, "reconciler"):
        job = client.submit(portraits / "photos", STRICT_OPTIONS)
        client.people.remove_photo("Synthetic 01", client.people.show("Synthetic 01").photos[0].id)
        unused_version, active = client.models.show().name, client.models.activate("v1").name

        removed_versions = client.models.prune(keep=0)

    assert unused_version in removed_versions
    assert {version.name for version in client.models.list()} == {pinned_version, active}
    assert wait_for_job(client, job).counts.named == 18
    assert (
        sum(
            "." not in found.key
            for found in get_repositories(client).store.list_objects(object_keys.GALLERY_PHOTOS_PREFIX)
        )
        == 24
    )


def test_growing_gallery_doubles_its_shards_and_changes_no_answer(client, portraits, monkeypatch):
    client.enroll(portraits / "gallery")
    photo = get_photo_path(portraits, "Synthetic 01")
    expected = client.identify(photo).faces[0].matches
    client.models.activate("v1")
    monkeypatch.setattr("faceline.gallery.editor.MAX_MEAN_SHARD_PHOTOS", 1)

    report = client.enroll(portraits / "gallery")

    assert client.models.show(report.model).shards == 32
    assert client.identify(photo).faces[0].matches == expected
    assert [len(person.photos) for person in client.people.list()] == [4] * 6
