"""The active gallery, and how a change to it becomes the next model version."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from faceline.coordination.indexer_hints import IndexerHints
from faceline.errors import OutageError
from faceline.gallery.loaded_models import LoadedModels
from faceline.gallery.people import PeopleRepository
from faceline.gallery.pruning import AUTOMATIC_KEEP_COUNT, VersionPruner
from faceline.gallery.versions import DEFAULT_SHARD_COUNT, ModelManifest, ModelRegistry
from faceline.recipes import DEFAULT_RECIPE, RuntimeOptions, create_recipe, upgrade_recipe
from faceline.storage.collections import CollectionRepository
from faceline.storage.object_keys import get_version_key
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

# These import NumPy, OpenCV and Numba, which most commands do not need.
if TYPE_CHECKING:
    from faceline.gallery.editor import GalleryEditor
    from faceline.gallery.model_cache import Model, ModelCache
    from faceline.recipes.base import Recipe

GALLERY_LOCK = "gallery"


@dataclass
class GalleryRepository:
    _store: ObjectStore
    _redis: RedisClient
    _versions: ModelRegistry
    _people: PeopleRepository
    _pruner: VersionPruner
    _indexer_hints: IndexerHints
    _runtime: RuntimeOptions
    _loaded: LoadedModels
    _collections: CollectionRepository
    _collection: str
    _cache_directory: Path | None

    @cached_property
    def models(self) -> ModelCache:
        from faceline.gallery.model_cache import ModelCache

        def get_epoch() -> int:
            return self._people.get_tombstones().epoch

        return ModelCache(
            self._versions, get_epoch, self._runtime, self._loaded, self._collection, self._cache_directory
        )

    def create_recipe(self, name: str, options: Mapping[str, str] | None) -> Recipe:
        return create_recipe(name, options, self._runtime)

    def upgrade_recipe(self, recipe: Recipe) -> Recipe:
        return upgrade_recipe(recipe, self._runtime)

    def hold_lock(self) -> AbstractContextManager[object]:
        return self._redis.hold_lock(GALLERY_LOCK)

    def get_or_create_active_name(
        self,
        recipe: str | None = None,
        options: Mapping[str, str] | None = None,
        shard_count: int = DEFAULT_SHARD_COUNT,
    ) -> str:
        """Return the active version's name. A new store first gets an empty version of `recipe`."""
        if name := self._versions.get_active_name():
            return name
        from faceline.gallery.editor import GalleryEditor

        self._store.create_bucket()
        self._collections.get_settings(self._collection)  # A deleted collection must not come back.
        with self.hold_lock():
            while not (name := self._versions.get_active_name()):
                version = self.models.put_recipe(self.create_recipe(recipe or DEFAULT_RECIPE, options))
                version.note = "empty"
                editor = GalleryEditor.create_empty(self.models, version, shard_count)
                self._versions.publish_version(editor.save_version(), None, None)
        return name

    def has_version(self, name: str) -> bool:
        return self._store.stat_object(get_version_key(name)) is not None

    def get_active_version(self) -> ModelManifest:
        return self._versions.get_version(self.get_or_create_active_name())

    def get_active_model(self) -> Model:
        return self.models.get_current_model(self.get_or_create_active_name())

    def open_editor(self, version_name: str | None = None) -> GalleryEditor:
        """Open the gallery of a version, by default the active one."""
        from faceline.gallery.editor import GalleryEditor

        self.models.invalidate_if_stale()
        return GalleryEditor(
            self.models, self._versions.get_version(version_name or self.get_or_create_active_name())
        )

    def publish_change(
        self, note: str, edit: Callable[[GalleryEditor], GalleryEditor | None]
    ) -> GalleryEditor:
        """`edit` changes the active gallery or returns its replacement. No change makes no version."""
        self.get_or_create_active_name()
        with self.hold_lock():
            while True:
                pointer, etag = self._versions.get_pointer()
                assert pointer
                editor = self.open_editor(pointer.active)
                editor = edit(editor) or editor
                if not editor.is_changed:
                    return editor
                editor.version.note = note
                if version := self._versions.publish_version(editor.save_version(), pointer, etag):
                    self._indexer_hints.publish_hint()
                    editor.version = version
                    if int(version.name[1:]) % AUTOMATIC_KEEP_COUNT == 0:
                        with suppress(OutageError):  # The change is published; a later pruning catches up.
                            self._pruner.prune_automatically(self.models)
                    return editor
