"""A half-octave image pyramid, and bilinear sampling in a face frame (see `landmarks`)."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Ids, Pixels

SCALE_FACTOR = math.sqrt(2)
MIN_LEVEL_SIZE = 16
# Three halvings average 256 pixels into one; more would only cost memory on large scans.
MAX_HALVING_COUNT = 3


class Pyramid(NamedTuple):
    """All levels in one buffer, so that a Numba kernel can select a level for each candidate."""

    pixels: Pixels
    layout: Ids
    """(level_count, 3): offset in `pixels`, height, width."""

    def get_level(self, index: int) -> Pixels:
        start, height, width = self.layout[index].tolist()
        return self.pixels[start : start + height * width].reshape(height, width)


def build_pyramid(gray: Pixels) -> Pyramid:
    """Level 1 is a bilinear resize of `gray`, and each later level halves the level two before it."""
    layout, pixel_count = _compute_layout(*gray.shape)
    pixels = np.empty(pixel_count, np.uint8)
    levels = [
        pixels[start : start + height * width].reshape(height, width)
        for start, height, width in layout.tolist()
    ]
    levels[0][:] = gray
    for index in range(1, len(levels)):
        source, factor = (levels[0], 1 / SCALE_FACTOR) if index == 1 else (levels[index - 2], 0.5)
        cv2.resize(source, None, levels[index], fx=factor, fy=factor)
    return Pyramid(pixels, layout)


@njit(cache=True, nogil=True)
def _compute_layout(height: int, width: int) -> tuple[Ids, int]:
    """Return the layout and the total pixel count. Sizes are rounded half to even, as in OpenCV."""
    rows, pixel_count = [(0, height, width)], height * width
    while min(rows[-1][1:]) >= MIN_LEVEL_SIZE * SCALE_FACTOR:
        (_, height, width), factor = (rows[0], 1 / SCALE_FACTOR) if len(rows) == 1 else (rows[-2], 0.5)
        rows.append((pixel_count, round(height * factor), round(width * factor)))
        pixel_count += rows[-1][1] * rows[-1][2]
    return np.array(rows, np.int64), pixel_count


def downscale_image(image: Array, width: int, height: int) -> Pixels:
    """Approximate area interpolation by one bilinear resize and repeated halving, which is faster."""
    factor = min(image.shape[1] / width, image.shape[0] / height)
    halving_count = min(max(0, int(math.log2(factor))), MAX_HALVING_COUNT)
    if image.shape[:2] != (height << halving_count, width << halving_count):
        image = cv2.resize(image, (width << halving_count, height << halving_count))
    for _ in range(halving_count):
        image = cv2.resize(image, None, fx=0.5, fy=0.5)
    return image


def rescale_points(points: Array, factor: Array | float) -> Floats:
    """Map (..., 2) `points` to an image resized by `factor`. Pixel centers have integer coordinates."""
    return np.asarray((points + 0.5) * factor - 0.5, np.float32)


@njit(cache=True, nogil=True, inline="always")
def compute_face_frame(
    layout: Ids, landmarks: Floats, n: int, min_eye_distance: float
) -> tuple[int, float, float, float, float, float, float]:
    """Select the coarsest level on which candidate `n` has an eye distance of `min_eye_distance` or more.

    Return the level index, then x and y of the frame's origin, u axis and v axis on that level.
    """
    ux, uy = landmarks[n, 1, 0] - landmarks[n, 0, 0], landmarks[n, 1, 1] - landmarks[n, 0, 1]
    x, y = landmarks[n, 0, 0] + ux / 2, landmarks[n, 0, 1] + uy / 2
    vx, vy = landmarks[n, 2, 0] - x, landmarks[n, 2, 1] - y
    level, scale, squared_eye_distance = 0, 1.0, ux * ux + uy * uy
    while (
        level + 1 < len(layout)
        and squared_eye_distance * scale * scale >= 2 * min_eye_distance * min_eye_distance
    ):
        level += 1
        scale *= 1 / SCALE_FACTOR
    x, y = (x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5
    return level, x, y, ux * scale, uy * scale, vx * scale, vy * scale


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def sample_patches(pixels: Pixels, layout: Ids, landmarks: Floats, side: int, span: float) -> Floats:
    """Return (n, side, side) patches, `span` frame units wide and centered at (u, v) = (0, 1/3)."""
    patches = np.empty((len(landmarks), side, side), np.float32)
    step = span / side
    first_coordinate = -step * (side - 1) / 2
    x_fractions, y_fractions = np.empty(side, np.float32), np.empty(side, np.float32)
    offsets = np.empty(side, np.uint32)
    for n in range(len(landmarks)):
        level, x0, y0, ux, uy, vx, vy = compute_face_frame(layout, landmarks, n, 0.9 / step)
        start, height, width = layout[level]
        image = pixels[start:]
        column_stride, row_stride = np.uint32(width > 1), np.uint32(width * (height > 1))
        max_x, max_y = np.float32(max(width - 1.01, 0)), np.float32(max(height - 1.01, 0))
        step_x, step_y = np.float32(step * ux), np.float32(step * uy)
        for row in range(side):
            v = first_coordinate + row * step + 1 / 3
            row_x, row_y = (
                np.float32(x0 + first_coordinate * ux + v * vx),
                np.float32(y0 + first_coordinate * uy + v * vy),
            )
            # Offsets and loads are separate loops, so that the arithmetic vectorizes.
            for column in range(side):
                x = min(max(row_x + np.float32(column) * step_x, np.float32(0)), max_x)
                y = min(max(row_y + np.float32(column) * step_y, np.float32(0)), max_y)
                x_fractions[column], y_fractions[column] = x - np.floor(x), y - np.floor(y)
                offsets[column] = np.int32(y) * np.int32(width) + np.int32(x)
            for column in range(side):
                offset = offsets[column]
                a, b = np.float32(image[offset]), np.float32(image[offset + column_stride])
                c, d = (
                    np.float32(image[offset + row_stride]),
                    np.float32(image[offset + row_stride + column_stride]),
                )
                top, bottom = a + (b - a) * x_fractions[column], c + (d - c) * x_fractions[column]
                patches[n, row, column] = top + (bottom - top) * y_fractions[column]
    return patches
