import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.recognition.match_state import create_match_state, decide_matches, update_match_state
from faceline.recognition.matcher import NO_MATCH, Matcher
from tests.recognition.galleries import (
    build_shards,
    create_angular_matcher,
    identify_all,
    sample_angular_embeddings,
)

MATCHER = create_angular_matcher()
PERSON_IDS, EMBEDDINGS = sample_angular_embeddings(20, 4, seed=0)
EMBEDDINGS[-8:] = np.tile(EMBEDDINGS[:4], (2, 1))  # Duplicate people, whose costs tie.
FEATURES = np.vstack(
    [0.8 * EMBEDDINGS[::2], sample_angular_embeddings(40, 1, seed=1)[1], np.zeros((1, 128), np.float32)]
)


@given(st.floats(0, 1), st.sets(st.integers(1, 20), max_size=8), st.integers(0, 1000))
def test_update_equals_a_full_search(fraction, changed_ids, seed):
    rng, changed_ids = np.random.default_rng(seed), np.array(sorted(changed_ids), np.int64)
    before = (rng.random(20) < fraction)[PERSON_IDS - 1] & (rng.random(80) < 0.7)
    after = np.where(np.isin(PERSON_IDS, changed_ids), rng.random(80) < 0.4, before)
    old, new = (build_shards(MATCHER, PERSON_IDS[rows], EMBEDDINGS[rows], 3) for rows in (before, after))
    updated = update_match_state(
        MATCHER, new, changed_ids, FEATURES, create_match_state(MATCHER, old, FEATURES)
    )
    np.testing.assert_equal(updated, create_match_state(MATCHER, new, FEATURES))


def test_adding_a_person_searches_no_face_against_the_whole_gallery(monkeypatch):
    state = create_match_state(MATCHER, build_shards(MATCHER, PERSON_IDS[4:], EMBEDDINGS[4:]), FEATURES)
    pair_counts, search_shards = [], Matcher.search_shards

    def count_pairs(matcher, shards, queries):
        pair_counts.append(len(queries) * len(shards[0]["people"]))
        return search_shards(matcher, shards, queries)

    monkeypatch.setattr(Matcher, "search_shards", count_pairs)
    update_match_state(MATCHER, build_shards(MATCHER, PERSON_IDS, EMBEDDINGS), np.array([1]), FEATURES, state)
    assert sum(pair_counts) == len(FEATURES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [0, 4, 12, 80])
def test_decisions_equal_identification(row_count):
    shards = build_shards(MATCHER, PERSON_IDS[:row_count], EMBEDDINGS[:row_count], 2)
    state = create_match_state(MATCHER, shards, FEATURES)
    decisions = decide_matches(MATCHER.fit_calibration(shards), state, 0.01)
    expected = identify_all(MATCHER, shards, FEATURES)
    np.testing.assert_equal(
        np.where(decisions.is_accepted, decisions.person_ids, NO_MATCH), expected.person_ids
    )
    np.testing.assert_equal(decisions.scores, expected.scores[:, 0])
    np.testing.assert_equal(decisions.is_repeatable, expected.is_repeatable)
    assert decisions.is_accepted.any() == bool(row_count)
