"""The table of gallery photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.storage.object_keys import get_gallery_crop_key, get_gallery_photo_key

STORED_NAMES = {
    "person_ids": "people",
    "photo_ids": "photos",
    "storage_person_ids": "owners",
    "face_locations": "places",
    "is_usable": "usable",
    "features": "features",
}


@dataclass(frozen=True)
class GalleryTable:
    """One row for each gallery photo."""

    person_ids: Ids
    photo_ids: Ids
    storage_person_ids: Ids
    """The id in the photo's object key, which differs from `person_ids` after a merge."""
    face_locations: Floats
    """(n, 3): the page number and the face's center, by which another recipe finds the face again."""
    is_usable: Array
    """False where this version's recipe cannot find the face."""
    features: Floats

    @classmethod
    def create_empty(cls) -> Self:
        ids, locations = np.empty(0, np.int64), np.empty((0, 3), np.float32)
        return cls(ids, ids, ids, locations, np.empty(0, bool), locations[:, :0])

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        if not (tables := [table for table in tables if len(table)]):
            return cls.create_empty()
        return cls(**{name: np.concatenate([getattr(t, name) for t in tables]) for name in STORED_NAMES})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**{name: arrays[stored_name] for name, stored_name in STORED_NAMES.items()})

    def to_arrays(self) -> Arrays:
        return {stored_name: getattr(self, name) for name, stored_name in STORED_NAMES.items()}

    def __len__(self) -> int:
        return len(self.person_ids)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(**{name: getattr(self, name)[rows] for name in STORED_NAMES})

    def sort_unique(self) -> Self:
        """Sort by person and photo and drop duplicates, so that equal galleries give equal artifacts."""
        keys = np.stack([self.person_ids, self.photo_ids], axis=1)
        return self[np.unique(keys, axis=0, return_index=True)[1]]

    def iterate_photo_keys(self) -> Iterator[str]:
        return map(get_gallery_photo_key, self.storage_person_ids.tolist(), self.photo_ids.tolist())

    def list_crop_keys(self, crop_format: str) -> list[str]:
        ids = zip(self.storage_person_ids, self.photo_ids, strict=True)
        return [get_gallery_crop_key(person_id, photo_id, crop_format) for person_id, photo_id in ids]
