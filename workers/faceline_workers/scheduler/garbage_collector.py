"""Deleting what crashed processes and stale tasks leave behind."""

from faceline.collection_names import split_qualified_id
from faceline.coordination import search_barrier
from faceline.coordination.heartbeats import ClusterState
from faceline.coordination.messages import LOCAL_QUEUE_PREFIX, JobMessage
from faceline.repositories import Repositories
from faceline.storage import object_keys


class GarbageCollector:
    def __init__(self, repositories: Repositories) -> None:
        self._repositories = repositories
        self._missing_job_keys: set[str] = set()

    def delete_orphans(
        self, leased: list[JobMessage], cluster: ClusterState, missing_job_keys: set[str]
    ) -> None:
        """`missing_job_keys` are marked open but have no document, as after an interrupted deletion."""
        store = self._repositories.store
        live_prefixes = tuple(message.intermediate_prefix for message in leased)
        keys = (info.key for info in store.list_objects(object_keys.INTERMEDIATE_PREFIX))
        store.delete_objects(key for key in keys if not key.startswith(live_prefixes))
        self._delete_redis_keys(f"{search_barrier.KEY_NAME}:", {message.dispatch_key for message in leased})
        for prefix in (LOCAL_QUEUE_PREFIX, f"_kombu.binding.{LOCAL_QUEUE_PREFIX}"):
            self._delete_redis_keys(prefix, {worker.id for worker in cluster.workers})
        for collection, job_id in map(split_qualified_id, missing_job_keys & self._missing_job_keys):
            repositories = self._repositories.open_collection(collection)  # On the second sighting only.
            if not repositories.store.stat_object(object_keys.get_job_key(job_id)):
                repositories.jobs.delete_job(job_id)
        self._missing_job_keys = missing_job_keys

    def _delete_redis_keys(self, prefix: str, live_suffixes: set[str]) -> None:
        prefix = self._repositories.redis.get_key(prefix)
        with self._repositories.redis.translate_errors() as redis:
            for key in redis.scan_iter(f"{prefix}*", count=1000):
                if key.decode().removeprefix(prefix) not in live_suffixes:
                    redis.delete(key)
