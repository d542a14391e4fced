"""The 112 px ArcFace alignment, which SFace and custom embedders take."""

from typing import Protocol

import numpy as np

from faceline.arrays import Array, Pixels
from faceline.neural.detections import Detections
from faceline.neural.quality import QUALITY_KNOTS, estimate_yaw
from faceline.neural.transforms import HALF_PIXEL, ImagePyramid, Points, SimilarityTransforms

ARCFACE_SIDE = 112
ARCFACE_TEMPLATE = (
    np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j])
    - (ARCFACE_SIDE - 1) * HALF_PIXEL
)
"""InsightFace's five landmarks, relative to the center of the crop."""
YAW_RANGE = (0.15, 0.3)
"""From a frontal face to a profile. The next two are interpolated over it."""
EYE_WEIGHTS = (2, 0.5)
"""The nose and the mouth move with age and expression, but in a profile one eye is only a guess."""
DOWNWARD_SHIFTS, ZOOM_OUT = (0.6, 0), 1.015
"""SFace loses more when a crop is too high or too tight than when it is too low or too loose."""
MAX_CROP_STEP = 2
"""No crop is enlarged from a halved level: blur costs SFace more than aliasing does."""


class Aligner(Protocol):
    side: int
    quality_knots: Array

    def align_faces(self, pyramid: ImagePyramid, faces: Detections) -> tuple[Points, Pixels]:
        """Return the (n, 3) eyes and mouths, and the (n, side, side, 3) aligned faces."""


class ArcFaceAligner:
    side = ARCFACE_SIDE
    quality_knots = QUALITY_KNOTS

    def align_faces(self, pyramid: ImagePyramid, faces: Detections) -> tuple[Points, Pixels]:
        yaws, weights = estimate_yaw(faces.landmarks), np.ones(faces.landmarks.shape)
        weights[:, :2] = np.interp(yaws, YAW_RANGE, EYE_WEIGHTS)[:, None]
        centers, steps = SimilarityTransforms.fit_in_crop(ARCFACE_TEMPLATE, faces.landmarks, weights)
        shifts = 1j * steps * np.interp(yaws, YAW_RANGE, DOWNWARD_SHIFTS)
        transforms = SimilarityTransforms(centers + shifts, steps * ZOOM_OUT)
        crops = pyramid.sample_crops(transforms, (self.side, self.side), MAX_CROP_STEP)
        return get_eyes_and_mouth(faces.landmarks), crops


def get_eyes_and_mouth(landmarks: Points) -> Points:
    """Reduce (n, 5) landmarks to (n, 3)."""
    return np.column_stack([landmarks[:, :2], landmarks[:, 3:].mean(axis=1)])


def align_on_eyes_and_mouth(pyramid: ImagePyramid, points: Points) -> Pixels:
    """Return the ArcFace crops for (n, 3) `points`."""
    transforms = SimilarityTransforms.fit_in_image(get_eyes_and_mouth(ARCFACE_TEMPLATE[None])[0], points)
    return pyramid.sample_crops(transforms, (ARCFACE_SIDE, ARCFACE_SIDE))
