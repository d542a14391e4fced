"""A gallery's prototypes in the memory layout that search reads."""

from typing import NamedTuple, Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.recognition.matcher_settings import MatcherSettings
from faceline.recognition.prototypes import select_prototypes

PHOTO_BATCH_SIZE = 512  # Fits in the CPU cache.
MAX_UNPENALIZED_PROTOTYPES = 4
MIN_CENTROID_NORM = 0.25  # Below that of 10 unrelated unit vectors.
SQUARED_NORM, VARIANCE, PENALTY = range(3)
# The stored array name of each field of Shard, in order.
STORED_NAMES = ("people", "starts", "gram_starts", "centres", "offsets", "photos", "norms", "gram", "extents")


class Shard(NamedTuple):
    """p people, by ascending id, with n prototypes in d dimensions.

    A prototype is its person's centroid plus a residual. A person's residuals sum to zero, so the last is
    omitted, and the centroids take no extra memory.
    """

    person_ids: Ids
    """(p,)."""
    row_offsets: Ids
    """(p + 1,): each person's first prototype. Person i's residuals begin at row `row_offsets[i] - i`."""
    gram_offsets: Ids
    """(p + 1,): each person's first entry in `gram`."""
    centroids: Floats
    """(p, d)."""
    residuals: Floats
    """(n - p, d)."""
    photo_ids: Ids
    """(n,)."""
    squared_norms: Floats
    """(n,): of the prototypes."""
    gram: Array
    """The lower triangle of each person's Gram matrix of residuals, row by row, in float64."""
    person_stats: Floats
    """(p, 3): the centroid's SQUARED_NORM, the prototypes' VARIANCE, and the cost's PENALTY."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Wrap `arrays` in read-only views, so that the kernels are compiled for one type."""
        views = [np.asarray(arrays[name]).view() for name in STORED_NAMES]
        for view in views:
            view.flags.writeable = False
        return cls(*views)

    def to_arrays(self) -> Arrays:
        return dict(zip(STORED_NAMES, self, strict=True))

    def get_prototypes(self, index: int) -> Floats:
        """Return the (k, d) prototypes of the person at `index`."""
        residuals = self.residuals[self.row_offsets[index] - index : self.row_offsets[index + 1] - index - 1]
        prototypes: Floats = self.centroids[index] + np.vstack([residuals, -residuals.sum(axis=0)])
        return prototypes

    def select_people(self, person_ids: Ids) -> "Shard":
        """Return a shard of those `person_ids` that this one holds, with bit-identical values."""
        is_selected = np.isin(self.person_ids, person_ids)
        row_counts, gram_counts = np.diff(self.row_offsets), np.diff(self.gram_offsets)
        selection = Shard(
            person_ids=self.person_ids[is_selected],
            row_offsets=np.cumsum(np.r_[0, row_counts[is_selected]]),
            gram_offsets=np.cumsum(np.r_[0, gram_counts[is_selected]]),
            centroids=self.centroids[is_selected],
            residuals=self.residuals[is_selected.repeat(row_counts - 1)],
            photo_ids=self.photo_ids[is_selected.repeat(row_counts)],
            squared_norms=self.squared_norms[is_selected.repeat(row_counts)],
            gram=self.gram[is_selected.repeat(gram_counts)],
            person_stats=self.person_stats[is_selected],
        )
        return Shard.from_arrays(selection.to_arrays())


def build_shard(
    person_ids: Ids, photo_ids: Ids, features: Floats, settings: MatcherSettings
) -> tuple[Shard, Ids]:
    """Return the shard, and the row of `features` that each of its prototypes comes from."""
    max_prototypes = settings.max_prototypes
    order = np.lexsort((photo_ids, person_ids))
    unique_ids, first_rows, photo_counts = np.unique(person_ids[order], return_index=True, return_counts=True)
    prototype_counts = np.minimum(photo_counts, max_prototypes)
    row_offsets = np.concatenate([[0], np.cumsum(prototype_counts)])
    gram_offsets = np.concatenate([[0], np.cumsum(prototype_counts * (prototype_counts + 1) // 2)])
    dimensions = features.shape[1]
    shard = Shard(
        person_ids=unique_ids.astype(np.int64),
        row_offsets=row_offsets,
        gram_offsets=gram_offsets,
        centroids=np.empty((len(unique_ids), dimensions), np.float32),
        residuals=np.empty((row_offsets[-1] - len(unique_ids), dimensions), np.float32),
        photo_ids=np.empty(row_offsets[-1], np.int64),
        squared_norms=np.empty(row_offsets[-1], np.float32),
        gram=np.empty(gram_offsets[-1]),
        person_stats=np.empty((len(unique_ids), 3), np.float32),
    )
    source_rows = np.empty(row_offsets[-1], np.int64)
    for photo_count in np.unique(photo_counts):
        indices = np.flatnonzero(photo_counts == photo_count)
        batch_count = min(len(indices), 1 + len(indices) * photo_count // PHOTO_BATCH_SIZE)
        for batch in np.array_split(indices, batch_count):
            rows = order[first_rows[batch, None] + np.arange(photo_count)]
            rows = np.take_along_axis(rows, select_prototypes(features[rows], max_prototypes), axis=1)
            prototypes = features[rows].astype(np.float64)
            if settings.is_angular:
                centroid_norms = np.linalg.norm(prototypes.mean(axis=1), axis=1)
                prototypes /= np.maximum(centroid_norms, MIN_CENTROID_NORM)[:, None, None]
            _write_people(shard, batch, photo_ids[rows], prototypes)
            source_rows[row_offsets[batch, None] + np.arange(rows.shape[1])] = rows
    log_excess = np.maximum(np.log(prototype_counts / MAX_UNPENALIZED_PROTOTYPES), 0)
    shard.person_stats[:, PENALTY] = (
        settings.prototype_count_penalty * log_excess * shard.person_stats[:, VARIANCE]
    )
    return shard, source_rows


def _write_people(shard: Shard, indices: Ids, photo_ids: Ids, prototypes: Array) -> None:
    """Write the (m, k, d) `prototypes` of the m people at `indices`."""
    prototype_count = prototypes.shape[1]
    # Everything is derived from the rounded values that are stored, so that the arrays agree exactly.
    centroids = prototypes.mean(axis=1).astype(np.float32).astype(np.float64)
    residuals = (prototypes - centroids[:, None]).astype(np.float32).astype(np.float64)
    residuals[:, -1] = -residuals[:, :-1].sum(axis=1)
    gram = np.einsum("pid,pjd->pij", residuals, residuals)
    rows = shard.row_offsets[indices, None] + np.arange(prototype_count)
    triangle = np.tril_indices(prototype_count)

    shard.centroids[indices] = centroids
    shard.residuals[rows[:, :-1] - indices[:, None]] = residuals[:, :-1]
    shard.photo_ids[rows] = photo_ids
    shard.squared_norms[rows] = np.square(centroids[:, None] + residuals).sum(axis=2)
    shard.gram[shard.gram_offsets[indices, None] + np.arange(len(triangle[0]))] = gram[:, *triangle]
    shard.person_stats[indices, SQUARED_NORM] = np.square(centroids).sum(axis=1)
    shard.person_stats[indices, VARIANCE] = np.einsum("pii->p", gram) / prototype_count
