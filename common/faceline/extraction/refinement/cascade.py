"""A soft cascade of boosted pixel-comparison trees, which filters thousands of candidates cheaply.

Most candidates fall below a rejection threshold after a few dozen comparisons.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from faceline.arrays import Array, Floats, Ids, Pixels
from faceline.extraction.pyramid import Pyramid, compute_face_frame

TREE_DEPTH = 5
LEAF_COUNT = 2**TREE_DEPTH
SAMPLING_EYE_DISTANCE = 8.0
"""Pixels are sampled from the pyramid level with approximately this eye distance."""


class BoostedCascade(NamedTuple):
    pixel_pairs: Floats
    """(tree_count, LEAF_COUNT, 4): (u, v) of each node's two pixels. The root is 1; n has 2n and 2n + 1."""
    leaf_values: Floats
    """(tree_count, LEAF_COUNT): the score increment of each leaf."""
    rejection_thresholds: Floats
    """(tree_count,): the minimum cumulative score after each tree."""

    def compute_scores(self, pyramid: Pyramid, landmarks: Floats, margin: float = 0.0) -> Floats:
        """Return (n,) scores, -inf for rejected candidates. `margin` is subtracted from each threshold."""
        return _evaluate_trees(*pyramid, landmarks, *self, margin)


@njit(cache=True, nogil=True, fastmath={"nsz", "nnan"})
def _evaluate_trees(
    pixels: Pixels,
    layout: Ids,
    landmarks: Floats,
    pixel_pairs: Floats,
    leaf_values: Floats,
    rejection_thresholds: Floats,
    margin: float,
) -> Floats:
    """Evaluate one tree level for all active candidates at a time, so that addressing vectorizes."""
    frames = _compute_frames(layout, landmarks)
    count = len(landmarks)
    indices, kept = np.arange(count).astype(np.uint32), np.empty(count, np.uint32)
    nodes, partial_scores = np.empty(count, np.uint32), np.zeros(count, np.float32)
    points, offsets = np.empty((4, count), np.float32), np.empty((2, count), np.uint32)
    for tree in range(len(pixel_pairs)):
        pairs = pixel_pairs[tree]
        nodes[:count] = 1
        for k in range(4):
            points[k, :count] = pairs[1, k]
        for depth in range(1, TREE_DEPTH + 1):
            _compute_pixel_offsets(frames, points, offsets, count)
            if depth == TREE_DEPTH:
                break
            for i in range(count):
                nodes[i] = node = np.uint32(2 * nodes[i] + (pixels[offsets[0, i]] > pixels[offsets[1, i]]))
                for k in range(4):
                    points[k, i] = pairs[node, k]
        kept_count, threshold = 0, rejection_thresholds[tree] - margin
        for i in range(count):
            leaf = np.uint32(2 * nodes[i] + (pixels[offsets[0, i]] > pixels[offsets[1, i]]) - LEAF_COUNT)
            total = partial_scores[i] + leaf_values[tree, leaf]
            kept[np.uint64(kept_count)], partial_scores[np.uint64(kept_count)] = i, total
            kept_count += total >= threshold
        if kept_count < count:
            count = kept_count
            for i in range(count):
                indices[i] = indices[kept[i]]
            for row in range(len(frames)):
                for i in range(count):
                    frames[row, i] = frames[row, kept[i]]
    scores = np.full(len(landmarks), -np.inf, np.float32)
    for i in range(count):
        scores[indices[i]] = partial_scores[i]
    return scores


@njit(cache=True, nogil=True)
def sample_pixels(pixels: Pixels, layout: Ids, landmarks: Floats, points: Floats) -> Pixels:
    """Return the (n, p) pixels at the (p, 2) face frame `points`, sampled as the trees sample them."""
    frames = _compute_frames(layout, landmarks)
    values = np.empty((len(landmarks), len(points)), np.uint8)
    for n in range(len(landmarks)):
        for p in range(len(points)):
            values[n, p] = pixels[_get_pixel_offset(frames, n, points[p, 0], points[p, 1])]
    return values


# The rows of a frame table. A level's offset is split in two, because float32 is exact only up to 2**24.
_X, _Y, _UX, _UY, _VX, _VY, _MAX_X, _MAX_Y, _START_HIGH, _START_LOW = range(10)


@njit(cache=True, nogil=True)
def _compute_frames(layout: Ids, landmarks: Floats) -> Floats:
    """Return the (10, n) table of face frames on their levels, offset by 0.5 so that truncation rounds."""
    frames = np.empty((10, len(landmarks)), np.float32)
    for n in range(len(landmarks)):
        level, x, y, ux, uy, vx, vy = compute_face_frame(layout, landmarks, n, SAMPLING_EYE_DISTANCE)
        start, height, width = layout[level, 0], layout[level, 1], layout[level, 2]
        frames[_X, n], frames[_Y, n] = x + 0.5, y + 0.5
        frames[_UX, n], frames[_UY, n], frames[_VX, n], frames[_VY, n] = ux, uy, vx, vy
        frames[_MAX_X, n], frames[_MAX_Y, n] = width - 1, height - 1
        frames[_START_HIGH, n], frames[_START_LOW, n] = start - start % 256, start % 256
    return frames


@njit(cache=True, nogil=True, fastmath={"nsz", "nnan"})
def _compute_pixel_offsets(frames: Floats, points: Floats, offsets: Array, count: int) -> None:
    """Fill the (2, n) `offsets` from the (4, n) `points`, for the first `count` candidates."""
    for k in range(2):
        for i in range(count):
            offsets[k, i] = _get_pixel_offset(frames, i, points[2 * k, i], points[2 * k + 1, i])


@njit(cache=True, nogil=True, inline="always")
def _get_pixel_offset(frames: Floats, n: int, u: float, v: float) -> np.uint32:
    x = frames[_X, n] + u * frames[_UX, n] + v * frames[_VX, n]
    y = frames[_Y, n] + u * frames[_UY, n] + v * frames[_VY, n]
    column = np.int32(min(max(x, np.float32(0)), frames[_MAX_X, n]))
    row = np.int32(min(max(y, np.float32(0)), frames[_MAX_Y, n]))
    start = np.int32(frames[_START_HIGH, n]) + np.int32(frames[_START_LOW, n])
    return np.uint32(start + row * (np.int32(frames[_MAX_X, n]) + 1) + column)
