"""`client.sync` and `client.sources`: keeping the catalog level with a directory or a bucket prefix."""

import builtins
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from faceline.access import DIRECT_KEY_ID, Permission, get_key_id
from faceline.catalog import synced_files, tables
from faceline.catalog.database import execute_in, split_chunks
from faceline.catalog.events import Event
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.sync_types import (
    MAX_CHANGES_PER_EVENT,
    PhotoId,
    SourceChanges,
    SourcePath,
    SyncedDirectory,
    SyncedFile,
)
from faceline.endpoints import endpoint, iterate_pages
from faceline.errors import FacelineError, InvalidInputError, NotFoundError, OutageError
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import PhotoJob, create_job_id
from faceline.schemas import Page
from faceline.services.job_status import JobStatusReader
from faceline.services.submission import S3_SCHEME, JobOptions, SubmissionService, split_uri
from faceline.services.uploads import UploadService
from faceline.sources.input_files import InputFile, unescape_filename
from faceline.sync.execution import SyncCallback, SyncExecution, SyncState
from faceline.sync.local_roots import LocalRootRepository
from faceline.sync.planning import create_plan
from faceline.sync.schemas import SourceInfo, SyncReport
from faceline.sync.trees import BucketTree, FileTree, LocalTree

if TYPE_CHECKING:
    from faceline.catalog.ingestion import Ingester

PAGE_SIZE = 20_000
MAX_DIRECTORIES_PER_REQUEST = 1000
MAX_CHANGES_BYTES = 128 << 20


@dataclass
class _TrustedSyncState:
    """A SyncState that keeps `is_local`, for paths that the server listed itself."""

    find_known_photos: Callable[..., set[str]]
    record_changes: Callable[..., None]


@dataclass
class SyncService:
    _catalog: CatalogRepository
    _jobs: JobRepository
    _input_files: InputFileRepository
    _gallery: GalleryRepository
    _statuses: JobStatusReader
    _submission: SubmissionService
    _uploads: UploadService
    _get_ingester: "Callable[[], Ingester]"
    _archive_encoding: str | None
    _local_roots: LocalRootRepository

    @endpoint("GET", "/sources", Permission.READ, "list_sources", sort_key=lambda source: (source.root,))
    def list(self) -> builtins.list[SourceInfo]:
        """The directories and bucket prefixes that have been synced, with their numbers of photo files."""
        with self._catalog.read() as connection:
            counts = synced_files.count_photo_files(connection)
        return [
            SourceInfo(root=root, file_count=count, can_resync=self._can_resync(root))
            for root, count in sorted(counts.items())
        ]

    @endpoint("POST", "/sources/resync", Permission.CURATE, "resync_source", thread_pool="uploads")
    def resync(self, root: SourcePath) -> SyncReport:
        """Sync a listed source again, on the server. Its `can_resync` must be true."""
        if not any(source.root == root and source.can_resync for source in self.list()):
            raise InvalidInputError(
                f"{root} is not a synced source that the server reads in place. "
                "Run `faceline sync` on the machine that has it."
            )
        if root.startswith(S3_SCHEME):
            return self.sync_bucket(root)
        tree = LocalTree(Path(unescape_filename(root)), self._archive_encoding, is_local=True)
        if tree.root != root:
            raise InvalidInputError(f"{root} now leads through a symbolic link. Nothing was changed.")
        return self._run_sync(tree, _TrustedSyncState(self.find_known_photos, self._append_changes))

    @endpoint("POST", "/sync", Permission.CURATE, "sync_bucket", thread_pool="uploads")
    def sync_bucket(self, source: str, *, allow_empty: bool = False) -> SyncReport:
        """Sync an `s3://bucket/prefix`. It returns once every new object is hashed; analysis continues."""
        return self.sync_tree(self.open_bucket(source), allow_empty=allow_empty)

    def open_bucket(self, source: str) -> FileTree:
        bucket, prefix = split_uri(source)
        return BucketTree(self._input_files.get_store(bucket), prefix, self._archive_encoding)

    def sync_tree(
        self, tree: FileTree, *, allow_empty: bool, watch: SyncCallback | None = None
    ) -> SyncReport:
        """Compare `tree` with the catalog in the caller's process."""
        return self._run_sync(tree, self, allow_empty=allow_empty, watch=watch)

    def _run_sync(
        self,
        tree: FileTree,
        state: SyncState,
        *,
        allow_empty: bool = False,
        watch: SyncCallback | None = None,
    ) -> SyncReport:
        known = {d.path: d for d in iterate_pages(partial(self.list_directories, tree.root))}
        plan = create_plan(tree, known, self.iterate_files, allow_empty=allow_empty)
        if not (known or plan.directories):
            raise InvalidInputError(f"There is nothing at {tree.prefix}.")
        execution = SyncExecution(tree, plan, state)
        execution.report.job = self._submit_files(tree.root, execution.iterate_uploads(watch))
        return execution.finish(allow_empty=allow_empty)

    @endpoint("GET", "/sync/directories", Permission.CURATE, "list_synced_directories", thread_pool="uploads")
    def list_directories(self, root: SourcePath, *, after: str | None = None) -> Page[SyncedDirectory]:
        """The recorded directories below `root`. A client compares their digests with its own."""
        database = self._catalog.open_database()
        self._catalog.apply_events(database)
        with database.read() as connection:
            unanalyzed = synced_files.find_unanalyzed_directories(connection)
        if unanalyzed and self._is_analyzing():
            unanalyzed = set()
        elif unanalyzed:  # The results may exist already.
            ingester = self._get_ingester()
            ingester.scan_store(database)
            while ingester.ingest_pending(database):
                pass
        with database.read() as connection:
            unanalyzed = unanalyzed and synced_files.find_unanalyzed_directories(connection)
            items = synced_files.select_directories(connection, root, _clean_cursor(after), PAGE_SIZE)
        for item in items:
            item.digest = "" if item.path in unanalyzed else item.digest
        return Page(items=items, next=items[-1].path if len(items) == PAGE_SIZE else None)

    @endpoint("POST", "/sync/files", Permission.CURATE, "list_synced_files", max_body_bytes=MAX_CHANGES_BYTES)
    def list_files(
        self,
        directories: Annotated[Sequence[SourcePath], Field(max_length=MAX_DIRECTORIES_PER_REQUEST)],
        *,
        after: str | None = None,
    ) -> Page[SyncedFile]:
        """The recorded files of these directories, with their stamps."""
        length, _, path = (after or "0:").partition(":")
        if not (length.isdecimal() and len(length) < 6):
            raise InvalidInputError(f"{after!r} is not a cursor of this list.")
        position = (_clean_cursor(path)[: int(length)], _clean_cursor(path))
        with self._catalog.read() as connection:
            items = synced_files.select_files(connection, directories, position, PAGE_SIZE)
        if any(item.needs_analysis for item in items) and self._is_analyzing():
            for item in items:
                item.needs_analysis = False
        is_full = len(items) == PAGE_SIZE
        return Page(items=items, next=f"{len(items[-1].directory)}:{items[-1].path}" if is_full else None)

    def iterate_files(self, directories: Sequence[str]) -> Iterator[SyncedFile]:
        for chunk in split_chunks(directories, MAX_DIRECTORIES_PER_REQUEST):
            yield from iterate_pages(partial(self.list_files, chunk))

    @endpoint("POST", "/sync/known", Permission.CURATE, "find_known_photos")
    def find_known_photos(
        self, photo_ids: Annotated[Sequence[PhotoId], Field(max_length=MAX_CHANGES_PER_EVENT)]
    ) -> set[str]:
        """Return the ids that the active recipe has analyzed, or that a running sync job will."""
        ids_by_key, table = {tables.get_photo_key(id_): id_ for id_ in photo_ids}, tables.unanalyzed_photos
        crop_format = self._gallery.get_active_version().crop_format
        with self._catalog.read() as connection:
            keys = synced_files.find_analyzed_keys(connection, ids_by_key, crop_format)
            pending = execute_in(connection, table.select(), table.c.photo_key, ids_by_key)
        if pending and self._is_analyzing():
            keys.update(key for (key,) in pending)
        return {ids_by_key[key] for key in keys}

    @endpoint(
        "POST", "/sync/changes", Permission.CURATE, "record_sync_changes",
        thread_pool="uploads", max_body_bytes=MAX_CHANGES_BYTES,
    )  # fmt: skip
    def record_changes(self, changes: SourceChanges) -> None:
        """Record added, changed and removed files as one event."""
        changes.is_local = changes.is_local and get_key_id() == DIRECT_KEY_ID
        if not changes.root.startswith(S3_SCHEME):
            self._local_roots.set_local(changes.root, changes.is_local)
        self._append_changes(changes)

    def _can_resync(self, root: str) -> bool:
        return root.startswith(S3_SCHEME) or self._local_roots.is_local(root)

    def _append_changes(self, changes: SourceChanges) -> None:
        count = len(changes.updated) + len(changes.removed)
        self._catalog.append_event(Event(action="sync", sources=changes, count=count))

    def _submit_files(self, root: str, files: Iterator[InputFile]) -> str | None:
        """Return the job's id, or None if there are no files."""
        if (first := next(files, None)) is None:
            return None
        key = secrets.token_hex(16)  # With a key, an interruption does not delete the job.
        options = JobOptions(title=f"sync {root}", is_source=False, idempotency_key=key)
        try:
            return self._submission.submit_job(chain([first], files), [], options).id
        except BaseException:
            with suppress(FacelineError, OutageError):
                self._uploads.complete(create_job_id(key))
            raise

    def _is_analyzing(self) -> bool:
        """Whether a job of an earlier sync has pending files."""
        for job_id in self._jobs.list_open_job_ids():
            with suppress(NotFoundError):
                job = self._jobs.get_job(job_id)
                is_sync = isinstance(job, PhotoJob) and not (job.is_source or job.is_background or job.ended)
                if is_sync and self._statuses.describe_job(job).counts.pending:
                    return True
        return False


def open_directory(source: str | Path, encoding: str | None, *, is_local: bool) -> FileTree | None:
    """Return None for an `s3://` source."""
    if not str(source):
        raise InvalidInputError("The source is empty: give a directory or s3://bucket/prefix.")
    return None if str(source).startswith(S3_SCHEME) else LocalTree(Path(source), encoding, is_local=is_local)


def _clean_cursor(after: str | None) -> str:
    return (after or "").replace("\0", "")
