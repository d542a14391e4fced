"""The task for job-level work: listing a job's sources, or finalizing it."""

from contextlib import suppress

from faceline.container import Services
from faceline.coordination.messages import JobMessage
from faceline.errors import FacelineError, NotFoundError
from faceline.jobs.batch_writer import MAX_BATCH_FILES, BatchWriter, ConcurrentWriteError
from faceline.jobs.events import JobEvent
from faceline.jobs.types import Job, JobState
from faceline.repositories import Repositories
from faceline.services.job_handlers import JobHandler
from faceline.settings import Settings
from faceline_workers.celery import app
from faceline_workers.tasks.base import LeasedTask
from faceline_workers.tasks.context import StaleMessageError

LISTING_SLICE_FILES = 40 * MAX_BATCH_FILES
"""After this many files the worker serves other jobs."""


@app.task(base=LeasedTask, name="faceline.chores")
def run_job_task(repositories: Repositories, settings: Settings, message: JobMessage) -> None:
    job = repositories.jobs.find_job(message.job_id)
    if job is None or job.ended:
        raise StaleMessageError
    handler = Services(repositories, settings).get_job_handler(job)
    try:
        if job.state == JobState.LISTING:
            _list_next_slice(repositories, handler, job)
        elif job.state == JobState.FINALIZING:
            _end_job(repositories, job, JobState.DONE, model=handler.finalize_job(job))
    except ConcurrentWriteError:
        raise StaleMessageError from None
    except FacelineError as error:
        _end_job(repositories, job, JobState.CANCELLED, model=job.model, error=str(error))
    repositories.job_events.publish_event(JobEvent(job_id=job.id, is_job_task_finished=True))


def _list_next_slice(repositories: Repositories, handler: JobHandler[Job], job: Job) -> None:
    writer = BatchWriter(repositories.store, repositories.jobs, job)
    for count, can_pause in enumerate(handler.add_files(job, writer), 1):
        if can_pause and count >= LISTING_SLICE_FILES:
            return writer.flush()
    return writer.finish_state(JobState.PROCESSING)


def _end_job(
    repositories: Repositories, job: Job, state: JobState, model: str | None, error: str | None = None
) -> None:
    def end_job(stored: Job) -> None:
        if not stored.ended:
            stored.transition_to(state)
            stored.model, stored.error = model, error

    with suppress(NotFoundError):
        repositories.jobs.update_job(job.id, end_job)
