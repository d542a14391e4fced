"""Deleting photos from everything that Faceline stores. A producer's files are never touched."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, select

from faceline.catalog import tables
from faceline.catalog.database import Database, execute_in
from faceline.catalog.events import Event, Label
from faceline.catalog.files import CatalogFile, read_files, read_labeled_files
from faceline.catalog.ingestion import Ingester
from faceline.catalog.previews import delete_previews
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import DeletionReport
from faceline.catalog.segment_sync import synchronize_segments
from faceline.errors import NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.services.erasure import ErasureService
from faceline.services.indexer import Indexer
from faceline.services.person_faces import FileFace
from faceline.services.retired_photos import list_labeled_photos
from faceline.storage.object_keys import DISPOSABLE_PREFIX, get_upload_key
from faceline.storage.object_store import ObjectStore


@dataclass
class PhotoDeleter:
    _store: ObjectStore
    _catalog: CatalogRepository
    _jobs: JobRepository
    _results: ResultRepository
    _people: PeopleRepository
    _erasure: ErasureService
    _ingester: Ingester
    _indexer: Indexer

    def delete_photos(self, keys_by_id: dict[str, int]) -> DeletionReport:
        """The results change last, so that an interrupted deletion can be requested again."""
        database, keys = self._catalog.open_database(), set(keys_by_id.values())
        self._indexer.run_until(database, lambda backlog: backlog.is_indexed and backlog.is_gallery_current)
        with database.read() as connection:
            files = read_labeled_files(connection, tables.files.c.photo_key, keys)
            earlier_files = _read_unlisted_deliveries(connection, files)
        if missing := keys_by_id.keys() - {file.photo_id for file in files}:
            raise NotFoundError(f"There is no photo {min(missing)!r}; nothing was deleted.")
        faces = _list_unshared_faces(database, files)
        labels = [
            Label(action="clear", picture_id=file.picture_id, page=state.page_number, region=state.region)
            for file, labeled in faces
            if (state := labeled.state) and state.labels
        ]
        event = Event(action="delete", photos=[*keys_by_id], count=len(keys), labels=labels)
        self._catalog.append_event(event)
        if gallery_photos := list_labeled_photos(faces, self._people.get_registry()):
            self._erasure.erase_from_gallery(set(), mislabeled=gallery_photos)
        all_keys = keys | {file.photo_key for file in earlier_files}
        self._delete_cached_data(all_keys)
        self._delete_files(database, earlier_files)  # First: a repeated request finds them through `files`.
        self._delete_files(database, files)
        self._delete_cached_data(all_keys)  # Again, for what was cached meanwhile.
        synchronize_segments(database, self._store)
        self._indexer.wake_indexers()
        return DeletionReport(event_id=event.id, photo_count=len(keys))

    def _delete_cached_data(self, photo_keys: set[int]) -> None:
        self._store.delete_prefix(DISPOSABLE_PREFIX)
        delete_previews(self._store, photo_keys)

    def _delete_files(self, database: Database, files: list[CatalogFile]) -> None:
        indices: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for file in files:
            indices[file.job_id][file.batch_index].add(file.pages[0].file_index)
        for job_id, batches in indices.items():
            for batch_index, file_indices in batches.items():
                self._zero_uploads(job_id, batch_index, file_indices)
            with suppress(NotFoundError):  # The job was deleted.
                self._results.update_results(job_id, batches, partial(_withdraw_files, batches))
            for batch_index in batches:
                self._ingester.ingest_batches(database, [(job_id, batch_index)])

    def _zero_uploads(self, job_id: str, batch_index: int, file_indices: set[int]) -> None:
        """A batch's uploads are one object, in which the other files must keep their offsets."""
        manifest = self._jobs.find_manifest(job_id, batch_index)
        spans = [span for index in file_indices if manifest and (span := manifest.entries[index].span)]

        def zero_spans(data: bytes | None) -> bytes | None:
            if data is None:
                return None
            upload = bytearray(data)
            for start, end in spans:
                upload[start:end] = bytes(end - start)
            return bytes(upload)

        if spans:
            self._store.update_object(get_upload_key(job_id, batch_index), zero_spans)


def _read_unlisted_deliveries(connection: Connection, files: list[CatalogFile]) -> list[CatalogFile]:
    """Return the unlisted photos' files with the same pictures as `files`, as from before a metadata edit."""
    table, picture_keys = tables.files, {file.picture_key for file in files}
    is_listed = select(tables.photos).where(tables.photos.c.photo_key == table.c.photo_key).exists()
    rows = execute_in(
        connection, select(table.c.photo_key).where(~is_listed), table.c.picture_key, picture_keys
    )
    return read_files(connection, table.c.photo_key, {key for (key,) in rows} - {f.photo_key for f in files})


def _withdraw_files(file_indices: dict[int, set[int]], batch_index: int, result: BatchResult) -> bool:
    for page in result.pages:
        if page.file_index in file_indices[batch_index]:
            page.superseded, page.faces = True, []
            page.photo_id = page.picture_id = page.taken_at = None
    return True


def _list_unshared_faces(database: Database, files: list[CatalogFile]) -> list[FileFace]:
    """A picture keeps its labels while another photo shows it, such as a copy with another caption."""
    table, keys = tables.files, {file.photo_key for file in files}
    statement = select(table.c.picture_key, table.c.photo_key).join_from(
        table, tables.photos, tables.photos.c.photo_key == table.c.photo_key
    )
    with database.read() as connection:
        rows = execute_in(connection, statement, table.c.picture_key, {file.picture_key for file in files})
    shared = {picture_key for picture_key, photo_key in rows if photo_key not in keys}
    return [(file, face) for file in files if file.picture_key not in shared for face in file.faces]
