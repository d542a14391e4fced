"""The parameters and the result of a search. Unlike the kernels, they need no Numba, which loads slowly."""

from typing import NamedTuple

from faceline.arrays import Array, Ids


class Metric(NamedTuple):
    max_extrapolation: float
    centroid_weight: float
    centroid_lower_bound: float


class TopKMatches(NamedTuple):
    """For q queries, the k people of lowest cost, ascending. Padding has infinite cost."""

    people: Ids
    costs: Array
    distances: Array
    """To the nearest line."""
    mu: Array
    between: Ids
    """(q, k, 2): the photos of that line."""
