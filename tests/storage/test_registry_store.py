"""The person registry, once it is large enough to have a snapshot."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from faceline.errors import FacelineError
from faceline.gallery import registry_store
from faceline.gallery.registry import PersonKey, PersonRegistry
from faceline.gallery.registry_store import RegistryStore
from faceline.storage.object_keys import PERSON_REGISTRY_KEY, REGISTRY_SNAPSHOTS_PREFIX
from tests.stacks import start_stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(tmp_path_factory.mktemp("home"), workers=0) as stack:
        yield stack


@pytest.fixture
def store(stack, monkeypatch):
    monkeypatch.setattr(registry_store, "MAX_HEAD_PEOPLE", 4)
    stack.repositories.store.delete_prefix("gallery/")
    return stack.repositories.store


def register_names(store, *names):
    keys = [*map(PersonKey, names)]
    return RegistryStore(store).update_registry(lambda registry: registry.register_people(keys))


def create_mutation(rng, registry, step):
    if len(registry.people) < 2 or rng.random() < 0.5:
        return lambda registry: registry.register_people([PersonKey(f"Name {step}.")])
    first, second = rng.sample(sorted(registry.people), 2)
    return rng.choice(
        [
            lambda registry: registry.rename_person(first, f"Name {step}."),
            lambda registry: registry.update_person(first, photos={step: f"{step}.jpg"}),
            lambda registry: registry.merge_people(first, second),
            lambda registry: registry.remove_people({first}),
        ]
    )


def test_random_updates_by_two_processes_equal_those_of_a_plain_registry(store):
    rng, expected, writers = random.Random(0), PersonRegistry(), [RegistryStore(store), RegistryStore(store)]

    for step in range(80):
        mutate = create_mutation(rng, expected, step)
        assert rng.choice(writers).update_registry(mutate) == mutate(expected)
        assert rng.choice([*writers, RegistryStore(store)]).read_registry() == expected

    assert len([*store.list_objects(REGISTRY_SNAPSHOTS_PREFIX)]) == 1


def test_adding_a_person_writes_no_one_else(store):
    register_names(store, *(f"Earlier {index}" for index in range(20)))
    snapshots = [*store.list_objects(REGISTRY_SNAPSHOTS_PREFIX)]

    assert register_names(store, "Ada") == [21]

    assert [*store.list_objects(REGISTRY_SNAPSHOTS_PREFIX)] == snapshots
    assert b"Earlier" not in store.get_object(PERSON_REGISTRY_KEY)


@pytest.mark.parametrize("name", ["In the snapshot", "In the head", "In an abandoned snapshot"])
def test_removed_name_is_in_no_object(store, name):
    register_names(store, "In the snapshot", *"abcde")
    register_names(store, "In the head", "In an abandoned snapshot")
    store.put_object(REGISTRY_SNAPSHOTS_PREFIX + "2-crashed", b"In an abandoned snapshot")

    RegistryStore(store).update_registry(lambda r: r.remove_people({r.find_person_id(name)}))

    assert name.encode() not in b"".join(store.read_prefix("gallery/"))
    assert len(RegistryStore(store).read_registry().people) == 7


def test_removal_deletes_the_snapshot_of_a_first_compaction_that_crashed(store):
    register_names(store, "Ada", "Grace")
    store.put_object(REGISTRY_SNAPSHOTS_PREFIX + "1-crashed", b"Ada")

    RegistryStore(store).update_registry(lambda registry: registry.remove_people({1}))

    assert b"Ada" not in b"".join(store.read_prefix("gallery/"))


def test_concurrent_compactions_lose_no_update(store):
    with ThreadPoolExecutor(6) as pool:
        ids = [*pool.map(lambda index: register_names(store, f"{index}a", f"{index}b"), range(24))]

    assert sorted(id_ for pair in ids for id_ in pair) == [*range(1, 49)]
    assert len(RegistryStore(store).read_registry().people) == 48


def test_missing_snapshot_is_an_error_and_not_an_empty_registry(store):
    register_names(store, *"abcde")
    store.delete_prefix(REGISTRY_SNAPSHOTS_PREFIX)

    with pytest.raises(FacelineError, match="snapshot is missing"):
        RegistryStore(store).read_registry()
