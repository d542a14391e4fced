"""Sending local files to a server: jobs in resumable parts."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial

from faceline.endpoints import iterate_pages
from faceline.errors import ConflictError, FacelineError, OutageError
from faceline.jobs.batch_writer import FIRST_BATCH_FILES, MAX_BATCH_BYTES, MAX_BATCH_FILES
from faceline.jobs.types import Job, JobState, PhotoJob, Source
from faceline.retry import retry_on_outage
from faceline.services.submission import BatchCallback, JobOptions, NewFileFilter
from faceline.services.uploads import Upload, UploadService
from faceline.sources.frames import encode_frames
from faceline.sources.input_files import InputFile, attach_sidecar_data

MAX_PART_FILES = 4 * MAX_BATCH_FILES
MAX_PARTS_IN_FLIGHT = 2


@dataclass
class RemoteSubmissionService:
    _uploads: UploadService

    def submit_job(
        self,
        uploads: Iterable[InputFile],
        sources: list[Source],
        options: JobOptions,
        on_batch_stored: BatchCallback | None = None,
    ) -> Job:
        """As `SubmissionService.submit_job`. The returned job has only its id and file count."""
        uploads = map(attach_sidecar_data, uploads) if options.keep_sidecars else uploads
        upload = self._uploads.create(**asdict(options), sources=sources)
        if upload.is_cancelled or (sources and upload.is_complete):
            return _create_job(upload)
        try:
            stored = iterate_pages(partial(self._uploads.list_files, upload.job)) if upload.offset else ()
            checksums = ((file.source, file.checksum) for file in stored)
            new_files = NewFileFilter(upload.job, checksums, options.sample, is_open=not upload.is_complete)
            # Not `upload.offset`: a part of the interrupted call may have arrived since.
            parts = self._send_parts(upload.job, new_files.stored_count, new_files.select_files(uploads))
            with closing(parts):
                for upload in parts:
                    if on_batch_stored:
                        on_batch_stored(_create_job(upload))
            retry_on_outage(lambda: self._uploads.complete(upload.job, skip_sources=new_files.is_sample_full))
        except BaseException:
            if options.idempotency_key is None:  # Nobody has the id, so nobody could resume or delete it.
                with suppress(FacelineError, OutageError):
                    self._uploads.abort(upload.job)
            raise
        return _create_job(upload)

    def _send_parts(
        self, job_id: str, offset: int, files: Iterable[InputFile]
    ) -> Generator[Upload, None, None]:
        """Keep two parts in flight, so that the server receives one while it stores the other."""
        in_flight: deque[Future[Upload]] = deque()
        is_stopped = threading.Event()

        def send_part(frames: bytes, offset: int, previous: Future[Upload] | None) -> Upload:
            def append_frames() -> Upload:
                try:
                    return self._uploads.append_frames(job_id, frames, offset=offset)
                except OutageError:
                    if is_stopped.is_set():
                        raise CancelledError from None
                    raise

            if previous:
                with suppress(ConflictError):  # The server may stop waiting for a delayed previous part.
                    return retry_on_outage(append_frames)
                previous.result()
            return retry_on_outage(append_frames)

        with ThreadPoolExecutor(MAX_PARTS_IN_FLIGHT) as executor:
            try:
                for part in split_into_parts(files):
                    frames = b"".join(encode_frames(part))
                    max_count = (
                        1 if len(frames) > 2 * MAX_BATCH_BYTES else MAX_PARTS_IN_FLIGHT
                    )  # Bounds memory.
                    while len(in_flight) >= max_count:
                        yield in_flight.popleft().result()
                    in_flight.append(
                        executor.submit(send_part, frames, offset, in_flight[-1] if in_flight else None)
                    )
                    offset += len(part)
                yield from (future.result() for future in in_flight)
            finally:
                is_stopped.set()


def split_into_parts(
    files: Iterable[InputFile], max_files: int = FIRST_BATCH_FILES
) -> Iterator[list[InputFile]]:
    """Parts start at `max_files` and double, so that the workers start early."""
    part: list[InputFile] = []
    part_bytes = 0
    for file in files:
        if part and part_bytes + len(file.data or b"") > MAX_BATCH_BYTES:
            yield part
            part, part_bytes = [], 0
        part.append(file)
        part_bytes += len(file.data or b"")
        if len(part) >= max_files:
            yield part
            part, part_bytes, max_files = [], 0, min(2 * max_files, MAX_PART_FILES)
    if part:
        yield part


def _create_job(upload: Upload) -> Job:
    return PhotoJob(id=upload.job, state=JobState.UPLOADING, file_count=upload.offset)
