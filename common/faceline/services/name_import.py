"""`client.names`: importing the names in photos' metadata as labels."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from faceline.access import Permission
from faceline.catalog.derivation import read_sidecar_dates
from faceline.catalog.events import Event
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.segment_sync import synchronize_segments
from faceline.catalog.sync_types import SourcePath
from faceline.catalog.tables import get_photo_key
from faceline.endpoints import endpoint
from faceline.errors import ConflictError, UnreadableImageError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import INBOX, PhotoJob
from faceline.media.identity import compute_photo_id
from faceline.services.indexer import Indexer
from faceline.services.labeling import Labeler
from faceline.services.name_matching import NameMatcher
from faceline.services.sync import MAX_CHANGES_BYTES, SyncService
from faceline.sources.local_files import REPLACED_MESSAGE
from faceline.sources.sidecars import is_sidecar
from faceline.storage.object_keys import NAME_CACHE_PREFIX
from faceline.storage.object_store import ObjectStore
from faceline.sync.photo_names import PhotoNames, create_sidecar_reader, read_photo_names
from faceline.sync.schemas import NameImportReport
from faceline.sync.tree_names import TreeNameReader
from faceline.sync.trees import FileTree

MAX_IMPORT_BYTES = 4 * MAX_CHANGES_BYTES


@dataclass
class NameImportService:
    """Each import is one event, and repeating it has no effect. A user's own label outranks it."""

    _store: ObjectStore
    _catalog: CatalogRepository
    _jobs: JobRepository
    _results: ResultRepository
    _input_files: InputFileRepository
    _gallery: GalleryRepository
    _people: PeopleRepository
    _indexer: Indexer
    _labeler: Labeler
    _sources: SyncService

    @endpoint(
        "POST", "/names/import", Permission.CURATE, "import_names",
        thread_pool="gallery", max_body_bytes=MAX_IMPORT_BYTES,
    )  # fmt: skip
    def import_photos(self, photos: Sequence[PhotoNames]) -> NameImportReport:
        """Label the faces of analyzed photos from metadata that the caller has read."""
        database = self._catalog.open_database()
        self._indexer.run_until(database, lambda backlog: backlog.is_indexed)
        synchronize_segments(database, self._store)
        matcher = NameMatcher(database, self._people.get_registry(), self._gallery.open_editor)
        matcher.match_photos(photos)
        report = matcher.report
        dates = {photo.photo_id: photo.taken_at for photo in photos if photo.taken_at}
        with database.read() as connection:
            stored = read_sidecar_dates(connection, map(get_photo_key, dates))
        if dates := {id_: date for id_, date in dates.items() if stored.get(get_photo_key(id_)) != date}:
            self._catalog.append_event(Event(action="sync", dates=dates, count=len(dates)))
        if matcher.labels:
            report.event_id, report.new_labels = self._labeler.import_labels(
                matcher.labels, matcher.drawn_faces
            )
        return report

    @endpoint(
        "POST", "/jobs/{job}/import-names", Permission.CURATE, "import_job_names", thread_pool="gallery"
    )
    def import_job(self, job_id: str) -> NameImportReport:
        """Import from a finished job. Uploaded sidecars count only if the job has `keep_sidecars`."""
        job = self._jobs.get_job(job_id)
        if not isinstance(job, PhotoJob) or not (job.ended or job_id == INBOX):
            raise ConflictError(
                f"Names can be imported from a job of photos that has ended; {job_id} is not one."
            )
        self._indexer.run_until(self._catalog.open_database(), lambda backlog: backlog.is_indexed)
        return self.import_photos(list(self._collect_job_names(job)))

    @endpoint("POST", "/sync/import-names", Permission.CURATE, "import_bucket_names", thread_pool="gallery")
    def import_bucket(self, source: str) -> NameImportReport:
        """Import from a synced `s3://bucket/prefix`, once its job has ended."""
        return self.import_tree(self._sources.open_bucket(source))

    def import_tree(self, tree: FileTree) -> NameImportReport:
        """Read the metadata of a synced tree's new and changed files in the caller's process."""
        reader = TreeNameReader(tree, self.get_cache(tree.root))
        photos = list(reader.iterate_names(self._sources.iterate_files))
        if cache := reader.serialize_cache():
            self.put_cache(tree.root, cache)
        return self.import_photos(photos)

    @endpoint("GET", "/names/cache", Permission.CURATE, "get_name_cache", thread_pool="uploads")
    def get_cache(self, root: SourcePath) -> bytes:
        """What the last import read below `root`, in the Python client's format. Empty if there is none."""
        return self._store.get_object(_get_cache_key(root)) or b""

    @endpoint(
        "PUT", "/names/cache", Permission.CURATE, "put_name_cache",
        thread_pool="uploads", max_body_bytes=MAX_IMPORT_BYTES,
    )  # fmt: skip
    def put_cache(self, root: SourcePath, data: bytes) -> None:
        """Store what an import has read below `root`."""
        self._store.put_object(_get_cache_key(root), data)

    def _collect_job_names(self, job: PhotoJob) -> Iterator[PhotoNames]:
        manifests = {index: self._jobs.find_manifest(job.id, index) for index in range(job.batch_count)}
        batches = {index: manifest.entries for index, manifest in manifests.items() if manifest}
        sidecar_entries = {
            entry.source: (index, entry)
            for index in batches
            for entry in batches[index]
            if is_sidecar(entry.source)
        }

        def read_sidecar(source: str) -> bytes | None:
            try:
                return self._input_files.read_input_file(job.id, *sidecar_entries[source])
            except UnreadableImageError:
                return None

        sources = (entry.source for entries in batches.values() for entry in entries)
        read_sidecars = create_sidecar_reader(sources, read_sidecar)
        for batch_index, entries in batches.items():
            result = self._results.read_result_header(job.id, batch_index)
            ids = {
                p.file_index: p.photo_id for p in (result.pages if result else ()) if p.photo_id and p.size
            }
            prefetched = self._input_files.prefetch_files(job.id, batch_index, {i: entries[i] for i in ids})
            for index, photo_id in ids.items():
                source = entries[index].source
                try:
                    data = prefetched.pop(index, None) or self._input_files.read_input_file(
                        job.id, batch_index, entries[index]
                    )
                    if entries[index].key and compute_photo_id(data) != photo_id:
                        raise UnreadableImageError(REPLACED_MESSAGE)
                except UnreadableImageError as error:
                    yield PhotoNames(source=source, photo_id=photo_id, warnings=[str(error)])
                    continue
                if names := read_photo_names(source, photo_id, data, read_sidecars(source)):
                    yield names


def _get_cache_key(root: str) -> str:
    return NAME_CACHE_PREFIX + hashlib.sha256(root.encode()).hexdigest()
