import numpy as np
import pytest

from faceline.recognition.matcher import NO_MATCH
from tests.recognition.galleries import build_shards, create_fitted_matcher, identify_all, sample_embeddings

MATCHER = create_fitted_matcher()
PERSON_IDS, EMBEDDINGS = sample_embeddings(30, 3, seed=0)
SHARDS = build_shards(MATCHER, PERSON_IDS, EMBEDDINGS)


def test_scores_are_in_the_unit_interval_and_descend():
    names = identify_all(MATCHER, SHARDS, np.vstack([EMBEDDINGS, sample_embeddings(50, 1, seed=1)[1]]))
    assert ((names.scores > 0) & (names.scores < 1)).all()
    assert (np.diff(names.scores) < 0).all()
    assert names.scores[:90, 0].min() > names.scores[90:, 0].max()


def find_marginal_query():
    """Return a point that is identified as person 1, but not at the threshold for a repeated name."""
    queries = EMBEDDINGS[:3].mean(axis=0) + np.linspace(0, 2, 100, dtype=np.float32)[:, None]
    names = identify_all(MATCHER, SHARDS, queries)
    return queries[(names.person_ids == 1) & ~names.is_repeatable][0]


def test_a_name_repeats_on_a_page_only_past_the_stricter_threshold():
    marginal = find_marginal_query()
    queries = np.stack([marginal, *EMBEDDINGS[:3], marginal, EMBEDDINGS[3]])
    names = identify_all(MATCHER, SHARDS, queries, page_ids=np.array([7, 7, 7, 7, 8, 7]))
    assert names.person_ids.tolist() == [NO_MATCH, 1, 1, 1, 1, 2]
    assert identify_all(MATCHER, SHARDS, queries, page_ids=None).person_ids.tolist() == [1, 1, 1, 1, 1, 2]


def test_a_crowd_of_impostors_does_not_share_a_name():
    shards = build_shards(MATCHER, PERSON_IDS[:30], EMBEDDINGS[:30])
    crowd = sample_embeddings(300, 1, seed=1)[1]
    unconstrained, on_one_page = (
        identify_all(MATCHER, shards, crowd, fpir=0.2, page_ids=page_ids).person_ids
        for page_ids in (None, np.zeros(300, int))
    )
    assert np.bincount(unconstrained[unconstrained > 0]).max() > 3
    assert np.bincount(on_one_page[on_one_page > 0]).max() == 1


def test_low_quality_face_has_matches_but_no_name():
    centroid = EMBEDDINGS[:3].mean(axis=0)
    queries = np.stack([centroid, find_marginal_query()])
    names = identify_all(MATCHER, SHARDS, queries, is_identifiable=[False, True], page_ids=np.zeros(2, int))
    assert names.person_ids.tolist() == [NO_MATCH, 1]
    assert names.match_ids[0, 0] == 1
    assert names.error_probabilities[0] == 0


@pytest.mark.filterwarnings("error")
def test_empty_gallery_identifies_nobody():
    names = identify_all(MATCHER, [], EMBEDDINGS[:2], page_ids=np.zeros(2, int))
    assert names.person_ids.tolist() == [NO_MATCH, NO_MATCH]
    assert names.error_probabilities.sum() == 0


def test_short_cohort_does_not_inflate_impostor_scores():
    queries = sample_embeddings(50, 1, seed=1)[1]
    matches = MATCHER.search_shards(build_shards(MATCHER, PERSON_IDS[:6], EMBEDDINGS[:6]), queries)
    calibration = MATCHER.fit_calibration(SHARDS)
    names = MATCHER.identify_faces(
        queries, matches, calibration, fpir=0.01, is_identifiable=np.ones(50, bool), page_ids=None
    )
    assert (names.person_ids == NO_MATCH).all()


def test_expected_errors_approximate_actual_errors():
    wrong = expected = 0
    for seed in (0, 2, 4):
        person_ids, embeddings = sample_embeddings(400, 3, seed=seed)
        queries = np.vstack([embeddings, sample_embeddings(3000, 1, seed=seed + 1)[1]])
        names = identify_all(MATCHER, build_shards(MATCHER, person_ids, embeddings), queries, fpir=0.05)
        wrong += np.sum(names.person_ids[1200:] != NO_MATCH)
        expected += names.error_probabilities.sum()
    assert expected == pytest.approx(wrong, rel=0.2)


def test_distant_impostors_add_no_expected_errors():
    assert (
        identify_all(
            MATCHER, build_shards(MATCHER, PERSON_IDS[:3], EMBEDDINGS[:3]), 3 * EMBEDDINGS[3:]
        ).error_probabilities.sum()
        == 0
    )


def test_tied_match_has_error_probability_one_half():
    shards = build_shards(MATCHER, np.r_[PERSON_IDS, 99, 99, 99], np.vstack([EMBEDDINGS, EMBEDDINGS[:3]]))
    assert identify_all(MATCHER, shards, EMBEDDINGS[:1]).error_probabilities[0] == pytest.approx(0.5)


def test_verify_separates_genuine_and_impostor_pairs():
    same, score, threshold = MATCHER.verify_pair(EMBEDDINGS[0], EMBEDDINGS[1], fpir=0.01)
    other, other_score, _ = MATCHER.verify_pair(EMBEDDINGS[0], EMBEDDINGS[3], fpir=0.01)
    assert (same, other) == (True, False)
    assert other_score < threshold < score
