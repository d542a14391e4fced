"""Erasing a person's faces, named or not, from every result and from the catalog."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import select

from faceline.arrays import Arrays
from faceline.catalog import tables
from faceline.catalog.blocklist import Blocklist
from faceline.catalog.database import Database
from faceline.catalog.events import Event
from faceline.catalog.previews import delete_previews
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import ErasureReceipt
from faceline.errors import NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.face_ids import FaceId
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import EnrollmentJob, TrainingJob, get_upload_lock_name
from faceline.pipeline.features import compute_crop_features
from faceline.retry import retry_on_outage
from faceline.services.erasure import ErasureService, MislabeledPhoto
from faceline.services.indexer import Indexer, count_rows
from faceline.services.person_faces import PersonFaceFinder
from faceline.services.retired_photos import RetiredPhotoFinder, list_labeled_photos
from faceline.storage import array_codec, object_keys
from faceline.storage.documents import Document
from faceline.storage.object_store import ObjectStore
from faceline.storage.redis_client import RedisClient

PLANS_PREFIX = "gallery/erasing/"
REMAINING_NOTES = (
    "The photos themselves ({photo_count:,}), at their sources and among the uploads of their jobs. "
    "`faceline photos delete` removes Faceline's copies.",
    "The boxes of the erased faces, and the person's former id in the event log, with no name or embedding.",
    "Faces that are too unclear to match the person, or that are named as someone else.",
    "Backups, exports, sidecars and webhook deliveries from before the erasure.",
)
BLOCK_NOTE = "The person's embeddings, without name or photo, to drop their faces from later photos."


class ErasurePlan(Document):
    """What was found before anything was erased. It is stored, so that a repetition finds as much."""

    face_ids: list[str]
    photo_keys: list[int]
    receipt: ErasureReceipt
    mislabeled: list[MislabeledPhoto] = []


@dataclass
class PersonEraser:
    _store: ObjectStore
    _redis: RedisClient
    _catalog: CatalogRepository
    _jobs: JobRepository
    _results: ResultRepository
    _gallery: GalleryRepository
    _people: PeopleRepository
    _blocklist: Blocklist
    _finder: PersonFaceFinder
    _retired_photos: RetiredPhotoFinder
    _erasure: ErasureService
    _indexer: Indexer

    def erase_person(self, person: str, *, dry_run: bool, block_future: bool) -> ErasureReceipt:
        registry = self._people.get_registry()
        person_id = registry.find_person_id(person)
        person_ids, plan_key = registry.get_all_ids(person_id), f"{PLANS_PREFIX}{person_id}"
        with self._catalog.open_any_database() as database:
            if person_id in self._people.get_tombstones().erased and (
                data := self._store.get_object(plan_key)
            ):
                plan, features = (
                    ErasurePlan.from_json(array_codec.read_header(data)),
                    array_codec.read_arrays(data),
                )
            else:
                # Until the gallery is current, a face whose label was undone still matches that person.
                self._indexer.run_until(
                    database,
                    lambda backlog: (
                        backlog.is_indexed and backlog.is_gallery_current and not backlog.unchecked
                    ),
                )
                plan, features = self._create_plan(database, person_ids)
            receipt = plan.receipt.model_copy(
                update={"dry_run": dry_run, "blocked": block_future and bool(features)}
            )
            if receipt.blocked:
                receipt.remaining = [*receipt.remaining, BLOCK_NOTE]
            if dry_run:
                return receipt
            self._store.put_object(plan_key, array_codec.serialize_arrays(features, plan.to_json()))
            self._erase_planned(database, person_ids, plan, features, receipt.blocked)
            self._catalog.append_event(Event(action="erase", people=[person_id], count=len(plan.face_ids)))
            self._store.delete_objects([plan_key])
            self._erasure.finish_erasure(person_ids)
            retry_on_outage(lambda: self._indexer.purge_erased(database, force=True))
            self._indexer.wake_indexers()
        return receipt

    def _create_plan(self, database: Database, person_ids: set[int]) -> tuple[ErasurePlan, Arrays]:
        features, photo_count, version_count = self._finder.collect_gallery_features(person_ids)
        faces, features = self._finder.find_faces(database, person_ids, features)
        with database.read() as connection:
            label_count = count_rows(connection, tables.labels.c.person_id.in_(person_ids))
        named_count = sum(face.face.person_id in person_ids for _, face in faces)
        photo_keys = sorted({file.photo_key for file, _ in faces})
        receipt = ErasureReceipt(
            dry_run=True,
            gallery_photos=photo_count,
            model_versions=version_count,
            named_faces=named_count,
            unnamed_faces=len(faces) - named_count,
            labels=label_count,
            photos=len(photo_keys),
            blocked=False,
            remaining=[note.format(photo_count=len(photo_keys)) for note in REMAINING_NOTES],
        )
        face_ids = [file.get_face_id(face.face_index) for file, face in faces if not face.is_drawn]
        mislabeled = list_labeled_photos(faces, self._people.get_registry(), person_ids)
        mislabeled += self._retired_photos.find_photos(database, person_ids, features)
        plan = ErasurePlan(face_ids=face_ids, photo_keys=photo_keys, receipt=receipt, mislabeled=mislabeled)
        return plan, features

    def _erase_planned(
        self,
        database: Database,
        person_ids: set[int],
        plan: ErasurePlan,
        features: Arrays,
        block_future: bool,
    ) -> None:
        crops = self._finder.read_gallery_crops(person_ids) if block_future else []

        def add_block() -> None:
            """A feature space that was fitted on the person has just been replaced."""
            space, blocked = self._gallery.get_active_version().feature_space_digest, dict(features)
            if space not in blocked and crops:
                recipe = self._gallery.models.get_recipe(space)
                blocked[space] = np.array([*compute_crop_features(recipe, crops)], np.float32)
            self._blocklist.add_entry(blocked)

        self._erasure.start_erasure(person_ids)
        self._erase_faces(plan.face_ids, person_ids)
        self._erasure.erase_from_gallery(person_ids, add_block if block_future else None, plan.mislabeled)
        # Indexing a result removes erased people from it. The second pass finds faces that arrived meanwhile.
        self._indexer.run_until(database, lambda backlog: backlog.is_indexed)
        late_faces, _ = self._finder.find_faces(database, person_ids, features)
        if face_ids := [file.get_face_id(face.face_index) for file, face in late_faces if not face.is_drawn]:
            self._erase_faces(face_ids, person_ids)
            self._indexer.run_until(database, lambda backlog: backlog.is_indexed)
        self._delete_job_data(database)
        self._store.delete_prefix(object_keys.DISPOSABLE_PREFIX)
        delete_previews(self._store, set(plan.photo_keys))

    def _erase_faces(self, face_ids: Iterable[str], person_ids: set[int]) -> None:
        faces: dict[str, dict[int, list[FaceId]]] = defaultdict(lambda: defaultdict(list))
        for face in map(FaceId.parse, face_ids):
            faces[face.job_id][face.batch_index].append(face)

        def erase_faces(job_id: str, batch_index: int, result: BatchResult) -> bool:
            for face in faces[job_id][batch_index]:
                with suppress(NotFoundError):  # It is erased already.
                    face.get_face(result)[1].erase_face()
            result.erase_people(person_ids)
            return True

        for job_id, batches in faces.items():
            with suppress(NotFoundError):  # The job was deleted.
                self._results.update_results(job_id, batches, partial(erase_faces, job_id))

    def _delete_job_data(self, database: Database) -> None:
        """Abandoned enrollments and cancelled trainings hold crops that nobody has named."""
        with database.read() as connection:
            job_ids = connection.scalars(select(tables.jobs.c.id).where(~tables.jobs.c.has_photos)).all()
        for job in map(self._jobs.find_job, job_ids):
            if isinstance(job, EnrollmentJob) and not self._redis.is_locked(get_upload_lock_name(job.id)):
                self._jobs.delete_job(job.id)
            elif isinstance(job, TrainingJob) and job.ended:
                self._store.delete_prefix(object_keys.get_job_prefix(job.id))
