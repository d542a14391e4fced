"""Average-linkage agglomeration along given edges, with a cannot-link constraint for faces of one page.

The linkage cost is the mean squared distance between two clusters' faces, which equals the squared
distance between their centroids plus both variances. A face's penalty is its initial variance.
"""

import heapq
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.feature_lines import FASTMATH_FLAGS

LARGE_CLUSTER_SIZE = 8


class Clusters(NamedTuple):
    """Disjoint sets of n rows. A cluster's centroid, variance and size are at the row of its root."""

    roots: Ids
    next_members: Ids
    """A circular linked list of each cluster's rows."""
    next_on_page: Ids
    """A circular linked list of each page's rows."""
    centroids: Floats
    variances: Floats
    sizes: Ids
    """0 at any row but a root."""

    @classmethod
    def create_singletons(cls, points: Floats, penalties: Array, page_ids: Ids) -> Self:
        """Takes ownership of `points`, which become the centroids."""
        order = np.argsort(page_ids, kind="stable")
        first_positions = np.unique(page_ids[order], return_index=True)[1]
        next_positions = np.arange(1, len(order) + 1)
        next_positions[np.r_[first_positions[1:], len(order)] - 1] = first_positions
        next_on_page = np.empty_like(order)
        next_on_page[order] = order[next_positions]
        rows = np.arange(len(points))
        return cls(rows, rows.copy(), next_on_page, points, penalties.astype(np.float32), np.ones_like(rows))


@njit(cache=True, nogil=True)
def merge_rows(clusters: Clusters, partners: Ids) -> None:
    """Merge each row with the row `partners[row]`, unconditionally."""
    for row in range(len(partners)):
        if clusters.roots[row] != clusters.roots[partners[row]]:
            _merge_pair(clusters, clusters.roots[row], clusters.roots[partners[row]])


@njit(cache=True, nogil=True)
def merge_neighbors(clusters: Clusters, rows: Ids, costs: Floats, neighbors: Array, max_costs: Array) -> None:
    """Merge along the edges from `rows[i]` to `rows[neighbors[i, j]]`, lowest cost first.

    `max_costs` holds the thresholds: the general one, for two single faces, and for two large clusters.
    """
    heap = [
        (costs[i, j], np.int32(rows[i]), np.int32(rows[neighbors[i, j]]))
        for i in range(len(rows))
        for j in range(neighbors.shape[1])
        if neighbors[i, j] > i or (neighbors[i, j] >= 0 and i not in neighbors[neighbors[i, j]])
    ]
    heapq.heapify(heap)
    while heap:
        _, first_row, second_row = heapq.heappop(heap)
        first, second = clusters.roots[first_row], clusters.roots[second_row]
        if first == second:
            continue
        distance = _compute_squared_distance(clusters.centroids[first], clusters.centroids[second])
        cost = distance + clusters.variances[first] + clusters.variances[second]
        sizes = clusters.sizes[first], clusters.sizes[second]
        if cost >= max_costs[1 if max(sizes) == 1 else 2 if min(sizes) >= LARGE_CLUSTER_SIZE else 0]:
            continue
        if heap and cost > heap[0][0]:  # Merges since the edge was queued have raised its cost.
            heapq.heappush(heap, (cost, first_row, second_row))
        elif not _share_page(clusters, first, second):
            _merge_pair(clusters, first, second)


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS)
def _compute_squared_distance(first: Floats, second: Floats) -> np.float32:
    total = np.float32(0)
    for axis in range(len(first)):
        total += (first[axis] - second[axis]) ** 2
    return total


@njit(cache=True, nogil=True)
def _share_page(clusters: Clusters, first: int, second: int) -> bool:
    small, large = (first, second) if clusters.sizes[first] < clusters.sizes[second] else (second, first)
    member = small
    for _ in range(clusters.sizes[small]):
        row = clusters.next_on_page[member]
        while row != member:
            if clusters.roots[row] == large:
                return True
            row = clusters.next_on_page[row]
        member = clusters.next_members[member]
    return False


@njit(cache=True, nogil=True)
def _merge_pair(clusters: Clusters, first: int, second: int) -> None:
    roots, next_members, _, centroids, variances, sizes = clusters
    small, large = (first, second) if sizes[first] < sizes[second] else (second, first)
    member = small
    for _ in range(sizes[small]):
        roots[member], member = large, next_members[member]
    next_members[small], next_members[large] = next_members[large], next_members[small]
    fraction = sizes[small] / (sizes[small] + sizes[large])
    distance = _compute_squared_distance(centroids[small], centroids[large])
    variances[large] += fraction * (variances[small] - variances[large] + (1 - fraction) * distance)
    for axis in range(centroids.shape[1]):
        centroids[large, axis] += fraction * (centroids[small, axis] - centroids[large, axis])
    sizes[large], sizes[small] = sizes[large] + sizes[small], 0
