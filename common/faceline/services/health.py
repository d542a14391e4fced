"""The health report: what is running and what is missing. Checking leaves the store unchanged."""

from dataclasses import dataclass

from pydantic import computed_field

from faceline.access import Permission
from faceline.base_model import DeferredModel
from faceline.coordination.counters import MetricCounters
from faceline.coordination.heartbeats import MISSING_INTAKE_HINT, Heartbeats
from faceline.coordination.leases import LeaseTable
from faceline.coordination.messages import ShardGroup, Stage, list_queue_names
from faceline.endpoints import endpoint
from faceline.errors import FacelineError, OutageError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import format_person_id
from faceline.gallery.versions import ModelManifest, ModelRegistry
from faceline.storage.object_keys import ACTIVE_VERSION_KEY, ARTIFACTS_PREFIX
from faceline.storage.object_store import ObjectStore
from faceline.storage.s3_errors import CredentialsError, UnreadableObjectError


class WorkerInfo(DeferredModel):
    id: str
    """Its host and process id."""
    stages: list[Stage]
    group: str | None
    """The shard group, as i/n, of a worker that serves `recognise`."""
    busy_with: str | None
    """The stage that it is running."""


class SearchGroup(DeferredModel):
    group: str
    workers: int
    shards: list[int]
    """Those of the active version that the group searches."""


class Health(DeferredModel):
    """The fields that depend on an unavailable server keep their defaults."""

    redis: bool = False
    store: bool = False
    reconciler: bool = False
    intake: bool = False
    workers: list[WorkerInfo] = []
    groups: list[SearchGroup] = []
    model: str | None = None
    """The active version. A new store has none until it is first used."""
    shards: int = 0
    people: int = 0
    queues: dict[str, int] = {}
    """Batches that wait in each queue."""
    counters: dict[str, float] = {}
    """Running totals, which start again when Redis does."""
    problems: list[str] = []
    """Each states what is wrong, then a hint."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass
class HealthService:
    _store: ObjectStore
    _heartbeats: Heartbeats
    _leases: LeaseTable
    _metrics: MetricCounters
    _versions: ModelRegistry
    _people: PeopleRepository

    @endpoint("GET", "/health", Permission.READ, "health")
    def check_health(self, *, thorough: bool = False) -> Health:
        """Report the workers, search groups and queue depths, and each problem with a hint."""
        health = Health()
        try:
            self._check_store(health, thorough)
        except OutageError as outage:
            health.problems.append(f"{_capitalize(outage)}: start it, or correct FACELINE_S3_ENDPOINT.")
        except FacelineError as error:
            is_credential_error = isinstance(error, CredentialsError | UnreadableObjectError)
            hint = ": check FACELINE_S3_ACCESS_KEY and FACELINE_S3_SECRET_KEY." if is_credential_error else ""
            health.problems.append(_capitalize(error) + hint)
        try:
            self._check_redis(health)
        except OutageError as outage:
            health.problems.append(f"{outage}: start it, or correct FACELINE_REDIS_URL.")
        except FacelineError as error:
            health.problems.append(str(error))
        return health

    def _check_store(self, health: Health, thorough: bool) -> None:
        self._store.stat_object(ACTIVE_VERSION_KEY)
        health.store = True
        if unfinished_ids := self._people.get_tombstones().unfinished:
            person_ids = sorted(set(map(self._people.get_registry().resolve_id, unfinished_ids)))
            health.problems += [
                f"The erasure of {person} has not finished: run `faceline people erase {person}` again."
                for person in map(format_person_id, person_ids)
            ]
        if thorough:
            self._store.probe_conditional_writes()
        if name := self._versions.get_active_name():
            version = self._versions.get_version(name)
            health.model, health.shards, health.people = (
                name,
                len(version.shard_digests),
                version.person_count,
            )
            if thorough:
                health.problems += self._list_missing_artifacts(version)

    def _list_missing_artifacts(self, version: ModelManifest) -> list[str]:
        stored_keys = {info.key for info in self._store.list_objects(ARTIFACTS_PREFIX)}
        shards = {ARTIFACTS_PREFIX + digest: f"Shard {i}" for i, digest in enumerate(version.shard_digests)}
        return [
            f"{shards.get(key, 'An artifact')} of model {version.name} is not in the store: "
            f"restore {key}, or choose another version with `faceline model activate`."
            for key in sorted(version.get_artifact_keys() - stored_keys)
        ]

    def _check_redis(self, health: Health) -> None:
        cluster = self._heartbeats.get_cluster_state()
        queued = self._leases.list_queued(list_queue_names(cluster.group_count))
        health.counters = self._metrics.get_counters()
        health.queues = {name: len(keys) for name, keys in queued.items()}
        health.redis, health.reconciler, health.intake = True, cluster.has_reconciler, cluster.has_intake
        health.workers = [
            WorkerInfo(
                id=worker.id,
                stages=worker.stages,
                group=str(worker.group) if Stage.RECOGNISE in worker.stages else None,
                busy_with=worker.current_stage or (worker.background_dispatch_key and Stage.RECOGNISE.value),
            )
            for worker in cluster.workers
        ]
        health.groups = [
            SearchGroup(
                group=str(group),
                workers=sum(worker.group == str(group) for worker in health.workers),
                shards=list(range(group.group_index, health.shards, group.group_count)),
            )
            for group in ShardGroup.list_groups(cluster.group_count)
        ]
        missing = cluster.list_missing_components() + ([] if cluster.has_intake else [MISSING_INTAKE_HINT])
        health.problems += [f"Missing {component}." for component in missing]


def _capitalize(error: Exception) -> str:
    return str(error)[:1].upper() + str(error)[1:]
