"""Each test fails if the default settings lose color segmentation or the subspace test."""

import cv2
import numpy as np
import pytest

from faceline.extraction.config import ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.landmarks import apply_offsets, compute_landmark_errors
from faceline.extraction.refinement.cascade import BoostedCascade
from faceline.extraction.roi import ZERO_ORIGIN, Roi
from faceline.extraction.selection import FaceSelector
from faceline.extraction.subspace import CLASSES
from faceline.extraction.weights import DetectorWeights, load_default_weights
from faceline.media.decoding import ArrayPage
from faceline.synthetic import portrait
from tests.extraction.test_portraits import (
    DEFAULT_EXTRACTOR,
    MAX_ERROR,
    convert_to_rgb,
    detect_faces,
    generate_clutter,
    paste_face,
)

WITHOUT_SUBSPACES = PortraitExtractor(ExtractionSettings(max_distance_ratio=None), load_default_weights())


def convert_to_gray(rgb):
    return convert_to_rgb(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


def test_skin_mask_cuts_the_candidates_and_keeps_the_face(monkeypatch):
    candidate_counts, compute_scores = [], BoostedCascade.compute_scores

    def count_candidates(self, pyramid, landmarks, margin):
        candidate_counts.append(len(landmarks))
        return compute_scores(self, pyramid, landmarks, margin)

    monkeypatch.setattr(BoostedCascade, "compute_scores", count_candidates)
    for seed in range(5):
        scene = generate_clutter(seed, 640, 480) // 2 + 64
        ground_truth = paste_face(scene, seed, 70, (300, 240))
        # The grayscale copy has the same blobs, and no skin mask.
        for image in (scene, convert_to_gray(scene)):
            [face], attempt_count = detect_faces(image)
            assert attempt_count == 1
            assert compute_landmark_errors(face.points, ground_truth) < MAX_ERROR
    assert sum(candidate_counts[::2]) < 0.5 * sum(candidate_counts[1::2])


@pytest.mark.parametrize("channel_gains", [None, (0.6, 0.9, 1.2)], ids=["grayscale", "blue light"])
def test_face_outside_the_skin_mask_is_detected_beside_one_inside(channel_gains):
    for person in range(5):
        other = portrait(person + 5, 0)[0]
        other = cv2.transform(other, np.diag(channel_gains)) if channel_gains else convert_to_gray(other)
        faces, _ = detect_faces(np.hstack([portrait(person, 0)[0], other]))
        assert len(faces) == 2


def test_subspace_test_rejects_a_false_face_that_the_classifier_accepts():
    page = ArrayPage(generate_clutter(512, 320, 240))
    without_subspaces, trace = (
        WITHOUT_SUBSPACES.trace_attempt(page, 0),
        DEFAULT_EXTRACTOR.trace_attempt(page, 0),
    )
    assert without_subspaces.measures[0, -1] > 1.5
    assert (trace.measures[:, -1] == -np.inf).all(), "The classifier must not run on rejected candidates."
    assert detect_faces(page.read_rgb())[0] == []


@pytest.mark.parametrize(
    ("v_offsets", "expected_class"),
    [
        ((0, 0, 0), "correct"),
        ((-0.3, 0, 0), "leaning right"),
        ((0, -0.3, 0), "leaning left"),
        ((-0.3, -0.3, 0), "brows for eyes"),
        ((0, 0, -0.42), "nose for mouth"),
    ],
)
def test_subspaces_classify_misaligned_candidates_as_in_figure_3(v_offsets, expected_class):
    rgb, ground_truth = portrait(2, 0, (240, 320))
    landmarks = apply_offsets(ground_truth, np.column_stack([np.zeros(3), v_offsets]))[None]
    roi = Roi(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), landmarks, ZERO_ORIGIN, np.ones(2))
    weights = DetectorWeights.from_arrays(load_default_weights())
    scored = FaceSelector(ExtractionSettings(use_refinement=False), weights).score_candidates(roi, 0)
    assert CLASSES[scored.distances[0].argmin()] == expected_class
    assert len(scored.accepted_indices) == (expected_class == "correct")


def test_settings_stored_by_release_0_1_keep_their_meaning():
    color = {"skin_i": 0.65, "skin_hue": 10.0, "lip_q": 1.5}
    stored_attempt = {"name": "a", "colour": color, "spot_contrast": 0.02, "blur": 1.0, "turns": [90]}
    stored_attempt |= {"slack": 2.0, "least_score": 3.0}
    stored = {"working_side": 300, "refine": False, "subspaces": "grey", "most_ratio": 0.9}
    # The keys added since default to release 0.1's behavior.
    expected_attempt = stored_attempt | {"colour": color | {"subsampling": 2}, "non_skin_contrast": None}
    settings = ExtractionSettings(ladder=[stored_attempt], **stored)
    assert settings.model_dump(mode="json", by_alias=True) == stored | {"ladder": [expected_attempt]}
