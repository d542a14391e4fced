"""ISO base media file format boxes: HEIF, AVIF, CR3, JPEG XL and JPEG 2000."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from faceline.media.containers.base import Cicp, Container
from faceline.media.containers.tiff import FileData
from faceline.media.limits import MAX_METADATA_BYTES
from faceline.media.orientations import ORIENTATIONS

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_EXIF_UUID = b"JpgTiffExif->JP2"

Span = tuple[int, int]


def iter_boxes(data: FileData, offset: int, limit: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield (type, payload start, payload end)."""
    while offset + 8 <= limit:
        size, box_type = struct.unpack_from(">I4s", data, offset)
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        offset = min(offset + size, limit) if size else limit
        if offset < start:
            return
        yield box_type, start, offset


def _index_boxes(data: FileData, start: int, end: int) -> dict[bytes, Span]:
    return {box[0]: box[1:] for box in iter_boxes(data, start, end)}


def parse_boxes(data: FileData, container: Container) -> None:
    for box_type, start, end in iter_boxes(data, 0, len(data)):
        uuid = data[start : start + 16] if box_type == b"uuid" else None
        if box_type == b"meta":
            _parse_items(data, _index_boxes(data, start + 4, end), container)
        elif box_type == b"moov":
            _parse_canon_metadata(data, start, end, container)
        elif box_type in (b"jxlc", b"jp2c") or (box_type == b"mdat" and data[8:12] == b"crx "):
            container.pixel_spans.append((start, end))
        elif box_type == b"jxlp":
            container.pixel_spans.append((start + 4, end))
        elif uuid in (_XMP_UUID, _EXIF_UUID):
            _add_metadata(container, b"Exif" if uuid == _EXIF_UUID else b"xml ", data[start + 16 : end])
        elif box_type in (b"Exif", b"xml ") and data[4:8] == b"JXL ":
            _add_metadata(container, box_type, data[start:end])
        elif box_type == b"brob" and len(container.exif) + len(container.xmp) < 4:
            from imagecodecs import brotli_decode

            with suppress(RuntimeError):
                payload = bytes(brotli_decode(data[start + 4 : end], out=MAX_METADATA_BYTES))
                _add_metadata(container, data[start : start + 4], payload)


def _add_metadata(container: Container, box_type: bytes, payload: bytes) -> None:
    if box_type == b"Exif":
        container.add_exif(payload)
    elif box_type == b"xml ":
        container.xmp.append(payload)


def _parse_canon_metadata(data: FileData, start: int, end: int, container: Container) -> None:
    for box_type, uuid_start, uuid_end in iter_boxes(data, start, end):
        if box_type == b"uuid" and data[uuid_start : uuid_start + 16] == _CANON_UUID:
            for name, tiff_start, tiff_end in iter_boxes(data, uuid_start + 16, uuid_end):
                if name in (b"CMT1", b"CMT2"):  # The first IFD and the EXIF IFD.
                    container.add_exif(data[tiff_start:tiff_end])


class _FieldReader:
    """Reads big-endian integers from a box that begins with a version and flags."""

    def __init__(self, data: FileData, span: Span) -> None:
        self._data, (self.offset, self._end) = data, span
        self.version, self.flags = self.read_integer(1), self.read_integer(3)

    def read_integer(self, size: int) -> int:
        self.offset += size
        if self.offset > self._end:
            raise ValueError("a box is truncated")
        return int.from_bytes(self._data[self.offset - size : self.offset])


def _parse_items(data: FileData, boxes: dict[bytes, Span], container: Container) -> None:
    if not {b"pitm", b"iinf", b"iloc", b"iprp"} <= boxes.keys():
        return
    reader = _FieldReader(data, boxes[b"pitm"])
    _parse_properties(data, boxes[b"iprp"], reader.read_integer(4 if reader.version else 2), container)
    locations = _read_locations(data, boxes)
    reader = _FieldReader(data, boxes[b"iinf"])
    reader.read_integer(4 if reader.version else 2)
    for _, start, end in iter_boxes(data, reader.offset, boxes[b"iinf"][1]):
        entry = _FieldReader(data, (start, end))
        spans = locations.pop(entry.read_integer(4 if entry.version > 2 else 2), [])
        description = data[entry.offset + 2 : end]  # The item's type, name and content type.
        if description.startswith(b"Exif") or b"application/rdf+xml" in description:
            if sum(end - start for start, end in spans) <= MAX_METADATA_BYTES:
                payload = b"".join(data[start:end] for start, end in spans)
                _add_metadata(container, b"Exif" if description.startswith(b"Exif") else b"xml ", payload)
        elif not description.startswith((b"mime", b"uri ")):
            container.pixel_spans.extend(spans)


def _read_locations(data: FileData, boxes: dict[bytes, Span]) -> dict[int, list[Span]]:
    reader, locations = _FieldReader(data, boxes[b"iloc"]), {}
    offset_size, length_size = divmod(reader.read_integer(1), 16)
    base_size, index_size = divmod(reader.read_integer(1), 16)
    id_size = 4 if reader.version > 1 else 2
    for _ in range(reader.read_integer(id_size)):
        item_id = reader.read_integer(id_size)
        is_inline = reader.read_integer(2 if reader.version else 0) & 15 == 1
        reader.read_integer(2)
        base = reader.read_integer(base_size) + (boxes.get(b"idat", (0, 0))[0] if is_inline else 0)
        spans = []
        for _ in range(reader.read_integer(2) * bool(length_size)):
            reader.read_integer(index_size if reader.version else 0)
            start = base + reader.read_integer(offset_size)
            spans.append((start, start + reader.read_integer(length_size)))
        locations[item_id] = spans
    return locations


def _parse_properties(data: FileData, span: Span, primary_id: int, container: Container) -> None:
    boxes = _index_boxes(data, *span)
    if not {b"ipco", b"ipma"} <= boxes.keys():
        return
    properties = dict(enumerate(iter_boxes(data, *boxes[b"ipco"]), 1))
    reader = _FieldReader(data, boxes[b"ipma"])
    index_size, index_mask = (2, 0x7FFF) if reader.flags & 1 else (1, 0x7F)
    for _ in range(reader.read_integer(4)):
        item_id = reader.read_integer(4 if reader.version else 2)
        indices = [reader.read_integer(index_size) & index_mask for _ in range(reader.read_integer(1))]
        for box_type, start, _ in (properties[index] for index in indices if index in properties):
            # A grid may leave the color space to its tiles.
            if data[start - 4 : start + 4] == b"colrnclx" and (item_id == primary_id or not container.cicp):
                container.cicp = Cicp(*struct.unpack_from(">HH", data, start + 4))
            elif box_type in (b"irot", b"imir") and item_id == primary_id:
                transform = ORIENTATIONS[container.transform_orientation or 1]
                if box_type == b"irot":
                    transform = transform.rotate_counterclockwise(data[start])
                elif data[start] & 1:
                    transform = transform._replace(flip_x=not transform.flip_x)
                else:
                    transform = transform._replace(flip_y=not transform.flip_y)
                container.transform_orientation = transform.to_orientation()
