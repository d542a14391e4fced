"""The job documents: one type for each kind of job, and the states that a job passes through."""

import hashlib
import json
import re
import secrets
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import Field, model_validator

from faceline.base_model import DeferredModel
from faceline.coordination.messages import Rerun
from faceline.errors import ConflictError
from faceline.fpir import DEFAULT_FPIR
from faceline.jobs.counts import BatchCounts, JobCounts
from faceline.jobs.manifests import ListingCursor
from faceline.storage.documents import Document

INBOX = "inbox"
JOB_ID_PATTERN = re.compile(r"[0-9a-f]{16}|inbox")


class JobState(StrEnum):
    UPLOADING = "uploading"
    """A client, or the inbox, may still add batches."""
    LISTING = "listing"
    """A worker may still add batches."""
    PROCESSING = "processing"
    FINALIZING = "finalizing"
    """Every batch has its result, and a worker runs the job's last step."""
    DONE = "done"
    CANCELLED = "cancelled"


TRANSITIONS = {
    JobState.UPLOADING: {JobState.LISTING, JobState.PROCESSING, JobState.CANCELLED},
    JobState.LISTING: {JobState.PROCESSING, JobState.CANCELLED},
    JobState.PROCESSING: {JobState.FINALIZING, JobState.DONE, JobState.CANCELLED},
    JobState.FINALIZING: {JobState.DONE, JobState.CANCELLED},
    JobState.DONE: {JobState.PROCESSING},
    JobState.CANCELLED: {JobState.LISTING, JobState.PROCESSING},
}


class Source(DeferredModel):
    uri: str
    ref: str | None = None


class Job(Document):
    needs_finalization: ClassVar[bool] = False

    format: int = 2
    id: str
    kind: str
    state: JobState
    resume_state: JobState = JobState.PROCESSING
    """The state in which a retry reopens the job."""
    title: str = ""
    owner: str | None = None
    """The id of the API key that submitted the job."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    error: str | None = None

    model: str | None = None
    """The pinned model version. The inbox has none: each batch takes the active one."""
    fpir: float = Field(default=DEFAULT_FPIR, alias="strangers")
    unique_names: bool = True
    keep_uploads: bool = True
    is_background: bool = False
    """Its batches yield to those of new photos."""

    cursor: ListingCursor = Field(default=ListingCursor(), alias="position")
    batch_count: int = Field(default=0, alias="batches")
    file_count: int = Field(default=0, alias="photos")
    generation: int = 0
    """The number of reruns."""
    rerun: Rerun | None = None
    counts: JobCounts = Field(default=JobCounts(), alias="totals")
    """Set when the job ends."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, data: Any) -> Any:
        """Format 1 has one flag for each state."""
        if isinstance(data, dict) and "state" not in data:
            states = ["cancelled", *(["done"] if data.get("ended") else []), "uploading", "listing"]
            data["state"] = next((s for s in states if data.get(s, s == "done")), JobState.PROCESSING)
            data["resume_state"] = JobState.LISTING if data.get("listing") else JobState.PROCESSING
        return data

    def transition_to(self, state: JobState) -> None:
        if state == self.state:
            return
        if state not in TRANSITIONS[self.state]:
            raise ConflictError(f"Job {self.id} is {self.state}, and cannot become {state}.")
        if state == JobState.PROCESSING:
            self.resume_state = state
        self.state = state
        self.ended = datetime.now(UTC) if state in (JobState.DONE, JobState.CANCELLED) else None

    def reopen(self) -> None:
        if self.ended:
            self.transition_to(self.resume_state)
            self.error = None

    def is_batch_pending(self, counts: BatchCounts | None) -> bool:
        """Whether a batch has work left, given its counts or None if it has no result."""
        if counts is None:
            return True
        return counts.generation < self.generation and (self.rerun == Rerun.REMATCH or counts.failed > 0)


class PhotoJob(Job):
    """Names the faces in a user's files."""

    kind: str = "photos"
    sources: list[Source] = []
    sample: int | None = None
    is_source: bool = True
    """False if the catalog takes only the job's analyses, and lists no photo for its files."""
    keep_sidecars: bool = False
    crop_format: str | None = Field(default=None, alias="views")
    request_digest: str = Field(default="", alias="request")
    """Detects an idempotency key that is used again for a different request."""
    webhook: str | None = None
    last_webhook_id: str | None = Field(default=None, alias="notified")


class EnrollmentJob(Job):
    """Finds the faces in photos that the client then adds to the gallery."""

    kind: str = "enrol"


class TrainingJob(Job):
    """Finds the faces in the stored gallery photos again, and publishes a model version."""

    needs_finalization = True
    kind: str = "train"
    source_version: str = Field(alias="target")
    shard_count: int = Field(alias="shards")
    fit: bool = False


class DiscoveryJob(Job):
    """Clusters the unknown faces of another job."""

    needs_finalization = True
    kind: str = "discover"
    source_job_id: str = Field(alias="target")


JOB_TYPES = {
    job_type.model_fields["kind"].default: job_type
    for job_type in (PhotoJob, EnrollmentJob, TrainingJob, DiscoveryJob)
}


def parse_job(data: bytes) -> Job:
    try:
        job_type = JOB_TYPES[json.loads(data)["kind"]]
    except (ValueError, LookupError, TypeError):
        job_type = PhotoJob  # Validation names the fault, or the newer format.
    return job_type.from_json(data)


def create_job_id(key: str | None = None) -> str:
    """Return a random id, or the id that `key` determines."""
    if key is None:
        return secrets.token_hex(8)
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]


def get_discovery_job_id(job_id: str) -> str:
    return create_job_id(f"discover\0{job_id}")


def get_upload_lock_name(job_id: str) -> str:
    return f"upload:{job_id}"
