"""Cascaded landmark regression: each MLP maps a candidate's HOG descriptor to offsets and a logit."""

from typing import NamedTuple

import numpy as np

from faceline.arrays import Floats
from faceline.extraction.landmarks import apply_offsets
from faceline.extraction.pyramid import Pyramid
from faceline.extraction.refinement.hog import compute_hog_descriptors

MAX_OFFSET = 0.4
"""Clips each predicted offset, in face frame units, so that the landmark triangle cannot flip."""
JITTER_OFFSETS = 0.03 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)[:, None].repeat(3, axis=1)


class LandmarkRegressor(NamedTuple):
    """A multilayer perceptron with one hidden ReLU layer."""

    hog_grid: Floats
    """(2,): the HOG cell count per side, and the patch width in eye distances."""
    hidden_weights: Floats
    """(feature_count, unit_count)."""
    hidden_bias: Floats
    output_weights: Floats
    """(unit_count, 7): the face frame offsets of the three points, then the logit."""
    output_bias: Floats

    def compute_descriptors(self, pyramid: Pyramid, landmarks: Floats) -> Floats:
        return compute_hog_descriptors(pyramid, landmarks, int(self.hog_grid[0]), float(self.hog_grid[1]))

    def compute_outputs(self, descriptors: Floats) -> Floats:
        activations = np.maximum(descriptors @ self.hidden_weights + self.hidden_bias, 0)
        return np.asarray(activations @ self.output_weights + self.output_bias)

    def refine_landmarks(self, pyramid: Pyramid, landmarks: Floats) -> tuple[Floats, Floats]:
        """Return the refined landmarks, and the (n,) logits that the input was near a true face."""
        outputs = self.compute_outputs(self.compute_descriptors(pyramid, landmarks))
        offsets = outputs[:, :6].clip(-MAX_OFFSET, MAX_OFFSET).reshape(-1, 3, 2)
        return apply_offsets(landmarks, offsets), outputs[:, 6]

    def average_jittered_predictions(self, pyramid: Pyramid, landmarks: Floats) -> Floats:
        """Refine one face's (3, 2) `landmarks` from each of JITTER_OFFSETS, to average out aliasing."""
        refined, _ = self.refine_landmarks(pyramid, apply_offsets(landmarks, JITTER_OFFSETS))
        return np.asarray(refined.mean(axis=0))
