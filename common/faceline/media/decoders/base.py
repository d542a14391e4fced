"""The interface of a decoder, and checks that all decoders share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import cv2

from faceline.arrays import Array, Pixels
from faceline.errors import UnreadableImageError
from faceline.media.limits import MAX_PAGES, MAX_PIXELS
from faceline.media.orientations import ORIENTATIONS

PIXEL_LIMIT_MESSAGE = f"it has over {MAX_PIXELS // 10**6} megapixels; scale it down"


class PageHeader(NamedTuple):
    size: tuple[int, int]
    """Width and height after the orientation is applied."""
    orientation: int


class Decoder(ABC):
    """Reads one file. Construction parses headers only."""

    page_count = 1

    @abstractmethod
    def read_header(self, index: int) -> PageHeader: ...

    @abstractmethod
    def decode_rgb(self, index: int, factor: int) -> Pixels:
        """Return upright sRGB pixels, with each side divided by `factor` (1, 2, 4 or 8) and rounded up."""

    def decode_gray(self, index: int, factor: int) -> Pixels | None:
        """Return luminance if that is cheaper than `decode_rgb`, else None."""
        return None


def validate_size(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > MAX_PIXELS:
        raise UnreadableImageError(PIXEL_LIMIT_MESSAGE)
    if min(size) <= 0:
        raise UnreadableImageError(f"it is truncated or damaged: its size is {size[0]}x{size[1]} pixels")
    return size


def validate_page_count(page_count: int) -> int:
    if page_count > MAX_PAGES:
        raise UnreadableImageError(f"it has over {MAX_PAGES:,} pages; split it")
    return page_count


def reduce_size(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return -(-size[0] // factor), -(-size[1] // factor)


def apply_orientation(pixels: Array, orientation: int) -> Pixels:
    """Return upright pixels. May overwrite `pixels`."""
    transpose, flip_x, flip_y = ORIENTATIONS[orientation]
    if transpose:
        pixels = cv2.transpose(pixels)
    if flip_x:
        cv2.flip(pixels, 1, dst=pixels)
    if flip_y:
        cv2.flip(pixels, 0, dst=pixels)
    return pixels
