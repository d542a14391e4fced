"""Keeps the top matches of stored faces current across gallery changes, without searching them all again.

A match state is `Arrays` with one row for each face. It depends on the shards but not on the calibration.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.recognition.calibration import Calibration, compute_scores
from faceline.recognition.identification import apply_thresholds
from faceline.recognition.matcher import Matcher, compute_magnitudes
from faceline.recognition.search import NO_MATCH, TOP_K
from faceline.recognition.shards import Shard


class MatchDecisions(NamedTuple):
    """Each face's best match, before the rule for repeated names on a page."""

    person_ids: Ids
    scores: Array
    is_accepted: NDArray[np.bool_]
    is_repeatable: NDArray[np.bool_]


def create_match_state(matcher: Matcher, shards: Sequence[Arrays], features: Floats) -> Arrays:
    matches = matcher.search_shards(shards, features)
    return {
        "people": matches["people"],
        "costs": matches["costs"],
        "magnitudes": compute_magnitudes(features),
    }


def update_match_state(
    matcher: Matcher, shards: Sequence[Arrays], changed_ids: Ids, features: Floats, state: Arrays
) -> Arrays:
    """Return exactly `create_match_state(matcher, shards, features)`, given the state for earlier shards.

    `changed_ids` holds every person who was added, edited or removed since.
    """
    changed_shards = [Shard.from_arrays(shard).select_people(changed_ids).to_arrays() for shard in shards]
    matches = matcher.search_shards(changed_shards, features)
    is_stale = np.isin(state["people"], changed_ids)
    person_ids = np.hstack([np.where(is_stale, NO_MATCH, state["people"]), matches["people"]])
    costs = np.hstack([np.where(is_stale, np.inf, state["costs"]), matches["costs"]])
    ranking = np.arange(len(costs))[:, None], np.lexsort((person_ids, costs))[:, :TOP_K]
    person_ids, costs = person_ids[ranking], costs[ranking]

    # An unchanged person outside the old top k ranks after its last entry, so can only enter past that.
    old_cost, old_id = state["costs"][:, -1], state["people"][:, -1]
    is_incomplete = (costs[:, -1] > old_cost) | ((costs[:, -1] == old_cost) & (person_ids[:, -1] > old_id))
    matches = matcher.search_shards(shards, features[is_incomplete])
    person_ids[is_incomplete], costs[is_incomplete] = matches["people"], matches["costs"]
    return {"people": person_ids, "costs": costs, "magnitudes": state["magnitudes"]}


def decide_matches(calibration: Calibration, state: Arrays, fpir: float) -> MatchDecisions:
    log_distances = calibration.normalize_costs(state["people"], state["costs"], state["magnitudes"])
    best = np.arange(len(log_distances)), log_distances.argmin(axis=1)
    scores = compute_scores(log_distances[best])
    return MatchDecisions(state["people"][best], scores, *apply_thresholds(calibration, scores, fpir))
