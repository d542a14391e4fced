"""The id of a face: where its job's results hold it."""

import re
from typing import NamedTuple, Self

from faceline.errors import NotFoundError
from faceline.jobs.payloads import BatchResult
from faceline.jobs.types import JOB_ID_PATTERN
from faceline.pipeline.page_results import PageResult, StoredFace, collect_page_faces

FILE_POSITION_PATTERN = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")
"""A batch index and a file index: a cursor, and a photo's id within its job."""
FACE_ID_PATTERN = re.compile(rf"({JOB_ID_PATTERN.pattern})\.{FILE_POSITION_PATTERN.pattern}\.([0-9]{{1,9}})")


class FaceId(NamedTuple):
    job_id: str
    batch_index: int
    file_index: int
    face_index: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := FACE_ID_PATTERN.fullmatch(text)):
            raise NotFoundError(f"There is no face {text!r}.")
        return cls(match[1], int(match[2]), int(match[3]), int(match[4]))

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @property
    def file_position(self) -> str:
        return f"{self.batch_index}.{self.file_index}"

    def get_face(self, result: BatchResult | None) -> tuple[PageResult, StoredFace]:
        pages = result.pages if result else []
        faces = collect_page_faces(page for page in pages if page.file_index == self.file_index)
        if self.face_index >= len(faces) or not faces[self.face_index][1].crop:
            raise NotFoundError(f"There is no face {self}.")
        return faces[self.face_index]
