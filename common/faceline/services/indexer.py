"""One collection's indexer, as steps that any process can run."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from faceline.catalog import tables
from faceline.catalog.analyses import publish_analyses
from faceline.catalog.batches import queue_batches
from faceline.catalog.clusters import cluster_unknown_faces, count_unclustered_faces
from faceline.catalog.database import Database, execute_in, translate_errors
from faceline.catalog.ingestion import Ingester
from faceline.catalog.naming import GalleryStamp, NameUpdater, select_batches
from faceline.catalog.previews import delete_previews
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.segment_sync import purge_segments, synchronize_segments
from faceline.catalog.write_back import ResultWriter
from faceline.coordination.analysis_index import AnalysisIndex
from faceline.coordination.indexer_hints import IndexerHint, IndexerHints
from faceline.errors import ConflictError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import ModelRegistry
from faceline.retry import retry_on_outage
from faceline.services.drawn_faces import DrawnFaceEmbedder
from faceline.services.label_gallery import LabelGallery, format_gallery_stamp
from faceline.services.reprocessing import Reprocessor
from faceline.storage.object_store import ObjectStore

POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class Backlog:
    """The indexer's remaining work. Counts are of batches."""

    is_scanned: bool
    is_gallery_current: bool
    unindexed: int
    unchecked: int
    unwritten: int
    errors: list[str]

    @property
    def is_indexed(self) -> bool:
        return self.is_scanned and not self.unindexed

    @property
    def is_empty(self) -> bool:
        return self.is_indexed and self.is_gallery_current and not (self.unchecked or self.unwritten)


@dataclass
class Indexer:
    _store: ObjectStore
    _hints: IndexerHints
    _catalog: CatalogRepository
    _versions: ModelRegistry
    _gallery: GalleryRepository
    _people: PeopleRepository
    _ingester: Ingester
    _names: NameUpdater
    _writer: ResultWriter
    _label_gallery: LabelGallery
    _reprocessor: Reprocessor
    _analyses: AnalysisIndex
    _drawn_faces: DrawnFaceEmbedder

    def open_database(self) -> Database:
        return self._catalog.open_database()

    def wake_indexers(self) -> None:
        self._hints.publish_hint()

    def synchronize_vectors(self) -> None:
        synchronize_segments(self.open_database(), self._store)

    def get_stamp(self) -> GalleryStamp | None:
        """Return None while the collection has no model version, and so no results."""
        if not (name := self._versions.get_active_name()):
            return None
        return GalleryStamp(
            name, self._people.get_tombstones().epoch, self._catalog.settings.read_document().fpir
        )

    def get_backlog(self, database: Database) -> Backlog:
        self._catalog.apply_events(database)
        stamp, pending, batches = self.get_stamp(), tables.pending_batches, tables.batches
        with database.read() as connection:
            state = connection.execute(select(tables.state)).one()
            return Backlog(
                is_scanned=state.is_scanned,
                is_gallery_current=not stamp
                or state.gallery_stamp == format_gallery_stamp(stamp.version_name, state.last_label_event),
                unindexed=count_rows(connection, pending.c.error.is_(None)),
                unchecked=count_rows(connection, stamp.match_unchecked()) if stamp else 0,
                unwritten=count_rows(connection, (batches.c.dirty_count > 0) | batches.c.needs_conversion),
                errors=list(
                    connection.scalars(select(pending.c.error).where(pending.c.error.is_not(None)).distinct())
                ),
            )

    def scan_store(self, database: Database) -> None:
        self._ingester.scan_store(database)

    def apply_hints(self, database: Database, hints: Iterable[IndexerHint]) -> None:
        distinct = sorted({(hint.job_id, hint.batch_index) for hint in hints if hint.job_id})
        if keys := [key for key in distinct if key[1] >= 0]:
            with database.write() as connection:
                queue_batches(connection, keys)
        for job_id, batch_index in distinct:
            if batch_index < 0:
                self._ingester.refresh_job(database, job_id)

    def run_step(self, database: Database) -> bool:
        """Do the most urgent unit of work, and return False if there was none. New photos come first."""
        self._catalog.apply_events(database)
        with database.read() as connection:
            is_scanned = connection.scalar(select(tables.state.c.is_scanned))
        if not is_scanned:
            self.scan_store(database)
        stamp = self.get_stamp()
        with translate_errors():
            return (
                self._ingester.ingest_pending(database, stamp.find_batch_stamp if stamp else None)
                or self.purge_erased(database)
                or (
                    stamp is not None
                    and (
                        self._drawn_faces.run_step(database, stamp.version_name)
                        or self._label_gallery.reconcile_gallery(database, stamp.version_name)
                        or self._names.check_batches(database, stamp)
                        or self._writer.write_batches(database)
                        or publish_analyses(database, self._analyses)
                        or self._writer.convert_batches(database, stamp)
                        or self._delete_stale_data(database)
                        or self._reprocessor.run_step(database)
                    )
                )
            )

    def run_until(self, database: Database, condition: Callable[[Backlog], bool]) -> None:
        """Scan the store, then wait for the indexer, or do its work if none runs for `database`."""
        self.scan_store(database)
        self._hints.publish_hint()
        while not condition(backlog := retry_on_outage(lambda: self.get_backlog(database))):
            if self.is_running() and not self._hints.find_error():  # Its error is raised here, if it recurs.
                time.sleep(POLL_INTERVAL_SECONDS)
            else:
                retry_on_outage(lambda: self.run_step(database))
        if backlog.errors:
            raise ConflictError(f"{backlog.errors[0]} Restore the object or delete its job, and try again.")

    def is_running(self) -> bool:
        return self._catalog.is_indexer_running

    def write_batches_now(self, database: Database, batch_ids: set[int]) -> None:
        """Return once these batches' results show the labels in `database`."""
        while True:
            with database.read() as connection:
                rows = execute_in(connection, select_batches(), tables.batches.c.id, batch_ids)
            self._ingester.ingest_batches(database, {(row.job_id, row.batch_index) for row in rows})
            if not self._writer.write_batches(database, list(batch_ids)):
                return

    def warm_cache(self, database: Database) -> bool:
        return (stamp := self.get_stamp()) is not None and self._names.warm_cache(database, stamp)

    def cluster_faces(self, database: Database) -> None:
        with database.read() as connection:
            has_work = count_unclustered_faces(connection)
        if has_work:
            cluster_unknown_faces(database, self._store, self._gallery.get_active_model())

    def purge_erased(self, database: Database, *, force: bool = False) -> bool:
        """Once an erasure has finished, remove what it deleted from this catalog's files."""
        tombstones = self._people.get_tombstones()
        with database.read() as connection:
            epoch = connection.scalar(select(tables.state.c.purged_epoch))
        if not force and (tombstones.unfinished or epoch == tombstones.epoch):
            return False
        purge_segments(database, self._store)
        database.purge_deleted_rows()
        with database.write() as connection:
            connection.execute(tables.state.update().values(purged_epoch=tombstones.epoch))
        return True

    def _delete_stale_data(self, database: Database) -> bool:
        """Delete the previews of photos that are no longer listed, and the vectors of replaced batches."""
        synchronize_segments(database, self._store)
        table, photos = tables.stale_previews, tables.photos
        with database.read() as connection:
            keys = set(connection.scalars(select(table)))
            listed = {
                key for (key,) in execute_in(connection, select(photos.c.photo_key), photos.c.photo_key, keys)
            }
        if keys:
            delete_previews(self._store, keys - listed)
            with database.write() as connection:
                execute_in(connection, table.delete(), table.c.photo_key, keys)
        return bool(keys)


def count_rows(connection: Connection, condition: object) -> int:
    return connection.scalar(select(func.count()).where(condition)) or 0  # type: ignore[arg-type]
