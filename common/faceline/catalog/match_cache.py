"""Every face's nearest people, in memory, so that a gallery change searches only the changed people."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from faceline.arrays import Array, Arrays, Ids
from faceline.catalog.database import Database
from faceline.catalog.segments import SEGMENT_ROWS
from faceline.gallery.model_cache import Model, ModelCache
from faceline.gallery.table import GalleryTable
from faceline.pipeline.identification import NEAR_MISS_FPIR
from faceline.recognition.match_state import create_match_state, decide_matches, update_match_state

SLICE_ROWS = 8192
SEARCH_THREAD_COUNT = 2
Checksums = dict[int, int]
"""A checksum of each person's usable gallery features, by person id."""


@dataclass
class SegmentMatches:
    checksums: Checksums
    row_count: int
    state: Arrays


class MatchCache:
    def __init__(self, models: ModelCache) -> None:
        self._models = models
        self._scope = ("", "")
        self._segments: dict[int, SegmentMatches] = {}
        self._table_checksums: dict[str, Checksums] = {}
        self._checksums: Checksums = {}

    def decide_rows(self, database: Database, model: Model, rows: Ids, row_count: int, fpir: float) -> Array:
        """Return what `encode_decisions` gives for `rows`, before labels and the same-page rule."""
        decisions = np.zeros(len(rows), np.int32)
        self._select_model(database, model)
        if not self._checksums:
            return decisions
        calibration = model.calibration
        for number in np.unique(rows // SEGMENT_ROWS).tolist():
            is_inside = rows // SEGMENT_ROWS == number
            state = self._update_segment(database, model, number, row_count)
            state = {name: array[rows[is_inside] % SEGMENT_ROWS] for name, array in state.items()}
            person_ids, scores, passes, _ = decide_matches(calibration, state, fpir)
            is_near_miss = (person_ids > 0) & (scores >= calibration.get_threshold(max(fpir, NEAR_MISS_FPIR)))
            decisions[is_inside] = np.where(passes, person_ids, np.where(is_near_miss, -person_ids, 0))
        return decisions

    def find_new_people(self, database: Database, model: Model) -> set[int]:
        """Return those whom `model` has and the last model that this cache saw did not; at first, nobody."""
        earlier = self._checksums if self._scope[0] else None
        self._select_model(database, model)
        return set() if earlier is None else self._checksums.keys() - earlier.keys()

    def warm_segment(self, database: Database, model: Model, row_count: int) -> bool:
        """Compute one segment that is not cached. Return False if there is none."""
        self._select_model(database, model)
        for number in database.segments.list_segments(model.version.feature_space_digest):
            if self._checksums and number not in self._segments and number * SEGMENT_ROWS < row_count:
                self._update_segment(database, model, number, row_count)
                return True
        return False

    def _select_model(self, database: Database, model: Model) -> None:
        if (scope := (database.generation, model.version.feature_space_digest)) != self._scope:
            self._scope, self._segments = scope, {}
        if set(model.version.table_digests) != self._table_checksums.keys():
            self._table_checksums = {
                digest: self._table_checksums.get(digest)
                or _compute_checksums(self._models.get_arrays(digest))
                for digest in model.version.table_digests
            }
            self._checksums = {
                id_: sum_ for sums in self._table_checksums.values() for id_, sum_ in sums.items()
            }

    def _update_segment(self, database: Database, model: Model, number: int, row_count: int) -> Arrays:
        if (segment := database.segments.find_segment(model.version.feature_space_digest, number)) is None:
            raise FileNotFoundError(f"Vector segment {number} is missing.")
        features = segment[: row_count - number * SEGMENT_ROWS, :-1]
        matcher, shards = model.recipe.matcher, [*map(self._models.get_arrays, model.version.shard_digests)]
        parts, start = [], 0
        if cached := self._segments.get(number):
            parts, start = [cached.state], cached.row_count
            if cached.checksums is not self._checksums:
                changed_ids = sorted({id_ for id_, _ in cached.checksums.items() ^ self._checksums.items()})
                update = partial(update_match_state, matcher, shards, np.array(changed_ids, np.int64))
                parts = _map_slices(
                    lambda rows: update(features[rows], {name: a[rows] for name, a in cached.state.items()}),
                    0,
                    start,
                )
        parts += _map_slices(
            lambda rows: create_match_state(matcher, shards, features[rows]), start, len(features)
        )
        state = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._segments[number] = SegmentMatches(self._checksums, len(features), state)
        return state


def _map_slices(function: Callable[[slice], Arrays], start: int, end: int) -> list[Arrays]:
    """A slice stays in the CPU cache, and the search releases the GIL."""
    slices = [slice(row, min(row + SLICE_ROWS, end)) for row in range(start, end, SLICE_ROWS)]
    with ThreadPoolExecutor(SEARCH_THREAD_COUNT) as pool:
        return list(pool.map(function, slices))


def _compute_checksums(arrays: Arrays) -> Checksums:
    table = GalleryTable.from_arrays(arrays)
    table = table[table.is_usable]
    person_ids, starts = np.unique(table.person_ids, return_index=True)
    spans = pairwise([*starts.tolist(), len(table)])
    return {
        person_id: zlib.crc32(table.features[start:end].tobytes())
        for person_id, (start, end) in zip(person_ids.tolist(), spans, strict=True)
    }
