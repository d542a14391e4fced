"""The raster formats that Pillow decodes, with libvips for pages that are too large to load whole."""

import io
import warnings
from functools import cache
from itertools import islice

from PIL import Image, TiffImagePlugin

from faceline.arrays import Pixels
from faceline.errors import UnreadableImageError
from faceline.media.color import convert_to_srgb
from faceline.media.containers import parse_container, png
from faceline.media.containers.tiff import Ifd, Tag, TiffFile
from faceline.media.decoders.base import (
    Decoder,
    PageHeader,
    apply_orientation,
    validate_page_count,
    validate_size,
)
from faceline.media.file_types import HEIF_SIGNATURE, get_suffix
from faceline.media.limits import MAX_IFDS, MAX_PIXELS
from faceline.media.orientations import ORIENTATIONS, orient_size

FORMATS = ("PNG", "WEBP", "JPEG2000", "BMP", "GIF", "PPM", "QOI", "PCX", "DCX", "SGI", "SUN", "PSD", "PCD")
"""Allowlist of Pillow plugins. Some of the others run external programs."""
MIN_STREAMED_PIXELS = 40_000_000
"""A larger PNG or TIFF page is reduced while it is read, and never held at full size."""
_THUMBNAIL_OR_MASK = 0b101
"""Bits of a TIFF IFD's NewSubfileType."""

Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this.
TiffImagePlugin.READ_LIBTIFF = True  # Pillow's own reader scrambles planar 16-bit color.
warnings.filterwarnings("ignore", module=r"PIL\.")  # Decoding errors are reported in the record.


@cache
def _register_heif_plugins() -> tuple[str, ...]:
    import pillow_heif
    from PIL import AvifImagePlugin

    AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # One worker process runs per core.
    pillow_heif.register_heif_opener(decode_threads=1, thumbnails=False, depth_images=False, aux_images=False)
    return "AVIF", "HEIF"


class RasterDecoder(Decoder):
    """The first or primary image of a file."""

    def __init__(self, data: bytes, name: str) -> None:
        self._container = parse_container(data)
        self._data = png.strip_metadata(data) if data.startswith(png.SIGNATURE) else data
        self._image = self._open_image(name)
        self._orientation = self._unapplied_orientation = self._container.get_orientation()
        if self._image.format == "HEIF" and self._container.transform_orientation:
            self._unapplied_orientation = 1  # libheif applies these transforms, but not EXIF.

    def _open_image(self, name: str) -> Image.Image:
        # TGA has no signature, so any bytes might pass for it.
        formats: tuple[str, ...] = (*FORMATS, "TGA") if get_suffix(name) == ".tga" else FORMATS
        if HEIF_SIGNATURE.match(self._data):
            formats = _register_heif_plugins()
        return Image.open(io.BytesIO(self._data), formats=formats)

    def read_header(self, index: int) -> PageHeader:
        size = orient_size(validate_size(self._image.size), self._unapplied_orientation)
        return PageHeader(size, self._orientation)

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        image = self._image
        profile = self._container.icc_profile or image.info.get("icc_profile")
        if image.format == "PNG" and image.width * image.height > MIN_STREAMED_PIXELS:
            from faceline.media.decoders.streaming import decode_streamed

            pixels = decode_streamed(self._data, profile, factor)
        else:
            image.load()
            pixels = convert_to_srgb(image, profile, factor, cicp=self._container.cicp)
        return apply_orientation(pixels, self._unapplied_orientation)


class PsdDecoder(RasterDecoder):
    """The composite image of a 16-bit or 32-bit PSD, or of a PSB, none of which Pillow reads."""

    def _open_image(self, name: str) -> Image.Image:
        from psd_tools import PSDImage

        validate_size((int.from_bytes(self._data[18:22]), int.from_bytes(self._data[14:18])))
        image = PSDImage.open(io.BytesIO(self._data)).topil(apply_icc=False)
        if image is None:
            raise UnreadableImageError('it has no composite image; save it with "Maximize Compatibility"')
        return image


class TiffDecoder(Decoder):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._image: Image.Image | None = None
        ifds = list(enumerate(islice(TiffFile(data).iter_ifds(), MAX_IFDS + 1)))
        self._pages = [
            (frame, ifd)
            for frame, ifd in ifds
            if not ifd.get_integer(Tag.NEW_SUBFILE_TYPE) & _THUMBNAIL_OR_MASK
        ] or ifds[:1]
        self.page_count = validate_page_count(len(ifds) if len(ifds) > MAX_IFDS else len(self._pages))
        if ifds[-1][1].next_offset is None:
            raise UnreadableImageError("it is truncated or damaged: pages are missing")

    def read_header(self, index: int) -> PageHeader:
        ifd = self._pages[index][1]
        orientation = ifd.get_integer(Tag.ORIENTATION)
        orientation = orientation if orientation in ORIENTATIONS else 1
        return PageHeader(orient_size(_get_stored_size(ifd), orientation), orientation)

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        frame, ifd = self._pages[index]
        (width, height), orientation = self.read_header(index)
        profile = ifd.get_bytes(Tag.ICC_PROFILE) or None
        if width * height <= MIN_STREAMED_PIXELS and (image := self._seek_frame(frame)):
            white_is_zero = ifd.get_integer(Tag.PHOTOMETRIC_INTERPRETATION, 1) == 0
            return convert_to_srgb(image, profile, factor, white_is_zero=white_is_zero)
        from faceline.media.decoders.streaming import decode_streamed

        if any(end > len(self._data) for _, end in ifd.get_pixel_spans()):  # libvips would pad it.
            raise UnreadableImageError("it is truncated or damaged: the pixel data is incomplete")
        return apply_orientation(decode_streamed(self._data, profile, factor, page=frame), orientation)

    def _seek_frame(self, frame: int) -> Image.Image | None:
        """Return the loaded, upright frame; None if Pillow does not support its pixel format."""
        try:
            self._image = self._image or Image.open(io.BytesIO(self._data), formats=["TIFF"])
            self._image.seek(frame)
        except (SyntaxError, OSError):
            self._image = None
            return None
        self._image.load()
        return self._image


def _get_stored_size(ifd: Ifd) -> tuple[int, int]:
    return validate_size((ifd.get_integer(Tag.WIDTH), ifd.get_integer(Tag.HEIGHT)))
