"""Reading and changing the gallery of one model version."""

from dataclasses import replace
from typing import Self, TypeVar

import numpy as np

from faceline.arrays import Arrays, Ids
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.model_cache import ModelCache
from faceline.gallery.table import GalleryTable
from faceline.gallery.versions import MAX_SHARD_COUNT, ModelManifest
from faceline.recipes.base import Recipe
from faceline.recognition.calibration import Calibration

MAX_MEAN_SHARD_PHOTOS = 2048
"""A change rewrites a whole shard, so a gallery that outgrows this doubles its shard count."""
PersonIds = TypeVar("PersonIds", int, Ids)


class GalleryEditor:
    """Only the shards that are accessed are read, and only those that change are rewritten."""

    def __init__(self, models: ModelCache, version: ModelManifest) -> None:
        self._models, self.version = models, version.model_copy(deep=True)
        self.is_changed = False
        self._tables: dict[int, GalleryTable] = {}
        self._dirty_shards: set[int] = set()

    @classmethod
    def create_empty(cls, models: ModelCache, version: ModelManifest, shard_count: int) -> Self:
        editor = cls(models, version)
        editor.version.shard_digests, editor.version.table_digests = [""] * shard_count, [""] * shard_count
        editor.version.person_count = editor.version.photo_count = 0
        editor.version.calibration_digest = ""  # The feature space may be new, so nothing can be reused.
        editor._tables = dict.fromkeys(range(shard_count), GalleryTable.create_empty())
        editor._dirty_shards, editor.is_changed = set(range(shard_count)), True
        return editor

    @property
    def recipe(self) -> Recipe:
        return self._models.get_recipe(self.version.feature_space_digest)

    def get_shard_index(self, person_ids: PersonIds) -> PersonIds:
        return person_ids % len(self.version.shard_digests)

    def get_person_rows(self, person_id: int) -> GalleryTable:
        table = self._get_table(self.get_shard_index(person_id))
        return table[slice(*np.searchsorted(table.person_ids, [person_id, person_id + 1]))]

    def get_all_rows(self) -> GalleryTable:
        return GalleryTable.concatenate([*map(self._get_table, range(len(self.version.shard_digests)))])

    def get_metadata_rows(self) -> GalleryTable:
        """All rows, without the features, which are nearly all of a table's size."""
        tables = map(self._get_table, range(len(self.version.shard_digests)))
        return GalleryTable.concatenate([replace(table, features=table.features[:, :0]) for table in tables])

    def add_rows(self, rows: GalleryTable) -> None:
        shard_indices = self.get_shard_index(rows.person_ids)
        for index in np.unique(shard_indices).tolist():
            table = GalleryTable.concatenate([self._get_table(index), rows[shard_indices == index]])
            self._set_table(index, table.sort_unique())

    def remove_rows(self, person_id: int, photo_id: int | None = None) -> GalleryTable:
        """Remove and return one photo of a person, or all of them."""
        index = self.get_shard_index(person_id)
        table = self._get_table(index)
        mask = (table.person_ids == person_id) & (photo_id is None or table.photo_ids == photo_id)
        self._set_table(index, table[~mask])
        return table[mask]

    def move_rows(self, source_id: int, target_id: int) -> None:
        rows = self.remove_rows(source_id)
        self.add_rows(replace(rows, person_ids=np.full_like(rows.person_ids, target_id)))

    def save_shard(self, index: int) -> Arrays:
        """Build a changed shard, store it with its table, and release the table's memory."""
        table = self._tables.pop(index)
        rows = table[table.is_usable]
        shard = self.recipe.matcher.build_shard(rows.person_ids, rows.photo_ids, rows.features)
        self.version.shard_digests[index] = self._models.put_arrays(shard)
        self.version.table_digests[index] = self._models.put_arrays(table.to_arrays())
        self._dirty_shards.discard(index)
        return shard

    def save_version(self) -> ModelManifest:
        """Store the changed artifacts and a new calibration, and return their manifest."""
        version = self.version
        if (count := compute_shard_count(len(version.shard_digests), version.photo_count)) != len(
            version.shard_digests
        ):
            self._split_shards(count)
        shards = [
            self.save_shard(index) if index in self._dirty_shards else self._models.get_arrays(digest)
            for index, digest in enumerate(version.shard_digests)
        ]
        digest = version.calibration_digest
        previous = Calibration.from_arrays(self._models.get_arrays(digest)) if digest else None
        calibration = self.recipe.matcher.fit_calibration(shards, previous)
        version.calibration_digest = self._models.put_arrays(calibration.to_arrays())
        version.held_out_accuracy = calibration.held_out_accuracy
        version.threshold = calibration.get_threshold(DEFAULT_FPIR)
        version.lowest_supported_rate = calibration.lowest_supported_rate
        return version

    def _split_shards(self, shard_count: int) -> None:
        """`shard_count` is a multiple of the present count, so each new shard comes from one old one."""
        version, old_count = self.version, len(self.version.shard_digests)
        version.shard_digests += [""] * (shard_count - old_count)
        version.table_digests += [""] * (shard_count - old_count)
        for old_index in range(old_count):
            table = self._get_table(old_index)
            for index in range(old_index, shard_count, old_count):
                self._tables[index] = table[self.get_shard_index(table.person_ids) == index]
                self.save_shard(index)

    def _get_table(self, index: int) -> GalleryTable:
        if index not in self._tables:
            arrays = self._models.get_arrays(self.version.table_digests[index])
            self._tables[index] = GalleryTable.from_arrays(arrays)
        return self._tables[index]

    def _set_table(self, index: int, table: GalleryTable) -> None:
        old = self._get_table(index)
        if len(table) != len(old):
            self.version.person_count += len(np.unique(table.person_ids)) - len(np.unique(old.person_ids))
            self.version.photo_count += len(table) - len(old)
            self._tables[index] = table
            self._dirty_shards.add(index)
            self.is_changed = True


def compute_shard_count(min_count: int, photo_count: int) -> int:
    count = min_count
    while photo_count > count * MAX_MEAN_SHARD_PHOTOS and 2 * count <= MAX_SHARD_COUNT:
        count *= 2
    return count
