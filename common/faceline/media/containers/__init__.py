"""Parsers that locate metadata and coded pixels in a file, without an imaging library or a copy."""

import struct
from contextlib import suppress

from faceline.media.containers import isobmff, jpeg, png, simple
from faceline.media.containers.base import Container
from faceline.media.containers.tiff import FileData, Tag, TiffFile, has_tiff_header

__all__ = ["Container", "FileData", "parse_container"]


def parse_container(data: FileData) -> Container:
    """Return what could be located in `data`, up to the first damage. Never raises on bad input."""
    container, head = Container(), data[:16]
    with suppress(struct.error, ValueError, IndexError):
        if head.startswith(jpeg.START_OF_IMAGE):
            jpeg.parse_jpeg(data, container)
        elif head.startswith(png.SIGNATURE):
            png.parse_png(data, container)
        elif has_tiff_header(head):
            _parse_tiff(data, container)
        elif head[4:8] in (b"ftyp", b"JXL ", b"jP  "):
            isobmff.parse_boxes(data, container)
        elif head.startswith(b"FUJIFILMCCD"):  # RAF keeps its metadata in the JPEG preview.
            jpeg.parse_jpeg(data, container, int.from_bytes(data[84:88]))
        elif head.startswith(b"RIFF"):
            simple.parse_webp(data, container)
        elif head.startswith(b"8BPS"):
            simple.parse_psd(data, container)
        elif head.startswith(b"GIF8"):
            simple.parse_gif(data, container)
        elif head.startswith((b"\xff\x0a", b"\xff\x4f")):  # A bare JPEG XL or JPEG 2000 codestream.
            container.pixel_spans.append((0, len(data)))
    return container


def _parse_tiff(data: FileData, container: Container) -> None:
    container.tiff = TiffFile(data)
    ifd = container.tiff.read_first_ifd()
    container.exif.append(ifd)
    if xmp := ifd.get_bytes(Tag.XMP):
        container.xmp.append(xmp)
    if preview := ifd.get_bytes(Tag.PANASONIC_PREVIEW):  # RW2 keeps its XMP in the JPEG preview.
        container.xmp.extend(parse_container(preview).xmp)
