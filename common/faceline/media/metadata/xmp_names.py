"""People in XMP: MWG, Microsoft and IPTC regions, and IPTC's PersonInImage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from faceline.media.metadata.rdf import Element, find_field, get_items, get_text, get_texts
from faceline.media.metadata.regions import RegionFormat
from faceline.media.orientations import Box


@dataclass(frozen=True)
class PersonTag:
    """A name as a file states it, before validation."""

    name: str
    format: RegionFormat | None = None
    box: Box | None = None
    """On the stored image. NaN marks a malformed coordinate."""
    is_in_pixels: bool = False
    is_circle: bool = False
    """The box's width is a diameter, and its top is the circle's center."""
    applied_size: tuple[float, float] | None = None
    """The size of the image when the box was drawn."""
    is_drawn: bool = False
    """Faceline exported it as a face that a user drew, which the detector does not find."""


def parse_number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _get_numbers(structure: Element | None, prefix: str, *names: str) -> list[float]:
    return [parse_number(get_text(structure, prefix + name)) for name in names]


def iter_xmp_tags(rdf: Element) -> Iterator[PersonTag]:
    """Yield tags in order of preference."""
    regions = find_field(rdf, "mwg-rs:Regions")
    for item in get_items(find_field(regions, "mwg-rs:RegionList")):
        if tag := read_mwg_region(item, regions):
            yield tag
    for item in get_items(find_field(find_field(rdf, "MP:RegionInfo"), "MPRI:Regions")):
        yield PersonTag(get_text(item, "MPReg:PersonDisplayName"), "microsoft", _read_microsoft_box(item))
    for item in get_items(find_field(rdf, "Iptc4xmpExt:ImageRegion")):
        yield from _read_iptc_region(item)
    yield from map(PersonTag, _get_iptc_names(rdf))


def read_mwg_region(item: Element, regions: Element | None) -> PersonTag | None:
    """Return None for a region that is not a face, such as a pet or a focus point."""
    if get_text(item, "mwg-rs:Type").lower() not in ("face", ""):
        return None
    name, area = get_text(item, "mwg-rs:Name"), find_field(item, "mwg-rs:Area")
    x, y, width, height, diameter = _get_numbers(area, "stArea:", "x", "y", "w", "h", "d")
    if is_circle := math.isnan(width) and diameter > 0:
        box = (x - diameter / 2, y, diameter, diameter)
    elif get_text(area, "stArea:w"):
        box = (x - width / 2, y - height / 2, width, height)
    else:
        return PersonTag(name)
    # Some writers label normalized coordinates as pixels.
    is_in_pixels = get_text(area, "stArea:unit") == "pixel" and box[2] > 1
    is_drawn = get_text(find_field(item, "mwg-rs:Extensions"), "faceline:Drawn") == "True"
    return PersonTag(name, "mwg", box, is_in_pixels, is_circle, read_applied_size(regions), is_drawn)


def read_applied_size(regions: Element | None) -> tuple[float, float] | None:
    width, height = _get_numbers(find_field(regions, "mwg-rs:AppliedToDimensions"), "stDim:", "w", "h")
    return (width, height) if width > 0 and height > 0 else None


def _read_microsoft_box(item: Element) -> Box | None:
    text = get_text(item, "MPReg:Rectangle")
    # Some locales write a decimal comma: "0,25, 0,25, 0,5, 0,5".
    numbers = [parse_number(part) for part in text.split(", " if text.count(",") > 3 else ",")]
    if not text or not any(numbers):
        return None
    x, y, width, height = numbers if len(numbers) == 4 else [math.nan] * 4
    return x, y, width, height


def _get_iptc_names(structure: Element) -> list[str]:
    details = get_items(find_field(structure, "Iptc4xmpExt:PersonInImageWDetails"))
    names = [get_text(item, "Iptc4xmpExt:PersonName") for item in details]
    return list(dict.fromkeys([*get_texts(structure, "Iptc4xmpExt:PersonInImage"), *filter(None, names)]))


def _read_iptc_region(item: Element) -> list[PersonTag]:
    names = _get_iptc_names(item)
    if not names and _is_person_region(item):
        names = [get_text(item, "Iptc4xmpExt:Name")]
    boundary = find_field(item, "Iptc4xmpExt:RegionBoundary")
    if len(names) != 1 or boundary is None:
        return [PersonTag(name) for name in names]
    x, y, width, height, radius = _get_numbers(boundary, "Iptc4xmpExt:rb", "X", "Y", "W", "H", "Rx")
    shape = get_text(boundary, "Iptc4xmpExt:rbShape").lower()
    if shape == "circle":
        x, width, height = x - radius, 2 * radius, 2 * radius
    elif vertices := get_items(find_field(boundary, "Iptc4xmpExt:rbVertices")):
        xs, ys = zip(*(_get_numbers(vertex, "Iptc4xmpExt:rb", "X", "Y") for vertex in vertices), strict=True)
        x, y, width, height = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
    is_in_pixels = get_text(boundary, "Iptc4xmpExt:rbUnit").lower() == "pixel"
    return [PersonTag(names[0], "iptc", (x, y, width, height), is_in_pixels, shape == "circle")]


def _is_person_region(item: Element) -> bool:
    """A region's own name may also describe an object, or a suggested crop."""
    if content_types := get_items(find_field(item, "Iptc4xmpExt:rCtype")):
        return any(
            text.lower().rpartition("/")[2] in ("human", "face", "person")
            for content_type in content_types
            for text in (
                *get_texts(content_type, "xmp:Identifier"),
                get_text(content_type, "Iptc4xmpExt:Name"),
            )
        )
    return find_field(item, "Iptc4xmpExt:rRole") is None
