"""The paper's "target image candidates" (Fig. 2): plausible combinations of eye and lip regions."""

import math

import numpy as np
from numba import njit

from faceline.arrays import Floats, Ids

MOUTH_OFFSET = 1.07
"""Distance from the midpoint of the eyes to the mouth in the mean face, in eye distances."""
MAX_MOUTH_ERROR = 0.33
"""Maximum distance of a lip region from that position, in eye distances."""
MAX_ROLL_RADIANS = math.radians(36)
MIN_EYE_DISTANCE = 10.0
"""In pixels of the working image."""
EYE_DISTANCE_RANGE = (3.0, 24.0)
"""Minimum and maximum distance between two eye regions, in units of their mean radius."""
MAX_RADIUS_RATIO = 2.5


def propose_from_color(eyes: Floats, lips: Floats, rotation_degrees: int) -> Floats:
    """Return (n, 3, 2) landmarks: each pair of `eyes` with each region of `lips` near its predicted mouth."""
    rotation = math.radians(rotation_degrees)
    return _assign_lips(pair_eye_regions(eyes, rotation, *EYE_DISTANCE_RANGE, MAX_RADIUS_RATIO, False), lips)


@njit(cache=True, nogil=True)
def _assign_lips(pairs: Floats, lips: Floats) -> Floats:
    landmarks, count = np.empty((len(pairs) * len(lips), 3, 2), np.float32), 0
    for pair in pairs:
        max_error = MAX_MOUTH_ERROR * math.hypot(pair[1, 0] - pair[0, 0], pair[1, 1] - pair[0, 1])
        for lip in lips:
            if (lip[0] - pair[2, 0]) ** 2 + (lip[1] - pair[2, 1]) ** 2 < max_error**2:
                for axis in range(2):
                    landmarks[count, 0, axis], landmarks[count, 1, axis] = pair[0, axis], pair[1, axis]
                    landmarks[count, 2, axis] = lip[axis]
                count += 1
    return landmarks[:count]


@njit(cache=True, nogil=True, fastmath=True)
def pair_eye_regions(
    eyes: Floats,
    rotation: float,
    min_spacing: float,
    max_spacing: float,
    max_radius_ratio: float,
    is_sorted: bool,
) -> Floats:
    """Return landmarks, with a predicted mouth, for each plausible pair of the (n, 3) `eyes`.

    `rotation` is clockwise, in radians, and the spacings are in radii. If `is_sorted`, `eyes` is ordered
    by radius and then by y, and only nearby rows of equal radius are compared.
    """
    xs, ys, radii = eyes[:, 0].copy(), eyes[:, 1].copy(), eyes[:, 2].copy()
    axis_x, axis_y = np.float32(math.cos(rotation)), np.float32(math.sin(rotation))
    max_row_span = max_spacing * min(1.0, abs(math.sin(rotation)) + math.sin(MAX_ROLL_RADIANS))
    landmarks = np.empty((4 * len(eyes), 3, 2), np.float32)
    is_valid, partner_indices = np.empty(len(eyes), np.uint8), np.empty(len(eyes) + 1, np.int64)
    count, end = 0, 0 if is_sorted else len(eyes)
    for i in range(len(eyes)):
        x, y, radius = xs[i], ys[i], radii[i]
        while end < len(eyes) and radii[end] == radius and ys[end] <= y + max_row_span * radius:
            end += 1
        # Branchless test and compaction: the outcomes are unpredictable.
        partner_count = 0
        for k in range(end - i - 1):
            j = np.uint64(i + 1 + k)
            dx, dy, mean_radius = xs[j] - x, ys[j] - y, (radius + radii[j]) * np.float32(0.5)
            squared_distance, projection = dx * dx + dy * dy, dx * axis_x + dy * axis_y
            min_distance, max_distance = (
                max(np.float32(min_spacing) * mean_radius, np.float32(MIN_EYE_DISTANCE)),
                np.float32(max_spacing) * mean_radius,
            )
            is_valid[k] = (
                (min_distance * min_distance <= squared_distance)
                & (squared_distance <= max_distance * max_distance)
                & (projection * projection >= squared_distance * np.float32(math.cos(MAX_ROLL_RADIANS) ** 2))
                & (max(radius, radii[j]) <= np.float32(max_radius_ratio) * min(radius, radii[j]))
            )
        for k in range(end - i - 1):
            partner_indices[np.uint64(partner_count)] = i + 1 + k
            partner_count += is_valid[k]
        if count + partner_count > len(landmarks):
            landmarks = np.concatenate((landmarks, landmarks))
        for k in range(partner_count):
            dx, dy = xs[partner_indices[k]] - x, ys[partner_indices[k]] - y
            partner_slot = int(dx * axis_x + dy * axis_y > 0)
            mouth_offset = MOUTH_OFFSET * (2 * partner_slot - 1)
            landmarks[count, 1 - partner_slot, 0], landmarks[count, 1 - partner_slot, 1] = x, y
            landmarks[count, partner_slot, 0], landmarks[count, partner_slot, 1] = x + dx, y + dy
            landmarks[count, 2, 0], landmarks[count, 2, 1] = (
                x + dx / 2 - dy * mouth_offset,
                y + dy / 2 + dx * mouth_offset,
            )
            count += 1
    return landmarks[:count]


@njit(cache=True, nogil=True)
def suppress_non_maxima(landmarks: Floats, scores: Floats, min_distance: float, max_count: int) -> Ids:
    """Return the indices of at most `max_count` candidates after greedy non-maximum suppression.

    A score of -inf excludes a candidate. `min_distance` bounds the mean point distance, in units of the
    larger of the two eye distances.
    """
    indices = np.flatnonzero(scores > -np.inf)
    indices = indices[np.argsort(-scores[indices], kind="mergesort")]
    count = 0
    for i in indices:
        if count == max_count:
            break
        for j in indices[:count]:
            first, second = landmarks[i], landmarks[j]
            eye_distance = max(_measure_distance(first, 0, first, 1), _measure_distance(second, 0, second, 1))
            total_distance = 0.0
            for point in range(3):
                total_distance += _measure_distance(first, point, second, point)
            if total_distance / 3 < min_distance * eye_distance:
                break
        else:
            indices[count] = i
            count += 1
    return indices[:count]


@njit(cache=True, nogil=True, inline="always")
def _measure_distance(first: Floats, i: int, second: Floats, j: int) -> float:
    return math.sqrt((first[i, 0] - second[j, 0]) ** 2 + (first[i, 1] - second[j, 1]) ** 2)
