from dataclasses import replace

import numpy as np
import pytest

from faceline.recognition.face_search import compute_search_costs, select_search_hits
from faceline.recognition.matcher import MatcherSettings
from tests.recognition.galleries import create_angular_matcher, sample_angular_embeddings

MATCHER = create_angular_matcher()


@pytest.mark.parametrize("matcher", [MATCHER, replace(MATCHER, settings=MatcherSettings())])
def test_costs_match_the_reference_formula_and_skip_erased_faces(matcher):
    features = sample_angular_embeddings(20, 1, seed=0)[1] * np.arange(20, dtype=np.float32)[:, None]
    points = matcher.normalize_features(features)
    expected = np.square(points - points[1]).sum(axis=1)
    np.testing.assert_allclose(
        compute_search_costs(matcher, features[1], features), [np.inf, *expected[1:]], 1e-4, 1e-4
    )


@pytest.mark.parametrize(("person_count", "shared"), [(5, 0), (10_000, 0), (2000, 0.6)])
def test_false_hits_stay_rare_in_large_and_dense_catalogs(person_count, shared):
    person_ids, features = sample_angular_embeddings(person_count, 4, seed=0, shared=shared)
    true_count = false_count = 0
    for row in range(20):
        rows, scores = select_search_hits(MATCHER, compute_search_costs(MATCHER, features[row], features))
        assert rows[0] == row
        assert (np.diff(scores) <= 0).all()
        true_count += np.sum(person_ids[rows] == person_ids[row])
        false_count += np.sum(person_ids[rows] != person_ids[row])
    assert true_count >= 0.9 * 80
    assert false_count <= 10


@pytest.mark.parametrize("count", [0, 100])
def test_ignored_rows_give_no_hits(count):
    assert len(select_search_hits(MATCHER, np.full(count, np.inf, np.float32))[0]) == 0


def test_a_repeated_delivery_does_not_change_the_hits():
    impostors = MATCHER.require_impostors()
    hit_cost, miss_cost = np.exp(2 * impostors.get_log_quantile(np.array([8e-5, 2e-4])))
    costs = np.array([hit_cost, *np.linspace(miss_cost, 1.01 * miss_cost, 30)], np.float32)
    assert select_search_hits(MATCHER, costs)[0].tolist() == [0]
    assert select_search_hits(MATCHER, np.tile(costs, 2))[0].tolist() == [0, len(costs)]
