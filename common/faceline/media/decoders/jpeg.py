"""JPEG, decoded by libjpeg-turbo directly at a reduced scale."""

import io

import cv2
import numpy as np
from PIL import Image

from faceline.arrays import Array, Pixels
from faceline.errors import UnreadableImageError
from faceline.media.color import changes_gray_levels, convert_to_srgb, fit_srgb_matrix, get_srgb_transform
from faceline.media.containers import parse_container
from faceline.media.containers.jpeg import END_OF_IMAGE, find_scan_end, has_final_scans, strip_metadata
from faceline.media.decoders.base import Decoder, PageHeader, apply_orientation, reduce_size, validate_size
from faceline.media.orientations import orient_size

MAX_MISSING_FRACTION = 0.1
"""Of a truncated JPEG's rows. With more missing, a face may be lost, so the file fails."""
_REDUCTION_FLAGS = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_TRUNCATED_MESSAGE = "it is truncated or damaged: the JPEG data ends before the last row"


class JpegDecoder(Decoder):
    def __init__(self, data: bytes, orientation: int | None = None) -> None:
        """`orientation` overrides the JPEG's own, as an enclosing PDF or RAW file does."""
        self._data, self._container = data, parse_container(data)
        if not self._container.jpeg_frame:
            raise UnreadableImageError("it is truncated or damaged: the JPEG has no frame header")
        self.frame = self._container.jpeg_frame
        validate_size(self.frame.size)
        self._orientation = orientation or self._container.get_orientation()
        self._mode = {1: "L", 4: "CMYK"}.get(self.frame.component_count, "RGB")
        self._profile = self._container.icc_profile
        self._needs_conversion = self._mode == "CMYK" or bool(get_srgb_transform(self._profile, self._mode))

    def read_header(self, index: int) -> PageHeader:
        return PageHeader(orient_size(self.frame.size, self._orientation), self._orientation)

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        if not self._needs_conversion:
            return apply_orientation(self._decode(factor, gray=False), self._orientation)
        if self._mode == "RGB" and (matrix := fit_srgb_matrix(self._profile)) is not None:
            return apply_orientation(
                cv2.transform(self._decode(factor, gray=False), matrix), self._orientation
            )
        if self._mode == "CMYK":  # OpenCV would convert it to RGB without the profile.
            image: Image.Image = Image.open(io.BytesIO(self._repair()), formats=["JPEG"])
            image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
            image = image.resize(reduce_size(self.frame.size, factor))
        else:
            image = Image.fromarray(self._decode(factor, gray=self._mode == "L"))
        return apply_orientation(convert_to_srgb(image, self._profile, 1), self._orientation)

    def decode_gray(self, index: int, factor: int) -> Pixels | None:
        if self._mode == "CMYK" or changes_gray_levels(self._profile, self._mode):
            return None
        return apply_orientation(self._decode(factor, gray=True), self._orientation)

    def _decode(self, factor: int, *, gray: bool) -> Array:
        pixels = _decode_jpeg(self._data, factor, gray)
        if pixels is None:
            self._data = self._repair()
            pixels = _decode_jpeg(self._data, factor, gray)
        if pixels is None:
            raise UnreadableImageError("it is truncated or damaged, or an unsupported JPEG variant")
        return pixels

    def _repair(self) -> bytes:
        """Return the file without its metadata, and with an end marker if little else is missing."""
        data = strip_metadata(self._data)
        if find_scan_end(data, parse_container(data)) is not None:
            return data
        data = data.rstrip(b"\0") + END_OF_IMAGE
        if self.frame.is_progressive:
            is_complete = has_final_scans(data, self.frame.component_count)
        else:
            is_complete = _measure_missing_fraction(data, self._mode) <= MAX_MISSING_FRACTION
        if not is_complete:
            raise UnreadableImageError(_TRUNCATED_MESSAGE)
        return data


def _decode_jpeg(data: bytes, factor: int, gray: bool) -> Array | None:
    flags = _REDUCTION_FLAGS[factor] | cv2.IMREAD_IGNORE_ORIENTATION | (0 if gray else cv2.IMREAD_COLOR_RGB)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def _measure_missing_fraction(data: bytes, mode: str) -> float:
    """libjpeg fills the blocks that it has no data for with one constant level."""
    pixels = _decode_jpeg(data, 8, gray=True)
    if pixels is None:
        return 1
    fill_level = pixels[-1, -1] if mode == "CMYK" else 128
    decoded_rows = np.flatnonzero((pixels != fill_level).any(axis=1))
    return float(1 - (decoded_rows[-1] + 1) / len(pixels)) if len(decoded_rows) else 1
