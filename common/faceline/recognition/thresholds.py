"""Estimates the impostor quantiles of one gallery.

The prior is the background distribution, scaled to the gallery's size and variance. The evidence is the
leave-one-person-out probes, whose weight grows with the number of people.
"""

from typing import NamedTuple

import numpy as np

from faceline.arrays import Array, Ids
from faceline.recognition.calibration import FPIR_GRID
from faceline.recognition.impostors import ImpostorDistribution
from faceline.recognition.matcher_settings import MatcherSettings
from faceline.recognition.search import TOP_K

PRIOR_FPIR_DIVISOR = 12  # The prior takes the stricter of this divided FPIR and a scaled distance.
PRIOR_STRENGTH = 3  # With this many people probed, the prior and the probes have equal weight.
# Few probes underestimate their own error: below this many, the margin grows by up to this many errors.
SMALL_SAMPLE_SIZE, SMALL_SAMPLE_STANDARD_ERRORS = 100, 1.5
# The tail is the lowest TAIL_FRACTION of the probes: at least MIN_TAIL_SIZE, and at most half.
TAIL_FRACTION, MIN_TAIL_SIZE = 0.1, 30
SLOPE_PRIOR_STRENGTH = 40  # The effective tail size at which the measured and prior slopes weigh equally.
# Two people are duplicates if chance gives so close a match in under one gallery out of this many.
DUPLICATE_ODDS = 10
OUTLIER_REJECTION_ITERATIONS = 3
MIN_TAIL_SCALE = 0.7  # Relative to the prior's tail, during outlier rejection.
MIN_EXPECTED_FALSE_MATCHES = 2  # The data supports an FPIR at which it holds this many false matches.
# Used without a background set. Only its slope matters, which exceeds that of every shipped feature space.
DEFAULT_IMPOSTORS = ImpostorDistribution(np.zeros(1), np.zeros(1), tail_slope=0.07, pair_count=0)


class ImpostorScores(NamedTuple):
    """For each of t probes: its person, the other person that it matches best, and that match."""

    person_ids: Ids
    impostor_ids: Ids
    log_distances: Array
    top_k_ranges: Array
    """The last match's normalized log distance minus the first's."""


NO_IMPOSTOR_SCORES = ImpostorScores(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))


def estimate_impostor_quantiles(
    settings: MatcherSettings,
    prior: ImpostorDistribution | None,
    cost_reductions: Array,
    distance_scale: float,
    probes: ImpostorScores,
) -> tuple[Array, float]:
    """Return the normalized log distances at FPIR_GRID, and the lowest FPIR that the data supports.

    `cost_reductions` holds each person's prototype variance minus their prototype count penalty.
    """
    person_count, probed_count = len(cost_reductions), len(np.unique(probes.person_ids))
    pair_count = len(probes.log_distances) * (person_count - 1) + (prior.pair_count if prior else 0)
    lowest_fpir = min(MIN_EXPECTED_FALSE_MATCHES * person_count / max(pair_count, 1), 1.0)
    expected = np.full(len(FPIR_GRID), -np.inf)
    if prior:
        expected = _compute_prior_quantiles(prior, cost_reductions, settings.prior_distance_scale) - np.log(
            distance_scale
        )
    if not probed_count:
        return expected, lowest_fpir
    measured, standard_error = _fit_probe_quantiles(prior or DEFAULT_IMPOSTORS, probes, person_count)
    extra_errors = SMALL_SAMPLE_STANDARD_ERRORS * max(1 - len(probes.person_ids) / SMALL_SAMPLE_SIZE, 0)
    margin = (settings.margin_standard_errors + extra_errors) * standard_error
    margin = max(margin, (prior or DEFAULT_IMPOSTORS).tail_slope * np.log(settings.min_fpir_divisor))
    if prior is None:
        return measured - margin, lowest_fpir
    total_weight = probed_count**2 + PRIOR_STRENGTH**2
    blended = expected + (measured - margin - expected) * probed_count**2 / total_weight
    # The prior may offset half of the margin, but never the measurement.
    return np.minimum(blended, measured - margin / 2), lowest_fpir


def _compute_prior_quantiles(
    prior: ImpostorDistribution, cost_reductions: Array, distance_scale: float
) -> Array:
    median_cost = np.exp(2 * prior.get_log_quantile(0.5))
    shifts = np.log(np.maximum(1 - cost_reductions / median_cost, 0.1)) / 2
    # A soft minimum: the people with the largest reductions attract most impostors.
    min_shift = shifts.min()
    shift = min_shift - prior.tail_slope * np.log(np.mean(np.exp((min_shift - shifts) / prior.tail_slope)))
    divided = prior.get_nearest_impostor_quantile(FPIR_GRID / PRIOR_FPIR_DIVISOR, len(shifts))
    scaled = prior.get_nearest_impostor_quantile(FPIR_GRID, len(shifts)) + np.log(distance_scale)
    quantiles: Array = np.minimum(divided, scaled) + shift
    return quantiles


def _fit_probe_quantiles(
    prior: ImpostorDistribution, probes: ImpostorScores, person_count: int
) -> tuple[Array, float]:
    """Fit the prior's location and scale to the probes' tail. Return the quantiles and standard error."""
    sample = np.sort(probes.log_distances[_reject_duplicate_people(prior, probes, person_count)])
    tail = sample[: max(min(MIN_TAIL_SIZE, (len(sample) + 1) // 2), int(TAIL_FRACTION * len(sample)))]
    expected = prior.get_nearest_impostor_quantile(
        (np.arange(len(tail)) + 0.5) / len(sample), person_count - 1
    )
    # Probes of one person are correlated.
    effective_size = len(tail) * np.sqrt(len(np.unique(probes.person_ids)) / len(probes.person_ids))
    measured_scale = tail.std() / expected.std() if expected.std() else 1.0
    scale = 1 + (measured_scale - 1) * effective_size / (effective_size + SLOPE_PRIOR_STRENGTH)
    scale = max(scale, _estimate_scale_from_ranges(prior, probes, person_count))
    standard_error = scale * prior.tail_slope / np.sqrt(effective_size)
    fitted = tail.mean() + scale * (
        prior.get_nearest_impostor_quantile(FPIR_GRID, person_count) - expected.mean()
    )
    # Above the tail, the empirical quantiles apply.
    return np.minimum(
        fitted, np.quantile(sample, np.maximum(FPIR_GRID, len(tail) / len(sample)))
    ), standard_error


def _estimate_scale_from_ranges(
    prior: ImpostorDistribution, probes: ImpostorScores, person_count: int
) -> float:
    """Return the median top-k range over its expected value, which reveals a wide tail with few probes."""
    match_count = min(TOP_K, person_count - 1)
    first, last = prior.get_log_quantile((np.array([1, match_count]) - 0.5) / (person_count - 1))
    return float(np.median(probes.top_k_ranges) / (last - first)) if match_count > 1 else 0.0


def _reject_duplicate_people(prior: ImpostorDistribution, probes: ImpostorScores, person_count: int) -> Array:
    """Return a mask of probes to keep. One person under two names would raise everyone's threshold."""
    pairs = np.sort([probes.person_ids, probes.impostor_ids], axis=0)
    pair_ids = np.unique(pairs, axis=1, return_inverse=True)[1]
    is_kept = np.ones(len(pair_ids), bool)
    for _ in range(OUTLIER_REJECTION_ITERATIONS):
        probabilities = np.array([1 / (DUPLICATE_ODDS * is_kept.sum() + 1), TAIL_FRACTION, 0.5])
        prior_min, prior_edge, prior_median = prior.get_nearest_impostor_quantile(
            probabilities, person_count - 1
        )
        edge, median = np.quantile(probes.log_distances[is_kept], probabilities[1:], method="higher")
        # Outliers widen the measured tail, so the scale is capped at the prior's.
        scale = np.clip((median - edge) / (prior_median - prior_edge), MIN_TAIL_SCALE, 1)
        is_outlier = probes.log_distances < median + scale * (prior_min - prior_median)
        is_kept &= ~np.isin(pair_ids, pair_ids[is_outlier]) | (probes.log_distances >= median)
    return is_kept
