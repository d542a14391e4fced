"""The stored person registry, and the tombstones of erased people."""

from faceline.errors import NotFoundError
from faceline.gallery.registry_store import RegistryStore
from faceline.storage import object_keys
from faceline.storage.documents import Document, VersionedDocument
from faceline.storage.object_store import ObjectStore


class Tombstones(Document):
    erased: set[int] = set()
    unfinished: set[int] = set()
    """People whose erasure has started and not finished."""
    epoch: int = 0
    """Incremented when model versions have been replaced; a process that sees this drops its caches."""


class PeopleRepository:
    def __init__(self, store: ObjectStore) -> None:
        registry = RegistryStore(store)
        tombstones = VersionedDocument(store, object_keys.TOMBSTONES_KEY, Tombstones)
        self.get_registry, self.update_registry = registry.read_registry, registry.update_registry
        self.get_tombstones, self.update_tombstones = tombstones.read_document, tombstones.update_document

    def find_person_id(self, name_or_id: str) -> int:
        """Unlike the registry's method, this does not find a person whose erasure has started."""
        person_id = self.get_registry().find_person_id(name_or_id)
        if person_id in self.get_tombstones().erased:
            raise NotFoundError(f"{name_or_id!r} is being erased.")
        return person_id
