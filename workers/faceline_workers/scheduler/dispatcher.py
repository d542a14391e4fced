"""Sending leased messages, and re-queuing the batches whose messages are lost."""

import logging
import time
from dataclasses import dataclass

from faceline.coordination.heartbeats import ClusterState
from faceline.coordination.messages import (
    JOB_TASKS_QUEUE,
    BatchMessage,
    JobMessage,
    Rerun,
    Stage,
    list_queue_names,
)
from faceline.coordination.search_barrier import SearchBarrier
from faceline.jobs.types import JobState
from faceline.repositories import Repositories
from faceline_workers.scheduler.policy import choose_batches, find_expired_leases
from faceline_workers.scheduler.tracking import Clock, TrackedJob
from faceline_workers.signatures import send_message

log = logging.getLogger(__name__)
REDELIVERY_WARNING_THRESHOLD = 5


@dataclass
class Dispatcher:
    _repositories: Repositories
    _clock: Clock

    def dispatch_work(self, jobs: list[TrackedJob], cluster: ClusterState) -> None:
        for tracked in jobs:
            if None not in tracked.leases and tracked.job.state in (JobState.LISTING, JobState.FINALIZING):
                self._send_leased(
                    tracked,
                    JOB_TASKS_QUEUE,
                    JobMessage(
                        collection=tracked.collection, job_id=tracked.job.id, dispatch_id=time.time_ns()
                    ),
                )
        if cluster.is_complete:
            for tracked, batch_index in choose_batches(jobs, len(cluster.workers)):
                self._dispatch_batch(tracked, batch_index, cluster.group_count)

    def requeue_expired_leases(self, jobs: list[TrackedJob], cluster: ClusterState) -> None:
        if not (messages := [lease.message for tracked in jobs for lease in tracked.leases.values()]):
            return
        # In a complete cluster, a message in the queue of another partition of the shards is lost.
        leased_counts = (
            m.group_count for m in messages if isinstance(m, BatchMessage) and not cluster.is_complete
        )
        queue_names = {
            name for count in {cluster.group_count, *leased_counts} for name in list_queue_names(count)
        }
        queued = self._repositories.leases.list_queued(
            queue_names.union(w.local_queue_name for w in cluster.workers)
        )
        running = ({w.current_dispatch_key, w.background_dispatch_key} for w in cluster.workers)
        live_keys = set[str | None]().union(*running, *queued.values())
        for tracked in jobs:
            for batch_index in find_expired_leases(tracked, live_keys, self._clock()):
                log.warning("redelivering a lost batch", extra={"job": tracked.key, "batch": batch_index})
                self._repositories.metrics.increment_counters({"redeliveries": 1})
                self.abort_dispatch(tracked, batch_index)
                tracked.redelivery_counts[batch_index] += 1
                if batch_index is not None:
                    tracked.requeue_batch(batch_index)
                if (count := tracked.redelivery_counts[batch_index]) >= REDELIVERY_WARNING_THRESHOLD:
                    text = f"work that was lost {count} times: are the workers short of memory?"
                    self._repositories.open_collection(tracked.collection).progress.set_job_error(
                        tracked.job.id, text, retryable=True, only_if_absent=True
                    )

    def complete_dispatch(self, tracked: TrackedJob, batch_index: int | None) -> None:
        if (message := self._release_lease(tracked, batch_index)) and tracked.redelivery_counts.pop(
            batch_index, 0
        ):
            self._repositories.crashes.delete_crash_counts(message)

    def abort_dispatch(self, tracked: TrackedJob, batch_index: int | None) -> None:
        """Release a dispatch that did not reach its merge, and delete its intermediate objects."""
        if message := self._release_lease(tracked, batch_index):
            self._repositories.store.delete_prefix(message.intermediate_prefix)

    def _release_lease(self, tracked: TrackedJob, batch_index: int | None) -> JobMessage | None:
        if (lease := tracked.leases.pop(batch_index, None)) is None:
            return None
        self._repositories.leases.release_lease(lease.message)
        SearchBarrier(self._repositories.redis).delete_barrier(lease.message)
        return lease.message

    def _dispatch_batch(self, tracked: TrackedJob, batch_index: int, group_count: int) -> None:
        job = tracked.job
        message = BatchMessage(
            collection=tracked.collection,
            job_id=job.id,
            batch_index=batch_index,
            dispatch_id=time.time_ns(),  # Unlike a counter, it does not restart when Redis is wiped.
            model=job.model
            or self._repositories.open_collection(tracked.collection).versions.get_active_name()
            or "",
            group_count=group_count,
            fpir=job.fpir,
            unique_names=job.unique_names,
            keep_upload=job.keep_uploads,
            generation=job.generation,
            rerun=job.rerun if batch_index in tracked.batches or job.rerun == Rerun.RETRY else None,
            track_crashes=batch_index in tracked.redelivery_counts,
        )
        if message.rerun == Rerun.REMATCH:
            self._send_leased(
                tracked, Stage.RECOGNISE, message.copy_with(partial_result_rounds=(0,), is_final_round=True)
            )
        else:
            self._send_leased(tracked, Stage.SEGMENT, message)

    def _send_leased(self, tracked: TrackedJob, task: str, message: JobMessage) -> None:
        self._repositories.leases.acquire_lease(message)
        tracked.add_lease(message)
        send_message(task, message)
