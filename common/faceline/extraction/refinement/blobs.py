"""Multi-scale dark blob detection, which finds eyes regardless of skin tone, illumination and color."""

import math

import numpy as np
from numba import njit

from faceline.arrays import Floats, Ids, Pixels
from faceline.extraction.candidates import pair_eye_regions
from faceline.extraction.pyramid import SCALE_FACTOR, Pyramid

BLOB_RADIUS = 2.0
SURROUND_SIZE = 7
BLACK_LEVEL = 12
"""Added to the surround's mean gray level, so that noise in black areas has low contrast."""
MAX_BLOB_COUNT = 20_000
"""Bounds the memory used by a wide, finely dotted page. The blobs with the highest contrast are kept."""
BLOB_DISTANCE_RANGE = (4.0, 8.5)
"""Minimum and maximum distance between paired blobs, in radii. Adjacent levels overlap."""


def detect_dark_blobs(pyramid: Pyramid, min_contrast: float) -> Floats:
    """Return (n, 4) maxima of center-surround contrast: x, y, radius, contrast; by level and then by y."""
    while len(blobs := _find_contrast_maxima(*pyramid, min_contrast)) > MAX_BLOB_COUNT:
        min_contrast *= 1.5
    return blobs


def propose_from_blobs(blobs: Floats, rotation_degrees: int) -> Floats:
    """Return (n, 3, 2) landmarks: each pair of equally large `blobs`, with the mean face's mouth."""
    return pair_eye_regions(blobs, math.radians(rotation_degrees), *BLOB_DISTANCE_RANGE, 1.0, True)


@njit(cache=True, nogil=True, fastmath=True)
def _find_contrast_maxima(pixels: Pixels, layout: Ids, min_contrast: float) -> Floats:
    # Adjacent pixels cannot both be maxima, which bounds the count.
    blobs = np.empty((len(pixels) // 4 + 1, 4), np.float32)
    count = 0
    for index in range(len(layout)):
        start, height, width = layout[index]
        contrast = _compute_center_surround_contrast(
            pixels[start : start + height * width].reshape(height, width)
        )
        scale = SCALE_FACTOR**index
        # Reading the flags as 64-bit words skips eight pixels at a time.
        words = np.zeros(width // 8 + 1, np.uint64)
        is_maximum = words.view(np.uint8)
        for y in range(1, height - 1):
            above, row, below = contrast[y - 1], contrast[y], contrast[y + 1]
            for x in range(width - 2):
                max_before = max(
                    max(above[x], above[x + 1]), max(above[x + 2], row[x]), np.float32(min_contrast)
                )
                max_after = max(max(below[x], below[x + 1]), max(below[x + 2], row[x + 2]))
                is_maximum[x + 1] = (row[x + 1] > max_before) & (row[x + 1] >= max_after)
            for word in range(len(words)):
                if not words[word]:
                    continue
                for x in range(8 * word, 8 * word + 8):
                    if is_maximum[x]:
                        blobs[count, 0], blobs[count, 1] = (x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5
                        blobs[count, 2], blobs[count, 3] = BLOB_RADIUS * scale, row[x]
                        count += 1
    return blobs[:count].copy()


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_center_surround_contrast(level: Pixels) -> Floats:
    """Return 1 - center / surround: a 3 x 3 binomial mean over a box mean, with replicated borders."""
    height, width = level.shape
    radius = SURROUND_SIZE // 2
    contrast = np.empty((height, width), np.float32)
    # Column sums, padded by `radius` on each side.
    center_sums, surround_sums = (
        np.empty(width + 2 * radius, np.float32),
        np.zeros(width + 2 * radius, np.float32),
    )
    for y in range(-radius - 1, radius):
        for x in range(width):
            surround_sums[x + radius] += level[min(max(y, 0), height - 1), x]
    for y in range(height):
        above, current, below, output_row = (
            level[max(y - 1, 0)],
            level[y],
            level[min(y + 1, height - 1)],
            contrast[y],
        )
        entering, leaving = level[min(y + radius, height - 1)], level[max(y - radius - 1, 0)]
        for x in range(width):
            center_sums[x + radius] = np.float32(above[x]) + np.float32(2) * current[x] + np.float32(below[x])
        for x in range(width):
            surround_sums[x + radius] += np.float32(entering[x]) - np.float32(leaving[x])
        for x in range(radius):
            center_sums[x], center_sums[width + radius + x] = (
                center_sums[radius],
                center_sums[width + radius - 1],
            )
            surround_sums[x], surround_sums[width + radius + x] = (
                surround_sums[radius],
                surround_sums[width + radius - 1],
            )
        for x in range(width):
            center = (
                center_sums[x + (radius - 1)]
                + np.float32(2) * center_sums[x + radius]
                + center_sums[x + (radius + 1)]
            )
            total = np.float32(0)
            for offset in range(SURROUND_SIZE):
                total += surround_sums[x + offset]
            difference = total - center * np.float32(SURROUND_SIZE**2 / 16)
            output_row[x] = difference / (total + np.float32(BLACK_LEVEL * SURROUND_SIZE**2))
    return contrast
