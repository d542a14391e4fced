"""Workers' heartbeats, and the cluster state that follows from them."""

from collections import Counter

from faceline.base_model import DeferredModel
from faceline.coordination.messages import LOCAL_QUEUE_PREFIX, ShardGroup, Stage
from faceline.storage.redis_client import RedisClient

HEARTBEAT_INTERVAL_SECONDS = 1
HEARTBEAT_TTL_SECONDS = 5
RECONCILER_LOCK = "reconciler"
INTAKE_LOCK = "intake"
MISSING_INTAKE_HINT = "the inbox's intake: start `faceline serve` or `faceline worker`"


class WorkerState(DeferredModel):
    id: str
    stages: list[Stage]
    group: ShardGroup
    current_dispatch_key: str | None = None
    current_stage: str | None = None
    background_dispatch_key: str | None = None
    """The batch that is being searched and stored beside the current task."""
    epoch: int = 0
    """The last cache invalidation that the worker has applied."""

    @property
    def local_queue_name(self) -> str:
        return LOCAL_QUEUE_PREFIX + self.id


class ClusterState(DeferredModel):
    workers: list[WorkerState]
    has_reconciler: bool
    has_intake: bool

    @property
    def group_count(self) -> int:
        """The number of shard groups: of the partitions that workers serve, the most complete one."""
        live_group_counts = Counter(group.group_count for group in self._get_live_groups())
        return max(live_group_counts, key=lambda total: (live_group_counts[total] / total, total), default=1)

    @property
    def is_complete(self) -> bool:
        """Whether every stage and shard group has a worker."""
        return not self._get_missing_stages() and not self.get_missing_groups()

    def get_missing_groups(self) -> list[ShardGroup]:
        return sorted(set(ShardGroup.list_groups(self.group_count)) - self._get_live_groups())

    def list_missing_components(self) -> list[str]:
        """Describe each process that jobs need and that is not running, with a hint."""
        hints = [] if self.has_reconciler else ["the reconciler: start `faceline serve` or `faceline worker`"]
        hints += [
            f"a worker for the {stage} stage: start `faceline worker --stages {stage}`"
            for stage in self._get_missing_stages()
        ]
        return hints + [format_missing_group_hint(group) for group in self.get_missing_groups()]

    def _get_missing_stages(self) -> list[Stage]:
        served = {stage for worker in self.workers for stage in worker.stages}
        return [stage for stage in Stage if stage not in served and stage != Stage.RECOGNISE]

    def _get_live_groups(self) -> set[ShardGroup]:
        return {worker.group for worker in self.workers if Stage.RECOGNISE in worker.stages}


def format_missing_group_hint(group: ShardGroup) -> str:
    return f"a worker for shards {group}: start `faceline worker --stages recognise --shards {group}`"


class Heartbeats:
    def __init__(self, redis: RedisClient) -> None:
        self._redis, self._ids_key = redis, redis.get_key("workers")

    def send_heartbeat(self, worker: WorkerState) -> None:
        with self._redis.translate_errors() as redis, redis.pipeline(transaction=False) as pipeline:
            pipeline.set(self._get_worker_key(worker.id), worker.model_dump_json(), ex=HEARTBEAT_TTL_SECONDS)
            pipeline.sadd(self._ids_key, worker.id).execute()

    def deregister_worker(self, worker: WorkerState) -> None:
        with self._redis.translate_errors() as redis:
            redis.delete(self._get_worker_key(worker.id))

    def get_cluster_state(self) -> ClusterState:
        locks = [self._redis.get_key("lock", name) for name in (RECONCILER_LOCK, INTAKE_LOCK)]
        with self._redis.translate_errors() as redis:
            ids = sorted(member.decode() for member in redis.smembers(self._ids_key))
            reconciler, intake, *states = redis.mget([*locks, *map(self._get_worker_key, ids)])
            if expired_ids := [worker_id for worker_id, state in zip(ids, states, strict=True) if not state]:
                redis.srem(self._ids_key, *expired_ids)
        workers = [WorkerState.model_validate_json(state) for state in states if state]
        return ClusterState(workers=workers, has_reconciler=bool(reconciler), has_intake=bool(intake))

    def _get_worker_key(self, worker_id: str) -> str:
        return self._redis.get_key("worker", worker_id)
