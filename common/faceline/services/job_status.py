"""A job's status as users see it: counts, rate, what it waits for, and advice."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from faceline.coordination.heartbeats import MISSING_INTAKE_HINT, Heartbeats
from faceline.errors import NotFoundError, OutageError
from faceline.gallery.versions import ModelManifest, ModelRegistry
from faceline.jobs.counts import JobCounts
from faceline.jobs.progress import JobProgress, ProgressCache
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import INBOX, Job, JobState, PhotoJob, get_upload_lock_name
from faceline.schemas import Counts, JobStatus
from faceline.storage.redis_client import RedisClient

MIN_NO_FACE_COUNT, MAX_NO_FACE_FRACTION = 3, 0.25
# Portraits pass the first attempt; everyday photos average 0.1 retries or more.
MIN_RETRY_COUNT, MAX_RETRIES_PER_PHOTO = 9, 0.07
MIN_HELD_OUT_ACCURACY = 0.85
UPLOAD_IDLE_TIMEOUT_SECONDS = 60


@dataclass
class JobStatusReader:
    _redis: RedisClient
    _heartbeats: Heartbeats
    _jobs: JobRepository
    _progress: ProgressCache
    _versions: ModelRegistry

    def __post_init__(self) -> None:
        self._get_version = lru_cache(16)(self._versions.get_version)

    def get_status(self, job_id: str) -> JobStatus:
        try:
            return self.describe_job(self._jobs.get_job(job_id))
        except OutageError as outage:
            progress, _ = self._progress.get_progress(job_id)
            if progress is None:
                raise
            return self._build_status(progress, [str(outage)])

    def describe_job(self, job: Job) -> JobStatus:
        if job.ended:
            return self._build_status(
                JobProgress(job=job, counts=job.counts, finished_count=job.counts.file_count), []
            )
        progress = None
        try:
            progress, error = self._progress.get_progress(job.id)
            cluster = self._heartbeats.get_cluster_state()
            waiting_for = cluster.list_missing_components() + ([error.message] if error else [])
            if job.id == INBOX:
                waiting_for += [] if cluster.has_intake else [MISSING_INTAKE_HINT]
            elif job.state == JobState.UPLOADING and not self._has_uploader(job.id):
                waiting_for.append(
                    "the rest of its upload: submit again with the same idempotency key, or cancel"
                )
        except OutageError as outage:
            waiting_for = [str(outage)]
        if not progress or (progress.job.generation, progress.job.created) != (job.generation, job.created):
            index = self._jobs.get_index(job.id)
            finished = (
                counts.file_count for counts in index.batches.values() if not job.is_batch_pending(counts)
            )
            progress = JobProgress(job=job, counts=index.sum_counts(), finished_count=sum(finished))
        progress.job = job
        return self._build_status(progress, waiting_for)

    def record_upload_activity(self, job_id: str) -> None:
        """An upload in parts holds no lock between them, and counts as live until this record expires."""
        with self._redis.translate_errors() as redis:
            redis.set(self._redis.get_key("uploading", job_id), 1, ex=UPLOAD_IDLE_TIMEOUT_SECONDS)

    def _has_uploader(self, job_id: str) -> bool:
        with self._redis.translate_errors() as redis:
            is_recent = redis.exists(self._redis.get_key("uploading", job_id))
        return is_recent or self._redis.is_locked(get_upload_lock_name(job_id))

    def _build_status(self, progress: JobProgress, waiting_for: list[str]) -> JobStatus:
        job, counts, rate = progress.job, progress.counts, progress.files_per_second
        pending_count = max(job.file_count - progress.finished_count, 0)
        active_state = "running" if progress.finished_count or job.id == INBOX else "queued"
        advice: list[str] = []
        if isinstance(job, PhotoJob):
            with suppress(NotFoundError, OutageError):
                version = self._get_version(job.model or self._versions.get_active_name() or "")
                advice = _list_advice(job, counts, version)
        return JobStatus(
            state=job.state.value if job.ended else "waiting" if waiting_for else active_state,
            counts=Counts(total=job.file_count, pending=pending_count, **counts.model_dump()),
            expected_wrong=counts.estimate_wrong_names(),
            rate=rate or None,
            seconds_left=pending_count / rate if rate else None,
            waiting_for=waiting_for,
            advice=advice,
            strangers=job.fpir,
            **job.model_dump(include={"id", "kind", "title", "error", "model", "created", "ended", "owner"}),
        )


def _list_advice(job: Job, counts: JobCounts, version: ModelManifest) -> list[str]:
    advice = []
    image_count, accuracy, hint = counts.done + counts.no_face, version.held_out_accuracy, version.recipe_hint
    if hint and counts.no_face >= max(MIN_NO_FACE_COUNT, MAX_NO_FACE_FRACTION * image_count):
        advice.append(f"No face was found in {counts.no_face / image_count:.0%} of the photos. {hint}")
    elif hint and accuracy is not None and accuracy < MIN_HELD_OUT_ACCURACY:
        advice.append(f"Only {accuracy:.0%} of the gallery's own photos are recognized. {hint}")
    elif hint and counts.retries >= max(MIN_RETRY_COUNT, MAX_RETRIES_PER_PHOTO * image_count):
        advice.append(f"Detection was retried {counts.retries:,} times for {image_count:,} photos. {hint}")
    if version.person_count and job.fpir < version.lowest_supported_rate:
        advice.append(
            f"The data supports a false match rate down to {version.lowest_supported_rate:.2g}; "
            f"the threshold for {job.fpir:g} is extrapolated."
        )
    return advice
