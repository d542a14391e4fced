"""`client.collections`: galleries with their own recipe, versions, catalog, inbox and jobs."""

import builtins
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from faceline.access import Permission, acting_key
from faceline.base_model import DeferredModel
from faceline.catalog.events import Event
from faceline.collection_names import DEFAULT_COLLECTION, validate_collection_name
from faceline.endpoints import endpoint
from faceline.errors import ConflictError, InvalidInputError
from faceline.repositories import Repositories
from faceline.storage.collections import (
    REGISTRY_TTL_SECONDS,
    CollectionNotFoundError,
    CollectionRepository,
    CollectionSettings,
)
from faceline.storage.object_keys import get_inbox_prefix

MAX_COLLECTION_COUNT = 10_000


class CollectionInfo(DeferredModel):
    name: str
    created: datetime | None
    inbox_prefix: str
    """Objects under this key prefix of Faceline's bucket join the collection's inbox job."""
    source_buckets: list[str]
    """The buckets that the collection's `s3://` sources may name."""
    has_inbox_objects: bool | None = None
    """Whether producers have objects under `inbox_prefix`. Null unless one collection was asked for."""


@dataclass
class CollectionService:
    _collections: CollectionRepository
    _open_collection: Callable[[str], Repositories]
    _namespace: str
    _allowed_buckets: Sequence[str]

    @endpoint("GET", "/collections", Permission.ANY, "list_collections", sort_key=lambda info: (info.name,))
    def list(self) -> builtins.list[CollectionInfo]:
        """List the collections that the key may use, by name."""
        collections = sorted(self._collections.read_collections().items())
        return [
            self._describe_collection(name, settings)
            for name, settings in collections
            if not settings.is_deleting and acting_key.get().can_use_collection(name)
        ]

    @endpoint("GET", "/collections/{collection}", Permission.ANY, "show_collection")
    def show(self, name: str) -> CollectionInfo:
        """Describe one collection."""
        if not acting_key.get().can_use_collection(name):
            raise CollectionNotFoundError(name)
        info = self._describe_collection(name, self._collections.get_settings(name))
        info.has_inbox_objects = self._has_inbox_objects(name)
        return info

    @endpoint("POST", "/collections", Permission.SYSTEM, "create_collection", status_code=201)
    def create(
        self,
        name: str,
        *,
        recipe: str | None = None,
        source_buckets: Sequence[str] = (),
        ingest_inbox: bool = False,
    ) -> CollectionInfo:
        """Create an empty collection. Without `recipe`, its first use chooses the default one.

        If its inbox prefix already holds objects, it is refused unless `ingest_inbox` is set.
        """
        validate_collection_name(name)
        settings = CollectionSettings(source_buckets=self._validate_buckets(source_buckets))
        repositories = self._open_collection(name)
        if recipe:
            repositories.gallery.create_recipe(
                recipe, None
            )  # An unknown recipe raises before anything is stored.

        def add_collection(collections: dict[str, CollectionSettings]) -> None:
            if name in collections:
                state = (
                    "is being deleted: delete it again" if collections[name].is_deleting else "exists already"
                )
                raise ConflictError(f"Collection {name!r} {state}.")
            if len(collections) >= MAX_COLLECTION_COUNT:
                raise ConflictError(f"A deployment holds at most {MAX_COLLECTION_COUNT:,} collections.")
            if has_foreign_objects:
                raise ConflictError(
                    f"{self._namespace}{get_inbox_prefix(name)} already holds objects, possibly those of a "
                    "deleted collection. Remove them, choose another name, or take them in with "
                    "--ingest-inbox (`ingest_inbox`)."
                )
            collections[name] = settings

        repositories.store.create_bucket()
        has_foreign_objects = not ingest_inbox and self._has_inbox_objects(name)
        self._collections.update_collections(add_collection)
        # A new epoch, so that no process uses models that it cached for a deleted collection of this name.
        repositories.people.update_tombstones(lambda tombstones: setattr(tombstones, "epoch", time.time_ns()))
        if recipe:
            repositories.gallery.get_or_create_active_name(recipe)
        return self._describe_collection(name, settings)

    @endpoint("PATCH", "/collections/{collection}", Permission.SYSTEM, "update_collection")
    def update(self, name: str, *, source_buckets: Sequence[str]) -> CollectionInfo:
        """Set which source buckets the collection may read."""
        buckets = self._validate_buckets(source_buckets)
        self._update_settings(name, lambda settings: setattr(settings, "source_buckets", buckets))
        return self._describe_collection(name, self._collections.get_settings(name))

    @endpoint(
        "DELETE", "/collections/{collection}", Permission.SYSTEM, "delete_collection", thread_pool="gallery"
    )
    def delete(self, name: str, *, delete_inbox: bool = False) -> None:
        """Permanently delete the collection with its data and keys, and its inbox if `delete_inbox` is set.

        Inbox objects belong to their producers and may be the only copies, so they stay by default.
        """
        if name == DEFAULT_COLLECTION:
            raise ConflictError(f"Collection {name!r} cannot be deleted.")
        self._update_settings(name, lambda settings: setattr(settings, "is_deleting", True))
        repositories = self._open_collection(name)
        repositories.keys.update_document(lambda table: table.remove_collection_keys(name))
        time.sleep(REGISTRY_TTL_SECONDS)  # Then every process refuses new work for it.
        for job in repositories.jobs.list_jobs():
            repositories.jobs.delete_job(job.id)
        repositories.delete_data()
        repositories.cache_invalidation.invalidate_worker_caches()
        repositories.delete_data()  # Again, for what a task in flight has written meanwhile.
        if delete_inbox:
            repositories.root_store.delete_prefix(get_inbox_prefix(name))
        self._collections.update_collections(lambda collections: collections.pop(name, None))
        event = Event(action="delete_collection", subject=name)
        self._open_collection(DEFAULT_COLLECTION).events.append_event(event)

    def _has_inbox_objects(self, name: str) -> bool:
        objects = self._open_collection(DEFAULT_COLLECTION).root_store.list_objects(get_inbox_prefix(name))
        return any(not info.key.endswith("/") for info in objects)

    def _update_settings(self, name: str, mutate: Callable[[CollectionSettings], None]) -> None:
        def mutate_entry(collections: dict[str, CollectionSettings]) -> None:
            if name not in collections:
                raise CollectionNotFoundError(name)
            mutate(collections[name])

        self._collections.update_collections(mutate_entry)

    def _validate_buckets(self, buckets: Sequence[str]) -> builtins.list[str]:
        if unknown := sorted(set(buckets) - set(self._allowed_buckets)):
            raise InvalidInputError(f"The bucket {unknown[0]!r} is not listed in FACELINE_SOURCE_S3_BUCKETS.")
        return sorted(set(buckets))

    def _describe_collection(self, name: str, settings: CollectionSettings) -> CollectionInfo:
        buckets = self._allowed_buckets if settings.source_buckets is None else settings.source_buckets
        inbox_prefix = self._namespace + get_inbox_prefix(name)
        return CollectionInfo(
            name=name, created=settings.created, inbox_prefix=inbox_prefix, source_buckets=[*buckets]
        )
