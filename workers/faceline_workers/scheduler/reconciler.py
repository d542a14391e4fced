"""The reconciler: it compares the open jobs in the store with the work in flight, and dispatches the rest.

One is active at a time, for all collections. After an outage, or the loss of its lock, it starts again from
the store.
"""

import math
import time
from threading import Event

from faceline.collection_names import split_qualified_id
from faceline.coordination.heartbeats import RECONCILER_LOCK
from faceline.coordination.messages import BatchMessage
from faceline.errors import FacelineError
from faceline.jobs.counts import BatchCounts
from faceline.jobs.events import JobEvent
from faceline.jobs.types import INBOX, EnrollmentJob, JobState, get_upload_lock_name
from faceline.repositories import Repositories
from faceline.retry import run_forever
from faceline.settings import Settings
from faceline_workers.scheduler.dispatcher import Dispatcher
from faceline_workers.scheduler.garbage_collector import GarbageCollector
from faceline_workers.scheduler.lifecycle import JobLifecycle
from faceline_workers.scheduler.tracking import Clock, TrackedJob

POLL_INTERVAL_SECONDS = 0.5
STARTUP_POLL_INTERVAL_SECONDS = 0.05
"""Used while jobs wait for workers, which publish no event when they start."""
SWEEP_INTERVAL_SECONDS = 5
IDLE_SWEEP_INTERVAL_SECONDS = 90
"""Requests to a cloud store cost money. Only an event lost by its publisher waits this long."""
SWEEP_DUTY_CYCLE = 0.1
ABANDONED_ENROLLMENT_SECONDS = 300


def run_reconciler(settings: Settings) -> None:
    repositories = Repositories(settings)

    def run_as_leader() -> None:
        with repositories.redis.hold_lock(RECONCILER_LOCK) as lock_lost:
            repositories.store.create_bucket()
            Reconciler(repositories, settings).run_until(lock_lost)

    run_forever(run_as_leader)


class Reconciler:
    def __init__(self, root: Repositories, settings: Settings, clock: Clock = time.monotonic) -> None:
        self._root, self._clock, self._lifecycle = root, clock, JobLifecycle(root, settings, clock)
        self._dispatcher, self._collector = Dispatcher(root, clock), GarbageCollector(root)
        self._jobs: dict[str, TrackedJob] = {}
        """By qualified job id."""
        self._next_sweep_at = 0.0

    def run_until(self, stop: Event) -> None:
        self._restore_leases()
        clock, next_poll_at, cluster = self._clock, 0.0, self._root.heartbeats.get_cluster_state()
        while not stop.is_set():
            changed_keys = self._sweep_store() if clock() >= self._next_sweep_at else set()
            changed_keys |= self._apply_events(
                self._root.job_events.poll_events(max(next_poll_at - clock(), 0) + 0.01)
            )
            jobs, is_poll_due = list(self._jobs.values()), clock() >= next_poll_at
            if is_poll_due or not cluster.is_complete:
                cluster = self._root.heartbeats.get_cluster_state()
            if is_poll_due:
                self._dispatcher.requeue_expired_leases(jobs, cluster)
                changed_keys.update(tracked.key for tracked in jobs if tracked.leases or tracked.dirty_counts)
                is_starting = jobs and not cluster.is_complete
                next_poll_at = clock() + (
                    STARTUP_POLL_INTERVAL_SECONDS if is_starting else POLL_INTERVAL_SECONDS
                )
            self._dispatcher.dispatch_work([tracked for tracked in jobs if not tracked.job.ended], cluster)
            for tracked in jobs:
                if tracked.key in changed_keys and not self._lifecycle.reconcile_job(tracked):
                    self._untrack_job(tracked)

    def _restore_leases(self) -> None:
        for message in self._root.leases.list_leases():
            if tracked := self._jobs.get(message.job_key) or self._refresh_job(message.job_key):
                tracked.add_lease(message)
            else:
                self._root.leases.release_lease(message)

    def _sweep_store(self) -> set[str]:
        """Find the changes whose events were lost, and return the keys of the tracked jobs."""
        started_at = self._clock()
        job_keys = self._jobs.keys() | self._root.jobs.list_open_job_keys()
        missing_keys = {key for key in job_keys if not self._refresh_job(key)}
        for tracked in list(self._jobs.values()):
            self._check_owner(tracked)
        leased = [lease.message for tracked in self._jobs.values() for lease in tracked.leases.values()]
        self._collector.delete_orphans(leased, self._root.heartbeats.get_cluster_state(), missing_keys)
        is_busy = missing_keys or any(
            not (t.is_idle and t.job.state == JobState.UPLOADING) for t in self._jobs.values()
        )
        interval = SWEEP_INTERVAL_SECONDS if is_busy else IDLE_SWEEP_INTERVAL_SECONDS
        self._next_sweep_at = started_at + max(interval, (self._clock() - started_at) / SWEEP_DUTY_CYCLE)
        return set(self._jobs)

    def _check_owner(self, tracked: TrackedJob) -> None:
        """Close an idle inbox, which the intake reopens, and delete an enrollment whose client has exited."""
        repositories, job = self._root.open_collection(tracked.collection), tracked.job
        if job.id == INBOX and tracked.is_idle and not tracked.dirty_counts:
            self._untrack_job(tracked)
            repositories.jobs.unmark_open(job.id, idle_job=job)
        elif not isinstance(job, EnrollmentJob) or repositories.redis.is_locked(get_upload_lock_name(job.id)):
            tracked.owner_seen_at = self._clock()
        elif self._clock() > tracked.owner_seen_at + ABANDONED_ENROLLMENT_SECONDS:
            repositories.jobs.delete_job(job.id)

    def _refresh_job(self, job_key: str) -> TrackedJob | None:
        collection, job_id = split_qualified_id(job_key)
        repositories = self._root.open_collection(collection)
        try:
            job, tracked = repositories.jobs.find_job(job_id), self._jobs.get(job_key)
            if tracked and (job is None or job.created != tracked.job.created):
                self._untrack_job(tracked)
            if job and job_key in self._jobs:
                self._jobs[job_key].update_job(job)
            elif job:
                self._jobs[job_key] = TrackedJob(
                    job, repositories.jobs.get_index(job_id), self._clock, collection
                )
        except FacelineError as error:  # One unreadable job must not stop the others.
            repositories.progress.set_job_error(job_id, str(error), retryable=False)
        return self._jobs.get(job_key)

    def _apply_events(self, events: list[JobEvent]) -> set[str]:
        next_sweep_at = self._clock() + SWEEP_INTERVAL_SECONDS if events else math.inf
        self._next_sweep_at = min(self._next_sweep_at, next_sweep_at)
        for job_key in {
            event.job_key for event in events if not event.batch or event.job_key not in self._jobs
        }:
            self._refresh_job(job_key)
        for event in events:
            if (tracked := self._jobs.get(event.job_key)) and event.batch:
                self._apply_batch_counts(tracked, *event.batch)
            elif tracked and event.is_job_task_finished:
                self._dispatcher.complete_dispatch(tracked, None)
        return {event.job_key for event in events}

    def _apply_batch_counts(self, tracked: TrackedJob, batch_index: int, counts: BatchCounts) -> None:
        message = lease.message if (lease := tracked.leases.get(batch_index)) else None
        # A correction also publishes counts; they do not end a rerun that is in flight.
        is_current = isinstance(message, BatchMessage) and counts.generation >= message.generation
        if is_current or batch_index not in tracked.batches:
            self._dispatcher.complete_dispatch(tracked, batch_index)
        if tracked.record_batch_counts(batch_index, counts):
            self._lifecycle.report_first_result(tracked, batch_index, counts)

    def _untrack_job(self, tracked: TrackedJob) -> None:
        for batch_index, lease in list(tracked.leases.items()):
            self._dispatcher.abort_dispatch(tracked, batch_index)
            self._root.crashes.delete_crash_counts(lease.message)
        self._root.open_collection(tracked.collection).progress.delete_progress(tracked.job.id)
        del self._jobs[tracked.key]
