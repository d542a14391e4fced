"""k-nearest-neighbor graphs: exact for small inputs, and by an inverted file (IVF) for large ones.

The cost of a pair is its squared distance plus a non-negative offset for each end.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit
from numpy.typing import NDArray

from faceline.arrays import Array, Floats, Ids

NEIGHBOR_COUNT = 12
BLOCK_SIZE = 1024
MAX_EXACT_SIZE = 50_000
CELLS_PER_POINT = 10  # Two points are compared if they share one of this many nearest cells.
MAX_CELL_SIZE = 16_384  # Larger cells, such as those of many copies of one face, are split.
KMEANS_ITERATIONS, KMEANS_SAMPLES_PER_CELL = 3, 32


class NeighborLists:
    """For each of n points, the (n, k) lowest `costs` below `max_cost` and their `indices`; -1 pads."""

    def __init__(self, point_count: int, max_cost: float, neighbor_count: int = NEIGHBOR_COUNT) -> None:
        self.costs = np.full((point_count, neighbor_count), max_cost, np.float32)
        self.indices = np.full(self.costs.shape, -1, np.int32)

    def add_candidates(self, queries: Floats, candidates: Floats, candidate_indices: Ids) -> None:
        """Offer every candidate to every point, at their squared distance. `queries` has n rows."""
        candidate_norms = compute_squared_norms(candidates)
        candidate_limits = np.full(len(candidates), -np.inf, np.float32)  # The candidates have no lists.
        for block in iterate_blocks(len(queries)):
            products = -2 * queries[block] @ candidates.T
            query_side = np.arange(len(queries[block])) + block.start, compute_squared_norms(queries[block])
            _update_lists(
                products,
                *query_side,
                candidate_indices,
                candidate_norms,
                candidate_limits,
                False,
                self.costs,
                self.indices,
            )

    def add_all_pairs(self, points: Floats, offsets: Floats, indices: Ids) -> None:
        """Offer each pair of `points`, whose lists are those at `indices`, to both of its ends."""
        terms = compute_squared_norms(points) + offsets
        for left in iterate_blocks(len(points)):
            scaled = -2 * points[left]
            for right in iterate_blocks(len(points), left.start):
                sides = indices[left], terms[left], indices[right], terms[right]
                limits = self.costs[indices[right], -1]
                _update_lists(
                    scaled @ points[right].T, *sides, limits, left == right, self.costs, self.indices
                )


def find_nearest_neighbors(
    points: Floats, offsets: Floats, rows: Ids, max_cost: float, seed: int = 0
) -> NeighborLists:
    """Return the graph of `points[rows]`, indexed by position in `rows`. `seed` varies the IVF's cells."""
    neighbors = NeighborLists(len(rows), max_cost)
    for cell in [np.arange(len(rows))] if len(rows) <= MAX_EXACT_SIZE else _iterate_cells(points, rows, seed):
        neighbors.add_all_pairs(points[rows[cell]], offsets[rows[cell]], cell)
    return neighbors


def iterate_blocks(count: int, start: int = 0) -> Iterator[slice]:
    return (slice(offset, offset + BLOCK_SIZE) for offset in range(start, count, BLOCK_SIZE))


def compute_squared_norms(points: Floats) -> Floats:
    squared_norms: Floats = np.einsum("nd,nd->n", points, points)
    return squared_norms


def _iterate_cells(points: Floats, rows: Ids, seed: int) -> Iterator[Ids]:
    """Yield overlapping sets of positions in `rows`, from spherical k-means. `points` are centered."""
    cell_count = int(2 * np.sqrt(len(rows)))
    sample = points[np.random.default_rng(seed).permutation(rows)[: KMEANS_SAMPLES_PER_CELL * cell_count]]
    directions = sample[:cell_count].copy()
    for iteration in range(KMEANS_ITERATIONS + 1):
        # Directions have equal norms, so that none attracts most points.
        directions /= np.sqrt(compute_squared_norms(directions) + np.finfo(np.float32).tiny)[:, None]
        if iteration < KMEANS_ITERATIONS:
            labels = _assign_cells(sample, np.arange(len(sample)), directions, 1)
            np.add.at(directions, labels, sample)
    labels = _assign_cells(points, rows, directions, CELLS_PER_POINT)
    positions = np.argsort(labels, kind="stable")
    positions //= CELLS_PER_POINT
    for cell in np.split(positions, np.cumsum(np.bincount(labels))[:-1]):
        yield from np.array_split(cell, 1 + len(cell) // MAX_CELL_SIZE)


def _assign_cells(points: Floats, rows: Ids, directions: Floats, count: int) -> NDArray[np.int32]:
    """Return the indices of the `count` nearest directions of each of `points[rows]`, flattened."""
    labels = np.empty((len(rows), count), np.int32)
    for block in iterate_blocks(len(rows)):
        nearest = NeighborLists(len(rows[block]), np.inf, count)
        nearest.add_candidates(points[rows[block]], directions, np.arange(len(directions)))
        labels[block] = nearest.indices
    return labels.ravel()


@njit(cache=True, nogil=True)
def _update_lists(
    products: Array,
    row_indices: Ids,
    row_terms: Floats,
    column_indices: Ids,
    column_terms: Floats,
    column_limits: Floats,
    is_diagonal: bool,
    costs: Floats,
    indices: Array,
) -> None:
    """Insert a block's pairs, of cost product + row term + column term. A limit is a list's last cost."""
    for i in range(len(products)):
        row, row_products, row_term = row_indices[i], products[i], row_terms[i]
        row_limit, has_candidate = costs[row, -1], False
        # Most rows have no candidate, and this loop, unlike the next, is vectorized.
        for j in range(len(row_products)):
            has_candidate |= row_products[j] + row_term + column_terms[j] < max(row_limit, column_limits[j])
        if not has_candidate:
            continue
        for j in range(i + 1 if is_diagonal else 0, len(row_products)):
            cost, column = row_products[j] + row_term + column_terms[j], column_indices[j]
            if cost < row_limit:
                row_limit = _insert_sorted(costs[row], indices[row], cost, column)
            if cost < column_limits[j]:
                column_limits[j] = _insert_sorted(costs[column], indices[column], cost, row)


@njit(cache=True, nogil=True)
def _insert_sorted(costs: Floats, indices: Array, cost: float, index: int) -> np.float32:
    """Insert a new `index` into a sorted list, dropping its last entry. Return the last cost."""
    if index not in indices:
        position = len(costs) - 1
        while position > 0 and costs[position - 1] > cost:
            costs[position], indices[position] = costs[position - 1], indices[position - 1]
            position -= 1
        costs[position], indices[position] = cost, index
    return np.float32(costs[-1])
