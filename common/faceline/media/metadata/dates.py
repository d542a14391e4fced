"""The capture date, as a naive datetime in the camera's local time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from faceline.errors import InvalidInputError
from faceline.media.containers import Container, FileData, parse_container
from faceline.media.containers.tiff import Tag
from faceline.media.metadata.rdf import Element, get_text, parse_xmp

EARLIEST_DATE = datetime(1826, 1, 1)
"""The year of the oldest surviving photograph."""
UNSET_CLOCK_DATES = frozenset(datetime(year, 1, 1) for year in (1900, 1904, 1970, 1980, 2000))
_DATE = re.compile(r"(\d{4})(?:[-:/.](\d\d?)(?:[-:/.](\d\d?)(?:[T ]+(\d\d?):(\d\d)(?::(\d\d))?)?)?)?(?!\d)")
_XMP_PROPERTIES = ("exif:DateTimeOriginal", "photoshop:DateCreated")
_XMP_DIGITIZED_PROPERTIES = ("exif:DateTimeDigitized", "xmp:CreateDate")


def read_taken_at(data: FileData) -> datetime | None:
    """Return the date embedded in a file; None if it is absent or implausible. Never raises."""
    return get_embedded_date(parse_container(data))


def get_embedded_date(container: Container) -> datetime | None:
    return next(filter(None, _iter_embedded_dates(container)), None)


def _iter_embedded_dates(container: Container) -> Iterator[datetime | None]:
    """Yield dates in order of preference, lazily, so that XMP is parsed only if EXIF has none."""
    ifds = [*container.exif, *(ifd.file.read_ifd(ifd.get_integer(Tag.EXIF_IFD)) for ifd in container.exif)]
    yield from (parse_date(ifd.get_bytes(Tag.DATE_TIME_ORIGINAL)[:40].decode("latin-1")) for ifd in ifds)
    packets = []
    for packet in container.xmp:
        with suppress(InvalidInputError):
            packets.append(parse_xmp(packet))
    yield from map(get_xmp_date, packets)
    # For a scan, the date of digitization is not the date of capture, so it comes last.
    yield from (parse_date(ifd.get_bytes(Tag.DATE_TIME_DIGITIZED)[:40].decode("latin-1")) for ifd in ifds)
    yield from (get_xmp_date(rdf, digitized=True) for rdf in packets)


def get_xmp_date(rdf: Element, *, digitized: bool = False) -> datetime | None:
    names = _XMP_DIGITIZED_PROPERTIES if digitized else _XMP_PROPERTIES
    return next(filter(None, (parse_date(get_text(rdf, name)) for name in names)), None)


def parse_date(text: str) -> datetime | None:
    """Parse an EXIF or ISO 8601 date, ignoring its time zone. A partial date gives its first instant."""
    if not (match := _DATE.match(text.strip())):
        return None
    year, month, day, hour, minute, second = (int(group or 0) for group in match.groups())
    try:
        date = datetime(year, month or 1, day or 1, hour % 24 if hour == 24 else hour, minute, second)
    except ValueError:
        return None
    return validate_date(date, has_time=bool(match[4]))


def validate_date(date: datetime, *, has_time: bool = True) -> datetime | None:
    is_in_range = EARLIEST_DATE <= date <= datetime.now() + timedelta(days=2)
    return date if is_in_range and not (has_time and date in UNSET_CLOCK_DATES) else None
