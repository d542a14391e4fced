"""Splitting a stream of files into a job's batches."""

import time
import zlib
from collections.abc import Callable, Iterator

from faceline.errors import ConflictError, InvalidInputError, NotAnImageError
from faceline.jobs.manifests import ListingCursor, Manifest, ManifestEntry
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import Job, JobState, PhotoJob
from faceline.media.file_types import HEAD_BYTES, detect_file_type
from faceline.media.limits import MAX_FILE_BYTES
from faceline.retry import retry_on_outage
from faceline.schemas import Status
from faceline.sources.input_files import InputFile, attach_sidecar_data
from faceline.sources.local_files import FileReference
from faceline.sources.system_files import SYSTEM_PATH_MESSAGE, is_system_path
from faceline.storage import object_keys
from faceline.storage.object_store import ObjectInfo, ObjectStore
from faceline.storage.s3_errors import UnreadableObjectError

MAX_BATCH_FILES = 96
MAX_BATCH_BYTES = 16 << 20
FIRST_BATCH_FILES = 12
REGISTRATION_INTERVAL_SECONDS = 0.3


class ConcurrentWriteError(ConflictError):
    """Another process stored the manifest with this batch index first."""


class BatchWriter:
    """Adds batches to a job. A file is accepted once its manifest is stored."""

    def __init__(self, store: ObjectStore, jobs: JobRepository, job: Job) -> None:
        self._store, self._jobs, self.job = store, jobs, job
        self._entries: list[ManifestEntry] = []
        self._uploads: list[bytes] = []
        self._batch_bytes = self._upload_bytes = 0
        self._unregistered: list[Manifest] = []
        """Stored manifests that the job document does not count yet."""
        self._registered_at = 0.0
        while manifest := jobs.find_manifest(job.id, self.job.batch_count):
            self._unregistered.append(manifest)  # Its writer exited before it updated the job.
            self._register_manifests()
        self.cursor = self.job.cursor

    @property
    def file_count(self) -> int:
        return self.job.file_count + sum(len(m.entries) for m in self._unregistered) + len(self._entries)

    def iterate_stored_entries(self) -> Iterator[ManifestEntry]:
        for batch_index in range(self.job.batch_count):
            if manifest := self._jobs.find_manifest(self.job.id, batch_index):
                yield from manifest.entries

    def add_upload(self, file: InputFile, cursor: ListingCursor | None = None) -> None:
        entry = ManifestEntry(source=file.source, ref=file.ref, etag=compute_checksum(file))
        keeps_sidecars = isinstance(self.job, PhotoJob) and self.job.keep_sidecars
        file = attach_sidecar_data(file) if keeps_sidecars else file
        reference = file if isinstance(file, FileReference) and not file.error else None
        self._flush_if_full(reference.size if reference else len(file.data or b""))
        if reference and reference.bucket:
            entry.bucket, entry.key = reference.bucket, reference.location
        elif reference:
            entry.path, entry.photo_id = reference.location, reference.photo_id
        elif file.data is None:
            entry.status, entry.error = Status.SKIPPED if file.skipped else Status.FAILED, file.error
        else:
            if file.skipped:  # A sidecar.
                entry.status, entry.error = Status.SKIPPED, file.error
            entry.span = (self._upload_bytes, self._upload_bytes + len(file.data))
            self._upload_bytes += len(file.data)
            self._uploads.append(file.data)
        self._append_entry(entry, cursor)

    def add_object(
        self, entry: ManifestEntry, store: ObjectStore, info: ObjectInfo, cursor: ListingCursor | None = None
    ) -> None:
        """Add an object of `store`, which workers will read in place."""
        entry.key, entry.etag = info.key, info.etag
        if not entry.bucket and is_system_path(entry.source):  # An inbox object.
            entry.status, entry.error = Status.SKIPPED, SYSTEM_PATH_MESSAGE
        elif info.size > MAX_BATCH_BYTES:
            entry.status, entry.error = probe_large_object(store, info)
        self.add_entry(entry, 0 if entry.status else info.size, cursor)

    def add_entry(self, entry: ManifestEntry, size: int, cursor: ListingCursor | None) -> None:
        self._flush_if_full(size)
        self._append_entry(entry, cursor)

    def flush(self) -> None:
        self._store_batch()
        self._register_manifests()

    def _store_batch(self) -> None:
        if not self._entries:
            return
        job_id, batch_index = self.job.id, self.job.batch_count + len(self._unregistered)
        manifest = Manifest(entries=self._entries, cursor=self.cursor)
        if self._uploads:
            upload_key, upload = object_keys.get_upload_key(job_id, batch_index), b"".join(self._uploads)
            retry_on_outage(lambda: self._store.put_object(upload_key, upload))
        manifest_key = object_keys.get_manifest_key(job_id, batch_index)
        if not retry_on_outage(lambda: self._store.create_object(manifest_key, manifest.to_json())):
            raise ConcurrentWriteError(f"Another process is adding files to job {job_id}.")
        self._entries, self._uploads, self._batch_bytes, self._upload_bytes = [], [], 0, 0
        self._unregistered.append(manifest)

    def finish_state(self, next_state: JobState) -> None:
        """Store the last batch, and move the job on from the state in which files were added."""
        state = self.job.state
        self.flush()
        self._update_job(lambda job: job.transition_to(next_state if job.state == state else job.state))

    def _flush_if_full(self, file_bytes: int) -> None:
        # Batches grow with the job, so that a small job still reaches every worker.
        max_files = min(MAX_BATCH_FILES, FIRST_BATCH_FILES + (self.file_count - len(self._entries)) // 2)
        if len(self._entries) >= max_files or self._batch_bytes + file_bytes > MAX_BATCH_BYTES:
            # An update of the job takes two round trips, so the batches of a listing share one.
            is_due = self._uploads or time.monotonic() > self._registered_at + REGISTRATION_INTERVAL_SECONDS
            self._store_batch()
            if is_due:
                self._register_manifests()
        self._batch_bytes += file_bytes

    def _append_entry(self, entry: ManifestEntry, cursor: ListingCursor | None) -> None:
        self._entries.append(entry)
        self.cursor = cursor or self.cursor

    def _register_manifests(self) -> None:
        first_index, manifests = self.job.batch_count, self._unregistered

        def append_batches(job: Job) -> None:
            for batch_index, manifest in enumerate(manifests, first_index):
                if job.batch_count == batch_index and job.state != JobState.CANCELLED:
                    job.batch_count, job.cursor = batch_index + 1, manifest.cursor
                    job.file_count += len(manifest.entries)

        if manifests:
            self._update_job(append_batches)
            self._unregistered, self._registered_at = [], time.monotonic()

    def _update_job(self, mutate: Callable[[Job], object]) -> None:
        self.job = retry_on_outage(lambda: self._jobs.update_job(self.job.id, mutate))
        if self.job.state == JobState.CANCELLED:
            raise ConflictError(f"Job {self.job.id} was cancelled.")


def probe_large_object(store: ObjectStore, info: ObjectInfo) -> tuple[Status | None, str | None]:
    """Return the status and error that the first bytes determine, so that no worker fetches a whole video."""
    try:
        detect_file_type(store.get_object(info.key, (0, HEAD_BYTES)) or b"", info.key)
    except UnreadableObjectError:
        pass  # Its worker records the cause, so that a retry reads the object again.
    except InvalidInputError as error:
        return Status.SKIPPED if isinstance(error, NotAnImageError) else Status.FAILED, str(error)
    if info.size > MAX_FILE_BYTES:
        return Status.FAILED, f"{info.size:,} bytes is past the limit of {MAX_FILE_BYTES:,} for one file"
    return None, None


def compute_checksum(file: InputFile) -> str:
    if isinstance(file, FileReference):
        return file.stamp
    return f"{zlib.crc32(b'' if file.skipped else file.data or b''):08x}"
