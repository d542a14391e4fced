"""Fits the Calibration of a gallery from leave-one-out probes and the background prior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.calibration import Calibration
from faceline.recognition.probes import LeaveOneOutProbes, sample_probes
from faceline.recognition.search import TOP_K, compute_paired_costs, search_top_k
from faceline.recognition.shards import PENALTY, VARIANCE, Shard
from faceline.recognition.thresholds import NO_IMPOSTOR_SCORES, ImpostorScores, estimate_impostor_quantiles

if TYPE_CHECKING:
    from faceline.recognition.matcher import Matcher

MIN_PEOPLE_FOR_COHORT = 10  # In a smaller gallery, the cohort distance is mostly noise.
# A person's impostor distance is that of the probe at this rank, or at this fraction if that is closer.
MAX_OFFSET_PROBES, OFFSET_RANK, OFFSET_MAX_FRACTION = 512, 15, 0.04
OFFSET_PRIOR_STRENGTH = 10  # With this many people, the offsets are halved.
# Photos that differ more from each other, as across a childhood, predict larger genuine distances.
COHESION_WEIGHT, MAX_COHESION_DEVIATION = 0.16, 0.2
PERSON_BATCH_SIZE = 2048
MIN_PEOPLE_FOR_REUSE, MAX_REUSE_GROWTH, MAX_REUSE_COUNT = 2000, 0.005, 50


def fit_calibration(matcher: "Matcher", shards: Sequence[Shard], magnitudes: Floats) -> Calibration:
    """`shards` are not empty. `magnitudes` holds the feature norm of each of their prototypes, in order."""
    person_stats = np.concatenate([shard.person_stats for shard in shards]).astype(np.float64)
    person_count, settings = len(person_stats), matcher.settings
    cost_reductions = np.sort(person_stats[:, VARIANCE] - person_stats[:, PENALTY]) * (
        not settings.is_angular
    )
    calibration = calibrate_from_prior(matcher, cost_reductions)
    if person_count == 1:
        return calibration
    probes = sample_probes(shards, matcher.training_person_ids)
    queries = matcher.normalize_features(probes.queries)
    impostor_ids, costs, *_ = search_top_k(shards, queries, matcher.metric, TOP_K, probes.person_ids)
    scale, weight = 0.0, 0.0
    if len(costs) and person_count >= MIN_PEOPLE_FOR_COHORT:
        scale, weight = float(np.median(np.sqrt(costs[:, 1:]).mean(axis=1))), settings.cohort_weight
    elif len(costs) and matcher.impostors is None:
        scale = float(np.median(np.sqrt(costs[:, 0])))
    scale = scale or calibration.median_cohort_distance
    calibration = replace(calibration, median_cohort_distance=scale, cohort_weight=weight)
    if settings.person_offset_weight and len(costs):
        person_ids, offsets = _compute_person_offsets(shards, queries, probes.person_ids)
        calibration = replace(
            calibration, offset_person_ids=person_ids, person_offsets=settings.person_offset_weight * offsets
        )

    log_distances = calibration.normalize_costs(impostor_ids, costs, magnitudes[probes.rows])[
        :, : person_count - 1
    ]
    best_ids = impostor_ids[np.arange(len(costs)), log_distances.argmin(axis=1)]
    scores = ImpostorScores(
        probes.person_ids, best_ids, log_distances.min(axis=1), np.ptp(log_distances, axis=1)
    )
    quantiles, lowest_fpir = estimate_impostor_quantiles(
        settings, matcher.impostors, cost_reductions, scale, scores
    )
    return replace(
        calibration,
        held_out_accuracy=_compute_held_out_accuracy(matcher, probes, queries, costs[:, 0]),
        lowest_supported_rate=lowest_fpir,
        impostor_quantiles=quantiles,
    )


def reuse_calibration(previous: Calibration, person_ids: Ids) -> Calibration | None:
    """Return `previous` for a large gallery that has barely changed, so that enrollment need not refit it."""
    if (
        previous.person_count < MIN_PEOPLE_FOR_REUSE
        or abs(len(person_ids) / previous.person_count - 1) > MAX_REUSE_GROWTH
        or previous.reuse_count >= MAX_REUSE_COUNT
    ):
        return None
    is_enrolled = np.isin(previous.offset_person_ids, person_ids)  # An erased person leaves no offset.
    return replace(
        previous,
        offset_person_ids=previous.offset_person_ids[is_enrolled],
        person_offsets=previous.person_offsets[is_enrolled],
        reuse_count=previous.reuse_count + 1,
    )


def calibrate_from_prior(matcher: "Matcher", cost_reductions: Array) -> Calibration:
    impostors = matcher.impostors
    scale = float(np.exp(impostors.get_log_quantile(0.5))) if impostors else 1.0
    quantiles, lowest_fpir = estimate_impostor_quantiles(
        matcher.settings, impostors, cost_reductions, scale, NO_IMPOSTOR_SCORES
    )
    return Calibration(
        person_count=len(cost_reductions),
        held_out_accuracy=None,
        lowest_supported_rate=lowest_fpir,
        median_cohort_distance=scale,
        cohort_weight=0.0,
        impostor_quantiles=quantiles,
        magnitude_weight=matcher.settings.magnitude_weight if matcher.median_magnitude else 0.0,
        median_magnitude=matcher.median_magnitude or 1.0,
    )


def _compute_person_offsets(shards: Sequence[Shard], queries: Floats, query_ids: Ids) -> tuple[Ids, Array]:
    """Return ascending person ids, and their offsets in log distance. Features must be angular.

    An offset is mainly how much closer than usual impostors come to the person. That is an order
    statistic, so a duplicate or a twin of the person barely moves it.
    """
    person_ids = np.concatenate([shard.person_ids for shard in shards])
    order = np.argsort(person_ids)  # Makes the rounding independent of the sharding.
    person_ids, centroids = person_ids[order], np.concatenate([shard.centroids for shard in shards])[order]
    queries, query_ids = queries[:MAX_OFFSET_PROBES], query_ids[:MAX_OFFSET_PROBES]
    rank = min(OFFSET_RANK, int(OFFSET_MAX_FRACTION * len(queries)))
    similarities = np.empty(len(person_ids))
    for start in range(0, len(person_ids), PERSON_BATCH_SIZE):
        batch = slice(start, start + PERSON_BATCH_SIZE)
        products = np.where(person_ids[batch, None] == query_ids, -1, centroids[batch] @ queries.T)
        similarities[batch] = np.partition(products, -1 - rank)[:, -1 - rank]
    log_distances = np.log(np.maximum(2 - 2 * similarities, np.finfo(np.float32).eps)) / 2
    offsets = np.median(log_distances) - log_distances + COHESION_WEIGHT * _compute_cohesions(shards)[order]
    return person_ids, offsets * len(person_ids) / (len(person_ids) + OFFSET_PRIOR_STRENGTH)


def _compute_cohesions(shards: Sequence[Shard]) -> Array:
    """Return each person's mean cosine between two prototypes, minus the median; 0 with one prototype."""
    counts = np.concatenate([np.diff(shard.row_offsets) for shard in shards])
    variances = np.concatenate([shard.person_stats[:, VARIANCE] for shard in shards])
    cosines = (counts / (1 + variances) - 1) / np.maximum(counts - 1, 1)
    deviations = np.zeros(len(counts))
    if (has_pairs := counts > 1).any():
        deviations[has_pairs] = cosines[has_pairs] - np.median(cosines[has_pairs])
    return deviations.clip(-MAX_COHESION_DEVIATION, MAX_COHESION_DEVIATION)


def _compute_held_out_accuracy(
    matcher: "Matcher", probes: LeaveOneOutProbes, queries: Floats, impostor_costs: Array
) -> float | None:
    if not len(probes.mates):
        return None
    photo_ids = np.arange(len(probes.mates))
    mates = Shard.from_arrays(matcher.build_shard(probes.mate_probe_indices, photo_ids, probes.mates))
    genuine_costs = compute_paired_costs(mates, queries[mates.person_ids], matcher.metric)
    return float(np.mean(genuine_costs < impostor_costs[mates.person_ids]))
