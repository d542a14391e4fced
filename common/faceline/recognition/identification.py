"""Open-set identification: from each face's top matches to a name or none."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.calibration import Calibration, compute_scores
from faceline.recognition.match_types import TopKMatches
from faceline.recognition.search import NO_MATCH

REPEAT_FPIR_DIVISOR = 100  # A name repeats on a page only at this many times lower an FPIR.
RUNNER_UP_EXPONENT = 1.5  # The runner-up's odds are the ratio of the two false match rates to this power.


@dataclass(frozen=True)
class Identifications:
    """The decisions for q faces, with their top k matches by descending score, padded with NO_MATCH."""

    person_ids: Ids
    """(q,): the identified person, or NO_MATCH."""
    is_repeatable: NDArray[np.bool_]
    """(q,): whether the best match passes the threshold for a name that its page already has."""
    error_probabilities: NDArray[np.float64]
    """(q,): each face's contribution to the expected number of wrong names."""
    match_ids: Ids
    """(q, k)."""
    scores: NDArray[np.float64]
    distances: NDArray[np.float64]
    mu: NDArray[np.float64]
    between: Ids
    """(q, k, 2): photo ids."""


def apply_thresholds(calibration: Calibration, scores: Array, fpir: float) -> tuple[Array, Array]:
    """Return masks of the `scores` that give a name, and of those that may repeat one on a page."""
    repeat_threshold = compute_scores(calibration.get_impostor_quantile(fpir / REPEAT_FPIR_DIVISOR))
    return scores > calibration.get_threshold(fpir), scores > repeat_threshold


def identify_matches(
    top_k: TopKMatches,
    magnitudes: Floats,
    calibration: Calibration,
    tail_slope: float,
    fpir: float,
    is_identifiable: NDArray[np.bool_],
    page_ids: Ids | None,
) -> Identifications:
    log_distances = calibration.normalize_costs(top_k.people, top_k.costs, magnitudes)
    ranking = np.arange(len(log_distances))[:, None], np.argsort(log_distances, kind="stable")
    top_k, log_distances = TopKMatches(*(values[ranking] for values in top_k)), log_distances[ranking]
    scores = compute_scores(log_distances)
    is_accepted, is_repeatable = apply_thresholds(calibration, scores[:, 0], fpir)
    person_ids = np.where(is_identifiable & is_accepted, top_k.people[:, 0], NO_MATCH)
    if page_ids is not None:
        order = np.lexsort((-scores[:, 0], person_ids, page_ids))
        repeats = order[1:][(np.diff(page_ids[order]) == 0) & (np.diff(person_ids[order]) == 0)]
        person_ids[repeats[~is_repeatable[repeats]]] = NO_MATCH

    # The closer half of the rejected impostors predicts the number of accepted ones. Counting only
    # that half keeps the estimate low when the impostors are farther away than calibrated for.
    midpoint = (1 + fpir) / 2
    is_close = (
        is_identifiable & ~is_accepted & (log_distances[:, 0] < calibration.get_impostor_quantile(midpoint))
    )
    errors = is_close * fpir / (midpoint - fpir)
    is_named = person_ids != NO_MATCH
    odds = np.exp(RUNNER_UP_EXPONENT / tail_slope * (log_distances[is_named, 0] - log_distances[is_named, 1]))
    errors[is_named] = odds / (1 + odds)
    return Identifications(
        person_ids, is_repeatable, errors, top_k.people, scores, top_k.distances, top_k.mu, top_k.between
    )
