"""Alignment to the paper's "standard view" (Fig. 1): an affine warp defined by both eyes and the mouth."""

import math

import cv2
import numpy as np

from faceline.arrays import Floats, Pixels
from faceline.extraction.pyramid import downscale_image, rescale_points

ALIGNED_SIZE = 128
REFERENCE_LANDMARKS = np.array([[40, 48], [88, 48], [64, 100]], np.float32)
ALIGNED_EYE_DISTANCE = float(REFERENCE_LANDMARKS[1, 0] - REFERENCE_LANDMARKS[0, 0])
MAX_BILINEAR_DOWNSCALE = 1.5
"""Bilinear sampling aliases above this factor, so larger faces are downscaled before the warp."""


def align_face(gray: Pixels, landmarks: Floats) -> Pixels:
    """Return the (128, 128) crop of `gray` in which the (3, 2) `landmarks` lie at REFERENCE_LANDMARKS."""
    if (factor := math.dist(landmarks[0], landmarks[1]) / ALIGNED_EYE_DISTANCE) > MAX_BILINEAR_DOWNSCALE:
        size = np.array(gray.shape[::-1])
        new_size = np.ceil(size / factor).astype(int)
        gray, landmarks = (
            downscale_image(gray, *new_size.tolist()),
            rescale_points(landmarks, new_size / size),
        )
    transform = cv2.getAffineTransform(landmarks.astype(np.float32), REFERENCE_LANDMARKS)
    aligned = cv2.warpAffine(gray, transform, (ALIGNED_SIZE, ALIGNED_SIZE), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(aligned, np.uint8)
