"""JPEG marker segments."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator

from faceline.media.containers.base import Container, JpegFrame
from faceline.media.containers.tiff import FileData

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_APP1, _APP2, _APP14, _START_OF_SCAN = 0xE1, 0xE2, 0xEE, 0xDA
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
"""Searching skips fill bytes, entropy-coded data and garbage between segments, as libjpeg does."""
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_ICC_PROFILE = b"ICC_PROFILE\0"


def iter_segments(data: FileData, offset: int = 0) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, payload start, payload end) up to the end-of-image marker."""
    while (match := _MARKER.search(data, offset)) and match[0] != END_OF_IMAGE:
        offset = match.end() + max(2, int.from_bytes(data[match.end() : match.end() + 2]))
        yield match[0][1], match.end() + 2, offset


def parse_jpeg(data: FileData, container: Container, offset: int = 0) -> None:
    icc_chunks, extended_xmp_chunks = [], defaultdict(list)
    for marker, start, end in iter_segments(data, offset):
        if marker == _START_OF_SCAN:
            container.pixel_spans.append((start, len(data)))
            break
        if marker in _FRAME_MARKERS:
            height, width, component_count = struct.unpack_from(">HHB", data, start + 1)
            container.jpeg_frame = JpegFrame((width, height), component_count, marker & 3 == 2)
        elif marker in (_APP1, _APP2):
            payload = data[start:end]
            if payload.startswith(b"Exif"):
                container.add_exif(payload)
            elif payload.startswith(_XMP):
                container.xmp.append(payload[len(_XMP) :])
            elif payload.startswith(_EXTENDED_XMP):  # A GUID, the total size, then this chunk's offset.
                chunk = payload[len(_EXTENDED_XMP) :]
                extended_xmp_chunks[chunk[:32]].append(chunk[36:])
            elif payload.startswith(_ICC_PROFILE):
                icc_chunks.append(payload[len(_ICC_PROFILE) :])
            elif payload.startswith(b"MPF\0"):
                container.has_trailing_images = True
    # Chunks begin with their big-endian position, so they sort as bytes.
    container.icc_profile = b"".join(chunk[2:] for chunk in sorted(icc_chunks)) or None
    for chunks in extended_xmp_chunks.values():
        container.xmp.append(b"".join(chunk[4:] for chunk in sorted(chunks)))


def find_scan_end(data: FileData, container: Container) -> int | None:
    """Return the offset of the end-of-image marker; None if the file is truncated."""
    if not container.pixel_spans:
        return None
    if not container.has_trailing_images and data[-2:] == END_OF_IMAGE:
        return len(data) - 2
    end = data.find(END_OF_IMAGE, container.pixel_spans[0][0])
    return end if end >= 0 else None


def strip_metadata(data: bytes) -> bytes:
    """Remove comments, garbage and application segments, except Adobe's, which gives the color transform."""
    parts = [START_OF_IMAGE]
    for marker, start, end in iter_segments(data):
        if marker == _START_OF_SCAN:
            return b"".join([*parts, data[start - 4 :]])
        if marker < 0xE0 or marker == _APP14:
            parts.append(data[start - 4 : end])
    return b"".join(parts)


def has_final_scans(data: bytes, component_count: int) -> bool:
    """Return whether a progressive JPEG has begun the scan that completes each component."""
    completed: set[int] = set()
    for marker, start, end in iter_segments(data):
        # A scan header lists (component, tables) pairs, a coefficient range and a bit position.
        if marker == _START_OF_SCAN and end <= len(data) and data[end - 2] == 63 and not data[end - 1] & 15:
            completed.update(data[start + 1 : end - 3 : 2])
    return len(completed) >= component_count
