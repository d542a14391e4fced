"""The distribution of impostor distances in a feature space, estimated on a background set."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.errors import InvalidInputError

PROBABILITY_GRID = np.geomspace(1e-4, 1, 33)[:-1]
MAX_SAMPLE_SIZE = 4000
MIN_PERSON_COUNT = 20
MIN_PAIRS_PER_QUANTILE = 10  # A quantile is kept if this many person pairs are expected below it.
TAIL_FRACTION = 0.02


@dataclass(frozen=True)
class ImpostorDistribution:
    """The quantile function of the log distance between single photos of two different people."""

    log_probabilities: Array
    log_quantiles: Array
    tail_slope: float
    """d(log distance) / d(log probability) below the smallest tabulated probability."""
    pair_count: int
    """The number of person pairs in the sample."""

    @classmethod
    def fit(cls, folds: Iterable[tuple[Floats, Ids]]) -> Self:
        """Estimate from held-out (features, person ids). Pairs are formed within each fold."""
        samples, pair_count = [], 0
        for features, person_ids in folds:
            rows = np.random.default_rng(0).permutation(len(person_ids))[:MAX_SAMPLE_SIZE]
            is_impostor_pair = np.triu(person_ids[rows, None] != person_ids[rows])
            samples.append(compute_squared_distances(features[rows], features[rows])[is_impostor_pair])
            person_count = len(np.unique(person_ids[rows]))
            pair_count += person_count * (person_count - 1) // 2
        squared_distances = np.concatenate(samples)
        log_distances = np.log(squared_distances[squared_distances > 0]) / 2
        if pair_count < MIN_PERSON_COUNT * (MIN_PERSON_COUNT - 1) // 2 or not len(log_distances):
            raise InvalidInputError(f"Impostor statistics need {MIN_PERSON_COUNT} or more people per fold.")
        tail_edge = np.quantile(log_distances, TAIL_FRACTION)
        tail_slope = float(tail_edge - log_distances[log_distances <= tail_edge].mean())
        probabilities = PROBABILITY_GRID[PROBABILITY_GRID * pair_count >= MIN_PAIRS_PER_QUANTILE]
        return cls(np.log(probabilities), np.quantile(log_distances, probabilities), tail_slope, pair_count)

    def to_arrays(self) -> Arrays:
        return {
            "log_shares": self.log_probabilities,
            "log_distances": self.log_quantiles,
            "slope": np.array([self.tail_slope]),
            "pairs": np.array([self.pair_count]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        table = np.array(arrays["log_shares"]), np.array(arrays["log_distances"])
        return cls(*table, arrays["slope"].item(), arrays["pairs"].item())

    def get_log_quantile(self, probabilities: Array | float) -> Array:
        """Return the log distance at each cumulative probability. The lower tail is a power law."""
        log_probabilities = np.log(probabilities)
        tail = self.tail_slope * np.minimum(log_probabilities - self.log_probabilities[0], 0)
        quantiles: Array = np.interp(log_probabilities, self.log_probabilities, self.log_quantiles) + tail
        return quantiles

    def get_nearest_impostor_quantile(self, probabilities: Array, person_count: int) -> Array:
        """Return quantiles of the minimum log distance to `person_count` independent people."""
        return self.get_log_quantile(-np.expm1(np.log1p(-probabilities) / person_count))


def compute_squared_distances(first: Floats, second: Floats) -> Array:
    """Return the (m, n) squared Euclidean distances between (m, d) and (n, d) points, in float64."""
    left, right = first.astype(np.float64), second.astype(np.float64)
    squares: Array = np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T
    return np.maximum(squares, 0)
