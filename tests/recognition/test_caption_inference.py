import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.recognition.caption_inference import NO_NAME, infer_names
from tests.recognition.galleries import sample_angular_embeddings

IMPOSTOR = 99


def infer(groups, captions=None, known=None, shared=0.0):
    """Return the true person, the inferred name and its confidence for each face of each group."""
    people = np.concatenate(groups)
    _, embeddings = sample_angular_embeddings(100, len(people), seed=0, shared=shared)
    features = embeddings[people * len(people) + np.arange(len(people))]
    photos = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    result = infer_names(features, photos, groups if captions is None else captions, known)
    return people, result.name_ids, result.is_confident


@pytest.mark.parametrize("shared", [0, 2], ids=["centered", "uncentered"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1, 0.4])
def test_names_are_inferred_from_co_occurrence(missing_fraction, shared):
    rng = np.random.default_rng(0)
    groups = [rng.choice(30, rng.integers(2, 4), replace=False).tolist() for _ in range(120)]
    captions = [[person for person in group if rng.random() >= missing_fraction] for group in groups]
    people, names, is_confident = infer(groups, captions, shared=shared)
    assert np.array_equal(names[is_confident], people[is_confident])
    assert is_confident.sum() >= 0.95 * len(people)


def test_three_photos_identify_three_people():
    people, names, is_confident = infer([[0, 1], [2, 1], [0, 2]])
    assert (names.tolist(), is_confident.all()) == (people.tolist(), True)


def test_couple_that_is_always_together_needs_one_more_photo_or_label():
    groups = [[0, 1], [1, 0]] * 10
    _, names, is_confident = infer(groups)
    assert (is_confident.any(), (names != NO_NAME).all()) == (False, True)
    for result in (infer([*groups, [0]]), infer(groups, known=np.array([0] + [NO_NAME] * 39))):
        people, names, is_confident = (values[1:] for values in result)
        assert (names.tolist(), is_confident.all()) == (people.tolist(), True)


def test_name_is_doubtful_beside_an_uncaptioned_companion():
    _, _, is_confident = infer([[0, IMPOSTOR]] * 12, [[0]] * 12)
    assert not is_confident.any()


def test_single_appearance_is_named_by_elimination_only():
    people, names, is_confident = infer([[0, 1], [0, 2], [0, 3], [4, 5]])
    assert (names[:6].tolist(), is_confident.tolist()) == (people[:6].tolist(), [True] * 6 + [False] * 2)


def test_name_of_an_undetected_person_is_not_given_to_a_bystander():
    groups = [[0, 1], [1, 2], [2, 0]] * 4
    _, _, is_confident = infer([*groups, [1, IMPOSTOR]], [*groups, [1, 0]])
    assert is_confident[-2:].tolist() == [True, False]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.lists(st.integers(0, 5), max_size=4)), max_size=8), st.booleans()
)
def test_confident_names_come_from_captions_and_are_unique_in_a_photo(photos, are_erased):
    indices = np.repeat(np.arange(len(photos)), [count for count, _ in photos]).astype(np.int64)[::-1]
    features = np.random.default_rng(0).normal(size=(len(indices), 8)).astype(np.float32) * (not are_erased)
    result = infer_names(features, indices, [caption for _, caption in photos])
    pairs = list(zip(indices[result.is_confident], result.name_ids[result.is_confident], strict=True))
    assert len(set(pairs)) == len(pairs)
    assert {name for _, name in pairs} <= {name for _, caption in photos for name in caption}
