from dataclasses import replace

import numpy as np
import pytest

from faceline.errors import ConflictError, InvalidInputError
from faceline.recognition.matcher import NO_MATCH, Calibration, Matcher
from tests.recognition.galleries import build_shards, create_fitted_matcher, identify_all, sample_embeddings

MATCHER = create_fitted_matcher()


def measure_rates(matcher, person_count, photo_count, *, between_class_std=1.0, fpir=0.01, galleries=8):
    """Return the true and false positive identification rates, averaged over galleries."""
    named, wrong = [], []
    for seed in range(galleries):
        ids, embeddings = sample_embeddings(
            person_count, photo_count + 1, seed=seed, between_class_std=between_class_std
        )
        is_query = np.arange(len(ids)) % (photo_count + 1) == 0
        queries = np.vstack(
            [
                embeddings[is_query],
                sample_embeddings(1000, 1, seed=100 + seed, between_class_std=between_class_std)[1],
            ]
        )
        shards = build_shards(matcher, ids[~is_query], embeddings[~is_query])
        names = identify_all(matcher, shards, queries, fpir=fpir).person_ids
        named.append(names[:person_count] == ids[is_query])
        wrong.append(names[person_count:] != NO_MATCH)
    return np.mean(named), np.mean(wrong)


@pytest.mark.parametrize("photo_count", [1, 5])
@pytest.mark.parametrize("person_count", [1, 5, 50, 400])
def test_fpir_holds_and_enrolled_people_are_identified(person_count, photo_count):
    tpir, fpir = measure_rates(MATCHER, person_count, photo_count)
    assert fpir <= 0.0125
    assert tpir >= 0.85


@pytest.mark.parametrize("requested_fpir", [0.4, 0.1, 0.01])
def test_large_gallery_approaches_the_requested_fpir(requested_fpir):
    assert (
        requested_fpir / 3
        < measure_rates(MATCHER, 400, 3, fpir=requested_fpir, galleries=3)[1]
        < requested_fpir * 1.25
    )


@pytest.mark.parametrize("person_count", [12, 200])
def test_probes_correct_a_prior_of_less_similar_people(person_count):
    assert measure_rates(MATCHER, person_count, 1, between_class_std=0.6)[1] <= 0.0125


def test_gallery_alone_sets_the_threshold_without_impostor_statistics():
    tpir, fpir = measure_rates(Matcher(), 100, 3)
    assert fpir <= 0.0125
    assert tpir >= 0.85


def test_single_person_is_never_identified_without_impostor_statistics():
    matcher, (person_ids, embeddings) = Matcher(), sample_embeddings(1, 3, seed=0)
    shards = build_shards(matcher, person_ids, embeddings)
    assert matcher.fit_calibration(shards).lowest_supported_rate == 1
    assert (identify_all(matcher, shards, embeddings).person_ids == NO_MATCH).all()
    with pytest.raises(ConflictError, match="fit-background"):
        matcher.verify_pair(embeddings[0], embeddings[1], fpir=0.01)


def test_duplicate_people_do_not_raise_the_threshold():
    person_ids, embeddings = sample_embeddings(150, 4, seed=0)
    split = np.where((person_ids <= 6) & (np.arange(600) % 2 == 0), person_ids + 1000, person_ids)
    clean, doubled = (
        MATCHER.fit_calibration(build_shards(MATCHER, ids, embeddings)) for ids in (person_ids, split)
    )
    assert doubled.get_threshold(0.01) < clean.get_threshold(0.005)


def test_many_photos_attract_no_extra_impostors():
    (few, few_points), (many, many_points) = (
        sample_embeddings(40, 5, seed=0),
        sample_embeddings(40, 200, seed=1, first=41),
    )
    shards = build_shards(MATCHER, np.r_[few, many], np.vstack([few_points, many_points]))
    best = MATCHER.search_shards(shards, sample_embeddings(4000, 1, seed=2)[1])["people"][:, 0]
    assert np.mean(best > 40) < 0.6


def test_calibration_is_independent_of_sharding():
    person_ids, embeddings = sample_embeddings(900, 3, seed=0)
    one, seven = (
        MATCHER.fit_calibration(build_shards(MATCHER, person_ids, embeddings, n)).to_arrays() for n in (1, 7)
    )
    np.testing.assert_equal(one, seven)


def test_threshold_increases_as_fpir_decreases():
    calibration = MATCHER.fit_calibration(build_shards(MATCHER, *sample_embeddings(30, 2, seed=0)))
    thresholds = [calibration.get_threshold(rate) for rate in (0.5, 0.1, 0.01, 1e-3, 1e-5)]
    assert (np.diff([0, *thresholds, 1]) > 0).all()
    assert 1e-5 < calibration.lowest_supported_rate < 0.01


@pytest.mark.parametrize("rate", [0, 1e-6, 1, 5, float("nan")])
def test_out_of_range_fpir_is_rejected(rate):
    with pytest.raises(InvalidInputError, match="false positive identification rate"):
        MATCHER.fit_calibration([]).get_threshold(rate)


def test_held_out_accuracy_detects_shuffled_labels():
    person_ids, embeddings = sample_embeddings(30, 3, seed=0)
    shuffled = np.random.default_rng(0).permutation(person_ids)
    accuracies = [
        MATCHER.fit_calibration(build_shards(MATCHER, ids, embeddings)).held_out_accuracy
        for ids in (person_ids, shuffled, np.arange(90))
    ]
    assert accuracies[0] == 1
    assert accuracies[1] < 0.2
    assert accuracies[2] is None


def test_calibration_excludes_training_people():
    person_ids, embeddings = sample_embeddings(80, 3, seed=0)
    overfitted = np.repeat(embeddings[::3], 3, axis=0)
    matcher = replace(MATCHER, training_person_ids=np.arange(11, 81))
    overfitted[:30] = np.random.default_rng(0).permutation(embeddings[:30])
    assert MATCHER.fit_calibration(build_shards(MATCHER, person_ids, overfitted)).held_out_accuracy > 0.8
    assert matcher.fit_calibration(build_shards(matcher, person_ids, overfitted)).held_out_accuracy < 0.3


@pytest.mark.parametrize("matcher", [MATCHER, Matcher()])
@pytest.mark.parametrize("person_count", [0, 1, 2, 20])
def test_matcher_and_calibration_round_trip(matcher, person_count):
    shards = build_shards(matcher, *sample_embeddings(person_count, 1, seed=0))
    original = matcher.fit_calibration(shards)
    restored = Calibration.from_arrays(
        Matcher.from_arrays(matcher.to_arrays()).fit_calibration(shards).to_arrays()
    )
    assert (restored.person_count, restored.held_out_accuracy) == (person_count, None)
    assert 0 < restored.get_threshold(0.01) == original.get_threshold(0.01) <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("matcher", [MATCHER, Matcher()])
@pytest.mark.parametrize("person_count", [2, 20])
def test_identical_prototypes_accept_no_impostor(matcher, person_count):
    embeddings = np.tile(sample_embeddings(1, 1, seed=0)[1], (person_count, 1))
    shards = build_shards(matcher, np.arange(1, person_count + 1), embeddings)
    assert (identify_all(matcher, shards, sample_embeddings(100, 1, seed=1)[1]).person_ids == NO_MATCH).all()


def test_impostor_statistics_need_enough_people():
    person_ids, embeddings = sample_embeddings(5, 10, seed=0)
    with pytest.raises(InvalidInputError, match="20 or more people"):
        Matcher().fit_impostors(embeddings, person_ids)
