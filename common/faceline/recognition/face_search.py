"""Search by face: which of many stored faces show the same person as one query face."""

import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.feature_lines import FASTMATH_FLAGS
from faceline.recognition.gallery_calibration import calibrate_from_prior
from faceline.recognition.matcher import Matcher

EXPECTED_FALSE_HITS = 0.3  # For each search, whatever the number of stored faces.
MAX_FALSE_MATCH_RATE = 1e-4
# The density of the query's neighborhood is measured at this quantile of the rejected faces' costs.
COHORT_QUANTILE, MIN_COHORT_SIZE, MAX_COHORT_SIZE = 0.05, 40, 65_536
MIN_COST_SCALE = 0.7  # Bounds the effect of a person whose own rejected faces fill that quantile.


def compute_search_costs(matcher: Matcher, query: Floats, features: Floats) -> Floats:
    """Return the squared distances from the (d,) `query` to the (n, d) `features`, in one pass over them."""
    point = np.array(matcher.normalize_features(query[None])[0], np.float32)
    return _scan_features(point, np.asarray(features, np.float32), matcher.settings.is_angular)


def select_search_hits(matcher: Matcher, costs: Floats) -> tuple[Ids, Array]:
    """Return the rows that pass the threshold, best first, and their scores.

    `costs` covers every stored face, since the threshold depends on their number and distribution. Rows of
    infinite cost are ignored.
    """
    impostors = matcher.require_impostors()
    rate = min(MAX_FALSE_MATCH_RATE, EXPECTED_FALSE_HITS / max(int(np.isfinite(costs).sum()), 1))
    max_cost, background_cost = np.exp(2 * impostors.get_log_quantile(np.array([rate, COHORT_QUANTILE])))
    cohort = costs[:: 1 + len(costs) // MAX_COHORT_SIZE]
    cohort = cohort[
        np.isfinite(cohort) & (cohort >= np.exp(2 * impostors.get_log_quantile(MAX_FALSE_MATCH_RATE)))
    ]
    cohort = np.unique(cohort)  # Each delivery of a photo has its own rows, with equal features.
    if len(cohort) >= MIN_COHORT_SIZE:
        max_cost *= np.clip(np.quantile(cohort, COHORT_QUANTILE) / background_cost, MIN_COST_SCALE, 1)
    rows = np.flatnonzero(costs < max_cost)
    rows = rows[np.argsort(costs[rows], kind="stable")]
    return rows, calibrate_from_prior(matcher, np.zeros(1)).score_pairs(costs[rows].astype(np.float64))


@njit(cache=True, nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def _scan_features(point: Floats, features: Floats, is_angular: bool) -> Floats:
    """An all-zero row is an erased face, and has infinite cost."""
    costs, point_norm = np.empty(len(features), np.float32), np.square(point).sum()
    for row in range(len(features)):
        product = squared_norm = np.float32(0)
        for axis in range(len(point)):
            product += features[row, axis] * point[axis]
            squared_norm += features[row, axis] * features[row, axis]
        cost = (
            2 - 2 * product / np.sqrt(squared_norm) if is_angular else point_norm + squared_norm - 2 * product
        )
        costs[row] = max(cost, 0) if squared_norm else np.inf
    return costs
