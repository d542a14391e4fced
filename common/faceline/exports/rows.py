"""The columns of tabular exports, and lightweight counterparts of the record schemas."""

from operator import attrgetter
from typing import Any

from msgspec import Struct

from faceline.schemas import Face, Point, Record, Status


class MatchStruct(Struct, gc=False):
    person: str
    person_id: str
    score: float
    distance: float
    mu: float
    between: tuple[str, str]


class FaceStruct(Struct, gc=False):
    id: str
    box: tuple[float, float, float, float]
    eyes: tuple[Point, Point]
    mouth: Point
    page: int
    quality: float
    person: str | None
    person_id: str | None
    corrected: bool
    near_miss: bool
    matches: list[MatchStruct]


class RecordStruct(Struct, gc=False):
    """Has the fields of `Record`, in their order, but is built and encoded several times faster."""

    source: str
    status: Status
    error: str | None
    width: int | None
    height: int | None
    orientation: int | None
    attempts: int
    model: str
    faces: list[FaceStruct]
    ref: str | None


AnyRecord = Record | RecordStruct

RECORD_COLUMNS = {
    "source": str,
    "status": str,
    "error": str,
    "width": int,
    "height": int,
    "attempts": int,
    "model": str,
    "ref": str,
}
FACE_COLUMNS = {
    **{"face_id": str, "page": int, "person": str, "person_id": str, "corrected": bool, "best_match": str},
    **dict.fromkeys(("score", "quality", "x", "y", "w", "h"), float),
    **dict.fromkeys(("eye1_x", "eye1_y", "eye2_x", "eye2_y", "mouth_x", "mouth_y"), float),
}
get_record_cells = attrgetter(*RECORD_COLUMNS)


def get_face_cells(face: Face | FaceStruct) -> tuple[Any, ...]:
    best_match = (face.matches[0].person, face.matches[0].score) if face.matches else (None, None)
    identity = (face.id, face.page, face.person, face.person_id, face.corrected)
    return (*identity, *best_match, face.quality, *face.box, *face.eyes[0], *face.eyes[1], *face.mouth)
