"""Adds Faceline's names to an XMP document, and removes them again, leaving all other content as it is."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from lxml import etree

from faceline.errors import InvalidInputError
from faceline.media.metadata import rdf
from faceline.media.metadata.rdf import Element, find_field, get_items, get_value, qualify_name
from faceline.media.metadata.regions import NamedRegion, has_same_aspect_ratio, match_regions
from faceline.media.metadata.xmp_names import PersonTag, read_applied_size, read_mwg_region
from faceline.media.orientations import Box, orient_size, to_stored_box

EMPTY_DOCUMENT = (
    f'<x:xmpmeta xmlns:x="{rdf.NAMESPACES["x"]}" x:xmptk="Faceline">'
    f'<rdf:RDF xmlns:rdf="{rdf.NAMESPACES["rdf"]}"/></x:xmpmeta>'
).encode()
KEYWORD_PARENT = "People"
_NAME_PROPERTIES = ("Iptc4xmpExt:PersonInImage", "dc:subject", "lr:hierarchicalSubject")
_ADDED_ENTRIES = "faceline:AddedEntries"
"""A digest of each list item that Faceline added. An item that someone has edited no longer matches."""
_MERGED_ENTRY = "merged"
_WRITTEN_PREFIXES = ("dc", "lr", "Iptc4xmpExt", "mwg-rs", "stArea", "stDim", "faceline")
_STRUCTURE = {qualify_name("rdf:parseType"): "Resource"}
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x1f\ufffe\uffff]")


class FaceTag(NamedTuple):
    name: str | None
    box: Box
    """On the upright image."""
    is_drawn: bool = False


class XmpEditor:
    def __init__(self, data: bytes = EMPTY_DOCUMENT) -> None:
        """Raises InvalidInputError if `data` is not XMP."""
        self._rdf = rdf.parse_xmp(data)
        self._description: Element | None = None
        self._digests = set(rdf.get_texts(self._rdf, _ADDED_ENTRIES))
        self.has_added_entries = bool(self._digests)
        self.was_merged = _MERGED_ENTRY in self._digests

    def remove_added_entries(self) -> None:
        regions = find_field(self._rdf, "mwg-rs:Regions")
        region_list = find_field(regions, "mwg-rs:RegionList")
        items = [
            item
            for item in get_items(region_list)
            if _digest_region(read_mwg_region(item, regions)) in self._digests
        ]
        _remove_items(items, region_list, regions)
        for name in _NAME_PROPERTIES:
            array = find_field(self._rdf, name)
            items = [item for item in get_items(array) if _digest(name, get_value(item)) in self._digests]
            _remove_items(items, array, array)
        entries = find_field(self._rdf, _ADDED_ENTRIES)
        _remove_items(get_items(entries), entries, entries)
        self._digests = set()

    def add_faces(
        self, faces: Sequence[FaceTag], size: tuple[int, int], orientation: int, *, is_merge: bool
    ) -> list[str]:
        """Add regions, PersonInImage and keywords. Return the names that an existing region contradicts.

        `size` is the upright image's. A merge adds no unnamed region.
        """
        stored_size, regions = orient_size(size, orientation), find_field(self._rdf, "mwg-rs:Regions")
        applied_size = read_applied_size(regions) or stored_size
        if not has_same_aspect_ratio(applied_size, stored_size):
            # The existing regions are on the upright image, or else on another version of the image.
            orientation = 1 if has_same_aspect_ratio(applied_size, size) else 0
        boxes = [to_stored_box(face.box, orientation or 1) for face in faces]
        existing_names = _match_existing_regions(regions, boxes) if orientation else {}
        conflicts = []
        for index, (face, box) in enumerate(zip(faces, boxes, strict=True)):
            name = _INVALID_XML_CHARACTERS.sub(" ", face.name or "").strip()
            if name and existing_names.get(index, name) != name:
                conflicts.append(name)
                continue
            if orientation and index not in existing_names and (name or not is_merge):
                self._add_region(name, box, stored_size, face.is_drawn)
            if name:
                values = (name, name, f"{KEYWORD_PARENT}|{name.replace('|', '/')}")
                for property_name, value in zip(_NAME_PROPERTIES, values, strict=True):
                    if value not in rdf.get_texts(self._rdf, property_name):
                        self._add_text_item(property_name, value)
                        self._digests.add(_digest(property_name, value))
        if self._digests:
            for digest in sorted(self._digests) + [_MERGED_ENTRY] * is_merge:
                self._add_text_item(_ADDED_ENTRIES, digest)
        return conflicts

    def list_content(self) -> list[object]:
        """Return a value that is equal for documents that differ only in white space."""
        return [(node.tag, node.items(), (node.text or "").strip()) for node in self._rdf.iter()]

    def serialize(self) -> bytes:
        if self._description is not None:
            etree.indent(self._description, " ", level=2)
        return etree.tostring(self._rdf.getroottree(), encoding="UTF-8", xml_declaration=False) + b"\n"

    def _add_property(self, name: str, attributes: dict[str, str] | None = None) -> Element:
        if self._description is None:
            about_name = qualify_name("rdf:about")  # XMP requires the same subject in every description.
            about = next((node.get(about_name, "") for node in self._rdf.iterchildren(rdf.DESCRIPTION)), "")
            namespaces = {prefix: rdf.NAMESPACES[prefix] for prefix in _WRITTEN_PREFIXES}
            self._description = etree.SubElement(self._rdf, rdf.DESCRIPTION, {about_name: about}, namespaces)
        return _add_element(self._description, name, attributes)

    def _add_text_item(self, name: str, value: str) -> None:
        array = find_field(self._rdf, name)
        if array is None and rdf.get_text(self._rdf, name):
            raise InvalidInputError(f"its {name} is an attribute, not a list")
        _add_element(_get_bag(self._add_property(name) if array is None else array), "rdf:li").text = value

    def _add_region(self, name: str, box: Box, size: tuple[int, int], is_drawn: bool) -> None:
        regions = find_field(self._rdf, "mwg-rs:Regions")
        if regions is None:
            regions = self._add_property("mwg-rs:Regions", _STRUCTURE)
            dimensions = {"stDim:w": str(size[0]), "stDim:h": str(size[1]), "stDim:unit": "pixel"}
            _add_element(regions, "mwg-rs:AppliedToDimensions", _qualify_keys(dimensions))
        region_list = find_field(regions, "mwg-rs:RegionList")
        if region_list is None:
            parent = next(regions.iterchildren(rdf.DESCRIPTION), regions)
            if parent is regions:
                regions.set(qualify_name("rdf:parseType"), "Resource")
            region_list = _add_element(parent, "mwg-rs:RegionList")
        item = _add_element(_get_bag(region_list), "rdf:li", _STRUCTURE)
        _add_element(item, "mwg-rs:Type").text = "Face"
        if name:
            _add_element(item, "mwg-rs:Name").text = name
        x, y, width, height = box
        values = {"x": x + width / 2, "y": y + height / 2, "w": width, "h": height}
        area = {f"stArea:{key}": f"{value:.6f}" for key, value in values.items()} | {
            "stArea:unit": "normalized"
        }
        _add_element(item, "mwg-rs:Area", _qualify_keys(area))
        if is_drawn:
            _add_element(_add_element(item, "mwg-rs:Extensions", _STRUCTURE), "faceline:Drawn").text = "True"
        self._digests.add(_digest_region(read_mwg_region(item, regions)))


def _qualify_keys(attributes: dict[str, str]) -> dict[str, str]:
    return {qualify_name(key): value for key, value in attributes.items()}


def _add_element(parent: Element, name: str, attributes: dict[str, str] | None = None) -> Element:
    """Declare the usual prefix of each namespace that is not in scope."""
    tags = " ".join([qualify_name(name), *(attributes or {})])
    in_scope = parent.nsmap.values()
    namespaces = {
        prefix: uri for prefix, uri in rdf.NAMESPACES.items() if f"{{{uri}}}" in tags and uri not in in_scope
    }
    return etree.SubElement(parent, qualify_name(name), attributes, namespaces)


def _get_bag(array: Element) -> Element:
    bag = next(array.iterchildren(*rdf.ARRAY_TAGS), None)
    if bag is None:
        bag = _add_element(array, "rdf:Bag")
        if text := (array.text or "").strip():  # A list that was written as a simple value.
            array.text, _add_element(bag, "rdf:li").text = None, text
    return bag


def _remove_items(items: list[Element], array: Element | None, owner: Element | None) -> None:
    """Remove `items` from `array`. If it is then empty, remove its property, `owner`."""
    for item in items:
        _remove_element(item)
    if items and owner is not None and not get_items(array):
        description = _remove_element(owner)
        if not len(description) and len(description.attrib) <= 1:
            _remove_element(description)


def _remove_element(element: Element) -> Element:
    """Return its former parent."""
    parent = element.getparent()
    assert parent is not None
    parent.remove(element)
    return parent


def _match_existing_regions(regions: Element | None, boxes: list[Box]) -> dict[int, str]:
    """Map the index of each box that has a named region to that name."""
    tags = [read_mwg_region(item, regions) for item in get_items(find_field(regions, "mwg-rs:RegionList"))]
    named = [
        NamedRegion(tag.name, tag.box, "mwg")
        for tag in tags
        if tag and tag.name and tag.box and math.isfinite(sum(tag.box))
    ]
    indices = match_regions(named, boxes)
    return {index: region.name for region, index in zip(named, indices, strict=True) if index is not None}


def _digest(property_name: str, value: str) -> str:
    return hashlib.sha256(f"{property_name}={value}".encode()).hexdigest()[:12]


def _digest_region(tag: PersonTag | None) -> str:
    # Other programs round the coordinates when they save the file.
    return _digest("region", f"{tag.name} {[round(value, 2) for value in tag.box or ()]}") if tag else ""
