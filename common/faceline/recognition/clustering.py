"""Face clustering: average linkage on a k-nearest-neighbor graph, with cohort-normalized distances."""

from typing import NamedTuple

import numpy as np

from faceline.arrays import Array, Floats, Ids
from faceline.errors import InvalidInputError
from faceline.recognition.linkage import Clusters, merge_neighbors, merge_rows
from faceline.recognition.matcher import Matcher, compute_magnitudes
from faceline.recognition.neighbors import (
    NeighborLists,
    compute_squared_norms,
    find_nearest_neighbors,
    iterate_blocks,
)

MAX_FACES = 20_000_000
UNASSIGNED = -1
PASS_MIN_SIZES = (1, 1, 1, 2, 3)
"""The minimum size of the clusters that take part in each pass.

Later passes merge clusters whose faces had only each other as neighbors, such as bursts. The last ones
exclude the many singletons, which allows a looser threshold.
"""
# The linkage threshold is the distance within which a cluster has this many impostors on average.
EXPECTED_IMPOSTOR_NEIGHBORS = 1.3
MAX_FALSE_MATCH_RATE = 2e-3
LARGE_CLUSTER_FALSE_MATCH_RATE = 1.5e-4  # Large clusters have accurate centroids, and more to lose.
# A face's k-NN radius covers this fraction of a sample of the faces, and at least this many people.
SAMPLE_SIZE, KNN_FRACTION, MIN_KNN_PEOPLE = 2048, 0.01, 5
OUTLIER_FRACTION = 0.15  # k also exceeds this fraction of the largest cluster, whose outliers are genuine.
# A dense set is denser still in the tail, so thresholds shrink further: by this power, down to this floor.
TAIL_EXPONENT, MIN_TAIL_SCALE = 10, 0.82
LOW_RELATIVE_MAGNITUDE = 0.85
MAX_REPRESENTATIVES = 4  # The faces that stand for an existing cluster in an update.
MAX_NEW_FRACTION = 0.02  # With more new faces, an update considers every cluster.
NO_SIZES = np.empty(0, np.int64)


class _Weights(NamedTuple):
    density_penalty: float
    """The cost for each unit by which a face's k-NN radius is below the median."""
    magnitude_penalty: float
    """The cost for each unit by which its relative feature norm is below LOW_RELATIVE_MAGNITUDE."""
    singleton_rate_divisor: float
    """Lowers the false match rate for two single faces, which is the weakest evidence."""


def _get_weights(matcher: Matcher) -> _Weights:
    return _Weights(2, 0.25, 10) if matcher.settings.is_angular else _Weights(1.25, 0, 1)


def cluster_faces(matcher: Matcher, features: Floats, page_ids: Ids) -> list[Ids]:
    """Return the row indices of each cluster of two or more: largest first, closest to the centroid first.

    Faces with equal `page_ids` are never in one cluster.
    """
    cluster_ids = update_clusters(matcher, features, np.full(len(features), UNASSIGNED), page_ids)
    rows = np.flatnonzero(np.bincount(cluster_ids)[cluster_ids] > 1)
    rows = rows[np.argsort(cluster_ids[rows], kind="stable")]
    clusters = []
    for members in np.split(rows, np.flatnonzero(np.diff(cluster_ids[rows])) + 1) if len(rows) else []:
        points = _load_points(matcher, features, members)
        points -= points.mean(axis=0)
        clusters.append(members[np.argsort(compute_squared_norms(points), kind="stable")])
    return sorted(clusters, key=lambda members: (-len(members), members.min()))


def update_clusters(matcher: Matcher, features: Floats, cluster_ids: Ids, page_ids: Ids) -> Ids:
    """Return a cluster id for every face, given the earlier ids, which are UNASSIGNED for new faces.

    Existing clusters may merge, under the id of the largest, and never split. New clusters, single faces
    included, get ids above every existing one. `features` may be a memory map.
    """
    if len(features) > MAX_FACES:
        raise InvalidInputError(f"At most {MAX_FACES:,} faces can be clustered, got {len(features):,}.")
    is_new = cluster_ids == UNASSIGNED
    cluster_ids = np.where(is_new, cluster_ids.max(initial=UNASSIGNED) + np.cumsum(is_new), cluster_ids)
    if len(features) < 2 or not is_new.any():
        return cluster_ids
    _, labels, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    # Each face's representative is one of the first few faces of its cluster.
    order, starts = np.argsort(labels, kind="stable"), (np.cumsum(sizes) - sizes).repeat(sizes)
    representatives, first_rows = np.empty_like(order), np.empty_like(order)
    representatives[order] = order[starts + (np.arange(len(order)) - starts) % MAX_REPRESENTATIVES]
    first_rows[order] = order[starts]

    is_affected = np.ones(len(sizes), bool)
    if is_new.mean() <= MAX_NEW_FRACTION:
        max_cost = _get_max_costs(matcher, len(sizes))[0]
        nearby_rows = _find_nearby_rows(
            matcher, features, np.flatnonzero(is_new), np.unique(representatives), max_cost
        )
        is_affected = np.isin(np.arange(len(sizes)), labels[nearby_rows])
    rows = np.flatnonzero(is_affected[labels])

    cohort = _Cohort(matcher, features)
    unique_rows, inverse = np.unique(representatives[rows], return_inverse=True)
    penalties = cohort.compute_penalties(unique_rows)[inverse]
    clusters = Clusters.create_singletons(_load_points(matcher, features, rows), penalties, page_ids[rows])
    merge_rows(clusters, rows.searchsorted(first_rows[rows]))
    _run_linkage(clusters, matcher, cohort.cost_scale, sizes[~is_affected])

    by_size = np.lexsort((cluster_ids[rows], -sizes[labels[rows]], clusters.roots))
    roots, largest = np.unique(clusters.roots[by_size], return_index=True)
    cluster_ids[rows] = cluster_ids[rows[by_size[largest]]][roots.searchsorted(clusters.roots)]
    return cluster_ids


def _load_points(matcher: Matcher, features: Floats, rows: Ids) -> Floats:
    """Return a new array of the normalized `features[rows]`, with no full-size temporary."""
    points = np.empty((len(rows), features.shape[1]), np.float32)
    for block in iterate_blocks(len(rows)):
        points[block] = matcher.normalize_features(features[rows[block]])
    return points


def _find_nearby_rows(
    matcher: Matcher, features: Floats, query_rows: Ids, candidate_rows: Ids, max_cost: float
) -> Ids:
    """Return `query_rows` and their nearest `candidate_rows`, by an exact scan."""
    queries, neighbors = _load_points(matcher, features, query_rows), NeighborLists(len(query_rows), max_cost)
    for block in iterate_blocks(len(candidate_rows)):
        rows = candidate_rows[block]
        neighbors.add_candidates(queries, _load_points(matcher, features, rows), rows)
    return np.union1d(query_rows, neighbors.indices[neighbors.indices >= 0])


def _get_max_costs(matcher: Matcher, cluster_count: int) -> Array:
    """Return the linkage thresholds among `cluster_count` clusters: as `merge_neighbors` takes them."""
    rate = min(MAX_FALSE_MATCH_RATE, EXPECTED_IMPOSTOR_NEIGHBORS / cluster_count)
    rates = (
        rate,
        rate / _get_weights(matcher).singleton_rate_divisor,
        min(rate, LARGE_CLUSTER_FALSE_MATCH_RATE),
    )
    max_costs: Array = np.exp(2 * matcher.require_impostors().get_log_quantile(np.array(rates)))
    return max_costs


def _run_linkage(
    clusters: Clusters, matcher: Matcher, cost_scale: float, other_sizes: Ids = NO_SIZES
) -> None:
    """`other_sizes` holds the sizes of clusters that take no part but count toward the thresholds."""
    clusters.centroids[:] -= clusters.centroids.mean(axis=0, dtype=np.float64).astype(np.float32)
    previous_pass = None
    for seed, min_size in enumerate(PASS_MIN_SIZES):
        roots = np.flatnonzero(clusters.sizes >= min_size)
        if len(roots) > 1 and previous_pass != (min_size, len(roots)):
            cluster_count = len(roots) + int(np.sum(other_sizes >= min_size))
            max_costs = cost_scale * _get_max_costs(matcher, cluster_count)
            graph = find_nearest_neighbors(clusters.centroids, clusters.variances, roots, max_costs[0], seed)
            merge_neighbors(clusters, roots, graph.costs, graph.indices, max_costs)
        previous_pass = min_size, len(roots)


class _Cohort:
    """A sample of the faces that measures how dense each face's neighborhood is.

    A shared age, pose, illumination, blur or ancestry reduces impostor distances. Each preliminary cluster
    contributes few faces, so that a person's own photos do not make their neighborhood dense.
    """

    def __init__(self, matcher: Matcher, features: Floats) -> None:
        self._matcher, self._features = matcher, features
        impostors = matcher.require_impostors()
        rows = np.random.default_rng(0).permutation(len(features))[:SAMPLE_SIZE]
        points = _load_points(matcher, features, rows)
        clusters = Clusters.create_singletons(points.copy(), np.zeros(len(rows)), np.arange(len(rows)))
        _run_linkage(clusters, matcher, cost_scale=1)
        outlier_count = OUTLIER_FRACTION * clusters.sizes.max()
        self._rank = round(max(MIN_KNN_PEOPLE, KNN_FRACTION * len(rows), outlier_count))
        order = np.argsort(clusters.roots, kind="stable")
        ranks = np.arange(len(rows)) - clusters.roots[order].searchsorted(clusters.roots[order])
        self._points = points[order[ranks < self._rank // MIN_KNN_PEOPLE]]

        self._background_radius = float(np.exp(2 * impostors.get_log_quantile(KNN_FRACTION)))
        self._median_radius = float(np.median(self._estimate_knn_radii(points)))
        ratio = self._median_radius / self._background_radius
        self.cost_scale = ratio * max(ratio**TAIL_EXPONENT, MIN_TAIL_SCALE)

    def compute_penalties(self, rows: Ids) -> Array:
        weights = _get_weights(self._matcher)
        matcher, penalties = self._matcher, np.empty(len(rows))
        for block in iterate_blocks(len(rows)):
            features = self._features[rows[block]]
            radii = self._estimate_knn_radii(matcher.normalize_features(features))
            penalties[block] = weights.density_penalty * np.maximum(self._median_radius - radii, 0)
            if matcher.median_magnitude:
                deficits = LOW_RELATIVE_MAGNITUDE - compute_magnitudes(features) / matcher.median_magnitude
                penalties[block] += weights.magnitude_penalty * np.maximum(deficits, 0)
        return penalties

    def _estimate_knn_radii(self, points: Floats) -> Array:
        """Return each point's squared distance to its k-th nearest impostor, at most the background's."""
        if len(self._points) <= self._rank:
            return np.full(len(points), self._background_radius)
        partial_costs = compute_squared_norms(self._points) - 2 * points @ self._points.T
        radii = np.partition(partial_costs, self._rank)[:, self._rank] + compute_squared_norms(points)
        return np.asarray(np.clip(radii, 0, self._background_radius))
