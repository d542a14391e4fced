"""The result for one page of one file, both between stages and in the store. Aliases are the stored keys.

People and gallery photos appear as opaque ids. Records, with names, are built when results are read.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from faceline.arrays import Arrays, Floats
from faceline.base_model import DeferredModel
from faceline.media.identity import compute_photo_id
from faceline.media.metadata.dates import read_taken_at
from faceline.media.picture_id import compute_picture_id
from faceline.schemas import Point, Status


class MatchCandidate(NamedTuple):
    """A person's nearest feature line. It is stored as a JSON array, in this order."""

    person_id: int
    score: float
    distance: float
    mu: float
    first_photo_id: int
    second_photo_id: int


class StoredFace(DeferredModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)

    box: tuple[float, float, float, float]
    landmarks: tuple[Point, Point, Point] = Field(alias="points")
    quality: float
    is_identifiable: bool = Field(alias="nameable")

    person_id: int | None = Field(default=None, alias="person")
    error_probability: float = Field(default=0, alias="risk")
    """The face's term in `expected_wrong`; an unnamed face may have one too."""
    is_confident: bool = Field(default=False, alias="confident")
    """The best match is far past the threshold and ahead of the runner-up, so the name is not in doubt."""
    matches: list[MatchCandidate] = Field(default_factory=list, alias="lines")
    near_miss: bool = False
    corrected: bool = False
    """A user set `person_id`."""
    rejected_ids: tuple[int, ...] = Field(default=(), alias="rejected")
    """People that a user said this is not."""
    ignored: bool | None = None
    """True if a user keeps the face out of review and clustering."""

    features: Floats | None = Field(default=None, exclude=True, repr=False)
    crop: bytes = Field(default=b"", exclude=True, repr=False)
    """The aligned face, as JPEG. Empty once the person is erased."""

    @property
    def is_unknown(self) -> bool:
        return self.is_identifiable and self.person_id is None and not self.ignored

    def set_manual_label(self, person_id: int | None) -> None:
        self.person_id, self.corrected, self.error_probability, self.near_miss = person_id, True, 0, False

    def reject_people(self, person_ids: Set[int]) -> None:
        self.rejected_ids = tuple(sorted({*self.rejected_ids, *person_ids}))
        self.near_miss = self.near_miss and self.matches[0].person_id not in person_ids
        if self.person_id in person_ids:
            self.person_id, self.corrected, self.error_probability = None, False, 0

    def resolve_merged_ids(self, resolve_id: Callable[[int], int]) -> None:
        """The former ids stay rejected too, for model versions from before the merge."""
        self.person_id = self.person_id and resolve_id(self.person_id)
        self.rejected_ids = tuple(sorted({*self.rejected_ids, *map(resolve_id, self.rejected_ids)}))

    def erase_face(self) -> None:
        """Remove all but the face's location."""
        self.person_id, self.error_probability, self.matches, self.near_miss = None, 0, [], False
        self.is_identifiable, self.crop = False, b""
        self.features = None if self.features is None else np.zeros_like(self.features)

    def erase_people(self, person_ids: Set[int]) -> bool:
        """Remove all data of `person_ids`, and return whether there was any."""
        before = (self.person_id, len(self.matches), len(self.rejected_ids))
        if self.person_id in person_ids:
            self.erase_face()
        if self.matches and self.matches[0].person_id in person_ids:
            self.near_miss = False
        self.matches = [match for match in self.matches if match.person_id not in person_ids]
        self.rejected_ids = tuple(id_ for id_ in self.rejected_ids if id_ not in person_ids)
        return before != (self.person_id, len(self.matches), len(self.rejected_ids))


class PageResult(DeferredModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)

    file_index: int = Field(alias="entry")
    """The file's index in its batch."""
    page_number: int = Field(default=1, alias="page")
    source: str = ""
    ref: str | None = None
    status: Status | None = None
    """None while the page is pending."""
    error: str | None = None
    size: tuple[int, int] | None = None
    orientation: int = 1
    attempt_count: int = Field(default=0, alias="attempts")
    faces: list[StoredFace] = Field(default_factory=list)
    superseded: bool = False
    """The photo was deleted, or its inbox object was replaced and a later batch has its record."""
    photo_id: str | None = None
    """The SHA-256 of the file. This field and the next two are read from a file's first page."""
    picture_id: str | None = None
    """Equal for files that differ only in their metadata."""
    taken_at: datetime | None = None
    model: str | None = None
    """The version that scored this page, if it is not its batch's."""

    arrays: Arrays = Field(default_factory=dict, exclude=True, repr=False)
    """The previous stage's output."""

    def set_identity(self, data: bytes, photo_id: str | None = None) -> None:
        self.photo_id = photo_id or compute_photo_id(data)
        self.picture_id, self.taken_at = compute_picture_id(data), read_taken_at(data)

    def get_face_location(self, face: StoredFace) -> tuple[float, float, float]:
        """The page number and the face's center, by which another recipe can find the face again."""
        x, y = np.mean(face.landmarks, axis=0)
        return self.page_number, x, y


def collect_faces(pages: Iterable[PageResult]) -> list[StoredFace]:
    return [face for page in pages for face in page.faces]


def collect_page_faces(pages: Iterable[PageResult]) -> list[tuple[PageResult, StoredFace]]:
    """For one file's pages, the list index is the face index in a face id."""
    return [(page, face) for page in pages for face in page.faces]


def stack_features(faces: Sequence[StoredFace]) -> Floats:
    return np.array([face.features for face in faces], np.float32)


def group_by_file(pages: Iterable[PageResult]) -> list[list[PageResult]]:
    ordered = sorted(pages, key=lambda page: (page.file_index, page.page_number))
    return [list(file_pages) for _, file_pages in groupby(ordered, lambda page: page.file_index)]


def get_file_status(pages: list[PageResult]) -> Status:
    statuses = [page.status for page in pages]
    precedence = (Status.FAILED, Status.DONE, Status.NO_FACE, Status.SKIPPED)
    return next(status for status in precedence if status in statuses)
