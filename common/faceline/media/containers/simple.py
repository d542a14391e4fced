"""WebP, PSD and GIF."""

import struct

from faceline.media.containers.base import Container
from faceline.media.containers.tiff import FileData

_PSD_ICC_PROFILE, _PSD_EXIF, _PSD_XMP = 1039, 1058, 1060


def parse_webp(data: FileData, container: Container) -> None:
    offset = 12
    while offset + 8 <= len(data):
        chunk_type, size = struct.unpack_from("<4sI", data, offset)
        start, end = offset + 8, offset + 8 + size
        if chunk_type == b"EXIF":
            container.add_exif(data[start:end])
        elif chunk_type == b"XMP ":
            container.xmp.append(data[start:end])
        elif chunk_type in (b"VP8 ", b"VP8L", b"ALPH", b"ANMF"):
            container.pixel_spans.append((start, end))
        elif not chunk_type[:1].isalpha():
            return
        offset = end + size % 2


def parse_psd(data: FileData, container: Container) -> None:
    offset = 34 + int.from_bytes(data[26:30])
    resources_end = offset + int.from_bytes(data[offset - 4 : offset])
    container.pixel_spans.append((resources_end, len(data)))
    while offset < resources_end and data[offset : offset + 4] == b"8BIM":
        resource_id, name_size = struct.unpack_from(">HB", data, offset + 4)
        start = offset + 12 + name_size // 2 * 2
        size = int.from_bytes(data[start - 4 : start])
        if resource_id == _PSD_EXIF:
            container.add_exif(data[start : start + size])
        elif resource_id == _PSD_XMP:
            container.xmp.append(data[start : start + size])
        elif resource_id == _PSD_ICC_PROFILE:
            container.icc_profile = data[start : start + size]
        offset = start + size + size % 2


def parse_gif(data: FileData, container: Container) -> None:
    label = b"\x21\xff\x0bXMP DataXMP"
    if (start := data.find(label, 0)) >= 0 and (end := data.find(b"\x01\xff\xfe", start)) >= 0:
        container.xmp.append(data[start + len(label) : end])
