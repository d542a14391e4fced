"""PNG chunks."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from faceline.media.containers.base import Cicp, Container
from faceline.media.containers.tiff import FileData
from faceline.media.limits import MAX_METADATA_BYTES

SIGNATURE = b"\x89PNG\r\n\x1a\n"


def iter_chunks(data: FileData) -> Iterator[tuple[bytes, int, int]]:
    """Yield (type, payload start, payload end)."""
    offset = len(SIGNATURE)
    while offset + 8 <= len(data):
        size, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        yield chunk_type, offset + 8, offset + 8 + size
        offset += size + 12


def parse_png(data: FileData, container: Container) -> None:
    inflated_bytes = 0
    for chunk_type, start, end in iter_chunks(data):
        if chunk_type == b"IDAT":
            container.pixel_spans.append((start, end))
        elif chunk_type == b"eXIf":
            container.add_exif(data[start:end])
        elif chunk_type == b"cICP":
            container.cicp = Cicp(data[start], data[start + 1])
        elif chunk_type in (b"iCCP", b"tEXt", b"zTXt", b"iTXt") and inflated_bytes < MAX_METADATA_BYTES:
            with suppress(zlib.error, ValueError, IndexError):
                keyword, text = _read_text_chunk(chunk_type, data[start:end])
                inflated_bytes += len(text)
                _add_text(container, chunk_type if chunk_type == b"iCCP" else keyword, text)


def _read_text_chunk(chunk_type: bytes, payload: bytes) -> tuple[bytes, bytes]:
    keyword, _, text = payload.partition(b"\0")
    if chunk_type == b"iTXt":  # A compression flag and method, a language and a translated keyword.
        is_compressed, text = bool(text[0]), text[2:].split(b"\0", 2)[2]
    elif is_compressed := chunk_type != b"tEXt":
        text = text[1:]
    return keyword, zlib.decompressobj().decompress(text, MAX_METADATA_BYTES) if is_compressed else text


def _add_text(container: Container, keyword: bytes, text: bytes) -> None:
    if keyword.startswith(b"Raw profile type "):  # ImageMagick and Exiv2: a name, a size, then hex digits.
        text = bytes.fromhex(text.split(None, 2)[2].decode())
    if keyword == b"iCCP":
        container.icc_profile = text
    elif keyword in (b"XML:com.adobe.xmp", b"Raw profile type xmp"):
        container.xmp.append(text)
    elif keyword in (b"Raw profile type exif", b"Raw profile type APP1"):
        container.add_exif(text)


def strip_metadata(data: bytes) -> bytes:
    """Keep only the chunks that define pixels, so that damage in any other is harmless."""
    view = memoryview(data)
    chunks = (
        view[start - 8 : end + 4]
        for chunk_type, start, end in iter_chunks(data)
        if chunk_type in (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
    )
    return b"".join([SIGNATURE, *chunks])
