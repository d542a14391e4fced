"""Camera RAW, through LibRaw: the embedded JPEG preview if it is large enough, else the sensor data."""

import io
from contextlib import suppress

import cv2
import numpy as np
import rawpy

from faceline.arrays import Pixels
from faceline.errors import UnreadableImageError
from faceline.media.decoders.base import Decoder, PageHeader, apply_orientation, reduce_size, validate_size
from faceline.media.decoders.jpeg import JpegDecoder
from faceline.media.orientations import ORIENTATIONS, orient_size

MIN_PREVIEW_SIDE = 1600
"""A preview with a shorter long side is used only if it has at least half the sensor's resolution."""
_ORIENTATION_BY_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


def open_camera_raw(data: bytes) -> Decoder:
    try:
        raw = rawpy.imread(io.BytesIO(data))
    except rawpy.LibRawError as error:
        raise UnreadableImageError(
            "it is a truncated or damaged RAW file, or from an unsupported camera; export it as JPEG"
        ) from error
    with raw:
        size, orientation = (raw.sizes.width, raw.sizes.height), _ORIENTATION_BY_FLIP[raw.sizes.flip & 7]
        with suppress(rawpy.LibRawError, UnreadableImageError):
            preview = raw.extract_thumb().data
            if isinstance(preview, bytes):
                decoder = _PreviewDecoder(preview, data, size, orientation)
                if max(decoder.frame.size) >= min(MIN_PREVIEW_SIDE, max(size) / 2):
                    return decoder
    return _SensorDecoder(data, PageHeader(orient_size(validate_size(size), orientation), orientation))


class _PreviewDecoder(JpegDecoder):
    def __init__(
        self, preview: bytes, raw_data: bytes, sensor_size: tuple[int, int], orientation: int
    ) -> None:
        super().__init__(preview, orientation)
        width, height = self.frame.size
        # Some converters store the preview upright, which shows in a quarter turn.
        if ORIENTATIONS[orientation].transpose and (width - height) * (sensor_size[0] - sensor_size[1]) < 0:
            self._orientation = 1
        self._header = PageHeader(orient_size(self.frame.size, self._orientation), orientation)
        self._raw_data = raw_data

    def read_header(self, index: int) -> PageHeader:
        return self._header

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        try:
            return super().decode_rgb(index, factor)
        except UnreadableImageError:
            return _SensorDecoder(self._raw_data, self._header).decode_rgb(index, factor)

    def decode_gray(self, index: int, factor: int) -> Pixels | None:
        try:
            return super().decode_gray(index, factor)
        except UnreadableImageError:
            return None


class _SensorDecoder(Decoder):
    def __init__(self, data: bytes, header: PageHeader) -> None:
        self._data, self._header = data, header

    def read_header(self, index: int) -> PageHeader:
        return self._header

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        try:
            with rawpy.imread(io.BytesIO(self._data)) as raw:
                pixels = raw.postprocess(
                    demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,
                    half_size=factor > 1,  # One pixel per 2x2 block needs no demosaicing.
                    use_camera_wb=True,
                    user_flip=0,
                    gamma=(2.4, 12.92),
                )
        except rawpy.LibRawError as error:
            raise UnreadableImageError(
                "it has no usable preview, and its sensor data is truncated, damaged or unsupported"
            ) from error
        size = reduce_size(orient_size(self._header.size, self._header.orientation), factor)
        resized = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        if resized.ndim == 2:  # A monochrome sensor.
            resized = cv2.cvtColor(resized, cv2.COLOR_GRAY2RGB)
        return apply_orientation(np.asarray(resized), self._header.orientation)
