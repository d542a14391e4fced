"""Worker start-up: its queues, its heartbeat, and a thread for synchronous searches."""

import math
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from celery import signals
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from kombu import Connection

from faceline.arrays import Arrays, Floats
from faceline.coordination.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from faceline.coordination.messages import ALL_SHARDS, JOB_TASKS_QUEUE, ShardGroup, Stage
from faceline.coordination.search_rpc import SearchRequest, SearchRpc
from faceline.errors import FacelineError, InferenceRuntimeError, OutageError
from faceline.pipeline.features import check_runtime
from faceline.retry import run_forever
from faceline.settings import Settings
from faceline_workers.celery import TASK_QUEUES, app
from faceline_workers.tasks.base import LeasedTask, WorkerRuntime

RECONNECT_INTERVAL_SECONDS = 1
MAX_INVALIDATION_GAP_SECONDS = 60


class FixedRetryConsumer(Consumer):
    """Celery's own consumer backs off, and may reconnect 30 seconds after Redis has returned."""

    def ensure_connected(self, conn: Connection) -> Connection:
        conn.ensure_connection(
            interval_start=RECONNECT_INTERVAL_SECONDS, interval_step=0, callback=maybe_shutdown
        )
        self.first_connection_attempt = False
        return conn


def run_worker(settings: Settings, stages: str, shards: str) -> None:
    group = ShardGroup.parse(shards)
    queues = [group.queue_name if stage == Stage.RECOGNISE else stage for stage in stages.split(",")]
    app.WorkController(queues=queues).start()


@signals.worker_init.connect
def start_runtime(sender: Any, **_: object) -> None:
    """Derive the stages and the shard group from `-Q`, and consume their queues in order of priority."""
    queues = app.amqp.queues
    try:
        stages, group = _parse_queue_names(set(queues.consume_from) - {app.conf.task_default_queue})
        LeasedTask.runtime = runtime = WorkerRuntime(Settings.load(), stages, group)
        if Stage.SELECT in stages:
            _check_active_model(runtime)
    except FacelineError as error:  # Celery only logs the exceptions of a signal handler.
        raise SystemExit(f"Error: {error}") from None
    tasks = [
        task
        for task in TASK_QUEUES
        if task in stages or (task == JOB_TASKS_QUEUE and Stage.SEGMENT in stages)
    ]
    names = [group.queue_name if task == Stage.RECOGNISE else str(task) for task in tasks]
    queues.select([runtime.state.local_queue_name, *names])
    sender.options.update(without_gossip=True, without_mingle=True, without_heartbeat=not sender.task_events)
    loops = [_send_heartbeat, _watch_invalidations, *([_serve_search] if Stage.RECOGNISE in stages else [])]
    for loop in loops:
        threading.Thread(target=run_forever, args=[partial(loop, runtime)], daemon=True).start()


@signals.worker_shutdown.connect
def deregister_worker(**_: object) -> None:
    LeasedTask.runtime.wait_for_background()
    with suppress(OutageError):
        LeasedTask.runtime.repositories.heartbeats.deregister_worker(LeasedTask.runtime.state)


def _check_active_model(runtime: WorkerRuntime) -> None:
    """A worker that cannot compute features correctly must take no work."""
    try:
        if runtime.repositories.versions.get_active_name():
            check_runtime(runtime.repositories.gallery.get_active_model().recipe)
    except InferenceRuntimeError:
        raise
    except (FacelineError, OutageError):
        pass  # Not specific to this machine: the first task reports it in its job's status.


def _parse_queue_names(names: set[str]) -> tuple[list[Stage], ShardGroup]:
    """No names mean every stage, and `recognise` means all shards."""
    bases = {name.partition(".")[0] for name in names}
    groups = [ShardGroup.parse(name.partition(".")[2].replace("of", "/")) for name in names if "." in name]
    if bases - set(TASK_QUEUES) or len(groups) > 1:
        raise FacelineError(
            f"-Q takes any of {', '.join(Stage)}, or one recognise.0of2; not {sorted(names)}."
        )
    return [stage for stage in Stage if stage in bases or not names], next(iter(groups), ALL_SHARDS)


def _send_heartbeat(runtime: WorkerRuntime) -> None:
    runtime.send_heartbeat()
    time.sleep(HEARTBEAT_INTERVAL_SECONDS)


def _watch_invalidations(runtime: WorkerRuntime) -> None:
    """Drop cached models at start-up, after an erasure, and after a gap that may have hidden one."""
    repositories, checked_at = runtime.repositories, -math.inf
    while True:
        epoch = repositories.cache_invalidation.get_epoch()
        if epoch != runtime.state.epoch or time.monotonic() > checked_at + MAX_INVALIDATION_GAP_SECONDS:
            repositories.drop_cached_models()
        runtime.state.epoch, checked_at = epoch, time.monotonic()
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)


def _serve_search(runtime: WorkerRuntime) -> None:
    def search_group(request: SearchRequest, features: Floats) -> Arrays:
        models = runtime.repositories.open_collection(request.collection).gallery.models
        if models.epoch != request.epoch:
            models.invalidate_if_stale()
        return models.get_model(request.model).search_group(runtime.state.group, features)

    SearchRpc(runtime.repositories.redis, runtime.repositories.collection).serve_request(
        runtime.state.group, search_group
    )
