"""The fast path for exporting a finished job: from stored result headers straight to record structs.

It gives the same records as `RecordBuilder`, which it leaves the unusual batches to.
"""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from faceline.exports.rows import FaceStruct, MatchStruct, RecordStruct
from faceline.gallery.people import PeopleRepository
from faceline.jobs.payloads import BatchResult
from faceline.schemas import Point, Status
from faceline.services.records import REMOVED_PHOTO_SOURCE, RecordBuilder


class _StoredFace(Struct, gc=False):
    """The stored keys of `StoredFace` that a record shows."""

    box: tuple[float, float, float, float]
    points: tuple[Point, Point, Point]
    quality: float
    person: int | None = None
    lines: list[tuple[int, float, float, float, int, int]] = field(default_factory=list)
    near_miss: bool = False
    corrected: bool = False


class StoredPageStruct(Struct, gc=False):
    entry: int
    source: str
    status: Status
    page: int = 1
    ref: str | None = None
    error: str | None = None
    size: tuple[int | None, int | None] = (None, None)
    orientation: int = 1
    attempts: int = 0
    faces: list[_StoredFace] = field(default_factory=list)
    superseded: bool = False
    model: str | None = None
    photo_id: str | None = None
    taken_at: datetime | None = None


class _StoredResult(Struct):
    outcomes: list[StoredPageStruct]
    model: str
    format: int = 1


_DECODER = msgspec.json.Decoder(_StoredResult)


class BulkRecordBuilder(RecordBuilder):
    face_type = FaceStruct

    def __init__(self, people: PeopleRepository) -> None:
        super().__init__(people)
        self._people_by_id: dict[int | None, tuple[Any, ...]] = {}
        """The public id, name and photo lookup by stored id; empty for nobody and for the erased."""
        self.keeps_only_best_match = False
        """Tables have no column for the others."""

    def build_batch(self, header: bytes, face_id_prefix: str) -> list[RecordStruct]:
        try:
            result = _DECODER.decode(header)
            is_plain = result.format <= BatchResult.model_fields["format"].default
        except msgspec.DecodeError:
            is_plain = False
        if not is_plain or any(page.page != 1 for page in result.outcomes):
            full_result = BatchResult.from_json(header)
            records = (
                self.build_record(pages, full_result.model, f"{face_id_prefix}.{pages[0].file_index}")
                for pages in full_result.list_files()
            )
            return [msgspec.convert(record.model_dump(), RecordStruct) for record in records]
        return [
            RecordStruct(page.source, *self._list_page_fields(page, result.model, face_id_prefix))
            for page in sorted(result.outcomes, key=lambda page: page.entry)
            if not page.superseded
        ]

    def _list_page_fields(self, page: StoredPageStruct, model: str, face_id_prefix: str) -> tuple[Any, ...]:
        """Return the fields of a `RecordStruct` after its source, for a file of one page."""
        faces = [
            self._build_face_struct(f"{face_id_prefix}.{page.entry}.{index}", face)
            for index, face in enumerate(page.faces)
        ]
        (width, height), error = page.size, page.error or None
        return (
            page.status,
            error,
            width,
            height,
            page.orientation,
            page.attempts,
            page.model or model,
            faces,
            page.ref,
        )

    def _build_face_struct(self, face_id: str, face: _StoredFace) -> FaceStruct:
        people, matches = self._people_by_id, []
        for person_id, score, distance, mu, first, second in (
            () if face.person in self._erased_ids else face.lines
        ):
            if person := people.get(person_id) or self._load_person(person_id):
                public_id, name, get_source = person
                between = get_source(first, REMOVED_PHOTO_SOURCE), get_source(second, REMOVED_PHOTO_SOURCE)
                matches.append(MatchStruct(name, public_id, score, distance, mu, between))
                if self.keeps_only_best_match:
                    break
        if self.registry.merged and len({match.person_id for match in matches}) < len(matches):
            ids = [match.person_id for match in matches]
            matches = [match for index, match in enumerate(matches) if ids.index(match.person_id) == index]
        public_id, name, _ = people.get(face.person) or self._load_person(face.person) or (None, None, None)
        points, is_near_miss = face.points, face.near_miss and bool(matches)
        return self.face_type(
            face_id,
            face.box,
            points[:2],
            points[2],
            1,
            face.quality,
            name,
            public_id,
            face.corrected,
            is_near_miss,
            matches,
        )

    def _load_person(self, person_id: int | None) -> tuple[Any, ...]:
        public_id, person = self._resolve_person(person_id)
        self._people_by_id[person_id] = (public_id, person.name, person.photos.get) if person else ()
        return self._people_by_id[person_id]
