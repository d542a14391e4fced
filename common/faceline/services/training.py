"""The handler of training jobs: from the stored gallery photos to a published version."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from faceline.arrays import Floats, Ids
from faceline.errors import ConflictError
from faceline.gallery.editor import GalleryEditor, compute_shard_count
from faceline.gallery.feature_space import fit_feature_space, recompute_features
from faceline.gallery.model_cache import Model
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.table import GalleryTable
from faceline.gallery.versions import DRAFT_PREFIX, ModelRegistry
from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.manifests import ListingCursor, ManifestEntry
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import TrainingJob
from faceline.pipeline.page_results import PageResult, StoredFace, collect_page_faces, group_by_file
from faceline.pipeline.stages import extract_file
from faceline.services.erasure import ErasureService
from faceline.services.job_handlers import JobHandler
from faceline.storage.object_keys import get_result_key
from faceline.storage.object_store import ObjectInfo, ObjectStore

ESTIMATED_PHOTO_BYTES = 500_000
"""For sizing batches: gallery tables do not record file sizes."""


@dataclass
class TrainingHandler(JobHandler[TrainingJob]):
    _store: ObjectStore
    _jobs: JobRepository
    _results: ResultRepository
    _versions: ModelRegistry
    _gallery: GalleryRepository
    _erasure: ErasureService

    def add_files(self, job: TrainingJob, writer: BatchWriter) -> Iterator[bool]:
        keys = set(self._gallery.open_editor(job.source_version).get_metadata_rows().iterate_photo_keys())
        for key in sorted(key for key in keys if key > writer.cursor.last_key):
            info = ObjectInfo(key, ESTIMATED_PHOTO_BYTES, "")
            writer.add_object(ManifestEntry(source=key), self._store, info, ListingCursor(last_key=key))
            yield False

    def finalize_job(self, job: TrainingJob) -> str:
        """The slow work precedes the gallery lock. Features are held once, and shards built one at a time."""
        models = self._gallery.models
        with self._erasure.reapply_concurrent_erasures():
            draft, listed = (
                models.get_current_model(job.model),
                self._gallery.open_editor().get_metadata_rows(),
            )
            results = (self._results.read_result(job.id, index) for index in range(job.batch_count))
            prepared, version = self._locate_faces(draft, listed, filter(None, results)), draft.version
            if job.fit:
                prepared = replace(listed, is_usable=prepared.is_usable)  # The fit reads the crops.
                version = fit_feature_space(self._store, models, version, prepared)
            recipe = models.get_recipe(version.feature_space_digest)

            def project_rows(rows: GalleryTable) -> GalleryTable:
                return recompute_features(self._store, rows, recipe, version.crop_format) if job.fit else rows

            prepared = project_rows(prepared)

            def rebuild_gallery(active: GalleryEditor) -> GalleryEditor:
                """People may have been enrolled, merged or removed since the job listed the gallery."""
                if self._jobs.get_job(job.id).ended:
                    raise ConflictError(f"Job {job.id} was cancelled.")
                models.put_recipe(recipe)  # Again, under the lock: a prune may have deleted its artifact.
                current = active.get_metadata_rows()
                rows = _find_rows(prepared, current)
                shard_count = compute_shard_count(job.shard_count, len(current))
                editor = GalleryEditor.create_empty(models, version, shard_count)
                editor.add_rows(project_rows(self._locate_faces(draft, current[rows < 0], [])))
                for shard_index in range(shard_count):
                    mask = (rows >= 0) & (editor.get_shard_index(current.person_ids) == shard_index)
                    editor.add_rows(replace(prepared[rows[mask]], person_ids=current.person_ids[mask]))
                    editor.save_shard(shard_index)
                return editor

            return self._gallery.publish_change(f"trained by job {job.id}", rebuild_gallery).version.name

    def clean_up_job(self, job: TrainingJob) -> None:
        self._versions.delete_version(DRAFT_PREFIX + job.id)
        self._store.delete_objects(get_result_key(job.id, index) for index in range(job.batch_count))

    def _locate_faces(
        self, draft: Model, table: GalleryTable, results: Iterable[BatchResult]
    ) -> GalleryTable:
        """Find each photo's enrolled face with the draft's recipe, and store its crop.

        A photo in which the face is not found stays in the table, unusable, for a later recipe.
        """
        features = np.zeros((len(table), draft.recipe.feature_count), np.float32)
        is_usable = np.zeros(len(table), bool)
        pending_rows = {key: row for row, key in enumerate(table.iterate_photo_keys())}

        def iterate_files() -> Iterator[tuple[int, list[PageResult]]]:
            for result in results:
                for pages in group_by_file(result.pages):
                    if pages[0].source in pending_rows:
                        yield pending_rows.pop(pages[0].source), pages
            for key, row in pending_rows.items():  # Enrolled since the job listed the gallery.
                yield row, extract_file(draft.recipe, self._store.get_object(key) or b"", key)

        def iterate_crops() -> Iterator[tuple[str, bytes]]:
            for row, pages in iterate_files():
                if face := _find_face_at(pages, table.face_locations[row]):
                    features[row], is_usable[row] = face.features, True
                    yield table[row : row + 1].list_crop_keys(draft.version.crop_format)[0], face.crop

        self._store.put_objects(iterate_crops())
        return replace(table, features=features, is_usable=is_usable)


def _find_rows(table: GalleryTable, requested: GalleryTable) -> Ids:
    """Return the row in `table` of each requested photo, or -1."""
    row_by_key = {key: row for row, key in enumerate(table.iterate_photo_keys())}
    return np.array([row_by_key.get(key, -1) for key in requested.iterate_photo_keys()], np.int64)


def _find_face_at(pages: list[PageResult], location: Floats) -> StoredFace | None:
    page_number, x, y = location
    candidates = [
        (float(np.linalg.norm(location - page.get_face_location(face))), face)
        for page, face in collect_page_faces(pages)
        if page.page_number == page_number and face.is_identifiable and face.crop
        if 0 <= x - face.box[0] <= face.box[2] and 0 <= y - face.box[1] <= face.box[3]
    ]
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None
