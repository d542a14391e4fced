import numpy as np
import pytest

from faceline.recognition.enrollment import (
    AMBIGUOUS_REASON,
    LOW_QUALITY_REASON,
    NO_FACE_REASON,
    choose_faces,
    find_lookalikes,
)
from faceline.recognition.matcher import NO_MATCH, Matcher
from tests.recognition.galleries import DIMENSIONS, build_shards, create_fitted_matcher, sample_embeddings

MATCHER = create_fitted_matcher()
OWN = sample_embeddings(1, 5, seed=0)[1]
OTHERS = sample_embeddings(5, 1, seed=1)[1]
NONE = OWN[:0]


def create_photo(*faces, is_identifiable=True):
    """Each face is a pair of features and box width."""
    boxes = np.float32([[100 * index, 0, width, width] for index, (_, width) in enumerate(faces)])
    features = np.reshape([point for point, _ in faces], (-1, DIMENSIONS))
    return boxes.reshape(-1, 4), features, np.full(len(faces), is_identifiable)


def test_single_face_is_selected_and_rejections_have_reasons():
    photos = [create_photo((OWN[0], 50)), create_photo(), create_photo((OWN[1], 50), is_identifiable=False)]
    assert choose_faces(MATCHER, photos, NONE) == [0, NO_FACE_REASON, LOW_QUALITY_REASON]


@pytest.mark.parametrize("matcher", [MATCHER, Matcher()])
def test_matching_face_outranks_a_larger_one(matcher):
    group = create_photo((OTHERS[0], 90), (OWN[0], 30))
    assert choose_faces(matcher, [group], OWN[1:]) == [1]
    assert choose_faces(matcher, [group, create_photo((OWN[1], 50))], NONE) == [1, 0]


def test_only_a_dominant_face_is_selected_without_references():
    assert choose_faces(MATCHER, [create_photo((OTHERS[0], 30), (OWN[0], 90))], NONE) == [1]
    assert choose_faces(MATCHER, [create_photo((OTHERS[0], 80), (OWN[0], 90))], NONE) == [AMBIGUOUS_REASON]


def test_central_face_dominates_an_equal_one_at_the_edge():
    group = create_photo((OTHERS[0], 50), (OWN[0], 50))
    assert choose_faces(MATCHER, [group], NONE, image_sizes=[(250, 50)]) == [1]


def test_group_photos_without_the_person_are_rejected():
    crowds = sample_embeddings(50 * 12, 1, seed=2)[1].reshape(50, 12, -1)
    photos = [create_photo(*((face, 50) for face in crowd)) for crowd in crowds]
    person_ids = sample_embeddings(20, 5, seed=3)[1].reshape(20, 5, -1)
    assert (
        np.mean([choose_faces(MATCHER, photos, own).count(AMBIGUOUS_REASON) for own in person_ids])
        >= 0.98 * 50
    )


def test_dominant_face_is_a_reference_for_another_photo():
    photos = [create_photo((OWN[0], 90), (OTHERS[0], 30)), create_photo((OTHERS[1], 50), (OWN[1], 50))]
    assert choose_faces(MATCHER, photos, NONE) == [0, 1]


def test_only_the_mislabeled_photo_is_flagged():
    person_ids, embeddings = sample_embeddings(40, 4, seed=0)
    person_ids[0] = 7
    shards = build_shards(MATCHER, person_ids, embeddings, 3)
    flags = find_lookalikes(MATCHER, shards, MATCHER.fit_calibration(shards), person_ids, embeddings)
    assert flags[0] == 1
    assert (flags[4:] == NO_MATCH).all()
