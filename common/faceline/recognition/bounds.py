"""Lower bounds on the costs of `feature_lines`, in float32, for a block of people and many queries."""

import numpy as np
from numba import njit

from faceline.arrays import Floats
from faceline.recognition.feature_lines import FASTMATH_FLAGS, compute_separation, project_onto_line
from faceline.recognition.match_types import Metric
from faceline.recognition.shards import PENALTY, SQUARED_NORM, VARIANCE, Shard

# Relative to the squared norms; well above the error of a float32 dot product of a few hundred terms.
ROUNDING_TOLERANCE = np.float32(2e-5)
ONE, TWO = np.float32(1), np.float32(2)
SIMD_WIDTH = 16  # A loop over a multiple of this many queries runs wholly in vector instructions.


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def compute_centroid_bounds(
    person_stats: Floats,
    products: Floats,
    query_norms: Floats,
    metric: Metric,
    pruning_thresholds: Floats,
    bounds: Floats,
) -> int:
    """Write bounds from the centroids alone. Return how many are within their query's pruning threshold.

    `products` and `bounds` have shape (p, q). `query_norms` holds squared norms.
    """
    min_fraction = np.float32(metric.centroid_lower_bound)
    unpruned_pair_count = 0
    for person in range(len(products)):
        centroid_norm, penalty = (
            person_stats[person, SQUARED_NORM],
            person_stats[person, PENALTY] * (ONE - ROUNDING_TOLERANCE),
        )
        for query in range(len(query_norms)):
            centroid_cost = (query_norms[query] + centroid_norm) * (
                ONE - ROUNDING_TOLERANCE
            ) - TWO * products[person, query]
            bounds[person, query] = min_fraction * centroid_cost + penalty
            unpruned_pair_count += min_fraction * centroid_cost + penalty <= pruning_thresholds[query]
    return unpruned_pair_count


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def compute_line_bounds(
    shard: Shard,
    first_index: int,
    centroid_products: Floats,
    residual_products: Floats,
    query_norms: Floats,
    metric: Metric,
    bounds: Floats,
) -> None:
    """Tighten the `bounds` of the people from `first_index` on to within rounding error of their costs."""
    rows = (
        shard.row_offsets[first_index : first_index + len(bounds) + 1]
        - shard.row_offsets[first_index]
        - np.arange(len(bounds) + 1)
    )
    scratch = np.empty((np.diff(rows).max() + 2, len(query_norms)), np.float32)
    for person in range(len(bounds)):
        products = residual_products[rows[person] :]
        _compute_person_bounds(
            shard,
            first_index + person,
            centroid_products[person],
            products,
            query_norms,
            len(query_norms),
            metric,
            scratch,
        )
        for query in range(len(query_norms)):
            bounds[person, query] = max(scratch[0, query], bounds[person, query])


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def compute_sparse_line_bounds(
    shard: Shard,
    first_index: int,
    centroid_products: Floats,
    queries: Floats,
    query_norms: Floats,
    metric: Metric,
    pruning_thresholds: Floats,
    bounds: Floats,
) -> None:
    """Like `compute_line_bounds`, but compute dot products only for the pairs that are not yet pruned."""
    max_prototypes, width = (
        np.diff(shard.row_offsets[first_index : first_index + len(bounds) + 1]).max(),
        len(queries) + SIMD_WIDTH,
    )
    scratch, products = (
        np.empty((max_prototypes + 1, width), np.float32),
        np.zeros((max_prototypes, width), np.float32),
    )
    centroid_dots, selected_norms = np.zeros(width, np.float32), np.zeros(width, np.float32)
    query_indices, residuals = np.empty(width, np.uint32), shard.residuals
    for person in range(len(bounds)):
        count, index = 0, first_index + person
        for query in range(len(queries)):  # Branchless, since the condition is unpredictable.
            query_indices[np.uint64(count)] = query
            count += bounds[person, query] <= pruning_thresholds[query]
        if not count:
            continue
        for k in range(count):
            centroid_dots[k], selected_norms[k] = (
                centroid_products[person, query_indices[k]],
                query_norms[query_indices[k]],
            )
        start = shard.row_offsets[index] - index
        for i in range(shard.row_offsets[index + 1] - shard.row_offsets[index] - 1):
            for k in range(count):
                product = np.float32(0)
                for axis in range(queries.shape[1]):
                    product += residuals[start + i, axis] * queries[query_indices[k], axis]
                products[i, k] = product
        _compute_person_bounds(
            shard,
            index,
            centroid_dots,
            products,
            selected_norms,
            count + -count % SIMD_WIDTH,
            metric,
            scratch,
        )
        for k in range(count):
            bounds[person, query_indices[k]] = max(scratch[0, k], bounds[person, query_indices[k]])


@njit(inline="always")
def _compute_person_bounds(
    shard: Shard,
    index: int,
    centroid_dots: Floats,
    residual_dots: Floats,
    query_norms: Floats,
    query_count: int,
    metric: Metric,
    scratch: Floats,
) -> None:
    """Write one person's bounds to `scratch[0]`, given their dot products with the queries.

    The other rows of `scratch` receive the squared distances to the prototypes.
    """
    weight = np.float32(metric.centroid_weight)
    min_mu, max_mu = np.float32(-metric.max_extrapolation), np.float32(1 + metric.max_extrapolation)
    start, count = shard.row_offsets[index], shard.row_offsets[index + 1] - shard.row_offsets[index]
    centroid_norm = shard.person_stats[index, SQUARED_NORM]
    scale = centroid_norm + shard.person_stats[index, VARIANCE]
    norm = shard.squared_norms[start + count - 1]
    for query in range(query_count):
        scratch[count, query] = query_norms[query] + norm - TWO * centroid_dots[query]
    for i in range(count - 1):
        norm = shard.squared_norms[start + i]
        for query in range(query_count):
            scratch[i + 1, query] = (
                query_norms[query] + norm - TWO * (centroid_dots[query] + residual_dots[i, query])
            )
        for query in range(query_count):
            scratch[count, query] += TWO * residual_dots[i, query]
    for query in range(query_count):
        scratch[0, query] = scratch[1, query] - ROUNDING_TOLERANCE * (query_norms[query] + scale)
    for j in range(1, count):
        for i in range(j):
            exact_length, exact_inverse = compute_separation(
                shard.gram, shard.gram_offsets[index], i, j, scale
            )
            length, inverse = np.float32(exact_length), np.float32(exact_inverse)
            for query in range(query_count):
                squared_distance, mu = project_onto_line(
                    scratch[i + 1, query], scratch[j + 1, query], length, inverse, min_mu, max_mu
                )
                # Extrapolation magnifies the rounding of a and b.
                error_bound = ROUNDING_TOLERANCE * (query_norms[query] + scale) * (ONE + abs(mu))
                scratch[0, query] = min(scratch[0, query], squared_distance - error_bound)
    penalty = shard.person_stats[index, PENALTY] * (ONE - ROUNDING_TOLERANCE)
    for query in range(query_count):
        centroid_cost = (query_norms[query] + centroid_norm) * (
            ONE - ROUNDING_TOLERANCE
        ) - TWO * centroid_dots[query]
        scratch[0, query] = (ONE - weight) * scratch[0, query] + weight * centroid_cost + penalty
