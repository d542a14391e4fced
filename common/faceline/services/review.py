"""`client.review`: the faces that wait for a user's decision, in the archive and in one job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from faceline.access import Permission
from faceline.catalog.schemas import Limit, ReviewItem
from faceline.endpoints import endpoint
from faceline.errors import ConflictError, InvalidInputError, NotFoundError
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.face_ids import FaceId
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import DiscoveryJob, JobState, get_discovery_job_id
from faceline.schemas import EnrollmentReport, Face, FaceGroup, FaceOccurrence, JobStatus, Page
from faceline.services.discovery import StoredClusters
from faceline.services.jobs import JobService
from faceline.services.results import ResultService, create_face_filter
from faceline.storage.object_keys import get_clusters_key
from faceline.storage.object_store import ObjectStore

if TYPE_CHECKING:
    from faceline.services.catalog_people import CatalogPeople
    from faceline.services.immediate_labels import ImmediateLabeler


@dataclass
class ReviewService:
    _store: ObjectStore
    _jobs: JobRepository
    _gallery: GalleryRepository
    _job_service: JobService
    _result_service: ResultService
    _get_catalog_people: Callable[[], "CatalogPeople"]
    _get_labeler: Callable[[], "ImmediateLabeler"]

    @endpoint("GET", "/review", Permission.READ, "review_queue")
    def queue(
        self,
        *,
        kind: Literal["cluster", "suggestion"] | None = None,
        after: str | None = None,
        limit: Limit = 20,
    ) -> Page[ReviewItem]:
        """The archive's clusters of unknown faces, and its suggested names, the most faces first."""
        return self._get_catalog_people().list_review_items(kind, after, limit)

    @endpoint("POST", "/jobs/{job}/discover", Permission.CURATE, "discover", status_code=202)
    def discover(self, job_id: str) -> JobStatus:
        """Start clustering the job's unknown faces on a worker. `groups` has them once that job ends."""
        discovery_id = get_discovery_job_id(self._jobs.get_job(job_id).id)
        if (previous := self._jobs.find_job(discovery_id)) and previous.ended:
            self._jobs.delete_job(discovery_id)
        model = self._gallery.get_or_create_active_name()
        self._jobs.create_job(
            DiscoveryJob(id=discovery_id, state=JobState.PROCESSING, source_job_id=job_id, model=model)
        )
        return self._job_service.status(discovery_id)

    @endpoint(
        "GET",
        "/jobs/{job}/groups",
        Permission.READ,
        "groups",
        sort_key=lambda group: (-len(group.faces), group.faces[0]),
    )
    def groups(self, job_id: str) -> list[FaceGroup]:
        """The last clustering, largest cluster first, without the faces that have been named since."""
        stored = StoredClusters.from_store(self._store, get_clusters_key(self._jobs.get_job(job_id).id))
        if stored is None:
            raise NotFoundError(
                f"Job {job_id} has not been grouped; run `faceline people discover {job_id}`."
            )
        batches = self._jobs.get_index(job_id).batches
        unknown = {
            f"{index}.{key}" for index, counts in batches.items() for key in counts.unknown_faces.split()
        }
        clusters = ([f"{job_id}.{key}" for key in cluster if key in unknown] for cluster in stored.clusters)
        return [FaceGroup(faces=faces) for faces in sorted(clusters, key=len, reverse=True) if len(faces) > 1]

    @endpoint(
        "GET", "/jobs/{job}/near-misses", Permission.READ, "near_misses", get_cursor=lambda item: item.face.id
    )
    def near_misses(
        self, job_id: str, limit: Annotated[int, Field(ge=1, le=1000)] = 50, *, after: str | None = None
    ) -> list[FaceOccurrence]:
        """Unknown faces whose best match came close to the threshold. `after` is the last face id seen."""
        last = FaceId.parse(after) if after else None
        near_miss_filter = create_face_filter(lambda counts: counts.near_misses, lambda face: face.near_miss)
        page = self._result_service.scan_results(
            job_id, [near_miss_filter], last and last.file_position, limit + 1
        )
        return [
            FaceOccurrence(photo=photo, source=record.source, face=face)
            for photo, record in zip(page.photos, page.records, strict=True)
            for face in record.faces
            if face.near_miss and (last is None or FaceId.parse(face.id) > last)
        ][:limit]

    @endpoint(
        "POST", "/faces/name", Permission.CURATE, "name_faces", thread_pool="gallery", body_name="Naming"
    )
    def name(
        self,
        face_ids: Annotated[Sequence[str], Field(alias="faces", json_schema_extra={"minItems": 1})],
        person: str,
    ) -> EnrollmentReport:
        """Enroll these faces as a new or known person, and start rematching their jobs."""
        if not face_ids:
            raise InvalidInputError("Give at least one face to name.")
        report = self._get_labeler().label_faces(face_ids, "name", person, enroll=True)
        for job_id in {FaceId.parse(face_id).job_id for face_id in face_ids}:
            with suppress(ConflictError, NotFoundError):  # The name is saved, and the indexer spreads it.
                self._job_service.rematch(job_id)
        return report

    @endpoint("POST", "/faces/{face}/correct", Permission.CURATE, "correct_face", body_name="Correction")
    def correct(self, face_id: str, person: str | None) -> Face:
        """Say who a face is, or with None that it is nobody in the gallery."""
        self._get_labeler().label_faces([face_id], "unknown" if person is None else "name", person)
        return self._read_face(face_id)

    @endpoint("POST", "/faces/{face}/reject", Permission.CURATE, "reject_face", body_name="Rejection")
    def reject(self, face_id: str, person: str) -> Face:
        """Say who a face is not. It may still be named as someone else."""
        self._get_labeler().label_faces([face_id], "reject", person)
        return self._read_face(face_id)

    def _read_face(self, face_id: str) -> Face:
        parsed_id = FaceId.parse(face_id)
        for face in self._result_service.record(parsed_id.job_id, parsed_id.file_position).faces:
            if face.id == face_id:
                return face
        raise NotFoundError(f"Job {parsed_id.job_id} has no face {face_id}.")
