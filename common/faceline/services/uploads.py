"""Resumable uploads: a job's files arrive in parts, and processing starts with the first.

A part states the `offset` of its first file within the job, so sending a part again adds nothing.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice, repeat
from tempfile import TemporaryFile
from typing import Annotated, BinaryIO, cast
from weakref import WeakValueDictionary

from pydantic import Field

from faceline.access import Permission, get_key_id
from faceline.base_model import DeferredModel
from faceline.endpoints import endpoint
from faceline.errors import ConflictError, InvalidInputError, PermissionDeniedError
from faceline.fpir import DEFAULT_FPIR
from faceline.jobs.batch_writer import BatchWriter, compute_checksum
from faceline.jobs.manifests import ManifestEntry
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import INBOX, Job, JobState, PhotoJob, Source, get_upload_lock_name
from faceline.schemas import Fpir, JobStatus, Page
from faceline.services.job_status import JobStatusReader
from faceline.services.pair_memory import PairMemory
from faceline.services.submission import JobOptions, SubmissionService
from faceline.sources.frames import decode_frames
from faceline.sources.input_files import InputFile
from faceline.sources.traversal import walk_stream
from faceline.storage.object_keys import get_job_prefix
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

MAX_CHUNK_BYTES = 64 * 2**20
BATCHES_PER_PAGE = 100
PREVIOUS_PART_TIMEOUT_SECONDS = 30
PREVIOUS_PART_POLL_SECONDS = 0.25
Text = Annotated[str, Field(max_length=4096)]
Index = Annotated[int, Field(ge=0, lt=10**12)]

_part_conditions: WeakValueDictionary[str, threading.Condition] = WeakValueDictionary()
"""By job id. Wakes a part when the previous one is stored, sooner than the Redis lock's polling would."""


class MissingPartError(ConflictError):
    """A part arrived before the one that precedes it."""


class Upload(DeferredModel):
    job: str
    offset: int
    """The offset of the next part: the files accepted so far, counting the members of archives."""
    is_complete: bool
    is_cancelled: bool
    chunk_count: int = 0
    """The chunks that are staged for `assemble`."""


class UploadedFile(DeferredModel):
    source: str
    checksum: str | None
    """CRC-32, in hexadecimal."""


@dataclass
class UploadService:
    _store: ObjectStore
    _redis: RedisClient
    _jobs: JobRepository
    _submission: SubmissionService
    _statuses: JobStatusReader
    _archive_encoding: str | None

    @endpoint("POST", "/uploads", Permission.SUBMIT, "create_upload", status_code=201)
    def create(
        self,
        *,
        strangers: Fpir = DEFAULT_FPIR,
        unique_names: bool = True,
        sample: Index | None = None,
        idempotency_key: Text | None = None,
        webhook: Text | None = None,
        title: Text = "",
        keep_uploads: bool = True,
        is_source: bool = True,
        keep_sidecars: bool = False,
        sources: Sequence[Source] = (),
    ) -> Upload:
        """Start a job whose files follow in parts. The same `idempotency_key` gives the same upload."""
        options = JobOptions(
            strangers=strangers,
            unique_names=unique_names,
            sample=sample,
            idempotency_key=idempotency_key,
            webhook=webhook,
            title=title,
            keep_uploads=keep_uploads,
            is_source=is_source,
            keep_sidecars=keep_sidecars,
        )
        with self._submission.open_job(list(sources), options) as job:
            self._statuses.record_upload_activity(job.id)
            return _describe_upload(job)

    @endpoint("GET", "/uploads/{job}", Permission.SUBMIT, "get_upload")
    def show(self, job_id: str) -> Upload:
        """Report how much has arrived."""
        upload = _describe_upload(self._get_job(job_id))
        upload.chunk_count = len(self._list_chunk_keys(job_id))
        return upload

    @endpoint("GET", "/uploads/{job}/files", Permission.SUBMIT, "list_uploaded_files")
    def list_files(self, job_id: str, *, after: str | None = None) -> Page[UploadedFile]:
        """List the accepted files with their checksums."""
        if after and not (after.isdecimal() and len(after) < 10):
            raise InvalidInputError(f"{after!r} is not a cursor of this list.")
        start, batch_count = int(after or 0), self._get_job(job_id).batch_count
        stop = min(start + BATCHES_PER_PAGE, batch_count)
        manifests = filter(None, (self._jobs.find_manifest(job_id, index) for index in range(start, stop)))
        files = [
            UploadedFile(source=entry.source, checksum=entry.etag) for m in manifests for entry in m.entries
        ]
        return Page(items=files, next=str(stop) if stop < batch_count else None)

    @endpoint("POST", "/uploads/{job}/frames", Permission.SUBMIT, "upload_frames", thread_pool="uploads")
    def append_frames(self, job_id: str, frames: bytes, *, offset: Index) -> Upload:
        """Add a part in the Python client's binary framing, which is cheaper to parse than multipart."""
        files, deadline = (
            list(decode_frames(BytesIO(frames))),
            time.monotonic() + PREVIOUS_PART_TIMEOUT_SECONDS,
        )
        with (condition := _part_conditions.setdefault(job_id, threading.Condition())):
            while True:
                try:
                    upload = self.append_files(job_id, files, offset)
                    condition.notify_all()
                    return upload
                except MissingPartError:  # The client sends two parts at a time, perhaps to different hosts.
                    if time.monotonic() > deadline:
                        raise
                condition.wait(PREVIOUS_PART_POLL_SECONDS)

    def append_files(self, job_id: str, files: Iterable[InputFile], offset: int) -> Upload:
        """Add those of `files` that an earlier attempt at this part did not, and compare the others."""
        with self._redis.hold_lock(get_upload_lock_name(job_id)):
            writer = BatchWriter(self._store, self._jobs, self._get_open_job(job_id))
            if offset > writer.file_count:
                raise MissingPartError(
                    f"Job {job_id} has {writer.file_count} files, so a part cannot start at {offset}."
                )
            for file, entry in zip(
                files, chain(self._read_entries(writer.job, offset), repeat(None)), strict=False
            ):
                if entry is None:
                    writer.add_upload(file)
                elif (entry.source, entry.etag) != (file.source, compute_checksum(file)):
                    raise ConflictError(f"Job {job_id} already has another file at offset {offset}.")
                offset += 1
            writer.flush()
            self._statuses.record_upload_activity(job_id)
        return _describe_upload(writer.job).model_copy(update={"offset": offset})

    def append_unpacked_files(self, job_id: str, files: Iterator[InputFile], offset: int) -> Upload:
        """As `append_files`, but stop at the job's `sample`, since the sender cannot count members."""
        job = self._get_job(job_id)
        sample, scope = job.sample, f"{job_id}-{job.created.timestamp()}"
        files = PairMemory(self._redis, scope).skip_paired_uploads(files)
        return self.append_files(job_id, islice(files, sample and max(sample - offset, 0)), offset)

    @endpoint(
        "PUT",
        "/uploads/{job}/chunks/{index}",
        Permission.SUBMIT,
        "upload_chunk",
        thread_pool="uploads",
        max_body_bytes=MAX_CHUNK_BYTES,
    )
    def put_chunk(self, job_id: str, index: Index, data: bytes) -> Upload:
        """Stage a chunk of one large file, such as a zip. Chunk 0 starts a new file."""
        job, prefix = self._get_open_job(job_id), _get_chunk_prefix(job_id)
        if index == 0:
            self._store.delete_prefix(prefix)
        elif not self._store.stat_object(f"{prefix}{index - 1:012d}"):
            raise ConflictError(f"Chunk {index} of job {job_id} needs chunk {index - 1} first.")
        self._store.put_object(f"{prefix}{index:012d}", data)
        self._statuses.record_upload_activity(job_id)
        return _describe_upload(job).model_copy(update={"chunk_count": index + 1})

    def assemble_chunks(self, job_id: str, name: str, offset: int) -> Upload:
        job, keys = self._get_open_job(job_id), self._list_chunk_keys(job_id)
        if not keys:
            if offset < job.file_count:  # A repeat, after the first response was lost.
                return _describe_upload(job)
            raise ConflictError(f"Job {job_id} has no staged chunks.")
        with TemporaryFile() as spool:
            spool.writelines(self._store.get_object(key) or b"" for key in keys)
            spool.seek(0)
            files = walk_stream(name, cast(BinaryIO, spool), self._archive_encoding)
            upload = self.append_unpacked_files(job_id, files, offset)
        self._store.delete_objects(keys)
        return upload

    @endpoint("POST", "/uploads/{job}/complete", Permission.SUBMIT, "complete_upload")
    def complete(self, job_id: str, *, skip_sources: bool = False) -> JobStatus:
        """Declare that no more files follow. `skip_sources` leaves the job's `s3://` sources unlisted."""
        with self._redis.hold_lock(get_upload_lock_name(job_id)):
            if (job := self._get_job(job_id)).state == JobState.UPLOADING:
                self._store.delete_prefix(_get_chunk_prefix(job_id))
                next_state = JobState.PROCESSING if skip_sources else job.resume_state
                BatchWriter(self._store, self._jobs, job).finish_state(next_state)
        return self._statuses.get_status(job_id)

    @endpoint("DELETE", "/uploads/{job}", Permission.SUBMIT, "abort_upload")
    def abort(self, job_id: str) -> None:
        """Delete a job whose upload is not complete. Only the key that started it may."""
        job = self._get_open_job(job_id)
        if job.owner != get_key_id():
            raise PermissionDeniedError(f"Another key started the upload of job {job_id}.")
        self._jobs.delete_job(job.id)

    def _get_job(self, job_id: str) -> PhotoJob:
        if job_id == INBOX or not isinstance(job := self._jobs.get_job(job_id), PhotoJob):
            raise ConflictError(f"Job {job_id} takes no uploads.")
        return job

    def _get_open_job(self, job_id: str) -> PhotoJob:
        if (job := self._get_job(job_id)).state != JobState.UPLOADING:
            cause = "was cancelled" if job.state == JobState.CANCELLED else "has a complete upload"
            raise ConflictError(f"Job {job_id} {cause}.")
        return job

    def _read_entries(self, job: Job, offset: int) -> list[ManifestEntry]:
        """Return the stored entries from `offset` on, reading only the manifests that hold them."""
        entries: list[ManifestEntry] = []
        batch_index, count = job.batch_count, job.file_count - offset
        while len(entries) < count and (
            manifest := self._jobs.find_manifest(job.id, batch_index := batch_index - 1)
        ):
            entries[:0] = manifest.entries
        return entries[len(entries) - count :]

    def _list_chunk_keys(self, job_id: str) -> list[str]:
        return [info.key for info in self._store.list_objects(_get_chunk_prefix(job_id))]


def _describe_upload(job: Job) -> Upload:
    is_complete, is_cancelled = job.state != JobState.UPLOADING, job.state == JobState.CANCELLED
    return Upload(job=job.id, offset=job.file_count, is_complete=is_complete, is_cancelled=is_cancelled)


def _get_chunk_prefix(job_id: str) -> str:
    return f"{get_job_prefix(job_id)}chunks/"
