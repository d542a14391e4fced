"""`client.jobs`: watching and controlling jobs."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from pydantic import Field

from faceline.access import Permission, acting_key
from faceline.catalog.events import Event, EventLog
from faceline.coordination.messages import Rerun
from faceline.endpoints import endpoint
from faceline.errors import ConflictError
from faceline.fpir import validate_fpir
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.order import get_job_cursor
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import (
    INBOX,
    EnrollmentJob,
    Job,
    JobState,
    PhotoJob,
    get_discovery_job_id,
)
from faceline.retry import retry_on_outage
from faceline.schemas import Fpir, JobStatus
from faceline.services.job_status import JobStatusReader

MIN_POLL_INTERVAL_SECONDS = 0.02
MAX_POLL_INTERVAL_SECONDS = 0.25
ProgressCallback = Callable[[JobStatus], None]
JobStatuses = list[JobStatus]


@dataclass
class JobService:
    _jobs: JobRepository
    _gallery: GalleryRepository
    _statuses: JobStatusReader
    _events: EventLog

    @endpoint(
        "GET",
        "/jobs",
        Permission.READ_JOB,
        "list_jobs",
        get_cursor=lambda job: get_job_cursor(job.id, job.created),
    )
    def list(
        self,
        *,
        after: str | None = None,
        offset: Annotated[int, Field(ge=0, le=sys.maxsize)] = 0,
        limit: Annotated[int | None, Field(ge=1, le=sys.maxsize)] = None,
    ) -> JobStatuses:
        """List the jobs, newest first, without Faceline's internal jobs. `after` is a page's cursor."""
        jobs = (
            job for job in self._jobs.iterate_user_jobs(after) if acting_key.get().can_read_job(job.owner)
        )
        return [*map(self._statuses.describe_job, islice(islice(jobs, offset, None), limit))]

    @endpoint("GET", "/jobs/{job}", Permission.READ_JOB, "job_status")
    def status(self, job_id: str) -> JobStatus:
        """Return the job's state, counts, rate and time left."""
        return self._statuses.get_status(job_id)

    def wait(
        self, job_id: str, *, timeout: float = math.inf, watch: ProgressCallback | None = None
    ) -> JobStatus:
        """Wait until the job ends or, for the inbox, has nothing pending. An outage does not end the wait."""
        started_at = time.monotonic()
        while True:
            elapsed = time.monotonic() - started_at
            status = retry_on_outage(lambda: self.status(job_id), timeout - elapsed)
            if watch:
                watch(status)
            stays_open = job_id == INBOX or status.kind == EnrollmentJob.model_fields["kind"].default
            if status.ended or (stays_open and not status.counts.pending):
                return status
            if elapsed > timeout:
                raise TimeoutError(f"Job {job_id} is still {status.state}. {'; '.join(status.waiting_for)}")
            horizon = elapsed if status.seconds_left is None else min(elapsed, status.seconds_left)
            time.sleep(min(max(horizon / 8, MIN_POLL_INTERVAL_SECONDS), MAX_POLL_INTERVAL_SECONDS))

    @endpoint("POST", "/jobs/{job}/cancel", Permission.SUBMIT, "cancel_job")
    def cancel(self, job_id: str) -> JobStatus:
        """Stop the job and keep the records that it has. `retry` resumes it."""
        _reject_inbox(job_id, "cancelled")
        counts = self._jobs.get_index(self._jobs.get_job(job_id).id).sum_counts()

        def cancel_job(job: Job) -> None:
            if not job.ended:
                job.transition_to(JobState.CANCELLED)
                job.counts = counts

        return self._update_job(job_id, cancel_job)

    @endpoint("POST", "/jobs/{job}/retry", Permission.SUBMIT, "retry_job", status_code=202)
    def retry(self, job_id: str) -> JobStatus:
        """Process the failed files again, and those that a cancellation left pending."""
        self._require_idle(job_id)
        model = self._jobs.get_job(job_id).model
        if model and not self._gallery.has_version(model):  # It was pruned.
            model = self._gallery.get_or_create_active_name()

        def retry_job(job: Job) -> None:
            if not isinstance(job, PhotoJob):
                raise ConflictError(f"Job {job.id} cannot be retried; start a new one.")
            if not (job.state == JobState.CANCELLED and job.rerun == Rerun.REMATCH):
                job.generation, job.rerun = job.generation + 1, Rerun.RETRY
            job.model = model
            job.reopen()

        return self._update_job(job_id, retry_job)

    @endpoint(
        "POST", "/jobs/{job}/rematch", Permission.CURATE, "rematch_job", status_code=202, body_name="Rematch"
    )
    def rematch(self, job_id: str, *, strangers: Fpir | None = None) -> JobStatus:
        """Name the job's faces against the active version, from their stored features."""
        active = self._gallery.get_active_version()
        if strangers is not None:
            validate_fpir(strangers)
        job = self._jobs.get_job(job_id)
        if job.rerun == Rerun.RETRY:
            self._require_idle(job_id)
        if not isinstance(job, PhotoJob) or job.state == JobState.CANCELLED:
            raise ConflictError(
                f"Only a job of photos that is not cancelled can be rematched; {job_id} is not."
            )
        if job.crop_format not in (None, active.crop_format):
            raise ConflictError(
                f"The active version {active.name} ({active.crop_format}) needs other crops than {job_id} "
                f"stored ({job.crop_format}): submit its photos again."
            )

        def rematch_job(job: Job) -> None:
            job.generation, job.rerun = job.generation + 1, Rerun.REMATCH
            job.model, job.fpir = job.model and active.name, strangers or job.fpir
            job.reopen()

        return self._update_job(job_id, rematch_job)

    @endpoint("DELETE", "/jobs/{job}", Permission.ADMIN, "delete_job")
    def delete(self, job_id: str) -> None:
        """Remove the job with its uploads, records, crops and features."""
        _reject_inbox(job_id, "deleted")
        self._jobs.delete_job(self._jobs.get_job(job_id).id)
        self._jobs.delete_job(get_discovery_job_id(job_id))
        self._events.append_event(Event(action="delete_job", subject=job_id))

    @endpoint("POST", "/jobs/{job}/exports", Permission.READ_JOB, "record_job_export")
    def record_export(self, job_id: str) -> None:
        """Add an export of the job's records to the event log."""
        job = self._jobs.get_job(job_id)
        self._events.append_event(Event(action="export_job", subject=job.id, count=job.file_count))

    def _update_job(self, job_id: str, mutate: Callable[[Job], None]) -> JobStatus:
        self._jobs.mark_open(self._jobs.get_job(job_id).id)
        job = self._jobs.update_job(job_id, mutate)
        self._jobs.mark_open(job_id)  # The reconciler may have removed the first marker, seeing the old job.
        return self._statuses.describe_job(job)

    def _require_idle(self, job_id: str) -> None:
        status = self.status(job_id)
        if not status.ended and (job_id != INBOX or status.counts.pending):
            raise ConflictError(f"Job {job_id} is still running; wait for it first.")


def _reject_inbox(job_id: str, verb: str) -> None:
    if job_id == INBOX:
        raise ConflictError(f"The inbox is a rolling job, and cannot be {verb}.")
