"""The public data types. A model's `title`, or else its class name, is its public OpenAPI name."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from faceline.base_model import DeferredModel
from faceline.fpir import MAX_FPIR, MIN_FPIR

Point = tuple[float, float]
Fpir = Annotated[float, Field(json_schema_extra={"minimum": MIN_FPIR, "maximum": MAX_FPIR})]
"""A false positive identification rate. The service checks the range, so both transports give one error."""
T = TypeVar("T")


class Page(DeferredModel, Generic[T]):
    items: list[T]
    next: str | None
    """The cursor to pass as `after`; null on the last page."""


class Status(StrEnum):
    DONE = "done"
    NO_FACE = "no_face"
    """Every extraction attempt rejected the photo."""
    SKIPPED = "skipped"
    """Not an image."""
    FAILED = "failed"
    """`error` says why."""


class Match(DeferredModel):
    person: str
    person_id: str
    score: float
    """From 0 to 1; rises with certainty and compares across photos."""
    distance: float
    mu: float
    """Where the face falls on the feature line: 0 at the first photo of `between`, 1 at the second."""
    between: tuple[str, str]


class Face(DeferredModel):
    """Coordinates are pixels of the full-size page after its EXIF orientation."""

    id: str
    box: tuple[float, float, float, float]
    """x, y, width, height."""
    eyes: tuple[Point, Point]
    mouth: Point
    page: int
    quality: float
    person: str | None = None
    person_id: str | None = None
    corrected: bool = False
    """A user labeled `person`, and no rematch will change it."""
    near_miss: bool = False
    """Unnamed, but the best match is close enough to need review."""
    matches: list[Match] = []
    """The best people first, also when `person` is null."""


class Record(DeferredModel):
    source: str
    status: Status
    error: str | None = None
    width: int | None = None
    height: int | None = None
    orientation: int | None = None
    """The EXIF orientation, 1 to 8, that was applied to make the first page upright."""
    attempts: int = 0
    """The number of extraction attempts."""
    model: str
    faces: list[Face] = []
    ref: str | None = None
    """The producer's own reference, echoed."""


State = Literal["queued", "running", "waiting", "done", "cancelled"]


class Counts(DeferredModel):
    total: int
    """Files accepted so far."""
    pending: int
    done: int
    no_face: int
    skipped: int
    failed: int
    superseded: int
    faces: int
    named: int
    near_misses: int
    retries: int


class JobStatus(DeferredModel):
    id: str
    kind: str
    title: str
    state: State
    counts: Counts
    expected_wrong: float
    """How many of the names given are expected to be wrong."""
    rate: float | None
    """Files per second."""
    seconds_left: float | None
    waiting_for: list[str]
    advice: list[str]
    error: str | None
    model: str | None
    strangers: float
    created: datetime
    ended: datetime | None
    owner: str | None = None
    """The id of the key that submitted the job."""


class ResultsPage(DeferredModel):
    records: list[Record]
    photos: list[str]
    """Each record's photo id within its job."""
    next: str
    """The cursor to pass as `after`."""
    complete: bool
    """The job has ended, and no record follows."""


class GalleryPhotoInfo(DeferredModel):
    id: str
    source: str
    usable: bool
    """False if the active version's recipe cannot find the face."""


class PersonInfo(DeferredModel):
    id: str
    name: str
    external_id: str | None
    photos: list[GalleryPhotoInfo]
    event_id: int | None = None
    """In the response to a change: the event to undo."""


class FileIssue(DeferredModel, title="Remark"):
    source: str
    reason: str


class EnrollmentReport(DeferredModel, title="Enrolment"):
    model: str
    people: int
    """How many people gained a photo."""
    enrolled: int
    unchanged: int
    """Photos that were enrolled already."""
    refused: list[FileIssue]
    event_id: int | None = None
    """The event to undo; None if nothing changed."""
    flagged: list[FileIssue]
    """Enrolled, but similar to another person in the gallery."""


class ModelInfo(DeferredModel):
    name: str
    active: bool
    created: datetime
    note: str
    recipe: str
    fitted: bool
    """The feature space was fitted on the gallery."""
    shards: int
    people: int
    photos: int
    held_out_accuracy: float | None
    threshold: float
    """At the default false positive identification rate."""
    lowest_supported_rate: float


class ComparedFace(DeferredModel):
    number: int
    """From 1, largest first."""
    face_count: int
    """The number of identifiable faces in the photo."""
    page: int
    box: tuple[float, float, float, float]


class VerificationResult(DeferredModel, title="Verdict"):
    same: bool
    score: float
    threshold: float
    model: str
    first_face: ComparedFace
    second_face: ComparedFace


class FaceGroup(DeferredModel):
    faces: list[str]
    """Face ids, the most typical first."""


class FaceOccurrence(DeferredModel, title="Sighting"):
    """A face, with the photo it is in."""

    photo: str
    source: str
    face: Face
