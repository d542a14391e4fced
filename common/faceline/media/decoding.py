"""Lazy decoding of an image file's pages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, overload

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from faceline.arrays import Array, Pixels
from faceline.errors import InvalidInputError, NotFoundError, UnreadableImageError
from faceline.media import file_types
from faceline.media.decoders.base import PIXEL_LIMIT_MESSAGE, Decoder
from faceline.media.decoders.jpeg import JpegDecoder
from faceline.media.limits import MAX_DECODED_PIXELS

PREVIEW_QUALITY = 85
REDUCTION_FACTORS = (8, 4, 2, 1)
"""Those of JPEG. Other formats are reduced by the same factors, so that the format changes no result."""


class Page(Protocol):
    """One image of a file, with its orientation applied. Pixels are decoded on first access."""

    @property
    def size(self) -> tuple[int, int]:
        """Full width and height."""

    @property
    def orientation(self) -> int:
        """The EXIF orientation, 1 to 8, that was applied to make it upright."""

    def read_rgb(self, scale: float = 1.0) -> Pixels:
        """Return read-only (h, w, 3) sRGB pixels at the cheapest scale that is at least `scale`.

        The result never exceeds MAX_DECODED_PIXELS, so take the actual scale from its shape.
        """

    def read_gray(self, scale: float = 1.0) -> Pixels:
        """Return (h, w) luminance, scaled as in `read_rgb`."""


class ArrayPage:
    """A page backed by an (h, w, 3) RGB array."""

    orientation = 1

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels

    @property
    def size(self) -> tuple[int, int]:
        return self._pixels.shape[1], self._pixels.shape[0]

    def read_rgb(self, scale: float = 1.0) -> Pixels:
        return self._pixels

    def read_gray(self, scale: float = 1.0) -> Pixels:
        return _convert_to_gray(self._pixels)


def open_pages(data: bytes, name: str = "") -> Sequence[Page]:
    """Return each page of a TIFF or PDF, or the primary image of another format.

    Raises NotAnImageError or UnreadableImageError; accessing a page or its pixels may raise the latter
    too. One decoded page is cached.
    """
    if file_types.detect_file_type(data[: file_types.HEAD_BYTES], name) is not file_types.FileType.IMAGE:
        raise UnreadableImageError("this is an archive, not an image; submit it as a job's source")
    with _translate_decoder_errors():
        return _PageSequence(_create_decoder(data, name))


def render_preview(data: bytes, name: str, page: int, max_side: int) -> bytes:
    """Return `page` (1-based) as an upright JPEG with no metadata and no side over `max_side` pixels."""
    pages = open_pages(data, name)
    if not 1 <= page <= len(pages):
        raise NotFoundError(f"{name} has no page {page}")
    selected = pages[page - 1]
    scale = min(1, max_side / max(selected.size))
    size = [max(1, round(side * scale)) for side in selected.size]
    pixels = cv2.resize(selected.read_rgb(scale), size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, PREVIEW_QUALITY])[1].tobytes()


def _create_decoder(data: bytes, name: str) -> Decoder:
    """Each library is imported on first use, so that a worker holds only those that its files need."""
    if data.startswith(b"\xff\xd8\xff"):
        return JpegDecoder(data)
    if file_types.is_camera_raw(data, name):
        from faceline.media.decoders.camera_raw import open_camera_raw

        return open_camera_raw(data)
    if file_types.JPEG_XL_SIGNATURE.match(data):
        from faceline.media.decoders.jpeg_xl import JpegXlDecoder

        return JpegXlDecoder(data)
    if file_types.PDF_SIGNATURE.match(data) or (
        file_types.get_suffix(name) == ".pdf" and b"%PDF-" in data[:1024]
    ):
        from faceline.media.decoders.pdf import PdfDecoder

        return PdfDecoder(data)
    from faceline.media.decoders import raster

    if file_types.TIFF_SIGNATURE.match(data):
        return raster.TiffDecoder(data)
    if data.startswith(b"8BPS") and (data[4:6], data[22:24]) != (b"\0\1", b"\0\x08"):  # Version and depth.
        return raster.PsdDecoder(data, name)
    return raster.RasterDecoder(data, name)


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    """Re-raise any decoder exception as an UnreadableImageError that names the cause."""
    try:
        yield
    except (InvalidInputError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(PIXEL_LIMIT_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(
            "its header is truncated, damaged or of an unsupported variant; try saving it again"
        ) from error
    except MemoryError as error:
        raise UnreadableImageError("there is not enough memory to decode it") from error
    except Exception as error:  # Decoders raise many exception types on damaged input.
        raise UnreadableImageError(f"it is truncated or damaged: {' '.join(str(error).split())}") from error


class _PageSequence(Sequence[Page]):
    """Caches the last grayscale and the last RGB decode of one page.

    A cache hit requires the same reduction factor, so pixels never depend on earlier requests.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._cached_index = decoder, 0
        self._cache: dict[bool, tuple[int, Pixels]] = {}

    def __len__(self) -> int:
        return self._decoder.page_count

    @overload
    def __getitem__(self, index: int) -> Page: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Page]: ...
    def __getitem__(self, index: int | slice) -> Page | Sequence[Page]:
        indices = range(len(self))[index]
        if isinstance(indices, range):
            return [self[page_index] for page_index in indices]
        with _translate_decoder_errors():
            return _FilePage(self, indices, *self._decoder.read_header(indices))

    def read_pixels(self, index: int, factor: int, *, gray: bool) -> Pixels:
        if index != self._cached_index:
            self._cached_index, self._cache = index, {}
        if gray not in self._cache or self._cache[gray][0] != factor:
            self._cache.pop(gray, None)
            with _translate_decoder_errors():
                pixels = (self._decoder.decode_gray if gray else self._decoder.decode_rgb)(index, factor)
            if pixels is None:
                pixels = _convert_to_gray(self.read_pixels(index, factor, gray=False))
            self._cache[gray] = factor, pixels
        return self._cache[gray][1]


class _FilePage:
    def __init__(self, pages: _PageSequence, index: int, size: tuple[int, int], orientation: int) -> None:
        self._pages, self._index, self.size, self.orientation = pages, index, size, orientation

    def read_rgb(self, scale: float = 1.0) -> Pixels:
        return self._pages.read_pixels(self._index, self._choose_factor(scale), gray=False)

    def read_gray(self, scale: float = 1.0) -> Pixels:
        return self._pages.read_pixels(self._index, self._choose_factor(scale), gray=True)

    def _choose_factor(self, scale: float) -> int:
        factor = next((factor for factor in REDUCTION_FACTORS if factor * scale <= 1), 1)
        while self.size[0] * self.size[1] > MAX_DECODED_PIXELS * factor**2:
            factor *= 2
        return factor


def _convert_to_gray(rgb: Array) -> Pixels:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)
