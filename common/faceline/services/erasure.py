"""Erasing people from the gallery and every model version. Each step is idempotent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import dist

from faceline.catalog.events import get_details_prefix
from faceline.coordination.cache_invalidation import CacheInvalidation
from faceline.errors import InvalidInputError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.feature_space import fit_feature_space, recompute_features
from faceline.gallery.people import PeopleRepository, Tombstones
from faceline.gallery.registry import PersonRegistry
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import ModelManifest, ModelRegistry
from faceline.storage import object_keys
from faceline.storage.documents import StoredModel
from faceline.storage.object_store import ObjectStore


class MislabeledPhoto(StoredModel):
    """A gallery photo of an erased or deleted face, whose person stays."""

    person_id: int
    photo_id: int
    face_location: list[float] = []
    other_locations: list[list[float]] = []
    """The photo's other faces, if `photo_id` identifies the whole file, not one face."""

    def matches_location(self, location: list[float]) -> bool:
        return all(
            dist(location, self.face_location) < dist(location, other) for other in self.other_locations
        )


@dataclass
class ErasureService:
    _store: ObjectStore
    _cache_invalidation: CacheInvalidation
    _versions: ModelRegistry
    _gallery: GalleryRepository
    _people: PeopleRepository

    def start_erasure(self, person_ids: set[int]) -> None:
        def add_tombstones(tombstones: Tombstones) -> None:
            tombstones.erased |= person_ids
            tombstones.unfinished |= person_ids

        self._people.update_tombstones(add_tombstones)

    def erase_from_gallery(
        self,
        person_ids: set[int],
        on_replaced: Callable[[], None] | None = None,
        mislabeled: Sequence[MislabeledPhoto] = (),
    ) -> None:
        """`on_replaced` runs once the versions are replaced, before other processes drop their caches."""

        def increment_epoch(tombstones: Tombstones) -> None:
            tombstones.epoch += 1

        with self._gallery.hold_lock():
            refitted: dict[str, ModelManifest] = {}
            kept_ids: set[int] = set()
            # A version does not record which photos it was fitted on, only which people.
            affected_ids = person_ids | {photo.person_id for photo in mislabeled}
            for version in self._versions.list_versions():
                if not version.is_draft:
                    editor = GalleryEditor(self._gallery.models, version)
                    for person_id in person_ids:
                        editor.remove_rows(person_id)
                    kept_ids |= _remove_mislabeled_rows(editor, mislabeled)
                    self._replace_version(version, editor, affected_ids, refitted)
            if on_replaced:
                on_replaced()
            self._people.update_tombstones(increment_epoch)
            self._store.delete_objects(artifact.key for artifact in self._versions.list_unused_artifacts())
        if removed := [photo for photo in mislabeled if photo.photo_id not in kept_ids]:
            self._delete_gallery_photos(removed)
        for person_id in person_ids:
            self._store.delete_prefix(object_keys.get_person_prefix(person_id))
            self._store.delete_prefix(get_details_prefix(person_id))
        self._gallery.models.invalidate_if_stale()
        self._cache_invalidation.invalidate_worker_caches()

    def finish_erasure(self, person_ids: set[int]) -> None:
        self._people.update_tombstones(lambda tombstones: tombstones.unfinished.difference_update(person_ids))
        # Last, so that an interrupted erasure can be requested again by name.
        self._people.update_registry(lambda registry: registry.remove_people(person_ids))

    @contextmanager
    def reapply_concurrent_erasures(self) -> Iterator[None]:
        """Wrap a write to the gallery: whoever was erased during it is erased again after it."""
        before = self._people.get_tombstones()
        try:
            yield
        finally:
            if person_ids := self._people.get_tombstones().erased - (before.erased - before.unfinished):
                self.erase_from_gallery(person_ids)

    def _delete_gallery_photos(self, photos: list[MislabeledPhoto]) -> None:
        def remove_sources(registry: PersonRegistry) -> None:
            for photo in photos:
                if person := registry.people.get(photo.person_id):
                    sources = {id_: path for id_, path in person.photos.items() if id_ != photo.photo_id}
                    registry.update_person(photo.person_id, photos=sources)

        for photo in photos:  # The original's key is a prefix of its crops' keys.
            prefix = object_keys.get_gallery_photo_key(photo.person_id, photo.photo_id)
            self._store.delete_objects(info.key for info in self._store.list_objects(prefix))
        self._people.update_registry(remove_sources)

    def _replace_version(
        self,
        version: ModelManifest,
        editor: GalleryEditor,
        affected_ids: set[int],
        refitted: dict[str, ModelManifest],
    ) -> None:
        """The new manifest takes the old one's name, so that pinned jobs and rollbacks use it."""
        models, digest = self._gallery.models, version.feature_space_digest
        if affected_ids.intersection(version.training_person_ids):
            rows = editor.get_metadata_rows()
            if digest not in refitted:
                try:
                    refitted[digest] = fit_feature_space(self._store, models, version, rows)
                except InvalidInputError:  # Too few photos are left to fit on.
                    unfitted = {
                        "feature_space_digest": version.unfitted_space_digest,
                        "training_person_ids": [],
                    }
                    refitted[digest] = version.model_copy(update=unfitted)
            changes = refitted[digest].model_dump(include={"feature_space_digest", "training_person_ids"})
            editor = GalleryEditor.create_empty(
                models, version.model_copy(update=changes), len(version.shard_digests)
            )
            editor.add_rows(recompute_features(self._store, rows, editor.recipe, version.crop_format))
        if editor.is_changed:
            self._versions.overwrite_version(editor.save_version())


def _remove_mislabeled_rows(editor: GalleryEditor, photos: Sequence[MislabeledPhoto]) -> set[int]:
    """Return the photo ids whose rows are kept, because they hold another face of the same file."""
    kept_ids = set()
    for photo in photos:
        rows = editor.get_person_rows(photo.person_id)
        for location in rows.face_locations[rows.photo_ids == photo.photo_id].tolist():
            if photo.matches_location(location):
                editor.remove_rows(photo.person_id, photo.photo_id)
            else:
                kept_ids.add(photo.photo_id)
    return kept_ids
