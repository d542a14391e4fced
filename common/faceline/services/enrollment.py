"""Enrollment: the workers find the faces in the photos, and the client selects among them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from faceline.gallery.editor import GalleryEditor
from faceline.gallery.model_cache import Model
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import PersonKey, PersonRegistry, format_person_id
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.face_ids import FaceId
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import EnrollmentJob, Job, JobState, create_job_id, get_upload_lock_name
from faceline.pipeline.page_results import StoredFace, collect_faces, group_by_file, stack_features
from faceline.recognition.enrollment import choose_faces
from faceline.retry import retry_on_outage
from faceline.schemas import EnrollmentReport, FileIssue
from faceline.services.gallery_additions import GalleryAdditionService, SelectedFace, compute_gallery_photo_id
from faceline.services.jobs import JobService, ProgressCallback
from faceline.sources.galleries import GalleryPhoto, Unpaired
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient


@dataclass
class EnrollmentPhoto:
    person_key: PersonKey
    photo_id: int
    source: str
    file_position: tuple[int, int] = (0, 0)
    """The batch index and the file index."""
    size: tuple[int, int] = (1, 1)
    faces: list[StoredFace] = field(default_factory=list)
    error: str | None = None


@dataclass
class EnrollmentService:
    _store: ObjectStore
    _redis: RedisClient
    _jobs: JobRepository
    _results: ResultRepository
    _gallery: GalleryRepository
    _people: PeopleRepository
    _job_service: JobService
    _additions: GalleryAdditionService

    def enroll_photos(
        self, inputs: Iterable[GalleryPhoto | Unpaired], *, keep_photos: bool, watch: ProgressCallback | None
    ) -> EnrollmentReport:
        # The job stays in UPLOADING: if this process exits, the reconciler deletes it.
        model_name = self._gallery.get_or_create_active_name()
        job = EnrollmentJob(id=create_job_id(), state=JobState.UPLOADING, model=model_name)
        photos, refused = [], []
        with self._redis.hold_lock(get_upload_lock_name(job.id)):
            self._jobs.create_job(job)
            try:
                writer = BatchWriter(self._store, self._jobs, job)
                for photo in inputs:
                    if isinstance(photo, Unpaired):
                        refused.append(FileIssue(source=photo.source, reason=photo.reason))
                        continue
                    key, photo_id = (
                        PersonKey(photo.person, photo.external_id),
                        compute_gallery_photo_id(photo.item.data or b""),
                    )
                    photos.append(EnrollmentPhoto(key, photo_id, photo.item.source))
                    writer.add_upload(photo.item)
                writer.flush()
                model = self._gallery.models.get_current_model(job.model)
                self._job_service.wait(job.id, watch=watch)
                retry_on_outage(lambda: self._read_faces(writer.job, model, photos))
                faces = retry_on_outage(lambda: self._select_faces(job.id, model, photos))
                report = retry_on_outage(
                    lambda: self._additions.add_faces_to_gallery(faces, keep_photos=keep_photos)
                )
            finally:
                self._jobs.delete_job(job.id)
        report.refused = refused + [FileIssue(source=p.source, reason=p.error) for p in photos if p.error]
        return report

    def _read_faces(self, job: Job, model: Model, photos: list[EnrollmentPhoto]) -> None:
        remaining = iter(photos)
        for batch_index in range(job.batch_count):
            result = self._results.read_result(job.id, batch_index)
            assert result
            model.recompute_features(collect_faces(result.pages), result.feature_space_digest)
            for pages, photo in zip(group_by_file(result.pages), remaining, strict=False):
                photo.file_position, photo.faces = (batch_index, pages[0].file_index), collect_faces(pages)
                photo.size = pages[0].size or photo.size
                photo.error = next((page.error for page in pages if page.error), None)
                for face in photo.faces:  # Release the batch's buffer: there may be a thousand batches.
                    face.crop, face.matches, face.features = b"", [], np.array(face.features)

    def _select_faces(self, job_id: str, model: Model, photos: list[EnrollmentPhoto]) -> list[SelectedFace]:
        registry = self._people.get_registry()
        renamed_keys = _map_former_names(registry, photos)
        photos_by_key: dict[PersonKey, list[EnrollmentPhoto]] = defaultdict(list)
        for photo in photos:
            if not photo.error:
                photos_by_key[renamed_keys.get(photo.person_key, photo.person_key)].append(photo)
        # Only people with a usable photo enter the registry.
        provisional_ids = registry.copy_for_update().register_people(list(photos_by_key))
        editor, feature_count = (
            GalleryEditor(self._gallery.models, model.version),
            model.recipe.feature_count,
        )
        selected: dict[PersonKey, list[tuple[EnrollmentPhoto, int]]] = defaultdict(list)
        for (key, own_photos), person_id in zip(photos_by_key.items(), provisional_ids, strict=True):
            rows = editor.get_person_rows(person_id)
            candidates = [
                (
                    np.array([face.box for face in photo.faces], np.float32).reshape(-1, 4),
                    stack_features(photo.faces).reshape(len(photo.faces), feature_count),
                    np.array([face.is_identifiable for face in photo.faces], bool),
                )
                for photo in own_photos
            ]
            enrolled = rows.features[rows.is_usable].reshape(-1, feature_count)
            choices = choose_faces(model.recipe.matcher, candidates, enrolled, [p.size for p in own_photos])
            for photo, choice in zip(own_photos, choices, strict=True):
                if isinstance(choice, str):
                    photo.error = choice
                else:
                    selected[key].append((photo, choice))
        person_ids = self._people.update_registry(lambda registry: registry.register_people(list(selected)))
        return [
            SelectedFace(
                FaceId(job_id, *photo.file_position, face_index), person_id, photo.photo_id, photo.source
            )
            for person_id, faces in zip(person_ids, selected.values(), strict=True)
            for photo, face_index in faces
        ]


def _map_former_names(registry: PersonRegistry, photos: list[EnrollmentPhoto]) -> dict[PersonKey, PersonKey]:
    """Directory names outlive a rename: a former name, on a photo of that person, still means them."""
    renamed = {id_: person for id_, person in registry.people.items() if person.former_names}
    current_names = {person.name for person in registry.people.values()} if renamed else set()
    ids_by_former_name = {
        (name, photo_id): person_id
        for person_id, person in renamed.items()
        for name in person.former_names - current_names
        for photo_id in person.photos
    }
    ids = ((p.person_key, ids_by_former_name.get((p.person_key.name, p.photo_id))) for p in photos)
    return {key: PersonKey(format_person_id(person_id)) for key, person_id in ids if person_id}
