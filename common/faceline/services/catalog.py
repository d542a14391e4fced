"""`client.catalog`: the catalog's status, settings and rebuild."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, select

from faceline.access import Permission
from faceline.catalog import tables
from faceline.catalog.blocklist import Blocklist
from faceline.catalog.clusters import count_unclustered_faces
from faceline.catalog.events import Event
from faceline.catalog.queries import PhotoQuery, count_photos
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import CatalogSettings, CatalogStatus, DroppedPerson, RollbackPreview
from faceline.coordination.indexer_hints import CLUSTERING_REQUEST, IndexerHints
from faceline.endpoints import endpoint
from faceline.errors import NotFoundError
from faceline.fpir import validate_fpir
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import format_person_id
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import ModelRegistry
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import JobState, PhotoJob, TrainingJob
from faceline.retry import retry_on_outage
from faceline.services.indexer import Indexer, count_rows
from faceline.services.job_status import JobStatusReader
from faceline.services.records import REMOVED_PHOTO_SOURCE
from faceline.services.reprocessing import Reprocessor, ReprocessStatus

INLINE_INDEXING_SECONDS = 2
MIN_POLL_INTERVAL_SECONDS = 0.05
MAX_POLL_INTERVAL_SECONDS = 1


@dataclass
class CatalogService:
    _catalog: CatalogRepository
    _hints: IndexerHints
    _jobs: JobRepository
    _versions: ModelRegistry
    _gallery: GalleryRepository
    _people: PeopleRepository
    _blocklist: Blocklist
    _statuses: JobStatusReader
    _indexer: Indexer
    _reprocessor: Reprocessor

    @endpoint("GET", "/catalog/status", Permission.READ, "get_catalog_status")
    def status(self) -> CatalogStatus:
        """How far indexing and the spreading of names have come."""
        database, batches, files = self._catalog.open_database(), tables.batches, tables.files
        is_reprocess_pending = self._reprocessor.get_status().pending  # Before its job is inspected.
        pending_files, has_running_job, problems = self._inspect_jobs()
        has_hints = self._indexer.is_running() and self._hints.has_unapplied_hints(
            self._catalog.indexer_lock_name
        )
        backlog = self._indexer.get_backlog(database)
        if not backlog.is_empty and (error := self._hints.find_error()):
            problems.append(error)
        name = self._versions.get_active_name()
        version = self._versions.get_version(name) if name else None
        is_outdated = batches.c.views != (version.crop_format if version else "")
        in_batch = files.c.id.between(
            batches.c.id * (1 << tables.FILE_INDEX_BITS),
            (batches.c.id + 1) * (1 << tables.FILE_INDEX_BITS) - 1,
        )
        is_shown = (tables.photos.c.photo_key == files.c.photo_key) & (tables.photos.c.file_id == files.c.id)
        outdated = (
            select(func.count()).select_from(batches).join(files, in_batch).join(tables.photos, is_shown)
        )
        if version and (
            count := sum(version.feature_space_digest not in entry for entry in self._blocklist.get_entries())
        ):
            problems.append(
                f"{count} of the `--block-future` erasures do not apply to the active feature space."
            )
        with database.read() as connection:
            has_outdated = count_rows(connection, is_outdated)
            return CatalogStatus(
                current=backlog.is_empty and not (has_running_job or has_hints or is_reprocess_pending),
                photos=count_photos(database, connection, PhotoQuery()),
                model=name,
                pending_files=pending_files,
                unindexed_batches=backlog.unindexed,
                unchecked_batches=backlog.unchecked,
                unwritten_batches=backlog.unwritten,
                total_batches=count_rows(connection, batches.c.id > 0),
                unclustered_faces=count_unclustered_faces(connection),
                outdated_photos=has_outdated and (connection.scalar(outdated.where(is_outdated)) or 0),
                indexer_running=self._indexer.is_running(),
                problems=problems + backlog.errors,
            )

    @endpoint("POST", "/catalog/refresh", Permission.READ, "refresh_catalog", thread_pool="exports")
    def refresh(self, *, clusters: bool = False) -> CatalogStatus:
        """Compare the catalog with the store now. Without an indexer, also do two seconds of its work."""
        database, deadline = self._catalog.open_database(), time.monotonic() + INLINE_INDEXING_SECONDS
        self._indexer.scan_store(database)
        self._hints.publish_hint(batch_index=CLUSTERING_REQUEST if clusters else -1)
        while not self._indexer.is_running() and time.monotonic() < deadline:
            if not self._indexer.run_step(database):
                if clusters:
                    self._indexer.cluster_faces(database)
                break
        return self.status()

    def wait(
        self,
        *,
        timeout: float = math.inf,
        watch: Callable[[CatalogStatus], None] | None = None,
        clusters: bool = False,
    ) -> CatalogStatus:
        """Return once running jobs are indexed and all names are current; with `clusters`, those too."""
        started, needs_refresh, is_confirming = time.monotonic(), True, False
        while True:
            elapsed = time.monotonic() - started
            status = retry_on_outage(
                partial(self.refresh, clusters=clusters) if needs_refresh else self.status, timeout - elapsed
            )
            if watch:
                watch(status)
            is_done = status.current and not (clusters and status.unclustered_faces)
            if is_done and is_confirming:
                return status
            if elapsed > timeout:
                raise TimeoutError(f"The catalog is not current after {timeout:g} seconds: {status!r}")
            # A job may have ended between a scan and its status, so a second scan confirms it.
            is_confirming, needs_refresh = is_done, is_done or not status.indexer_running
            if not is_done and (status.indexer_running or status.pending_files):
                time.sleep(min(max(elapsed / 20, MIN_POLL_INTERVAL_SECONDS), MAX_POLL_INTERVAL_SECONDS))

    @endpoint("POST", "/catalog/rebuild", Permission.ADMIN, "rebuild_catalog", status_code=202)
    def rebuild(self) -> CatalogStatus:
        """Delete the catalog, and start building it again from the object store."""
        self._catalog.drop_database()
        self._catalog.create_directory()
        self._hints.publish_hint()
        return retry_on_outage(self.status)

    @endpoint("POST", "/catalog/reprocess", Permission.ADMIN, "reprocess_catalog", status_code=202)
    def reprocess(
        self, *, recipe: str | None = None, options: Mapping[str, str] | None = None
    ) -> ReprocessStatus:
        """Analyze the photos of other recipes again. With `recipe` or `options`, train that model first."""
        self._catalog.open_database()
        return self._reprocessor.request_reprocessing(recipe, options)

    @endpoint("GET", "/catalog/reprocess", Permission.READ, "get_reprocess_status")
    def reprocess_status(self) -> ReprocessStatus:
        """The jobs of the last `reprocess`."""
        return self._reprocessor.get_status()

    @endpoint("GET", "/catalog/settings", Permission.READ, "get_catalog_settings")
    def settings(self) -> CatalogSettings:
        """The collection's false match rate."""
        return CatalogSettings(strangers=self._catalog.settings.read_document().fpir)

    @endpoint("PUT", "/catalog/settings", Permission.ADMIN, "configure_catalog")
    def configure(self, *, strangers: float) -> CatalogSettings:
        """Set the false match rate for the photos of every job that has the default rate."""
        validate_fpir(strangers)
        self._catalog.open_database()
        self._catalog.settings.update_document(lambda settings: setattr(settings, "fpir", strangers))
        self._catalog.append_event(Event(action="configure"))
        return self.settings()

    @endpoint("GET", "/models/{version}/rollback-preview", Permission.READ, "preview_rollback")
    def preview_rollback(self, version: str) -> RollbackPreview:
        """The people and gallery photos that activating `version` would drop. Labels are never dropped."""
        registry = self._people.get_registry()

        def list_photos(name: str | None) -> set[tuple[int, int]]:
            table = self._gallery.open_editor(name).get_metadata_rows()
            return set(
                zip(
                    map(registry.resolve_id, table.person_ids.tolist()), table.photo_ids.tolist(), strict=True
                )
            )

        kept, dropped = list_photos(version), defaultdict(list)
        for person_id, photo_id in list_photos(None) - kept:
            if person := registry.people.get(person_id):
                dropped[person_id].append(person.photos.get(photo_id, REMOVED_PHOTO_SOURCE))
        kept_ids = {person_id for person_id, _ in kept}
        people = [
            DroppedPerson(
                id=format_person_id(id_),
                name=registry.people[id_].name,
                photos=sorted(photos),
                removed=id_ not in kept_ids,
            )
            for id_, photos in dropped.items()
        ]
        people.sort(key=lambda person: (not person.removed, person.name.casefold(), person.id))
        return RollbackPreview(version=version, people=people, photo_count=sum(map(len, dropped.values())))

    def _inspect_jobs(self) -> tuple[int, bool, list[str]]:
        """Return the pending file count, whether a job will still add results, and what it waits for."""
        pending_files, has_running_job, problems = 0, False, set[str]()
        for job_id in self._jobs.list_open_job_ids():
            with suppress(NotFoundError):
                if isinstance(job := self._jobs.get_job(job_id), PhotoJob | TrainingJob) and not job.ended:
                    status = self._statuses.describe_job(job)
                    pending_files += status.counts.pending
                    if status.counts.pending or job.state != JobState.UPLOADING:
                        has_running_job = True
                        problems.update(f"Job {job_id} waits for {cause}." for cause in status.waiting_for)
        return pending_files, has_running_job, sorted(problems)
