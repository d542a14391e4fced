"""TIFF directories (IFDs), as found in TIFF files, most camera RAW files and EXIF blocks."""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

FileData = bytes | mmap.mmap
"""A whole file. With a memory map, only the parts that are parsed are read from disk."""

_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 13: "I", 16: "Q", 18: "Q"}
_HEADERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIRS", b"MMOR", b"IIU\0")
"""TIFF, BigTIFF, ORF and RW2."""


class Tag(IntEnum):
    PANASONIC_PREVIEW = 46
    NEW_SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    PHOTOMETRIC_INTERPRETATION = 262
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    STRIP_BYTE_COUNTS = 279
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    SUB_IFDS = 330
    XMP = 700
    EXIF_IFD = 34665
    ICC_PROFILE = 34675
    DATE_TIME_ORIGINAL = 36867
    DATE_TIME_DIGITIZED = 36868
    DNG_VERSION = 50706


def has_tiff_header(head: bytes) -> bool:
    return head.startswith(_HEADERS)


@dataclass(frozen=True)
class Ifd:
    """Values are decoded on access, so a damaged tag affects no other."""

    file: "TiffFile"
    entries: dict[int, tuple[int, int, bytes]]
    """The type, count and inline value or offset of each tag."""
    next_offset: int | None
    """0 at the end of the chain; None if this IFD is truncated."""

    def get_bytes(self, tag: Tag, item_size: int = 1) -> bytes:
        _, count, value = self.entries.get(tag, (0, 0, b""))
        if count * item_size <= len(value):
            return value[: count * item_size]
        (offset,) = self.file.offset_struct.unpack(value)
        return self.file.data[offset : offset + count * item_size]

    def get_integers(self, tag: Tag) -> tuple[int, ...]:
        if tag not in self.entries or not (code := _INTEGER_FORMATS.get(self.entries[tag][0])):
            return ()
        item_size = struct.calcsize(f"<{code}")
        values = self.get_bytes(tag, item_size)
        return struct.unpack_from(f"{self.file.byte_order}{len(values) // item_size}{code}", values)

    def get_integer(self, tag: Tag, default: int = 0) -> int:
        return next(iter(self.get_integers(tag)), default)

    def get_pixel_spans(self) -> list[tuple[int, int]]:
        offsets = self.get_integers(Tag.STRIP_OFFSETS) or self.get_integers(Tag.TILE_OFFSETS)
        sizes = self.get_integers(Tag.STRIP_BYTE_COUNTS) or self.get_integers(Tag.TILE_BYTE_COUNTS)
        return [(offset, offset + size) for offset, size in zip(offsets, sizes, strict=False)]


class TiffFile:
    def __init__(self, data: FileData) -> None:
        self.data, self.byte_order = data, "<" if data[:2] == b"II" else ">"
        count, offset, self._header_size = ("Q", "Q", 16) if b"+" in data[2:4] else ("H", "I", 8)
        self._count_struct = struct.Struct(self.byte_order + count)
        self.offset_struct = struct.Struct(self.byte_order + offset)
        self._entry_struct = struct.Struct(f"{self.byte_order}HH{offset}{self.offset_struct.size}s")

    def read_ifd(self, offset: int) -> Ifd:
        """Return the entries that lie within the file; none if `offset` is invalid."""
        start, entry_size = offset + self._count_struct.size, self._entry_struct.size
        if offset < self._header_size or start > len(self.data):
            return Ifd(self, {}, None)
        (count,) = self._count_struct.unpack_from(self.data, offset)
        table = self.data[
            start : start + min(count, 0xFFFF, (len(self.data) - start) // entry_size) * entry_size
        ]
        entries = {entry[0]: entry[1:] for entry in self._entry_struct.iter_unpack(table)}
        return Ifd(self, entries, self._read_offset(start + count * entry_size))

    def read_first_ifd(self) -> Ifd:
        return self.read_ifd(self._read_offset(self.offset_struct.size) or 0)

    def iter_ifds(self) -> Iterator[Ifd]:
        """Yield the main chain. It is incomplete if the last IFD's `next_offset` is None."""
        offset, visited = self._read_offset(self.offset_struct.size) or 1, set()
        while offset and offset not in visited:
            visited.add(offset)
            yield (ifd := self.read_ifd(offset))
            offset = ifd.next_offset or 0

    def _read_offset(self, position: int) -> int | None:
        if position + self.offset_struct.size > len(self.data):
            return None
        return int(self.offset_struct.unpack_from(self.data, position)[0])
