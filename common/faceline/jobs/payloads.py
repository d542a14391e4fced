"""A batch's pages as one object: the input of a stage, or the batch's result."""

from collections import Counter
from collections.abc import Set
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field

from faceline.jobs.counts import BatchCounts
from faceline.pipeline.page_results import (
    PageResult,
    collect_faces,
    get_file_status,
    group_by_file,
    stack_features,
)
from faceline.storage import array_codec
from faceline.storage.documents import Document


class PagesDocument(Document):
    pages: list[PageResult] = Field(alias="outcomes")

    def serialize(self) -> bytes:
        groups = {str(index): page.arrays for index, page in enumerate(self.pages)}
        if faces := collect_faces(self.pages):
            groups["faces"] = {
                "features": stack_features(faces),
                "crops": np.frombuffer(b"".join(face.crop for face in faces), np.uint8),
                "bounds": np.cumsum([0, *(len(face.crop) for face in faces)]),
            }
        return array_codec.serialize_arrays(array_codec.flatten_groups(groups), self.to_json())

    @classmethod
    def deserialize_header(cls, data: bytes) -> Self:
        """The pages without their arrays, features and crops. It must not be written back."""
        return cls.from_json(array_codec.read_header(data))

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        document = cls.deserialize_header(data)
        groups = array_codec.unflatten_groups(array_codec.read_arrays(data))
        with array_codec.raise_on_corruption():
            if faces := collect_faces(document.pages):
                arrays = groups.pop("faces")
                spans = pairwise(arrays["bounds"].tolist())
                for face, features, (start, end) in zip(faces, arrays["features"], spans, strict=True):
                    face.features, face.crop = features, arrays["crops"][start:end].tobytes()
            for index, arrays in groups.items():
                document.pages[int(index)].arrays = arrays
        return document


class StagePayload(PagesDocument):
    deferred_pages: list[PageResult] = []
    reused_space_digest: str = ""
    """The feature space of the faces that `segment` copied from earlier analyses."""


class BatchResult(PagesDocument):
    model: str
    feature_space_digest: str = Field(alias="space")
    crop_format: str = Field(alias="views")
    """Recipes with the same crop format can recompute features from the crops."""
    recipe_digest: str | None = None
    """The unfitted recipe that detected the faces, which recomputing their features does not change."""
    generation: int = 0
    revision: int = 0
    """The number of rewrites: rematches, retries, corrections and erasures."""

    def list_files(self) -> list[list[PageResult]]:
        """The pages of each file that is not superseded."""
        return [pages for pages in group_by_file(self.pages) if not pages[0].superseded]

    def erase_people(self, person_ids: Set[int]) -> bool:
        return (
            bool(person_ids) and sum(face.erase_people(person_ids) for face in collect_faces(self.pages)) > 0
        )

    def compute_counts(self) -> BatchCounts:
        files = self.list_files()
        faces = {
            f"{pages[0].file_index}.{face_index}": face
            for pages in files
            for face_index, face in enumerate(collect_faces(pages))
        }
        named_faces = [face for face in faces.values() if face.person_id is not None]
        person_ids = [face.person_id for face in faces.values() if face.person_id is not None]
        return BatchCounts(
            **Counter(get_file_status(pages).value for pages in files),
            superseded=len({page.file_index for page in self.pages}) - len(files),
            faces=len(faces),
            named=len(person_ids),
            near_misses=sum(face.near_miss for face in faces.values()),
            retries=sum(max(page.attempt_count - 1, 0) for pages in files for page in pages),
            expected_wrong=sum(face.error_probability for face in faces.values()),
            confident=sum(face.is_confident or face.corrected for face in named_faces),
            generation=self.generation,
            revision=self.revision,
            person_ids=sorted(set(person_ids)),
            unknown_faces=" ".join(key for key, face in faces.items() if face.is_unknown),
        )
