from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.extraction.candidates import (
    MAX_ROLL_RADIANS,
    MIN_EYE_DISTANCE,
    MOUTH_OFFSET,
    propose_from_color,
    suppress_non_maxima,
)
from faceline.extraction.landmarks import apply_offsets, as_complex, compute_offsets
from faceline.extraction.pyramid import build_pyramid
from faceline.extraction.refinement.blobs import BLOB_DISTANCE_RANGE, detect_dark_blobs, propose_from_blobs
from faceline.extraction.refinement.cascade import LEAF_COUNT, TREE_DEPTH, BoostedCascade, sample_pixels

seeds = st.integers(0, 2**32 - 1)
FACE = np.array([[20, 20], [40, 20], [30, 41]], np.float32)


def sort_landmarks(points):
    return sorted(
        np.reshape(points, (-1, 3)).tolist(),
        key=lambda row: [(round(p.real, 2), round(p.imag, 2)) for p in row[:2]],
    )


@given(seeds, st.sampled_from([0, 90, 180, 270]))
@pytest.mark.integration
def test_propose_from_blobs_matches_brute_force(seed, rotation):
    rng = np.random.default_rng(seed)
    blobs = np.column_stack([rng.uniform(0, 60, (50, 2)), rng.choice([2, 4], 50)]).astype(np.float32)
    blobs = blobs[np.lexsort((blobs[:, 1], blobs[:, 2]))]
    expected = []
    for (x, y, radius), (other_x, other_y, other_radius) in permutations(blobs.tolist(), 2):
        left, right = complex(x, y), complex(other_x, other_y)
        is_in_range = (
            max(BLOB_DISTANCE_RANGE[0] * radius, MIN_EYE_DISTANCE)
            <= abs(right - left)
            <= BLOB_DISTANCE_RANGE[1] * radius
        )
        is_level = abs(np.angle((right - left) / np.exp(1j * np.radians(rotation)))) <= MAX_ROLL_RADIANS
        if radius == other_radius and is_in_range and is_level:
            expected.append((left, right, (left + right) / 2 + 1j * MOUTH_OFFSET * (right - left)))
    np.testing.assert_allclose(
        sort_landmarks(as_complex(propose_from_blobs(blobs, rotation))), sort_landmarks(expected), atol=1e-3
    )


def test_propose_from_color_requires_lips_near_predicted_mouth():
    eyes = np.array([[40, 20, 2], [20, 20, 2], [20, 60, 2]], np.float32)
    lips = np.array([[30, 0, 3], [30, 41, 3], [60, 41, 3]], np.float32)
    assert propose_from_color(eyes, lips, 0).tolist() == [FACE.tolist()]
    assert propose_from_color(eyes, lips, 180).tolist() == [[[40, 20], [20, 20], [30, 0]]]


def test_suppress_non_maxima_keeps_highest_score():
    landmarks, scores = np.stack([FACE, FACE + 1, FACE + 30, FACE + 60]), np.array([1, 4, 2, 3], np.float32)
    assert suppress_non_maxima(landmarks, scores, 0.5, 9).tolist() == [1, 3, 2]
    assert suppress_non_maxima(landmarks, scores, 0.5, 2).tolist() == [1, 3]


@given(seeds)
def test_compute_offsets_inverts_apply_offsets(seed):
    start, target = (FACE + np.random.default_rng(seed).uniform(-4, 4, (2, 1, 3, 2))).astype(np.float32)
    assert apply_offsets(start, compute_offsets(start, target)) == pytest.approx(target, abs=1e-3)


def test_sample_pixels_rounds_and_replicates_border():
    image = np.random.default_rng(0).integers(0, 256, (30, 30), np.uint8)
    landmarks = np.array([[[10.2, 9.8], [20.2, 9.8], [15.2, 19.8]]], np.float32)
    points = np.array([[-0.5, 0], [0.5, 0], [0, 1], [9, -9]], np.float32)
    assert (
        sample_pixels(*build_pyramid(image), landmarks, points)[0].tolist()
        == image[[10, 10, 20, 0], [10, 20, 15, 29]].tolist()
    )


@given(seeds, st.floats(0, 1))
def test_cascade_scores_match_reference_traversal(seed, margin):
    rng = np.random.default_rng(seed)
    pyramid = build_pyramid(rng.integers(0, 256, (40, 50), np.uint8))
    landmarks = propose_from_blobs(detect_dark_blobs(pyramid, 0.05), 0)[::4].copy()
    pixel_pairs, leaf_values = (
        rng.standard_normal(shape, np.float32) for shape in ((4, LEAF_COUNT, 4), (4, LEAF_COUNT))
    )
    cascade = BoostedCascade(pixel_pairs, leaf_values, np.full(4, -0.5, np.float32))
    expected = []
    for pixels in sample_pixels(*pyramid, landmarks, pixel_pairs.reshape(-1, 2)).reshape(
        -1, 4, LEAF_COUNT, 2
    ):
        score = 0
        for tree in range(4):
            node = 1
            for _ in range(TREE_DEPTH):
                node = 2 * node + int(pixels[tree, node, 0] > pixels[tree, node, 1])
            score += leaf_values[tree, node - LEAF_COUNT]
            if score < -0.5 - margin:
                score = -np.inf
        expected.append(score)
    assert cascade.compute_scores(pyramid, landmarks, margin) == pytest.approx(np.array(expected), abs=1e-5)
