"""The progress and the latest error of each open job, cached in Redis."""

from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from faceline.base_model import DeferredModel
from faceline.errors import OutageError
from faceline.jobs.counts import JobCounts
from faceline.jobs.types import JOB_TYPES, Job
from faceline.storage.redis_client import DAY_SECONDS, RedisClient

ERROR_TTL_SECONDS = 8
AnyJob = Annotated[
    SerializeAsAny[Job],
    BeforeValidator(lambda job: JOB_TYPES[job["kind"]].model_validate(job) if isinstance(job, dict) else job),
]


class JobProgress(DeferredModel):
    job: AnyJob
    counts: JobCounts
    finished_count: int
    """Files that have no work left in the job's current generation."""
    files_per_second: float = 0


class JobError(DeferredModel):
    message: str
    retryable: bool
    """True if the error may end without a user's action, as an outage does."""


class ProgressCache:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def set_progress(self, progress: JobProgress) -> None:
        with self._redis.translate_errors() as redis:
            redis.set(self._get_keys(progress.job.id)[0], progress.model_dump_json(), ex=DAY_SECONDS)

    def set_job_error(
        self, job_id: str, message: str, *, retryable: bool, only_if_absent: bool = False
    ) -> None:
        error = JobError(message=message, retryable=retryable).model_dump_json()
        with suppress(OutageError), self._redis.translate_errors() as redis:
            redis.set(self._get_keys(job_id)[1], error, ex=ERROR_TTL_SECONDS, nx=only_if_absent)

    def get_progress(self, job_id: str) -> tuple[JobProgress | None, JobError | None]:
        with self._redis.translate_errors() as redis:
            progress, error = redis.mget(self._get_keys(job_id))
        return (
            progress and JobProgress.model_validate_json(progress),
            error and JobError.model_validate_json(error),
        )

    def delete_progress(self, job_id: str) -> None:
        with self._redis.translate_errors() as redis:
            redis.delete(*self._get_keys(job_id))

    def _get_keys(self, job_id: str) -> list[str]:
        return [self._redis.get_key(name, job_id) for name in ("job-progress", "job-error")]
