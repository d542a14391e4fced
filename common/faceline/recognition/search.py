"""Exact top-k search: blocked matrix products, pruned by lower bounds.

The kernels are imported on use, so that a command that searches nothing does not wait for Numba.
"""

from collections.abc import Sequence

import numpy as np

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.match_types import Metric, TopKMatches
from faceline.recognition.shards import Shard

NO_MATCH = -1
TOP_K = 5
QUERY_BATCH_SIZE = 256
MAX_BLOCK_PAIRS = 32768  # People times queries: a block's products fit in the CPU cache.
MAX_BLOCK_PEOPLE = 2048
# The cost of one pair's dot products, relative to its cost within a dense matrix product.
SPARSE_PAIR_COST = 8


def search_top_k(
    shards: Sequence[Shard],
    queries: Floats,
    metric: Metric,
    match_count: int,
    excluded_ids: Ids | None = None,
) -> TopKMatches:
    """Return the `match_count` people of lowest cost for each (q, d) query, except its excluded id."""
    queries = np.array(queries, np.float32, order="C")
    excluded_ids = (
        np.full(len(queries), NO_MATCH) if excluded_ids is None else np.array(excluded_ids, np.int64)
    )
    shape = len(queries), match_count
    top_k = TopKMatches(
        people=np.full(shape, NO_MATCH),
        costs=np.full(shape, np.inf),
        distances=np.full(shape, np.inf),
        mu=np.zeros(shape),
        between=np.full((*shape, 2), NO_MATCH),
    )
    shards = [shard for shard in shards if len(shard.person_ids)]
    for start in range(0, len(queries) if shards else 0, QUERY_BATCH_SIZE):
        batch = slice(start, start + QUERY_BATCH_SIZE)
        _scan_shards(
            shards,
            queries[batch],
            excluded_ids[batch],
            metric,
            TopKMatches(*(field[batch] for field in top_k)),
        )
    return top_k


def _scan_shards(
    shards: Sequence[Shard], queries: Floats, excluded_ids: Ids, metric: Metric, top_k: TopKMatches
) -> None:
    from faceline.recognition import bounds as kernels
    from faceline.recognition.feature_lines import update_top_k

    columns = np.ascontiguousarray(queries.T)
    query_norms = np.einsum("qd,qd->q", queries, queries)
    pruning_thresholds = np.full(len(queries), np.inf, np.float32)
    block_size = min(MAX_BLOCK_PEOPLE, MAX_BLOCK_PAIRS // len(queries))
    for shard in shards:
        for first_index in range(0, len(shard.person_ids), block_size):
            end = min(first_index + block_size, len(shard.person_ids))
            products = shard.centroids[first_index:end] @ columns
            bounds = np.empty_like(products)
            unpruned_pair_count = kernels.compute_centroid_bounds(
                shard.person_stats[first_index:end], products, query_norms, metric, pruning_thresholds, bounds
            )
            if unpruned_pair_count * SPARSE_PAIR_COST > bounds.size:
                residuals = shard.residuals[
                    shard.row_offsets[first_index] - first_index : shard.row_offsets[end] - end
                ]
                kernels.compute_line_bounds(
                    shard, first_index, products, residuals @ columns, query_norms, metric, bounds
                )
            elif unpruned_pair_count:
                kernels.compute_sparse_line_bounds(
                    shard, first_index, products, queries, query_norms, metric, pruning_thresholds, bounds
                )
            update_top_k(shard, first_index, bounds, queries, excluded_ids, metric, pruning_thresholds, top_k)


def merge_top_k(partial_matches: Sequence[TopKMatches]) -> TopKMatches:
    """Combine searches of the same queries over different people."""
    joined = TopKMatches(*(np.concatenate(fields, axis=1) for fields in zip(*partial_matches, strict=True)))
    order = np.lexsort((joined.people, joined.costs))[:, : partial_matches[0].people.shape[1]]
    return TopKMatches(*(field[np.arange(len(order))[:, None], order] for field in joined))


def compute_paired_costs(shard: Shard, queries: Floats, metric: Metric) -> Array:
    """Return the cost of the shard's i-th person for the i-th query."""
    from faceline.recognition.feature_lines import compute_person_cost

    scratch = np.empty((2, max(queries.shape[1], len(shard.photo_ids))))
    return np.array(
        [compute_person_cost(shard, index, query, metric, scratch)[0] for index, query in enumerate(queries)]
    )
