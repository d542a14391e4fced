"""The handler of discovery jobs: clustering another job's unknown faces."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from faceline.errors import ConflictError, NotFoundError
from faceline.gallery.model_cache import Model
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import DiscoveryJob, Job, PhotoJob
from faceline.pipeline.page_results import collect_page_faces, stack_features
from faceline.recognition.clustering import cluster_faces
from faceline.services.job_handlers import JobHandler
from faceline.storage.documents import Document
from faceline.storage.object_keys import get_clusters_key
from faceline.storage.object_store import ObjectStore


class StoredClusters(Document):
    clusters: list[list[str]] = Field(alias="groups")
    """Faces as "batch_index.file_index.face_index"."""


@dataclass
class DiscoveryHandler(JobHandler[DiscoveryJob]):
    _store: ObjectStore
    _jobs: JobRepository
    _results: ResultRepository
    _gallery: GalleryRepository

    def finalize_job(self, job: DiscoveryJob) -> str | None:
        source_job = self._jobs.get_job(job.source_job_id)
        model = self._choose_model(job, source_job)
        face_keys: list[str] = []
        page_ids: list[int] = []
        page_id_by_key: dict[tuple[int, int, int], int] = {}
        features, batches = [], {}
        for batch_index in range(source_job.batch_count):
            result = self._results.read_result(source_job.id, batch_index)
            if not result or result.crop_format != model.version.crop_format:
                continue
            batches[batch_index] = result.compute_counts()
            unknown_faces = []
            for pages in result.list_files():
                for face_index, (page, face) in enumerate(collect_page_faces(pages)):
                    if face.is_unknown:
                        unknown_faces.append(face)
                        face_keys.append(f"{batch_index}.{page.file_index}.{face_index}")
                        page_key = (batch_index, page.file_index, page.page_number)
                        page_ids.append(page_id_by_key.setdefault(page_key, len(page_id_by_key)))
            if unknown_faces:
                model.recompute_features(unknown_faces, result.feature_space_digest)
                features.append(stack_features(unknown_faces))
        matcher = model.recipe.matcher
        clusters = cluster_faces(matcher, np.concatenate(features), np.array(page_ids)) if features else []
        self._jobs.update_index(source_job.id, batches)
        stored = StoredClusters(clusters=[[face_keys[row] for row in rows.tolist()] for rows in clusters])
        self._store.put_object(get_clusters_key(source_job.id), stored.to_json())
        self._jobs.update_job(source_job.id, lambda _: None, notify=False)  # Cleans up after a deletion.
        return job.model

    def _choose_model(self, job: DiscoveryJob, source_job: Job) -> Model:
        """The discovery's model if it has the crop format of `source_job`, else that job's own."""
        crop_format = source_job.crop_format if isinstance(source_job, PhotoJob) else None
        for name in (job.model, source_job.model):
            with suppress(NotFoundError):
                model = self._gallery.models.get_current_model(name)
                if crop_format in (None, model.version.crop_format):
                    return model
        raise ConflictError(
            f"No model version can read the faces of job {source_job.id}: submit its photos again."
        )
