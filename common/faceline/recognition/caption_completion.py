"""Names the faces whose person is missing from the caption, by similarity to the faces inferred elsewhere."""

import numpy as np
from scipy import sparse

from faceline.arrays import Array, Floats, Ids

NO_NAME = -1
FALSE_MATCH_RATE = 0.005
"""The fraction of named faces that would pass as someone else if their own name were absent."""
MIN_FACES_PER_NAME = 2
MAX_CALIBRATION_FACES = 4000
_BATCH_SIZE = 1024


def complete_names(
    features: Floats, name_ids: Ids, candidates: Ids, min_similarity: float, min_margin: float
) -> tuple[Ids, Array]:
    """Return the name of each face in `candidates`, or NO_NAME, and its mean similarity to that name.

    `features` (n, d) have unit length, and `name_ids` (n,) holds the names that are settled.
    """
    named = np.flatnonzero(name_ids != NO_NAME)
    names, columns, counts = np.unique(name_ids[named], return_inverse=True, return_counts=True)
    if len(names) < 2 or not len(candidates):
        return np.full(len(candidates), NO_NAME), np.zeros(len(candidates))
    weights = sparse.csr_array(
        (1 / counts[columns], (columns, named)), (len(names), len(features)), np.float32
    )
    means = weights @ features
    # Relatives and a long list of names both raise the similarity to the nearest wrong name.
    _, _, nearest_wrong = _find_best_two(features[named[:: len(named) // MAX_CALIBRATION_FACES + 1]], means)
    threshold = max(min_similarity, float(np.quantile(nearest_wrong, 1 - FALSE_MATCH_RATE)))
    best, similarities, second = _find_best_two(features[candidates], means)
    is_accepted = (
        (similarities > threshold)
        & (similarities - second > min_margin)
        & (counts[best] >= MIN_FACES_PER_NAME)
    )
    return np.where(is_accepted, names[best], NO_NAME), similarities


def _find_best_two(queries: Floats, means: Floats) -> tuple[Ids, Array, Array]:
    """Return each query's most similar row of `means`, that similarity, and the second highest."""
    best, first, second = np.empty(len(queries), np.int64), np.empty(len(queries)), np.empty(len(queries))
    for start in range(0, len(queries), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        similarities = queries[batch] @ means.T
        best[batch], first[batch] = similarities.argmax(axis=1), similarities.max(axis=1)
        similarities[np.arange(len(similarities)), best[batch]] = -np.inf
        second[batch] = similarities.max(axis=1)
    return best, first, second
