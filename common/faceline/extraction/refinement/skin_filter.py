"""Pruning of the blob search by the skin mask of the paper's color segmentation."""

import cv2
import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Pixels

MIN_IMAGE_SKIN_FRACTION = 0.02
"""An image with less skin than this is treated as grayscale, and no blob is dropped."""
MIN_WINDOW_SKIN_FRACTION = 0.3
WINDOW_RADIUS = 2.5
"""Half the side of the window around a blob, in blob radii."""


def filter_blobs_by_skin(blobs: Floats, skin_mask: Pixels, subsampling: int, min_contrast: float) -> Floats:
    """Keep the `blobs` that are surrounded by skin, and the others that have `min_contrast` or more.

    The second rule retains the eyes of a face that the mask misses, such as one under colored light.
    """
    integral = cv2.integral(skin_mask)
    if integral[-1, -1] < MIN_IMAGE_SKIN_FRACTION * skin_mask.size:
        return blobs
    return _select_blobs(blobs, integral, subsampling, min_contrast)


@njit(cache=True, nogil=True)
def _select_blobs(blobs: Floats, integral: Array, subsampling: int, min_contrast: float) -> Floats:
    height, width = integral.shape[0] - 1, integral.shape[1] - 1
    is_kept = np.empty(len(blobs), np.bool_)
    for n in range(len(blobs)):
        x, y = (blobs[n, 0] + 0.5) / subsampling + 0.5, (blobs[n, 1] + 0.5) / subsampling + 0.5
        radius = WINDOW_RADIUS * blobs[n, 2] / subsampling
        left, right = min(max(int(x - radius), 0), width), min(int(x + radius), width)
        top, bottom = min(max(int(y - radius), 0), height), min(int(y + radius), height)
        skin_area = (
            integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
        )
        is_in_skin = skin_area >= MIN_WINDOW_SKIN_FRACTION * (right - left) * (bottom - top)
        is_kept[n] = is_in_skin | (blobs[n, 3] >= min_contrast)
    return blobs[is_kept]
