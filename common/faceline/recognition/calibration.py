"""Scores and thresholds for one gallery.

A match's normalized log distance is its log distance minus a multiple of the log mean distance to the
cohort, which is the query's next-best people. For network embeddings it has two more terms: an offset for
each person that resembles many others, and one for the embedding's magnitude. The score decreases with it.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.fpir import validate_fpir

FPIR_GRID = np.geomspace(1e-9, 0.9, 91)
SCORE_EXPONENT = 4  # The score's odds are the normalized distance to the power of minus this.
MIN_RELATIVE_DISTANCE = 1e-6  # Keeps the logarithm of an exact match finite.
RELATIVE_MAGNITUDE_RANGE = (0.7, 1.0)


@dataclass(frozen=True)
class Calibration:
    person_count: int
    """The gallery's size when the thresholds were fitted."""
    held_out_accuracy: float | None
    """Leave-one-out rank-1 accuracy on the gallery; None if nobody has a second photo."""
    lowest_supported_rate: float
    """Thresholds for a lower FPIR are extrapolated. 1 if there is no data."""
    median_cohort_distance: float
    cohort_weight: float
    impostor_quantiles: Array
    """The quantiles, at FPIR_GRID, of the normalized log distance of an impostor's best match."""
    offset_person_ids: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    """Ascending. Anyone else has offset 0."""
    person_offsets: Array = field(default_factory=lambda: np.empty(0))
    magnitude_weight: float = 0.0
    median_magnitude: float = 1.0
    reuse_count: int = 0
    """The number of gallery changes since the thresholds were fitted."""

    def normalize_costs(self, person_ids: Ids, costs: Array, magnitudes: Floats) -> Array:
        """Return the (q, k) normalized log distances of matches whose costs ascend along each row."""
        distances = np.sqrt(costs) / self.median_cohort_distance + MIN_RELATIVE_DISTANCE
        # Padding counts as the median cohort distance, not as infinity.
        cohort_distances = np.nan_to_num(distances[:, 1:], posinf=1).mean(axis=1, keepdims=True)
        log_distances: Array = np.log(distances) - self.cohort_weight * np.log(cohort_distances)
        if len(self.offset_person_ids):
            indices = np.minimum(
                self.offset_person_ids.searchsorted(person_ids), len(self.person_offsets) - 1
            )
            log_distances += np.where(
                self.offset_person_ids[indices] == person_ids, self.person_offsets[indices], 0
            )
        relative_magnitudes = np.clip(
            magnitudes / np.float64(self.median_magnitude), *RELATIVE_MAGNITUDE_RANGE
        )
        log_distances += self.magnitude_weight * np.log(relative_magnitudes)[:, None]
        return log_distances

    def score_pairs(self, costs: Array) -> Array:
        """Return the scores of squared distances between single faces, which have no cohort."""
        return compute_scores(np.log(np.sqrt(costs) / self.median_cohort_distance + MIN_RELATIVE_DISTANCE))

    def get_threshold(self, fpir: float) -> float:
        """Return the score that the fraction `fpir` of impostors exceeds."""
        validate_fpir(fpir)
        return float(compute_scores(self.get_impostor_quantile(fpir)))

    def get_impostor_quantile(self, fpir: float) -> float:
        return float(np.interp(np.log(fpir), np.log(FPIR_GRID), self.impostor_quantiles))

    def to_arrays(self) -> Arrays:
        values = {
            "people": self.person_count,
            "held_out_accuracy": self.held_out_accuracy,
            "lowest_supported_rate": self.lowest_supported_rate,
            "typical": self.median_cohort_distance,
            "cohort_weight": self.cohort_weight,
            "stranger_levels": self.impostor_quantiles,
            "reuse_count": self.reuse_count,
            "person_offsets": self.person_offsets,
            "magnitude_term": [self.magnitude_weight, self.median_magnitude],
        }
        arrays = {name: np.array(value, np.float64, ndmin=1) for name, value in values.items()}
        return arrays | {"offset_person_ids": self.offset_person_ids}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        accuracy = float(arrays["held_out_accuracy"][0])
        magnitude_weight, median_magnitude = arrays.get("magnitude_term", (0, 1))
        return cls(
            person_count=int(arrays["people"][0]),
            held_out_accuracy=None if np.isnan(accuracy) else accuracy,
            lowest_supported_rate=float(arrays["lowest_supported_rate"][0]),
            median_cohort_distance=float(arrays["typical"][0]),
            cohort_weight=float(arrays["cohort_weight"][0]),
            impostor_quantiles=np.array(arrays["stranger_levels"]),
            offset_person_ids=np.array(arrays.get("offset_person_ids", []), np.int64),
            person_offsets=np.array(arrays.get("person_offsets", [])),
            magnitude_weight=float(magnitude_weight),
            median_magnitude=float(median_magnitude),
            reuse_count=int(arrays.get("reuse_count", [0])[0]),
        )


def compute_scores(log_distances: Array | float) -> Array:
    scores: Array = 1 / (1 + np.exp(SCORE_EXPONENT * log_distances))
    return scores
