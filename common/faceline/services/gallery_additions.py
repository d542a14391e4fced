"""Adding faces that a job has found to the gallery."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from faceline.catalog.events import Event, EventLog
from faceline.coordination.messages import ALL_SHARDS
from faceline.errors import ConflictError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.feature_space import recompute_features
from faceline.gallery.model_cache import Model
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import PersonRegistry
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.table import GalleryTable
from faceline.jobs.face_ids import FaceId
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.recognition.enrollment import find_lookalikes
from faceline.recognition.matcher import NO_MATCH
from faceline.retry import retry_on_outage
from faceline.schemas import EnrollmentReport, FileIssue
from faceline.services.erasure import ErasureService
from faceline.storage.object_keys import get_gallery_crop_key, get_gallery_photo_key
from faceline.storage.object_store import ObjectStore


@dataclass(frozen=True)
class SelectedFace:
    face_id: FaceId
    person_id: int
    photo_id: int
    source: str
    result: BatchResult | None = field(default=None, compare=False)
    """If set, `face_id` is read from it, and not from the job's stored result."""


PhotoReader = Callable[[SelectedFace], bytes | None]


def compute_gallery_photo_id(data: bytes) -> int:
    """A content hash, so that the same photo is never enrolled twice."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1


@dataclass
class GalleryAdditionService:
    _store: ObjectStore
    _jobs: JobRepository
    _results: ResultRepository
    _input_files: InputFileRepository
    _gallery: GalleryRepository
    _people: PeopleRepository
    _events: EventLog
    _erasure: ErasureService

    def add_faces_to_gallery(
        self, faces: list[SelectedFace], *, keep_photos: bool = True, read_photo: PhotoReader | None = None
    ) -> EnrollmentReport:
        """Store the faces' photos, then publish one version with all of them.

        Faces that come from labels have a `read_photo`, and their label's event. Others get an event here.
        """
        with self._erasure.reapply_concurrent_erasures():
            model = self._gallery.get_active_model()
            before, digest = (
                GalleryEditor(self._gallery.models, model.version),
                model.version.feature_space_digest,
            )
            distinct = {(face.person_id, face.photo_id): face for face in reversed(faces)}.values()
            new_faces = [
                f for f in distinct if f.photo_id not in before.get_person_rows(f.person_id).photo_ids
            ]
            new_faces.sort(key=lambda face: face.face_id)
            rows = self._store_faces(model, new_faces, keep_photos, read_photo)

            def record_sources(registry: PersonRegistry) -> None:
                sources: dict[int, dict[int, str]] = defaultdict(dict)
                for face in new_faces:
                    sources[registry.resolve_id(face.person_id)][face.photo_id] = face.source
                for id_ in sources.keys() & registry.people.keys():
                    registry.update_person(id_, photos={**registry.people[id_].photos, **sources[id_]})

            def add_rows(editor: GalleryEditor) -> None:
                person_ids = map(self._people.get_registry().resolve_id, rows.person_ids.tolist())
                added = replace(rows, person_ids=np.array([*person_ids], np.int64))
                if editor.version.feature_space_digest != digest:
                    _require_crop_format(model.version.crop_format, editor.version.crop_format)
                    added = recompute_features(self._store, added, editor.recipe, editor.version.crop_format)
                editor.add_rows(added)

            if new_faces:
                self._people.update_registry(record_sources)
            note = f"enrolled {len(new_faces)} photo{'s' * (len(new_faces) != 1)}"
            editor = self._gallery.publish_change(note, add_rows)
        event_id = None
        if new_faces and not read_photo:
            photos = [(face.person_id, face.photo_id) for face in new_faces]
            people = sorted({person_id for person_id, _ in photos})
            event = Event(action="enroll", people=people, gallery_photos=photos, count=len(photos))
            event_id = retry_on_outage(lambda: self._events.append_event(event))
        is_comparable = editor.is_changed and editor.version.feature_space_digest == digest
        return EnrollmentReport(
            model=editor.version.name,
            people=len({face.person_id for face in new_faces}),
            enrolled=len(new_faces),
            unchanged=len(faces) - len(new_faces),
            event_id=event_id,
            refused=[],
            flagged=self._flag_lookalikes(editor, rows, new_faces) if is_comparable else [],
        )

    def _store_faces(
        self, model: Model, faces: list[SelectedFace], keep_photos: bool, read_photo: PhotoReader | None
    ) -> GalleryTable:
        locations, features = [], []
        for _, run in groupby(faces, lambda face: (face.face_id[:2], id(face.result))):
            group = list(run)
            job_id, batch_index = group[0].face_id.job_id, group[0].face_id.batch_index
            result = group[0].result or self._results.read_result(job_id, batch_index)
            stored = {face: face.face_id.get_face(result) for face in group}
            assert result
            _require_crop_format(result.crop_format, model.version.crop_format)
            model.recompute_features([face for _, face in stored.values()], result.feature_space_digest)
            locations += [page.get_face_location(face) for page, face in stored.values()]
            features += [np.array(face.features) for _, face in stored.values()]  # Copies release the batch.
            if keep_photos:
                if read_photo:
                    for selected in stored:
                        if data := read_photo(selected):
                            self._store.put_object(
                                get_gallery_photo_key(selected.person_id, selected.photo_id), data
                            )
                else:
                    self._copy_photos(job_id, batch_index, list(stored))
                self._store.put_objects(
                    (
                        get_gallery_crop_key(selected.person_id, selected.photo_id, result.crop_format),
                        face.crop,
                    )
                    for selected, (_, face) in stored.items()
                )
        person_ids = np.array([face.person_id for face in faces], np.int64)
        return GalleryTable(
            person_ids=person_ids,
            photo_ids=np.array([face.photo_id for face in faces], np.int64),
            storage_person_ids=person_ids,
            face_locations=np.array(locations, np.float32),
            is_usable=np.ones(len(faces), bool),
            features=np.array(features, np.float32),
        )

    def _copy_photos(self, job_id: str, batch_index: int, faces: list[SelectedFace]) -> None:
        manifest = self._jobs.find_manifest(job_id, batch_index)
        assert manifest
        entries = {face.face_id.file_index: manifest.entries[face.face_id.file_index] for face in faces}
        files = self._input_files.prefetch_files(job_id, batch_index, entries)
        for index in entries.keys() - files.keys():
            files[index] = self._input_files.read_input_file(job_id, batch_index, entries[index])
        self._store.put_objects(
            (get_gallery_photo_key(face.person_id, face.photo_id), files[face.face_id.file_index])
            for face in faces
        )

    def _flag_lookalikes(
        self, editor: GalleryEditor, rows: GalleryTable, faces: list[SelectedFace]
    ) -> list[FileIssue]:
        model = self._gallery.models.get_model(editor.version.name)
        shards = model.get_shards(ALL_SHARDS)  # They stay loaded, for the next enrollment too.
        ids = find_lookalikes(model.recipe.matcher, shards, model.calibration, rows.person_ids, rows.features)
        people = self._people.get_registry().people
        return [
            FileIssue(source=face.source, reason=f"looks like {people[person_id].name}")
            for face, person_id in zip(faces, ids.tolist(), strict=True)
            if person_id != NO_MATCH and person_id in people
        ]


def _require_crop_format(actual: str, expected: str) -> None:
    if actual != expected:
        raise ConflictError(
            f"The faces have crop format {actual}; the active version needs {expected}: submit them again."
        )
