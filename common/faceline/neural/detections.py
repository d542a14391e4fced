"""A table of detected faces in page coordinates, and non-maximum suppression on it."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from faceline.arrays import Array
from faceline.neural.transforms import Points, to_pairs

LANDMARK_COUNT = 5
MAX_IOU = 0.3
MAX_CONTAINED_FRACTION = 0.7


class Detections(NamedTuple):
    scores: Array
    crop_scores: Array
    """The score of the second pass alone; 0 before it."""
    centers: Points
    sizes: Array
    """(n, 2): width and height."""
    landmarks: Points
    """(n, 5): the two eyes, the nose and the two corners of the mouth, each pair from the viewer's left."""
    scales: Array
    """The scale of the page in the network's input."""

    @classmethod
    def create_empty(cls) -> Self:
        values, points = np.empty(0), np.empty((0, LANDMARK_COUNT), complex)
        return cls(values, values, points[:, 0], np.empty((0, 2)), points, values)

    @property
    def widths(self) -> Array:
        """The shorter side of each box, which is the face's width at any quarter turn."""
        return np.asarray(self.sizes.min(axis=1))

    @property
    def boxes(self) -> Array:
        """(n, 4): x, y, width, height, measured from the top left corner of the page."""
        return np.hstack([to_pairs(self.centers) + 0.5 - self.sizes / 2, self.sizes])

    @property
    def rolls(self) -> Points:
        """Unit vectors along each eye line. The eye-to-mouth direction keeps them stable on a profile."""
        left_eye, right_eye, _, left_corner, right_corner = self.landmarks.T
        across = right_eye - left_eye + right_corner - left_corner
        down = left_corner + right_corner - left_eye - right_eye
        return np.asarray(np.exp(1j * np.angle(across - 1j * down)))

    def select_rows(self, rows: Array | slice) -> "Detections":
        return Detections(*(np.asarray(column)[rows] for column in self))


def concatenate_detections(*tables: Detections) -> Detections:
    return Detections(*map(np.concatenate, zip(*tables, strict=True)))


def suppress_non_maxima(detections: Detections) -> Detections:
    """Keep, by descending score, each detection whose box overlaps no better one by more than MAX_IOU."""
    if len(detections.scores) < 2:
        return detections
    rows = cv2.dnn.NMSBoxes(detections.boxes.tolist(), detections.scores.tolist(), 0, MAX_IOU)
    return detections.select_rows(np.array(rows, np.int64))


def suppress_nested(detections: Detections) -> Detections:
    """As `suppress_non_maxima`, and also drop a box that mostly contains or lies within a better one."""
    detections = suppress_non_maxima(detections)
    if (count := len(detections.scores)) < 2:
        return detections
    low = detections.boxes[:, :2]
    high, areas = low + detections.sizes, detections.sizes.prod(axis=1)
    is_kept = np.ones(count, bool)
    for row in range(1, count):
        overlaps = (np.minimum(high[:row], high[row]) - np.maximum(low[:row], low[row])).clip(0).prod(axis=1)
        is_nested = overlaps > MAX_CONTAINED_FRACTION * np.minimum(areas[:row], areas[row])
        is_kept[row] = not (is_kept[:row] & is_nested).any()
    return detections.select_rows(is_kept)
