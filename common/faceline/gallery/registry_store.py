"""Stores a large person registry as an immutable snapshot, and a small head with the changes since.

An update then writes, and other processes read, only the head. A small registry is all head.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from faceline.errors import FacelineError
from faceline.gallery.registry import Person, PersonRegistry
from faceline.storage.object_keys import PERSON_REGISTRY_KEY, REGISTRY_SNAPSHOTS_PREFIX
from faceline.storage.object_store import ObjectStore

MAX_HEAD_PEOPLE = 256
T = TypeVar("T")


class RegistryHead(PersonRegistry):
    """Its `people` are added to those of the snapshot, or replace them."""

    format: int = 2
    snapshot: str | None = None
    generation: int = 0
    """The number of compactions. A snapshot's name starts with its generation."""


class RegistryState(NamedTuple):
    etag: str | None
    head: RegistryHead
    snapshot_people: dict[int, Person]
    registry: PersonRegistry


class RegistryStore:
    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._state = RegistryState(None, RegistryHead(), {}, PersonRegistry())

    def read_registry(self) -> PersonRegistry:
        """Return the current registry, which the caller must not mutate."""
        return self._read_state().registry

    def update_registry(self, mutate: Callable[[PersonRegistry], T]) -> T:
        """Apply `mutate` in place, again after a concurrent write, and return its last return value."""
        while True:
            state = self._read_state()
            registry = state.registry.copy_for_update()
            return_value = mutate(registry)
            head = state.head if registry == state.registry else self._create_head(state, registry)
            if head is state.head or self._store.put_if_unchanged(
                PERSON_REGISTRY_KEY, head.to_json(), state.etag
            ):
                self._delete_old_snapshots(head)
                return return_value

    def _read_state(self) -> RegistryState:
        state, incomplete_etag = self._state, None
        while True:
            data, etag = self._store.get_with_etag(PERSON_REGISTRY_KEY, if_none_match=state.etag)
            if etag == state.etag:
                return state
            if etag and etag == incomplete_etag:
                raise FacelineError("The person registry's snapshot is missing; restore it from a backup.")
            head = RegistryHead.from_json(data) if data else RegistryHead()
            if head.snapshot == state.head.snapshot:
                people = state.snapshot_people
            elif head.snapshot is None:
                people = {}
            elif stored := PersonRegistry.from_store(self._store, REGISTRY_SNAPSHOTS_PREFIX + head.snapshot):
                people = stored.people
            else:  # A compaction has replaced it since the head was read.
                incomplete_etag = etag
                continue
            fields = {"people": people | head.people, "merged": head.merged, "last_id": head.last_id}
            self._state = state = RegistryState(
                etag, head, people, PersonRegistry().model_copy(update=fields)
            )
            return state

    def _create_head(self, state: RegistryState, registry: PersonRegistry) -> RegistryHead:
        """Compact if the head is full, or if someone has left: an erased name must not stay in a snapshot."""
        base, snapshot, generation = state.snapshot_people, state.head.snapshot, state.head.generation
        people = {id_: person for id_, person in registry.people.items() if person is not base.get(id_)}
        has_removal = bool(state.registry.people.keys() - registry.people)
        if len(people) > MAX_HEAD_PEOPLE or (
            has_removal and any(self._store.list_objects(REGISTRY_SNAPSHOTS_PREFIX))
        ):
            generation += 1
            people, snapshot = {}, f"{generation}-{secrets.token_hex(8)}"
            data = PersonRegistry(people=registry.people).to_json()
            self._store.put_object(REGISTRY_SNAPSHOTS_PREFIX + snapshot, data)
        return RegistryHead(
            people=people,
            merged=registry.merged,
            last_id=registry.last_id,
            snapshot=snapshot,
            generation=generation,
        )

    def _delete_old_snapshots(self, head: RegistryHead) -> None:
        """One of a later generation belongs to a compaction that may still succeed."""
        objects = self._store.list_objects(REGISTRY_SNAPSHOTS_PREFIX) if head.generation else ()
        names = (info.key.removeprefix(REGISTRY_SNAPSHOTS_PREFIX) for info in objects)
        self._store.delete_objects(
            REGISTRY_SNAPSHOTS_PREFIX + name
            for name in names
            if name != head.snapshot and int(name.partition("-")[0]) <= head.generation
        )
