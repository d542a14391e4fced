"""Score normalization for network embeddings, whose impostors are not all equally alike."""

from dataclasses import replace

import numpy as np
import pytest

from faceline.neural import BACKGROUND_PATH
from faceline.recognition import gallery_calibration
from faceline.recognition.matcher import EMBEDDING_MATCHING, NO_MATCH, Calibration, Matcher
from tests.recognition.galleries import (
    build_shards,
    create_angular_matcher,
    identify_all,
    sample_angular_embeddings,
)

MATCHER = create_angular_matcher()
CHILD = 0.55  # Gives two children a mean cosine of 0.16, where two adults have 0.


def measure_rates(matcher, adult_count, child_count, seed=0):
    """Return the true positive identification rate, and the FPIR among adults and among children."""
    adults = sample_angular_embeddings(adult_count, 4, seed=seed)
    children = sample_angular_embeddings(child_count, 4, seed=seed + 100, first=adult_count + 1, shared=CHILD)
    person_ids, embeddings = (np.concatenate(parts) for parts in zip(adults, children, strict=True))
    is_enrolled = np.arange(len(person_ids)) % 4 > 0
    shards = build_shards(matcher, person_ids[is_enrolled], embeddings[is_enrolled])
    impostors = [
        sample_angular_embeddings(1000, 1, seed=seed + 200, shared=shared)[1] for shared in (0, CHILD)
    ]
    names = identify_all(matcher, shards, np.vstack([*impostors, embeddings[::4][:500]])).person_ids
    return np.mean(names[2000:] == person_ids[::4][:500]), *(names[:2000] != NO_MATCH).reshape(2, -1).mean(
        axis=1
    )


@pytest.mark.parametrize(
    ("adult_count", "child_count"),
    [
        (1, 0),
        (0, 1),
        (2, 3),
        (5, 5),
        (0, 30),
        (80, 20),
        pytest.param(9000, 1000, marks=pytest.mark.integration),
    ],
)
def test_fpir_holds_for_adults_and_for_children(adult_count, child_count):
    seeds = range(1 if adult_count > 1000 else 4)
    tpir, *fpirs = np.mean([measure_rates(MATCHER, adult_count, child_count, seed) for seed in seeds], axis=0)
    assert tpir >= 0.9
    assert max(fpirs) <= 0.02


def test_one_global_threshold_fails_on_children():
    settings = replace(MATCHER.settings, cohort_weight=0, person_offset_weight=0)
    assert measure_rates(replace(MATCHER, settings=settings), 450, 50)[2] > 0.03


def test_a_small_magnitude_raises_the_score_within_limits():
    person_ids, embeddings = sample_angular_embeddings(20, 3, seed=0)
    shards = build_shards(MATCHER, person_ids[1:], embeddings[1:])
    queries = embeddings[0] * np.float32([[2], [1], [0.8], [0.5], [0.1]])
    large, usual, small, tiny, tiniest = identify_all(MATCHER, shards, queries).scores[:, 0]
    assert usual < small < tiny
    assert (large, tiniest) == pytest.approx((usual, tiny))


def test_answers_survive_storage_and_are_independent_of_sharding():
    person_ids, embeddings = sample_angular_embeddings(200, 3, seed=0)
    embeddings *= np.random.default_rng(0).uniform(0.6, 1, (600, 1)).astype(np.float32)
    expected = identify_all(MATCHER, build_shards(MATCHER, person_ids, embeddings), embeddings + 0.5)

    matcher = Matcher.from_arrays(MATCHER.to_arrays())
    shards = build_shards(matcher, person_ids, embeddings, 7)
    calibration = Calibration.from_arrays(matcher.fit_calibration(shards).to_arrays())
    matches = matcher.search_shards(shards, embeddings + 0.5)
    actual = matcher.identify_faces(
        embeddings + 0.5, matches, calibration, fpir=0.01, is_identifiable=np.ones(600, bool), page_ids=None
    )
    np.testing.assert_equal(vars(actual), vars(expected))


def test_shipped_background_has_the_current_settings():
    with np.load(BACKGROUND_PATH) as arrays:
        assert Matcher.from_arrays(dict(arrays)).settings == EMBEDDING_MATCHING


def test_a_large_gallery_reuses_its_calibration_after_a_small_change(monkeypatch):
    monkeypatch.setattr(gallery_calibration, "MIN_PEOPLE_FOR_REUSE", 400)
    person_ids, embeddings = sample_angular_embeddings(404, 1, seed=0)

    def calibrate(rows, previous):
        shards = build_shards(MATCHER, person_ids[rows], embeddings[rows])
        return Calibration.from_arrays(MATCHER.fit_calibration(shards, previous).to_arrays())

    fitted = calibrate(slice(400), None)
    reused = calibrate(slice(1, 401), fitted)
    assert (reused.reuse_count, reused.get_threshold(0.01)) == (1, fitted.get_threshold(0.01))
    assert reused.offset_person_ids.tolist() == list(range(2, 401))
    new, other_new, known = reused.normalize_costs(
        np.array([[401, 0, 400]]), np.ones((1, 3)), np.float32([12])
    )[0]
    assert new == other_new != known
    assert calibrate(slice(404), reused).reuse_count == 0
    assert (
        calibrate(slice(400), replace(reused, reuse_count=gallery_calibration.MAX_REUSE_COUNT)).reuse_count
        == 0
    )
