"""The distance from a query to a person's feature lines (Li and Lu, section 3), as compiled kernels.

With a and b the squared distances from the query to two prototypes and L their squared separation, the
position parameter is mu = (a - b + L) / 2L, and the squared distance to the point at any mu is
a - mu (a - b + L - mu L). So products with the prototypes give every line, and no line is stored.

People are ranked by this cost; with the three settings at 0 it is the paper's squared distance:

    max((1 - centroid_weight) line² + centroid_weight centroid², centroid_lower_bound centroid²) + penalty

`bounds` bounds it from below in float32; only `update_top_k`, in float64, decides the ranking.
"""

from typing import Any

import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.match_types import Metric, TopKMatches
from faceline.recognition.shards import PENALTY, SQUARED_NORM, VARIANCE, Shard

DUPLICATE_TOLERANCE = 1e-7  # Relative to the squared norms. Closer prototypes span no line.
FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}  # Allows vectorized sums, and preserves infinities.
Real = Any  # float32 in the bounds, float64 in `compute_person_cost`.


# `bounds` inlines the next two, and Numba's cache does not see that: touch that file after changing them.
@njit(inline="always")
def project_onto_line(
    a: Real, b: Real, length: Real, inverse: Real, min_mu: Real, max_mu: Real
) -> tuple[Real, Real]:
    """Return the squared distance and mu, clipped to [`min_mu`, `max_mu`]. `inverse` is 1 / 2L."""
    projection = a - b + length
    mu = min(max(projection * inverse, min_mu), max_mu)
    return a - mu * (projection - mu * length), mu


@njit(inline="always")
def compute_separation(gram: Array, gram_offset: int, i: int, j: int, scale: float) -> tuple[float, float]:
    """Return L and 1 / 2L for prototypes i < j; the latter is 0 for duplicates, which makes them a point."""
    row = gram_offset + j * (j + 1) // 2
    length = gram[gram_offset + i * (i + 3) // 2] + gram[row + j] - 2 * gram[row + i]
    return length, 0.5 / length if length > DUPLICATE_TOLERANCE * scale else 0.0


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def compute_person_cost(
    shard: Shard, index: int, query: Floats, metric: Metric, scratch: Array
) -> tuple[float, float, float, int, int]:
    """Return the cost, squared line distance, mu and two photo ids. `scratch` is (2, max(d, k))."""
    start, last = shard.row_offsets[index], shard.row_offsets[index + 1] - shard.row_offsets[index] - 1
    gram_offset, gram, residuals = shard.gram_offsets[index], shard.gram, shard.residuals
    centroid_cost = 0.0
    for axis in range(len(query)):
        scratch[0, axis] = np.float64(query[axis]) - np.float64(shard.centroids[index, axis])
        centroid_cost += scratch[0, axis] ** 2
    total = 0.0
    for i in range(last):
        product = 0.0
        for axis in range(len(query)):
            product += scratch[0, axis] * residuals[start - index + i, axis]
        scratch[1, i] = centroid_cost - 2 * product + gram[gram_offset + i * (i + 3) // 2]
        total += product
    scratch[1, last] = centroid_cost + 2 * total + gram[gram_offset + last * (last + 3) // 2]

    scale = shard.person_stats[index, SQUARED_NORM] + shard.person_stats[index, VARIANCE]
    min_distance, best_mu, first_end, second_end = np.inf if last else centroid_cost, 0.0, 0, 0
    for j in range(1, last + 1):
        for i in range(j):
            length, inverse = compute_separation(gram, gram_offset, i, j, scale)
            squared_distance, mu = project_onto_line(
                scratch[1, i],
                scratch[1, j],
                length,
                inverse,
                -metric.max_extrapolation,
                1 + metric.max_extrapolation,
            )
            if squared_distance < min_distance:
                min_distance, best_mu, first_end, second_end = squared_distance, mu, i, j
    min_distance = max(min_distance, 0.0)
    blend = (1 - metric.centroid_weight) * min_distance + metric.centroid_weight * centroid_cost
    cost = max(blend, metric.centroid_lower_bound * centroid_cost) + shard.person_stats[index, PENALTY]
    return (
        cost,
        min_distance,
        best_mu,
        shard.photo_ids[start + first_end],
        shard.photo_ids[start + second_end],
    )


@njit(cache=True, nogil=True)
def update_top_k(
    shard: Shard,
    first_index: int,
    bounds: Floats,
    queries: Floats,
    excluded_ids: Ids,
    metric: Metric,
    pruning_thresholds: Floats,
    top_k: TopKMatches,
) -> None:
    """Compute the exact cost of every unpruned pair, and update `top_k` and `pruning_thresholds`."""
    people, costs, distances, mus, between = top_k
    max_prototypes = np.diff(shard.row_offsets[first_index : first_index + len(bounds) + 1]).max()
    scratch = np.empty((2, max(queries.shape[1], max_prototypes)))
    end = costs.shape[1] - 1
    for row in range(len(bounds)):
        unpruned_count = 0
        for query in range(len(pruning_thresholds)):
            unpruned_count += bounds[row, query] <= pruning_thresholds[query]
        if not unpruned_count:
            continue
        person = shard.person_ids[first_index + row]
        for query in range(len(pruning_thresholds)):
            if not bounds[row, query] <= pruning_thresholds[query] or person == excluded_ids[query]:
                continue
            cost, squared_distance, mu, first_end, second_end = compute_person_cost(
                shard, first_index + row, queries[query], metric, scratch
            )
            insert_index = end + 1
            while insert_index and (cost, person) < (
                costs[query, insert_index - 1],
                people[query, insert_index - 1],
            ):
                insert_index -= 1
            if insert_index > end:
                continue
            for target_index in range(end, insert_index, -1):
                people[query, target_index], costs[query, target_index] = (
                    people[query, target_index - 1],
                    costs[query, target_index - 1],
                )
                distances[query, target_index], mus[query, target_index] = (
                    distances[query, target_index - 1],
                    mus[query, target_index - 1],
                )
                between[query, target_index, 0] = between[query, target_index - 1, 0]
                between[query, target_index, 1] = between[query, target_index - 1, 1]
            people[query, insert_index], costs[query, insert_index] = person, cost
            distances[query, insert_index], mus[query, insert_index] = np.sqrt(squared_distance), mu
            between[query, insert_index, 0], between[query, insert_index, 1] = first_end, second_end
            pruning_thresholds[query] = costs[query, end]
