"""The parameters of the cost and of score normalization, and their presets."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faceline.arrays import Arrays

RELEASED_NAMES = {
    "max_prototypes": "prototypes",
    "max_extrapolation": "reach",
    "centroid_weight": "centre_weight",
    "centroid_lower_bound": "centre_floor",
    "prototype_count_penalty": "handicap",
    "cohort_weight": "cohort_weight",
}
"""The stored array name of each setting that format 1 has."""
ADDED_NAMES = {
    "is_angular": "angular",
    "person_offset_weight": "person_offset_weight",
    "magnitude_weight": "magnitude_weight",
    "prior_distance_scale": "prior_distance_scale",
    "margin_standard_errors": "margin_standard_errors",
    "min_fpir_divisor": "min_fpir_divisor",
}
"""Where one of these arrays is absent, as in format 1, the field's default applies."""


@dataclass(frozen=True)
class MatcherSettings:
    max_prototypes: int = 10
    max_extrapolation: float = 0.25
    """The position parameter mu is clipped to [-max_extrapolation, 1 + max_extrapolation]."""
    centroid_weight: float = 0.4
    """The weight in the cost of the squared distance to the person's centroid."""
    centroid_lower_bound: float = 0.85
    """The cost is at least this fraction of the centroid's, so that centroids alone prune most people."""
    prototype_count_penalty: float = 0.2
    """Offsets the false matches that many prototypes attract."""
    cohort_weight: float = 0.7
    """The strength of query-side normalization (T-norm), from 0 to 1."""
    is_angular: bool = False
    """Only directions identify: queries, and each person's centroid, are scaled to unit norm."""
    person_offset_weight: float = 0.0
    """The strength of person-side normalization (Z-norm), from 0 to 1."""
    magnitude_weight: float = 0.0
    """Offsets the larger distances, genuine and impostor alike, of a query with a small feature norm."""
    prior_distance_scale: float = 0.87
    """Scales background distances, since one family or school is more alike than the background set."""
    margin_standard_errors: float = 1.5
    """The safety margin on the threshold that the probes give."""
    min_fpir_divisor: float = 1.0
    """However many probes there are, the margin lowers their FPIR by at least this factor."""

    def to_arrays(self) -> Arrays:
        return {key: np.array([getattr(self, name)]) for name, key in (RELEASED_NAMES | ADDED_NAMES).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        names = RELEASED_NAMES | {name: key for name, key in ADDED_NAMES.items() if key in arrays}
        return cls(**{name: arrays[key].item() for name, key in names.items()})


PLAIN_MATCHING = MatcherSettings(
    max_extrapolation=np.inf,
    centroid_weight=0,
    centroid_lower_bound=0,
    prototype_count_penalty=0,
    cohort_weight=0,
)
"""Li and Lu's rule: the nearest unbounded feature line."""
EMBEDDING_MATCHING = MatcherSettings(
    centroid_weight=0.5,
    prototype_count_penalty=0,
    cohort_weight=0.6,
    is_angular=True,
    person_offset_weight=0.75,
    magnitude_weight=0.1,
    prior_distance_scale=0.86,
    margin_standard_errors=2.5,
    min_fpir_divisor=2.0,
)
"""For networks trained with an angular margin, such as SFace."""
