"""JPEG XL, through imagecodecs' binding of libjxl."""

import io

import numpy as np
from imagecodecs import JpegxlError, jpegxl_decode, jpegxl_decode_jpeg
from PIL import Image

from faceline.arrays import Pixels
from faceline.media.color import convert_to_srgb, encode_srgb
from faceline.media.containers import parse_container
from faceline.media.decoders.base import Decoder, PageHeader, validate_size
from faceline.media.decoders.jpeg_xl_header import HEADER_BYTES, parse_header
from faceline.media.orientations import orient_size

_LINEAR, _SRGB = 8, 13
"""Transfer functions, as ITU-T H.273 code points."""


class JpegXlDecoder(Decoder):
    def __init__(self, data: bytes) -> None:
        self._data, spans = data, parse_container(data).pixel_spans[:16]
        self._header = parse_header(
            b"".join(data[start : min(end, start + HEADER_BYTES)] for start, end in spans)
        )
        self._size = orient_size(validate_size(self._header.stored_size), self._header.orientation)

    def read_header(self, index: int) -> PageHeader:
        return PageHeader(self._size, self._header.orientation)

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        values = np.squeeze(jpegxl_decode(self._data, index=0, numthreads=1))  # Upright.
        values, cicp = values.reshape(*self._size[::-1], -1), self._header.cicp
        is_float = values.dtype.kind == "f"
        if (cicp and cicp.transfer == _LINEAR) or (is_float and self._header.has_profile):
            values = encode_srgb(values if is_float else values / np.float32(np.iinfo(values.dtype).max))
            cicp = cicp and cicp._replace(transfer=_SRGB)
        elif is_float:
            values = (np.nan_to_num(values).clip(0, 1) * 255 + 0.5).astype(np.uint8)
        elif values.dtype != np.uint8:
            values = (values >> 8).astype(np.uint8)
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        return convert_to_srgb(image, self._read_jpeg_profile(), factor, cicp=cicp)

    def _read_jpeg_profile(self) -> bytes | None:
        """The binding gives an ICC profile only as part of a JPEG that was recompressed without loss."""
        if not self._header.has_profile:
            return None
        try:
            return Image.open(io.BytesIO(jpegxl_decode_jpeg(self._data, numthreads=1))).info.get(
                "icc_profile"
            )
        except (JpegxlError, ValueError, OSError):
            return None
