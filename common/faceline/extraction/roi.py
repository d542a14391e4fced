"""Regions of interest: the crops of a page that the stages exchange, and their coordinate transforms."""

from typing import NamedTuple

import numpy as np

from faceline.arrays import Array, Floats, Pixels
from faceline.extraction.landmarks import apply_offsets
from faceline.extraction.pyramid import rescale_points

# Face frame offsets from the landmarks to the corners of the aligned face, plus a margin for refinement.
_CORNER_OFFSETS = np.array([[(-0.95, -1.05), (0.95, -1.05), (u, 0.65)] for u in (-1.45, 1.45)], np.float32)
ZERO_ORIGIN = np.zeros(2, np.float32)


class Roi(NamedTuple):
    """A crop of a resized grayscale page, with the landmarks of the candidates in it."""

    gray: Pixels
    landmarks: Floats
    """(n, 3, 2), in pixels of `gray`."""
    origin: Floats
    """(2,): the top left corner of `gray` in the resized page."""
    scale: Array
    """(2,): the size of the resized page divided by the size of the page."""

    def to_page_coordinates(self, points: Floats) -> Floats:
        return rescale_points(points + self.origin, 1 / self.scale)

    def crop_to_landmarks(self, landmarks: Floats) -> "Roi":
        """Return the smallest region that covers the aligned faces of `landmarks`; at least one pixel."""
        if not len(landmarks):
            return Roi(self.gray[:1, :1].copy(), landmarks, self.origin, self.scale)
        corners = apply_offsets(landmarks[:, None], _CORNER_OFFSETS).reshape(-1, 2)
        (min_x, min_y), (max_x, max_y) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        height, width = self.gray.shape
        left, top = int(min(max(min_x, 0), width - 1)), int(min(max(min_y, 0), height - 1))
        crop = self.gray[top : int(max(max_y, 0)) + 2, left : int(max(max_x, 0)) + 2].copy()
        offset = np.array([left, top], np.float32)
        return Roi(crop, landmarks - offset, self.origin + offset, self.scale)
