"""The public data types of the catalog."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, field_validator

from faceline.base_model import DeferredModel
from faceline.errors import InvalidInputError
from faceline.schemas import Face, FileIssue, Record

MAX_PAGE_SIZE = 1000
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]
Box = tuple[float, float, float, float]
"""x, y, width, height."""
EventAction = Literal[
    "label", "import", "enroll", "rename", "merge", "remove_photo", "activate", "erase", "delete",
    "sync", "undo", "search", "export", "configure",
    "export_job", "delete_job", "train", "prune", "create_key", "revoke_key", "delete_collection",
]  # fmt: skip


class PhotoFilter(DeferredModel):
    """Conditions that must all hold."""

    model_config = ConfigDict(populate_by_name=True, extra="forbid")

    person: list[str] = Field(default=[], max_length=32)
    """Names or ids of people who all appear in the photo."""
    from_date: date | None = Field(default=None, alias="from")
    to_date: date | None = Field(default=None, alias="to")
    """Inclusive. With either date, photos without `taken_at` are left out."""
    prefix: str | None = None
    """The start of any source path."""
    job: str | None = None
    unknown: bool = False
    """The photo has an identifiable face that is neither named nor ignored."""

    @field_validator("person", mode="before")
    @classmethod
    def _wrap_name(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


def create_filter(filters: PhotoFilter | None, fields: dict[str, Any]) -> PhotoFilter:
    try:
        return PhotoFilter(**(filters or PhotoFilter()).model_dump() | fields)
    except ValidationError as error:
        raise InvalidInputError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from None


class PersonRef(DeferredModel):
    id: str
    name: str


class CatalogFace(Face):
    label: Literal["user", "imported", "inferred"] | None = None
    """The origin of the label that sets `person`; None if recognition set it."""
    ignored: bool = False
    rejected: list[PersonRef] = []
    drawn: bool = False
    """The box comes from a label. The detector did not find this face, so it has no embedding."""


class PhotoRecord(Record):
    photo_id: str
    """The SHA-256 of the file, in hexadecimal."""
    sources: list[str]
    taken_at: datetime | None = None
    faces: list[CatalogFace] = []  # type: ignore[assignment]


class PhotoCount(DeferredModel):
    count: int


class DirectoryInfo(DeferredModel):
    prefix: str
    """Ends with a slash; a value for `PhotoFilter.prefix`."""
    name: str


class FaceInfo(DeferredModel):
    """A face without its photo's record."""

    id: str
    photo_id: str
    source: str
    page: int
    box: Box
    score: float | None
    """Of the best match."""
    label: Literal["user", "imported", "inferred"] | None


class SearchHit(DeferredModel):
    photo_id: str
    source: str
    face: CatalogFace
    score: float


class SearchResult(DeferredModel):
    boxes: list[Box]
    """The identifiable faces of the query photo, largest first."""
    face: int
    """The number of the face that was searched for, counted from 1."""
    hits: list[SearchHit]
    next: str | None = None
    """The `after` of the next page, to send with the same photo. Null on the last page."""


class PersonSummary(DeferredModel):
    id: str
    name: str
    photo_count: int
    face_count: int
    cover_face: str | None
    """The id of the face with the highest score."""


class MergeSuggestion(DeferredModel):
    person: PersonRef
    into: PersonRef
    score: float


class ReviewItem(DeferredModel):
    kind: Literal["cluster", "suggestion"]
    person: PersonRef | None
    """Who the faces of a suggestion resemble."""
    face_count: int
    faces: list[str]
    """Face ids, the most typical or most similar first."""


class LabelResult(DeferredModel):
    event_id: int | None
    """None if the request changed nothing."""
    person: PersonRef | None = None
    face_count: int


class ImportedLabel(DeferredModel):
    face: str
    name: str
    inferred: bool = False
    doubtful: bool = False
    """Offer the name in the review queue instead of applying it."""


class EventInfo(DeferredModel):
    id: int
    time: datetime
    key: str
    action: EventAction
    summary: str
    """One sentence, with people's current names."""
    people: list[PersonRef]
    photos: list[str]
    """The ids of the first 20 photos concerned."""
    count: int
    """The number of faces, photos or files concerned."""
    subject: str | None = None
    """The job, key or collection concerned."""
    undoes: int | None
    undoable: bool
    undone: bool


class DeletionReport(DeferredModel):
    event_id: int
    photo_count: int


class ExportReport(DeferredModel):
    exported: int = 0
    """Photos that the directory now holds, including those of an earlier export."""
    failed: list[FileIssue] = []


class ErasureReceipt(DeferredModel):
    dry_run: bool
    gallery_photos: int
    model_versions: int
    named_faces: int
    unnamed_faces: int
    labels: int
    photos: int
    """The number of photos that the faces are in."""
    blocked: bool
    remaining: list[str]
    """What erasure does not remove, one sentence each."""


class DroppedPerson(PersonRef):
    photos: list[str]
    """The sources of the gallery photos that would be dropped."""
    removed: bool
    """No gallery photo of the person would remain."""


class RollbackPreview(DeferredModel):
    version: str
    people: list[DroppedPerson]
    photo_count: int


class CatalogSettings(DeferredModel):
    strangers: float
    """The false match rate for the photos of every job that has the default rate."""


class CatalogStatus(DeferredModel):
    current: bool
    """Every stored result is indexed, and every name agrees with the active version and the labels."""
    photos: int
    model: str | None
    pending_files: int
    """Files of running jobs that have no result yet."""
    unindexed_batches: int
    unchecked_batches: int
    """Batches whose names have not been compared with the active version."""
    unwritten_batches: int
    """Batches whose job records do not show the current names yet."""
    total_batches: int
    unclustered_faces: int
    outdated_photos: int
    """Photos that another recipe analyzed; their names change only after `catalog reprocess`."""
    indexer_running: bool
    problems: list[str]
