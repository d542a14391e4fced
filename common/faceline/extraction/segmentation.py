"""The paper's "extraction of possible facial features": color segmentation in YIQ and HSV.

Regions are arrays of shape (n, 3): x, y and radius.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Pixels
from faceline.extraction.config import ColorThresholds

NO_REGIONS = np.empty((0, 3), np.float32)
# The I and Q rows of the RGB to YIQ matrix.
I_FROM_RGB = (0.596, -0.274, -0.322)
Q_FROM_RGB = (0.211, -0.523, 0.312)
# The histograms count only pixels with at least this I, and a hue within this many degrees of red.
MIN_SKIN_I = 8
MAX_SKIN_HUE_DEGREES = 60
SMOOTHING_RADIUS = 4
LIP_WINDOW_SIZE = 30
"""Side of the window for the local mean of Q, in pixels of the working image."""
MIN_REGION_AREA = 2
MAX_REGION_COUNT = 48
_EXTERIOR = 2


class Segmentation(NamedTuple):
    eyes: Floats
    lips: Floats
    skin_mask: Pixels
    """1 for skin and 0 elsewhere, at the subsampled resolution."""


EMPTY_SEGMENTATION = Segmentation(NO_REGIONS, NO_REGIONS, np.zeros((1, 1), np.uint8))


def segment_by_color(rgb: Pixels, thresholds: ColorThresholds) -> Segmentation:
    """Find the skin, the eye regions and the lip regions. A grayscale image has none.

    Skin is thresholded at the peaks of the I and H histograms. Filling its holes and subtracting it leaves
    the eyes. Lips are the filled skin where Q exceeds its local mean.
    """
    for _ in range(thresholds.subsampling // 2):
        rgb = np.asarray(cv2.resize(rgb, None, fx=0.5, fy=0.5), np.uint8)
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
    skin, q = _threshold_skin(rgb, hsv, thresholds.min_i_fraction, thresholds.hue_tolerance_degrees)
    if thresholds.min_lip_q_contrast is None or not cv2.hasNonZero(skin):
        return Segmentation(NO_REGIONS, NO_REGIONS, skin)
    # A flood fill from the border reaches all background but the holes.
    padded = cv2.copyMakeBorder(skin, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    cv2.floodFill(padded, None, (0, 0), (_EXTERIOR,))
    window_size = LIP_WINDOW_SIZE // thresholds.subsampling
    has_high_q = q - cv2.blur(q, (window_size, window_size)) > thresholds.min_lip_q_contrast
    labels = padded[1:-1, 1:-1]
    eyes = _find_largest_regions(labels == 0, thresholds.subsampling)
    lips = _find_largest_regions((labels != _EXTERIOR) & has_high_q, thresholds.subsampling)
    return Segmentation(eyes, lips, skin)


@njit(cache=True, nogil=True)
def _find_largest_regions(mask: Array, subsampling: int) -> Floats:
    """Return the largest components of the subsampled `mask`, in pixels of the full image."""
    regions = find_connected_components(mask)
    regions = regions[np.argsort(-regions[:, 2], kind="mergesort")[:MAX_REGION_COUNT]]
    regions *= subsampling
    regions[:, :2] += (subsampling - 1) / 2
    return regions


@njit(cache=True, nogil=True, fastmath=True)
def _threshold_skin(
    rgb: Pixels, hsv: Array, min_i_fraction: float, hue_tolerance: float
) -> tuple[Pixels, Floats]:
    """Return the skin mask and the Q component."""
    height, width, _ = rgb.shape
    count = height * width
    rgb_values, hsv_values = rgb.reshape(count * 3), hsv.reshape(count * 3)
    i, hue, q = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.float32)
    for n in range(count):
        r, g, b = rgb_values[3 * n], rgb_values[3 * n + 1], rgb_values[3 * n + 2]
        i[n] = I_FROM_RGB[0] * r + I_FROM_RGB[1] * g + I_FROM_RGB[2] * b
        q[n] = Q_FROM_RGB[0] * r + Q_FROM_RGB[1] * g + Q_FROM_RGB[2] * b
        # OpenCV's hue unit is two degrees. Red is shifted to 180, so that skin hues do not wrap around.
        hue[n] = 2 * hsv_values[3 * n] + (180 if hsv_values[3 * n] < 90 else -180)
    i_histogram, hue_histogram = np.zeros(256, np.int64), np.zeros(360, np.int64)
    for n in range(count):
        if i[n] >= MIN_SKIN_I and abs(hue[n] - 180) <= MAX_SKIN_HUE_DEGREES:
            # Weighting by I prevents a large, weakly saturated background from becoming the peak.
            i_histogram[i[n]] += i[n] - MIN_SKIN_I
            hue_histogram[hue[n]] += i[n] - MIN_SKIN_I
    min_i, skin_hue = max(min_i_fraction * _find_peak(i_histogram), MIN_SKIN_I / 2), _find_peak(hue_histogram)
    skin = np.empty(count, np.uint8)
    for n in range(count):
        skin[n] = (i[n] >= min_i) & (abs(hue[n] - skin_hue) <= hue_tolerance)
    return skin.reshape(height, width), q.reshape(height, width)


@njit(cache=True, nogil=True)
def _find_peak(histogram: Array) -> int:
    peak, max_total = 0, 0
    for center in range(SMOOTHING_RADIUS, len(histogram) - SMOOTHING_RADIUS):
        total = 0
        for offset in range(-SMOOTHING_RADIUS, SMOOTHING_RADIUS + 1):
            total += histogram[center + offset] * (SMOOTHING_RADIUS + 1 - abs(offset))
        if total > max_total:
            peak, max_total = center, total
    return peak


@njit(cache=True, nogil=True)
def find_connected_components(mask: Array) -> Floats:
    """Return the centroid and the equivalent radius of each 4-connected component. Clears `mask`.

    The masks are sparse, so flood fill is much faster than OpenCV's per-pixel labeling.
    """
    height, width = mask.shape
    regions = np.empty((mask.size // MIN_REGION_AREA, 3), np.float32)
    queue = np.empty((mask.size, 2), np.int32)
    count = 0
    for row in range(height):
        for column in range(width):
            if not mask[row, column]:
                continue
            mask[row, column] = 0
            queue[0, 0], queue[0, 1] = column, row
            queue_head, area, sum_x, sum_y = 0, 1, 0, 0
            while queue_head < area:
                x, y = queue[queue_head, 0], queue[queue_head, 1]
                queue_head, sum_x, sum_y = queue_head + 1, sum_x + x, sum_y + y
                for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1)):
                    if 0 <= x + dx < width and 0 <= y + dy < height and mask[y + dy, x + dx]:
                        mask[y + dy, x + dx] = 0
                        queue[area, 0], queue[area, 1] = x + dx, y + dy
                        area += 1
            if area >= MIN_REGION_AREA:
                regions[count, 0], regions[count, 1] = sum_x / area, sum_y / area
                regions[count, 2] = np.sqrt(area / np.pi)
                count += 1
    return regions[:count]
