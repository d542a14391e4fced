"""`catalog reprocess`: analyzing the originals of outdated photos again, as a background job.

A request is stored, and the indexer carries it out in steps, so that it survives any process.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Connection, select, tuple_

from faceline.base_model import DeferredModel
from faceline.catalog import tables
from faceline.catalog.database import Database, execute_in
from faceline.catalog.files import CatalogFile, read_files
from faceline.catalog.originals import create_synced_entry
from faceline.coordination.indexer_hints import IndexerHints
from faceline.errors import FacelineError
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import ModelManifest
from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.manifests import ListingCursor, ManifestEntry
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import Job, JobState, PhotoJob, create_job_id
from faceline.schemas import Status
from faceline.services.models import ModelService
from faceline.storage.documents import Document, VersionedDocument
from faceline.storage.object_keys import get_upload_key
from faceline.storage.object_store import ObjectStore
from faceline.storage.s3_connection import map_concurrently

REQUEST_KEY = "catalog/reprocess.json"
BATCHES_PER_STEP = 10
MISSING_ORIGINAL_MESSAGE = "its original was removed or replaced, or is not readable now"


class ReprocessRequest(Document):
    token: str | None = None
    """Identifies the pending request. None once its job has every file."""
    training_job: str | None = None
    job: str | None = None


class ReprocessStatus(DeferredModel):
    pending: bool
    """The training runs, or the job does not have every file yet."""
    training_job: str | None
    job: str | None
    """None until the listing starts, and if no photo was outdated."""


@dataclass
class Reprocessor:
    _store: ObjectStore
    _hints: IndexerHints
    _jobs: JobRepository
    _input_files: InputFileRepository
    _gallery: GalleryRepository
    _models: ModelService

    def __post_init__(self) -> None:
        self._request = VersionedDocument(self._store, REQUEST_KEY, ReprocessRequest)

    def get_status(self) -> ReprocessStatus:
        request = self._request.read_document()
        return ReprocessStatus(
            pending=bool(request.token), training_job=request.training_job, job=request.job
        )

    def request_reprocessing(self, recipe: str | None, options: Mapping[str, str] | None) -> ReprocessStatus:
        training_id = self._models.train(recipe=recipe, options=options).id if recipe or options else None

        def renew_request(request: ReprocessRequest) -> None:
            request.token = secrets.token_hex(8)
            request.training_job = training_id or self._keep_if_running(request.training_job)
            request.job = self._keep_if_running(request.job)

        self._request.update_document(renew_request)
        self._hints.publish_hint()
        return self.get_status()

    def run_step(self, database: Database) -> bool:
        """Return False if there was no work. Every stored result must be indexed."""
        request = self._request.read_document()
        if not request.token or self._keep_if_running(request.training_job):
            return False
        version = self._gallery.get_active_version()
        job = self._jobs.find_job(request.job) if request.job else None
        if isinstance(job, PhotoJob) and job.crop_format != version.crop_format:
            self._jobs.update_job(job.id, _cancel_job)
            self._update_request(request, job_id=None)
        elif not request.job and self._has_outdated_photos(database, version.crop_format):
            self._update_request(request, job_id=self._create_job(request.token, version))
        elif job and job.state == JobState.UPLOADING:
            self._list_next_batches(database, job, version.crop_format)
        else:
            self._update_request(request, job_id=request.job, is_finished=True)
        return True

    def _keep_if_running(self, job_id: str | None) -> str | None:
        return job_id if job_id and (job := self._jobs.find_job(job_id)) and not job.ended else None

    def _update_request(
        self, seen: ReprocessRequest, *, job_id: str | None, is_finished: bool = False
    ) -> None:
        def update_request(request: ReprocessRequest) -> None:
            request.job = job_id
            if is_finished and request.token == seen.token:
                request.token = None

        self._request.update_document(update_request)

    def _create_job(self, token: str, version: ModelManifest) -> str:
        job = PhotoJob(
            id=create_job_id(f"reprocess\0{token}\0{version.name}"),
            state=JobState.UPLOADING,
            title=f"reprocess with {version.recipe}",
            model=version.name,
            crop_format=version.crop_format,
            is_source=False,
            is_background=True,
        )
        self._jobs.create_job(job)
        return job.id

    def _has_outdated_photos(self, database: Database, crop_format: str) -> bool:
        with database.read() as connection:
            return any(_iterate_outdated_batches(connection, crop_format, ""))

    def _list_next_batches(self, database: Database, job: Job, crop_format: str) -> None:
        """The cursor is a job id, a batch index and a file index, which a rebuild does not change."""
        writer = BatchWriter(self._store, self._jobs, job)
        file_ids, after = list[int](), writer.cursor.last_key
        with database.read() as connection:
            batch_count = 0
            for batch_file_ids in _iterate_outdated_batches(connection, crop_format, after):
                file_ids += batch_file_ids
                if (batch_count := batch_count + bool(batch_file_ids)) > BATCHES_PER_STEP:
                    break
            shown = read_files(connection, tables.files.c.id, file_ids)
            shown = sorted((file for file in shown if _get_cursor(file) > after), key=_get_cursor)
            keys, synced = [file.photo_key for file in shown], tables.synced_files
            synced_entries, analyses = defaultdict[int, list[ManifestEntry]](list), defaultdict(list)
            for row in execute_in(connection, select(synced), synced.c.photo_key, keys):
                synced_entries[row.photo_key] += filter(None, [create_synced_entry(row)])
            for file in read_files(connection, tables.files.c.photo_key, keys):
                analyses[file.photo_key].append(file)
        find_manifest = cache(self._jobs.find_manifest)

        def iterate_entries(photo_key: int) -> Iterator[ManifestEntry]:
            yield from synced_entries[photo_key]
            for file in sorted(analyses[photo_key], key=lambda file: file.precedence, reverse=True):
                if manifest := find_manifest(file.job_id, file.batch_index):
                    entry = manifest.entries[file.pages[0].file_index]
                    upload_key = entry.upload_key or get_upload_key(file.job_id, file.batch_index)
                    yield entry.model_copy(update={"upload_key": upload_key if entry.span else None})

        def find_original(file: CatalogFile) -> tuple[ManifestEntry, int]:
            for entry in iterate_entries(file.photo_key):
                with suppress(FacelineError):  # Its bucket is no longer allowed or readable.
                    if size := self._input_files.find_size(entry):
                        return entry, size
            source = file.pages[0].source
            return ManifestEntry(source=source, status=Status.FAILED, error=MISSING_ORIGINAL_MESSAGE), 0

        for file, (entry, size) in zip(shown, map_concurrently(find_original, shown), strict=True):
            writer.add_entry(entry, size, ListingCursor(last_key=_get_cursor(file)))
        if shown:
            writer.flush()
        else:
            writer.finish_state(JobState.PROCESSING)


def _cancel_job(job: Job) -> None:
    if not job.ended:
        job.transition_to(JobState.CANCELLED)


def _get_cursor(file: CatalogFile) -> str:
    return f"{file.job_id}.{file.batch_index:010}.{file.pages[0].file_index:05}"


def _iterate_outdated_batches(connection: Connection, crop_format: str, after: str) -> Iterator[list[int]]:
    """For each batch of another recipe, from that of the cursor `after`: the ids of its shown files."""
    jobs, batches, files, photos = tables.jobs, tables.batches, tables.files, tables.photos
    job_id, batch_index, _ = (after or ".0.").split(".")
    order = (jobs.c.id, batches.c.batch_index)
    statement = select(batches.c.id).where(
        jobs.c.number == batches.c.job_number,
        batches.c.views != crop_format,
        tuple_(*order) >= tuple_(job_id, int(batch_index)),
    )
    is_shown = (photos.c.photo_key == files.c.photo_key) & (photos.c.file_id == files.c.id)
    for batch_id in connection.scalars(statement.order_by(*order)).all():
        in_batch = files.c.id.between(
            tables.get_file_id(batch_id, 0), tables.get_file_id(batch_id + 1, 0) - 1
        )
        yield list(connection.scalars(select(files.c.id).where(in_batch, is_shown)))
