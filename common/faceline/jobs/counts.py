"""Summaries of batch results, so that counting and filtering need not open the results."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field

from faceline.storage.documents import Document, StoredModel


class JobCounts(StoredModel):
    done: int = 0
    no_face: int = 0
    skipped: int = 0
    failed: int = 0
    superseded: int = 0
    """Inbox objects that were replaced, and no longer have a record."""
    faces: int = 0
    named: int = 0
    near_misses: int = 0
    retries: int = 0
    """Attempts after each page's first."""
    expected_wrong: float = 0
    """The sum of the faces' terms, before `estimate_wrong_names` bounds it."""
    confident: int = 0
    """Names that a user set or that are far past the threshold."""

    def estimate_wrong_names(self) -> float:
        """Rejected impostors predict the false matches, which cannot outnumber the names in doubt."""
        return max(min(self.expected_wrong, self.named - self.confident), 0)

    @property
    def file_count(self) -> int:
        return self.done + self.no_face + self.skipped + self.failed + self.superseded

    def add_counts(self, other: "JobCounts", sign: int = 1) -> Self:
        for name in JobCounts.model_fields:
            self.__dict__[name] += sign * other.__dict__[name]
        return self


class BatchCounts(JobCounts):
    generation: int = 0
    revision: int = 0
    person_ids: list[int] = Field(default=[], alias="people")
    unknown_faces: str = Field(default="", alias="unknown")
    """The identifiable faces without a name, as space-separated "file_index.face_index"."""


class JobIndex(Document):
    """A job's counts by batch index. It may lag behind the results, but is never ahead of them."""

    batches: dict[int, BatchCounts] = Field(default={}, alias="tallies")

    def merge_counts(self, batches: Mapping[int, BatchCounts]) -> Self:
        for index, counts in batches.items():
            if index not in self.batches or self.batches[index].revision < counts.revision:
                self.batches[index] = counts
        return self

    def sum_counts(self) -> JobCounts:
        total = JobCounts()
        for counts in self.batches.values():
            total.add_counts(counts)
        return total
