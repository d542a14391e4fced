"""Starting photo jobs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from faceline.access import Role, acting_key
from faceline.errors import IdempotencyConflictError, InvalidInputError, OutageError
from faceline.fpir import DEFAULT_FPIR, validate_fpir
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.batch_writer import BatchWriter, compute_checksum
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import Job, JobState, PhotoJob, Source, create_job_id, get_upload_lock_name
from faceline.retry import retry_on_outage
from faceline.sources.input_files import InputFile
from faceline.storage.object_keys import get_job_prefix
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

S3_SCHEME = "s3://"
MAX_TITLE_LENGTH = 200
BatchCallback = Callable[[Job], None]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    strangers: float = DEFAULT_FPIR
    """The false positive identification rate: the fraction of strangers that may be named."""
    unique_names: bool = True
    """Repeat a name on a page only at a 100 times lower false match rate."""
    sample: int | None = None
    """Take only this many files, not counting those that are skipped on arrival."""
    idempotency_key: str | None = None
    """The same key gives the same job, and resumes its upload if that was interrupted."""
    webhook: str | None = None
    title: str = ""
    keep_uploads: bool = True
    is_source: bool = True
    """False keeps the files out of the catalog, unless it knows them from another source."""
    keep_sidecars: bool = False
    """Also store uploaded XMP, Picasa and Takeout sidecars, for `client.names.import_job`."""

    def __post_init__(self) -> None:
        validate_fpir(self.strangers)
        if self.sample is not None and self.sample < 1:
            raise InvalidInputError(f"A sample holds at least 1 file, not {self.sample}.")

    def with_default_title(self, title: str) -> "JobOptions":
        return replace(self, title=self.title or title)


def compute_request_digest(sources: Sequence[Source], options: JobOptions) -> str:
    """Stored jobs hold this digest, so the text that is hashed must never change for existing options."""
    names = ("strangers", "unique_names", "sample", "idempotency_key", "webhook", "title", "keep_uploads")
    sources_text = ", ".join(f"Source(uri={source.uri!a}, ref={source.ref!a})" for source in sources)
    options_text = ", ".join(f"{name}={getattr(options, name)!a}" for name in names)
    options_text += ", keep_sidecars=True" * options.keep_sidecars
    return hashlib.sha256(f"([{sources_text}], JobOptions({options_text}))".encode()).hexdigest()


def validate_webhook_url(url: str, allowed_hosts: Sequence[str]) -> None:
    try:
        parts = urlsplit(url)
        hosts = {parts.hostname, f"{parts.hostname}:{parts.port}"}
    except ValueError as error:
        raise InvalidInputError(f"The webhook is no URL: {error}.") from None
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or "\\" in url:
        raise InvalidInputError("A webhook is an http:// or https:// URL without a user name.")
    if not hosts & {host.lower() for host in allowed_hosts}:
        raise InvalidInputError(
            f"The webhook's host {parts.hostname!r} is not listed in FACELINE_WEBHOOK_HOSTS."
        )


def split_uri(uri: str) -> tuple[str, str]:
    """Return the bucket and the prefix. The prefix is not unquoted: `#`, `?` and `%` are legal in keys."""
    if not uri.startswith(S3_SCHEME):
        raise InvalidInputError(f"A source here is written s3://bucket/prefix, not {uri!r}.")
    bucket, _, prefix = uri.removeprefix(S3_SCHEME).partition("/")
    return bucket, prefix


def partition_sources(sources: Sequence[str | Path | Source]) -> tuple[list[Path], list[Source]]:
    """Return the local paths and the bucket sources."""
    parsed = [Source(uri=s) if isinstance(s, str) and s.startswith(S3_SCHEME) else s for s in sources]
    return [Path(s) for s in parsed if not isinstance(s, Source)], [
        s for s in parsed if isinstance(s, Source)
    ]


@dataclass
class SubmissionService:
    _store: ObjectStore
    _redis: RedisClient
    _jobs: JobRepository
    _input_files: InputFileRepository
    _gallery: GalleryRepository
    _webhook_hosts: Sequence[str]

    def submit_job(
        self,
        uploads: Iterable[InputFile],
        sources: list[Source],
        options: JobOptions,
        on_batch_stored: BatchCallback | None = None,
    ) -> Job:
        """Store `uploads`, and leave `sources` for a worker to list."""
        with self.open_job(sources, options) as job:
            if job.state == JobState.CANCELLED or (sources and job.state != JobState.UPLOADING):
                return job
            try:
                return self._store_uploads(job, uploads, on_batch_stored)
            except BaseException:
                if options.idempotency_key is None:  # Nobody has the id, so nobody could resume or delete it.
                    with suppress(OutageError):
                        self._jobs.delete_job(job.id)
                raise

    @contextmanager
    def open_job(self, sources: list[Source], options: JobOptions) -> Iterator[PhotoJob]:
        """Create the job, or find the one with the same idempotency key, and hold its upload lock."""
        for source in sources:
            self._input_files.get_store(split_uri(source.uri)[0])
        if options.webhook:
            validate_webhook_url(options.webhook, self._webhook_hosts)
        version = self._gallery.get_active_version()
        key = acting_key.get()
        # A `submit` key must not reach another key's job by guessing its idempotency key.
        scope = f"{key.id}\0" if key.role == Role.SUBMIT else ""
        job = PhotoJob(
            id=create_job_id(options.idempotency_key and scope + options.idempotency_key),
            owner=key.id,
            state=JobState.UPLOADING,
            resume_state=JobState.LISTING if sources else JobState.PROCESSING,
            title=options.title.encode(errors="replace").decode()[:MAX_TITLE_LENGTH],
            model=version.name,
            crop_format=version.crop_format,
            fpir=options.strangers,
            unique_names=options.unique_names,
            webhook=options.webhook,
            keep_uploads=options.keep_uploads,
            is_source=options.is_source,
            keep_sidecars=options.keep_sidecars,
            request_digest=compute_request_digest(sources, options),
            sample=options.sample,
            sources=sources,
        )
        with self._redis.hold_lock(get_upload_lock_name(job.id)):
            if options.idempotency_key and not self._jobs.find_job(job.id):
                self._store.delete_prefix(get_job_prefix(job.id))  # Left by a deleted job with this key.
            if not self._jobs.create_job(job):
                existing = self._jobs.get_job(job.id)
                if not isinstance(existing, PhotoJob) or existing.request_digest != job.request_digest:
                    raise IdempotencyConflictError(job.id)
                job = existing
            yield job

    def _store_uploads(
        self, job: PhotoJob, uploads: Iterable[InputFile], on_batch_stored: BatchCallback | None
    ) -> Job:
        writer = retry_on_outage(lambda: BatchWriter(self._store, self._jobs, job))

        def create_filter() -> NewFileFilter:
            checksums = ((entry.source, entry.etag) for entry in writer.iterate_stored_entries())
            return NewFileFilter(job.id, checksums, job.sample, is_open=job.state == JobState.UPLOADING)

        new_files, batch_count = retry_on_outage(create_filter), writer.job.batch_count
        for file in new_files.select_files(uploads):
            writer.add_upload(file)
            if on_batch_stored and writer.job.batch_count != batch_count:
                batch_count = writer.job.batch_count
                on_batch_stored(writer.job)
        if job.state == JobState.UPLOADING:
            writer.finish_state(JobState.PROCESSING if new_files.is_sample_full else job.resume_state)
        return writer.job


class NewFileFilter:
    """Resumes an upload: files that an earlier call stored are compared by checksum, not stored again."""

    def __init__(
        self, job_id: str, stored: Iterable[tuple[str, str | None]], sample: int | None, *, is_open: bool
    ) -> None:
        self._job_id, self._sample, self._is_open = job_id, sample, is_open
        self.is_sample_full = False
        # Sources and checksums are hashed to save memory, since there may be millions.
        self._checksums: dict[int, list[int]] = {}
        for source, checksum in stored:
            self._checksums.setdefault(hash(source), []).append(hash(checksum))
        self.stored_count = sum(map(len, self._checksums.values()))

    def select_files(self, files: Iterable[InputFile]) -> Iterator[InputFile]:
        file_count = 0
        for file in files:
            if checksums := self._checksums.get(hash(file.source)):
                if checksums.pop(0) != hash(compute_checksum(file)):
                    raise IdempotencyConflictError(self._job_id)
            elif self._is_open:
                yield file
            else:
                raise IdempotencyConflictError(self._job_id)
            file_count += not file.skipped
            if file_count == self._sample:
                self.is_sample_full = True
                break
        if any(self._checksums.values()):
            raise IdempotencyConflictError(self._job_id)
