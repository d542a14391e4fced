"""Collections share workers, and nothing else."""

import pytest

from faceline.container import Services
from faceline.errors import ConflictError, InvalidInputError, NotFoundError
from faceline.gallery.loaded_models import LoadedModels
from faceline.jobs.types import Source
from faceline.services.submission import JobOptions
from faceline.sources.galleries import read_gallery
from faceline.sources.traversal import walk_sources
from tests.stacks import TIMEOUT_SECONDS, create_s3_client, get_photo_path, start_stack, wait_until

PERSON = "Synthetic 01"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(
        tmp_path_factory.mktemp("home"), roles=("reconciler", "intake"), source_s3_buckets=("a", "b")
    ) as stack:
        yield stack


def open_services(stack, name):
    return Services(stack.repositories.for_collection(name), stack.settings)


def create_collection(stack, name, portraits, person, **options):
    open_services(stack, "default").collections.create(name, recipe="eigenface", **options)
    services = open_services(stack, name)
    photos = read_gallery(walk_sources([portraits / "gallery" / PERSON]), person=person)
    services.enrollment.enroll_photos(photos, keep_photos=True, watch=None)
    return services


def list_names(services, job_id):
    services.jobs.wait(job_id, timeout=TIMEOUT_SECONDS)
    return [face.person for record in services.results(job_id) for face in record.faces]


def test_equal_ids_in_two_collections_give_their_own_answers(stack, portraits):
    photo, options = get_photo_path(portraits, PERSON), JobOptions(idempotency_key="same")
    collections = {name: create_collection(stack, name, portraits, name.title()) for name in ("ada", "bob")}
    jobs = {
        name: each.submission.submit_job(walk_sources([photo]), [], options)
        for name, each in collections.items()
    }

    assert jobs["ada"].id == jobs["bob"].id
    for name, services in collections.items():
        assert list_names(services, jobs[name].id) == [name.title()]
        assert (
            services.identification.identify_photo(photo, fpir=0.01, unique_names=True).faces[0].person
            == name.title()
        )
    assert stack.client.people.list() == []
    with pytest.raises(NotFoundError):
        stack.client.jobs.status(jobs["ada"].id)


def test_deletion_leaves_only_the_producers_object_and_frees_the_name(stack, portraits):
    services, photo = (
        create_collection(stack, "temporary", portraits, "First"),
        get_photo_path(portraits, PERSON),
    )
    key = "inboxes/temporary/drop.jpg"
    create_s3_client(stack.settings).upload_file(photo, "faceline", key)
    wait_until(lambda: any(job.id == "inbox" and job.counts.done for job in services.jobs.list()))
    assert list_names(services, "inbox") == ["First"]

    services.collections.delete("temporary")

    assert [info.key for info in stack.repositories.store.list_objects("") if "temporary" in info.key] == [
        key
    ]
    with stack.repositories.redis.translate_errors() as redis:
        assert redis.keys("*temporary*") == []
    assert not list(stack.settings.home.rglob("temporary/*/" + "?" * 64))
    for operation in (services.models.show, lambda: open_services(stack, "temporary")):
        with pytest.raises(NotFoundError, match="no collection"):
            operation()
    with pytest.raises(ConflictError, match="inboxes/temporary/ already holds objects"):
        create_collection(stack, "temporary", portraits, "Second")
    services = create_collection(stack, "temporary", portraits, "Second", ingest_inbox=True)
    assert list_names(
        services, services.submission.submit_job(walk_sources([photo]), [], JobOptions()).id
    ) == ["Second"]
    assert services.collections.show("temporary").has_inbox_objects

    services.collections.delete("temporary", delete_inbox=True)

    assert not [info for info in stack.repositories.store.list_objects("") if "temporary" in info.key]


def test_collection_reads_only_its_own_source_buckets(stack):
    collections = open_services(stack, "default").collections
    assert collections.create("restricted", recipe="eigenface", source_buckets=["a"]).source_buckets == ["a"]

    with pytest.raises(InvalidInputError, match="not a source bucket of collection"):
        open_services(stack, "restricted").submission.submit_job([], [Source(uri="s3://b/")], JobOptions())
    with pytest.raises(InvalidInputError, match="FACELINE_SOURCE_S3_BUCKETS"):
        collections.update("restricted", source_buckets=["c"])
    assert next(info for info in collections.list() if info.name == "default").source_buckets == ["a", "b"]


@pytest.mark.parametrize("name", ["", "A", "a/b", "../a", "a~b", "a*", "a\n", "x" * 64])
def test_invalid_name_is_rejected(stack, name):
    with pytest.raises(InvalidInputError, match="collection name"):
        open_services(stack, "default").collections.create(name)


def test_default_collection_can_be_neither_created_nor_deleted(stack):
    collections = open_services(stack, "default").collections
    for operation in (collections.create, collections.delete):
        with pytest.raises(ConflictError):
            operation("default")


def test_least_recently_used_models_are_evicted_past_the_memory_limit():
    loaded, load_order = LoadedModels(max_bytes=250), []

    class SizedModel:
        shard_bytes = 100

    for collection in "abacab":
        loaded.get_model(
            collection, ("v1", 0), lambda name=collection: load_order.append(name) or SizedModel()
        )
        loaded.enforce_limit()

    assert "".join(load_order) == "abcb"
