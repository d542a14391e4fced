"""The composition root for storage: every repository, built from the settings."""

import shutil
from copy import copy
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from faceline.catalog.blocklist import Blocklist
from faceline.catalog.events import EventLog
from faceline.collection_names import DEFAULT_COLLECTION, qualify_id, validate_collection_name
from faceline.coordination.analysis_index import AnalysisIndex
from faceline.coordination.cache_invalidation import CacheInvalidation
from faceline.coordination.counters import CrashCounter, MetricCounters
from faceline.coordination.heartbeats import Heartbeats
from faceline.coordination.indexer_hints import DELETION_NOTICE
from faceline.coordination.leases import LeaseTable
from faceline.coordination.write_barrier import WriteBarrier
from faceline.errors import FacelineError, InvalidInputError
from faceline.gallery.loaded_models import LoadedModels
from faceline.gallery.people import PeopleRepository
from faceline.gallery.pruning import VersionPruner
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import ModelRegistry
from faceline.jobs.events import EventQueue
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.progress import ProgressCache
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.recipes import RuntimeOptions
from faceline.settings import Settings
from faceline.storage.api_keys import KEYS_OBJECT, KeyTable
from faceline.storage.collections import CollectionRepository
from faceline.storage.documents import VersionedDocument
from faceline.storage.object_keys import (
    INTERMEDIATE_PREFIX,
    OPEN_JOBS_PREFIX,
    OUTBOX_PREFIX,
    get_collection_prefix,
)
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

if TYPE_CHECKING:
    from faceline.catalog.repository import CatalogRepository

COLLECTIONS_CACHE_NAME = "collection-parts"


class Repositories:
    """One collection's repositories. Only entry points hold this; a service gets those that it uses."""

    def __init__(
        self,
        settings: Settings,
        cache_directory: Path | None = None,
        *,
        root: "Repositories | None" = None,
        collection: str = DEFAULT_COLLECTION,
    ) -> None:
        """Construct the default collection's; `for_collection` gives another's, on the same connections."""
        if not settings.redis_url or not settings.s3_endpoint:
            raise FacelineError(
                "No Faceline is running here: start one with `faceline up`, "
                "or set FACELINE_REDIS_URL and FACELINE_S3_ENDPOINT."
            )
        self._settings, self._cache_directory, self.collection = settings, cache_directory, collection
        self._shared: _SharedState = root._shared if root else _SharedState(settings, self)
        self.root_store, self.root_redis = root_store, root_redis = self._shared.store, self._shared.redis
        self.collections, self.keys = self._shared.collections, self._shared.keys
        self.heartbeats, self.leases = Heartbeats(root_redis), LeaseTable(root_redis)
        self.crashes, self.metrics = CrashCounter(root_redis), MetricCounters(root_redis)
        self.cache_invalidation = CacheInvalidation(root_redis, self.heartbeats)

        self.store, self.redis = store, redis = copy(root_store), copy(root_redis)
        store.prefix += get_collection_prefix(collection)
        redis.prefix += get_collection_prefix(collection)
        self.job_events, self.progress = EventQueue(root_redis, collection), ProgressCache(redis)
        self.indexer_hints, self.hash_photos = self.job_events.indexer_hints, settings.hash_photos
        self.events = EventLog(store, self.indexer_hints)
        self.jobs = JobRepository(store, self.job_events, root_store, collection)
        self.results = ResultRepository(store, self.jobs, self.job_events)
        self.analyses = AnalysisIndex(redis)
        self.input_files = InputFileRepository(
            store, root_store, self._get_source_store, bool(settings.read_in_place)
        )
        self.versions, self.people = ModelRegistry(store), PeopleRepository(store)
        self.pruner = VersionPruner(store, self.leases, self.jobs, self.versions, collection)
        runtime, loaded = RuntimeOptions.from_settings(settings), self._shared.loaded_models
        self.gallery = GalleryRepository(
            store,
            redis,
            self.versions,
            self.people,
            self.pruner,
            self.indexer_hints,
            runtime,
            loaded,
            self.collections,
            collection,
            cache_directory,
        )
        self.blocklist = Blocklist(store, self.gallery, self.people)

    @cached_property
    def catalog(self) -> "CatalogRepository":
        from faceline.catalog.repository import CatalogRepository  # SQLAlchemy loads slowly.

        url = self._settings.catalog_url and self._settings.catalog_url.get_secret_value()
        location = (self._settings.home / "catalog", self.collection, url or None)
        return CatalogRepository(self.store, self.events, self.indexer_hints, self.people, *location)

    def for_collection(self, name: str) -> "Repositories":
        """Raises NotFoundError unless the collection exists."""
        if name != DEFAULT_COLLECTION:
            self.collections.get_settings(name)
        return self.open_collection(name)

    def open_collection(self, name: str) -> "Repositories":
        """As `for_collection`, with no request to the store, for a name that came from Faceline itself."""
        if (repositories := self._shared.by_collection.get(name)) is None:
            validate_collection_name(name)
            root = self._shared.by_collection[DEFAULT_COLLECTION]
            directory = (
                root._cache_directory and root._cache_directory.with_name(COLLECTIONS_CACHE_NAME) / name
            )
            repositories = Repositories(self._settings, directory, root=root, collection=name)
            repositories = self._shared.by_collection.setdefault(name, repositories)
        return repositories

    def drop_cached_models(self) -> None:
        """On the default collection's repositories: forget the models of all, in memory and on disk."""
        self._shared.loaded_models.drop_all()
        if self._cache_directory:
            shutil.rmtree(self._cache_directory.with_name(COLLECTIONS_CACHE_NAME), ignore_errors=True)
        self.gallery.models.invalidate_if_stale()

    def delete_data(self) -> None:
        """Delete all of a named collection's objects and Redis keys."""
        assert self.collection != DEFAULT_COLLECTION
        self.catalog.drop_database()
        self.store.delete_prefix("")
        self.indexer_hints.publish_hint(batch_index=DELETION_NOTICE)  # For the catalogs on other hosts.
        for prefix in (OPEN_JOBS_PREFIX, INTERMEDIATE_PREFIX, OUTBOX_PREFIX):
            self.root_store.delete_prefix(prefix + qualify_id(self.collection, ""))
        self.redis.clear_namespace()

    def _get_source_store(self, bucket: str) -> ObjectStore:
        store = self._shared.get_source_store(bucket)
        if (
            buckets := self.collections.get_settings(self.collection).source_buckets
        ) is None or bucket in buckets:
            return store
        raise InvalidInputError(
            f"The bucket {bucket!r} is not a source bucket of collection {self.collection!r}."
        )


class _SharedState:
    """What all collections of one process have in common."""

    def __init__(self, settings: Settings, default: Repositories) -> None:
        assert settings.redis_url
        self.store = create_own_store(settings)
        self.redis = RedisClient(settings.redis_url.get_secret_value(), settings.namespace)
        self.store.before_write = WriteBarrier(self.redis).wait_until_open
        self.collections = CollectionRepository(self.store)
        self.keys = VersionedDocument(self.store, KEYS_OBJECT, KeyTable)
        self.loaded_models = LoadedModels(settings.model_cache_bytes)
        self.get_source_store = cache(partial(create_source_store, settings))
        self.by_collection = {DEFAULT_COLLECTION: default}


def create_own_store(settings: Settings, bucket: str | None = None) -> ObjectStore:
    """Faceline's own namespace, or another `bucket` of the same service."""
    service = (settings.s3_endpoint or "", settings.s3_region, settings.s3_access_key, settings.s3_secret_key)
    return ObjectStore(*service, bucket or settings.s3_bucket, "" if bucket else settings.namespace)


def create_source_store(settings: Settings, bucket: str) -> ObjectStore:
    """A bucket that holds an archive, if the operator allows it."""
    if bucket == settings.s3_bucket:  # By name alone, since one server can have many addresses.
        raise InvalidInputError(f"The bucket {bucket!r} is Faceline's own, and cannot be a source.")
    if bucket not in settings.source_s3_buckets:
        raise InvalidInputError(f"The bucket {bucket!r} is not listed in FACELINE_SOURCE_S3_BUCKETS.")
    if not (settings.source_s3_endpoint or settings.source_s3_access_key):
        return create_own_store(settings, bucket)
    endpoint = settings.source_s3_endpoint or settings.s3_endpoint or ""
    credentials = (settings.source_s3_access_key, settings.source_s3_secret_key)  # Never Faceline's own.
    return ObjectStore(endpoint, settings.source_s3_region, *credentials, bucket)
