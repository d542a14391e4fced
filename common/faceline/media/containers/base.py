"""The parts of a file that every container parser locates."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from faceline.media.containers.tiff import Ifd, Tag, TiffFile, has_tiff_header
from faceline.media.orientations import ORIENTATIONS

_XMP_ORIENTATION = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")


class Cicp(NamedTuple):
    """A color space as ITU-T H.273 code points."""

    primaries: int
    transfer: int


class JpegFrame(NamedTuple):
    size: tuple[int, int]
    component_count: int
    is_progressive: bool


@dataclass
class Container:
    exif: list[Ifd] = field(default_factory=list)
    """The first IFD of each EXIF block."""
    xmp: list[bytes] = field(default_factory=list)
    pixel_spans: list[tuple[int, int]] = field(default_factory=list)
    """The start and end offsets of the coded pixels. For TIFF, see `tiff`."""
    icc_profile: bytes | None = None
    cicp: Cicp | None = None
    transform_orientation: int | None = None
    """The orientation that a HEIF or AVIF file's rotation and mirror properties amount to."""
    jpeg_frame: JpegFrame | None = None
    has_trailing_images: bool = False
    tiff: TiffFile | None = None

    def add_exif(self, block: bytes) -> None:
        """Add an EXIF block, which may have a short prefix before its TIFF header."""
        for start in range(17):
            if has_tiff_header(block[start : start + 4]):
                self.exif.append(TiffFile(block[start:]).read_first_ifd())
                return

    def get_orientation(self) -> int:
        """Return the orientation from the container's transforms, else EXIF, else XMP, else 1."""
        if self.transform_orientation:
            return self.transform_orientation
        for ifd in self.exif:
            if (orientation := ifd.get_integer(Tag.ORIENTATION)) in ORIENTATIONS:
                return orientation
        return next((int(match[1]) for xmp in self.xmp if (match := _XMP_ORIENTATION.search(xmp))), 1)
