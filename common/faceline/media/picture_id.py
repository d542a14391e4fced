"""A digest of a file's coded pixels, which metadata edits do not change."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from faceline.media.containers import parse_container
from faceline.media.containers.jpeg import find_scan_end
from faceline.media.containers.tiff import Tag, TiffFile
from faceline.media.file_types import HEAD_BYTES, PDF_SIGNATURE, is_camera_raw
from faceline.media.limits import MAX_IFDS

SAMPLE_COUNT, SAMPLE_BYTES = 16, 1024


def compute_picture_id(data: bytes) -> str | None:
    """Return 32 hex digits; None if the file is unreadable or its pixels cannot be located.

    The orientation is metadata too: keep boxes that are keyed by this id in stored coordinates.
    """
    if PDF_SIGNATURE.match(data[:HEAD_BYTES]):
        return _hash_chunks(_iterate_pdf_content(data))
    container = parse_container(data)
    if container.tiff and (preview := container.exif[0].get_bytes(Tag.PANASONIC_PREVIEW)):
        data, container = preview, parse_container(preview)  # The strips of an RW2 file may be invalid.
    spans = _get_tiff_spans(container.tiff) if container.tiff else container.pixel_spans
    if not spans:
        return _hash_chunks(_iterate_decoded_pixels(data))
    if container.jpeg_frame:
        spans = [(spans[0][0], find_scan_end(data, container) or len(data))]
    size = sum(end - start for start, end in spans)
    if not 0 < size <= len(data):
        return None
    # Entropy coding and sensor noise spread any difference over the data, so samples suffice.
    if container.jpeg_frame or is_camera_raw(data):
        spans = [sample for span in spans for sample in _sample_span(*span)]
    with memoryview(data) as view:
        return _hash_chunks(chain([size.to_bytes(8)], (view[start:end] for start, end in spans)))


def _hash_chunks(chunks: Iterable[bytes | memoryview]) -> str | None:
    digest = hashlib.sha256()
    try:
        for chunk in chunks:
            digest.update(chunk)
    except Exception:  # Decoders raise many types on bad input. The analysis reports the cause.
        return None
    return digest.hexdigest()[:32]


def _iterate_pdf_content(data: bytes) -> Iterator[bytes]:
    from faceline.media.decoders.pdf import PdfDecoder

    decoder = PdfDecoder(data)
    for index in range(decoder.page_count):
        yield from decoder.read_page_content(index)


def _iterate_decoded_pixels(data: bytes) -> Iterator[bytes]:
    """For GIF, BMP and the other simple formats, whose decoding is exact and fast."""
    from PIL import Image

    from faceline.media.decoders.raster import FORMATS

    with Image.open(io.BytesIO(data), formats=(*FORMATS, "TGA")) as image:
        yield str(image.size).encode()
        yield (image.convert("RGB") if image.mode == "P" else image).tobytes()


def _get_tiff_spans(tiff: TiffFile) -> list[tuple[int, int]]:
    ifds = list(islice(tiff.iter_ifds(), MAX_IFDS))
    ifds += map(tiff.read_ifd, ifds[0].get_integers(Tag.SUB_IFDS)[:MAX_IFDS])
    # Editors regenerate thumbnails and previews, which have a nonzero subfile type.
    return [
        span
        for ifd in ifds
        if not ifd.get_integer(Tag.NEW_SUBFILE_TYPE) & 1
        for span in ifd.get_pixel_spans()
    ]


def _sample_span(start: int, end: int) -> list[tuple[int, int]]:
    if end - start <= SAMPLE_COUNT * SAMPLE_BYTES:
        return [(start, end)]
    last = end - start - SAMPLE_BYTES
    offsets = (start + last * index // (SAMPLE_COUNT - 1) for index in range(SAMPLE_COUNT))
    return [(offset, offset + SAMPLE_BYTES) for offset in offsets]
