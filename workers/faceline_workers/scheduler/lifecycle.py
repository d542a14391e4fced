"""What the reconciler does for one job: progress, checkpoints, state transitions and the clean-up."""

import logging
from dataclasses import dataclass

from faceline.container import Services
from faceline.errors import NotFoundError, OutageError
from faceline.jobs.counts import BatchCounts, JobCounts
from faceline.jobs.events import JobEvent
from faceline.jobs.types import INBOX, Job, JobState, PhotoJob
from faceline.repositories import Repositories
from faceline.schemas import Status
from faceline.settings import Settings
from faceline_workers.scheduler.tracking import Clock, TrackedJob
from faceline_workers.webhooks import WebhookOutbox

log = logging.getLogger(__name__)


@dataclass
class JobLifecycle:
    _root: Repositories
    _settings: Settings
    _clock: Clock

    def reconcile_job(self, tracked: TrackedJob) -> bool:
        """Return False once the job needs no more tracking."""
        progress = self._root.open_collection(tracked.collection).progress
        try:
            if tracked.job.ended or tracked.is_processed:
                return self._advance_job(tracked)
            progress.set_progress(tracked.sample_progress())
            if tracked.is_checkpoint_due:
                self._write_checkpoint(tracked)
        except NotFoundError:
            return False
        except OutageError as outage:
            progress.set_job_error(tracked.job.id, str(outage), retryable=True)
            raise
        return True

    def report_first_result(self, tracked: TrackedJob, batch_index: int, counts: BatchCounts) -> None:
        if isinstance(tracked.job, PhotoJob):
            amounts = {f"photos/{status}": getattr(counts, status) for status in Status}
            self._root.metrics.increment_counters(
                amounts | counts.model_dump(include={"retries", "faces", "named"})
            )
        if tracked.job.id == INBOX:
            self._create_outbox(tracked).post_inbox_batch(batch_index, counts)

    def _write_checkpoint(self, tracked: TrackedJob) -> JobCounts:
        jobs, job_id = self._root.open_collection(tracked.collection).jobs, tracked.job.id
        counts = jobs.update_index(job_id, tracked.dirty_counts)
        if not jobs.find_job(job_id):  # It was deleted concurrently, perhaps before that write.
            jobs.delete_job(job_id)
        tracked.dirty_counts, tracked.checkpointed_at = {}, self._clock()
        return counts

    def _advance_job(self, tracked: TrackedJob) -> bool:
        """Move a processed job to its next state, and clean up after one that has ended."""
        repositories, counts = self._root.open_collection(tracked.collection), self._write_checkpoint(tracked)

        def advance_job(job: Job) -> None:
            if job == tracked.job:  # Else it was reopened or extended, and has more work.
                job.counts = counts
                if not job.ended:
                    job.transition_to(JobState.FINALIZING if job.needs_finalization else JobState.DONE)

        job = repositories.jobs.update_job(tracked.job.id, advance_job, notify=False)
        if not job.ended or job.counts != counts:
            repositories.job_events.publish_event(JobEvent(job_id=job.id))
            return True
        self._create_outbox(tracked).post_job_end(job)
        Services(repositories, self._settings).get_job_handler(job).clean_up_job(job)
        repositories.jobs.unmark_open(job.id)
        log.info("job ended", extra={"job": tracked.key})
        return False

    def _create_outbox(self, tracked: TrackedJob) -> WebhookOutbox:
        repositories = self._root.open_collection(tracked.collection)
        statuses = Services(repositories, self._settings).statuses
        return WebhookOutbox(
            self._root.store,
            self._root.redis,
            repositories.jobs,
            statuses,
            self._settings.inbox_webhook,
            tracked.collection,
        )
