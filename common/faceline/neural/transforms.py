"""Crops of a page at any position, scale and angle.

A point is the complex number x + iy, with integers at pixel centers, so that rotation and scaling are one
multiplication.
"""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from faceline.arrays import Array, Floats, Pixels

Points = NDArray[np.complex128]

HALF_PIXEL = 0.5 + 0.5j
MIN_LEVEL_SIDE = 8
MAX_STEP = 1.5
"""Bilinear sampling hardly aliases up to this many source pixels per crop pixel."""
MAX_TILE_STEP = 1.99
"""Detection tolerates more aliasing than embedding, and needs the detail."""


def to_complex(pairs: Array) -> Points:
    """Convert (..., 2) coordinates to (...) points."""
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def to_pairs(points: Points) -> Floats:
    """Convert (...) points to (..., 2) coordinates."""
    return np.ascontiguousarray(points[..., None], np.complex64).view(np.float32)


class SimilarityTransforms(NamedTuple):
    """Maps n crops onto the page. The origin of crop coordinates is the crop's center."""

    centers: Points
    steps: Points
    """(n,): the displacement on the page for one pixel to the right in the crop."""

    @classmethod
    def fit_in_crop(cls, template: Points, landmarks: Points, weights: Array | float = 1) -> Self:
        """Minimize the squared error in crop pixels between (n, k) `landmarks` and the (k,) `template`.

        ArcFace-style embedders are trained on this fit (Umeyama, 1991). `weights` is (n, k).
        """
        fractions = np.broadcast_to(weights, landmarks.shape)
        fractions = fractions / fractions.sum(axis=1, keepdims=True)
        means = (fractions * landmarks).sum(axis=1)
        centered = landmarks - means[:, None]
        steps = (fractions * np.abs(centered) ** 2).sum(axis=1) / ((fractions * centered.conj()) @ template)
        return cls(means - steps * (fractions @ template), steps)

    @classmethod
    def fit_in_image(cls, template: Points, landmarks: Points) -> Self:
        """Minimize the squared error in page pixels, as dlib does. This zooms in on a profile."""
        centered = template - template.mean()
        steps = landmarks @ (centered.conj() / np.vdot(centered, centered))
        return cls(landmarks.mean(axis=1) - steps * template.mean(), steps)

    def to_image_coordinates(self, points: Points) -> Points:
        """Map (n, k) `points` from each crop to the page."""
        return self.centers[:, None] + self.steps[:, None] * points


class ImagePyramid:
    """An image and its halvings, computed on demand. One pixel of `pixels` spans `reduction` page pixels."""

    def __init__(self, pixels: Pixels, reduction: float = 1) -> None:
        self._levels: list[Array] = [pixels]
        self.reduction = reduction
        self.luminance: ImagePyramid | None = None
        """The same page in gray at a higher resolution. It supplies the detail that `pixels` lacks."""

    def sample_crops(
        self,
        transforms: SimilarityTransforms,
        size: tuple[int, int],
        max_step: float = MAX_STEP,
        border: int = cv2.BORDER_CONSTANT,
    ) -> Pixels:
        """Return n crops of `size` (width, height), each from the finest level that satisfies `max_step`."""
        crops = np.empty((len(transforms.centers), *size[::-1], *self._levels[0].shape[2:]), np.uint8)
        half_size = complex(*size) / 2 - HALF_PIXEL
        for crop, center, step in zip(crops, *(column.tolist() for column in transforms), strict=True):
            level, reduction = self._get_level(abs(step) / max_step)
            origin = (center - step * half_size + HALF_PIXEL) / reduction - HALF_PIXEL
            basis = step / reduction
            matrix = np.array([[basis.real, -basis.imag, origin.real], [basis.imag, basis.real, origin.imag]])
            cv2.warpAffine(level, matrix, size, crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border)
            if self.luminance and abs(step) < 0.9 * self.reduction:
                transform = SimilarityTransforms(np.array([center]), np.array([step]))
                _replace_luminance(crop, self.luminance.sample_crops(transform, size, max_step, border)[0])
        return crops

    def sample_tile(self, center: complex, step: complex, size: tuple[int, int]) -> Pixels:
        """Return one large crop, as `sample_crops` would to within half a source pixel."""
        if step.imag or step.real < 0 or (self.luminance and abs(step) < 0.9 * self.reduction):
            transform = SimilarityTransforms(np.array([center]), np.array([step]))
            return np.asarray(self.sample_crops(transform, size, MAX_TILE_STEP)[0])
        # An upright crop is a resized slice, which takes less than half the time of a warp.
        level, reduction = self._get_level(step.real / MAX_TILE_STEP)
        factor = reduction / step.real
        corner = (center + HALF_PIXEL - step * complex(*size) / 2) / reduction
        left, top = max(0, round(corner.real)), max(0, round(corner.imag))
        width, height = (math.ceil(side / factor) + 1 for side in size)
        tile = np.zeros((*size[::-1], 3), np.uint8)
        resized = cv2.resize(level[top : top + height, left : left + width], None, fx=factor, fy=factor)
        tile[: len(resized), : resized.shape[1]] = resized[: size[1], : size[0]]
        return tile

    def _get_level(self, min_reduction: float) -> tuple[Pixels, float]:
        """Return the finest level whose reduction is at least `min_reduction`, and that reduction."""
        index = max(0, math.ceil(math.log2(min_reduction / self.reduction)))
        while len(self._levels) <= index and min(self._levels[-1].shape[:2]) >= MIN_LEVEL_SIDE:
            self._levels.append(cv2.resize(self._levels[-1], None, fx=0.5, fy=0.5))
        index = min(index, len(self._levels) - 1)
        return self._levels[index], self.reduction * 2**index


def _replace_luminance(rgb: Pixels, luminance: Pixels) -> None:
    channels = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    channels[..., 0] = luminance
    cv2.cvtColor(channels, cv2.COLOR_YCrCb2RGB, rgb)
