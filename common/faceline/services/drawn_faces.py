"""Giving drawn faces an embedding, by adding them to the results of their photos."""

from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.batches import requeue_batches
from faceline.catalog.database import Database
from faceline.catalog.files import CatalogFile, read_labeled_files
from faceline.catalog.labels import LabeledFace, compute_overlap, get_region
from faceline.errors import NotFoundError
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.payloads import BatchResult
from faceline.jobs.results import ResultRepository
from faceline.schemas import Status
from faceline.services.region_analysis import RegionAnalyzer


@dataclass
class DrawnFaceEmbedder:
    """A box in which the recipe finds no face stays a drawn face, and is tried once by each process."""

    _results: ResultRepository
    _gallery: GalleryRepository
    _analyzer: RegionAnalyzer
    _attempted: set[object] = field(default_factory=set, init=False)
    _finished_state: object = field(default=None, init=False)

    def run_step(self, database: Database, version_name: str) -> bool:
        """Analyze one drawn face, and return False if none is left."""
        with database.read() as connection:
            file_ids = set(connection.scalars(select(tables.faces.c.file_id).where(tables.faces.c.row < 0)))
            counters = connection.execute(
                select(tables.state.c.last_label_event, tables.state.c.release_count)
            )
            state = (database.generation, version_name, file_ids, *counters.one())
            if not file_ids or state == self._finished_state:
                return False
            files = read_labeled_files(connection, tables.files.c.id, file_ids)
        space = self._gallery.models.get_current_model(version_name).version.feature_space_digest
        for file, labeled in [(each, face) for each in files for face in each.faces if face.is_drawn]:
            key = (
                file.job_id,
                file.batch_index,
                file.photo_id,
                labeled.page.page_number,
                labeled.face.box,
                space,
            )
            if file.space == space and key not in self._attempted:
                self._add_face(database, file, labeled)
                self._attempted.add(key)
                return True
        self._finished_state = state
        return False

    def _add_face(self, database: Database, file: CatalogFile, labeled: LabeledFace) -> None:
        page_number = labeled.page.page_number
        if any(page.faces for page in file.pages if page.page_number > page_number):
            return  # The faces of the later pages would get other ids, and a client's id another face.
        face = self._analyzer.find_face(self._gallery.models.get_recipe(file.space), file, labeled)
        if face is None:
            return

        def append_face(_: int, result: BatchResult) -> bool:
            key = (labeled.page.file_index, page_number)
            (page,) = (page for page in result.pages if (page.file_index, page.page_number) == key)
            region = get_region(page, face.box)
            is_present = any(compute_overlap(region, get_region(page, other.box)) for other in page.faces)
            is_current = result.feature_space_digest == file.space and not page.superseded
            if is_present or not is_current or page.status not in (Status.DONE, Status.NO_FACE):
                return False
            page.faces, page.status = [*page.faces, face], Status.DONE
            return True

        with suppress(NotFoundError):  # The job was deleted.
            self._results.update_results(file.job_id, [file.batch_index], append_face)
        with database.write() as connection:
            requeue_batches(connection, [file.batch_id])
