"""XMP parsing, and access to its properties in each of RDF/XML's equivalent spellings."""

from collections.abc import Iterator

from lxml import etree

from faceline.errors import InvalidInputError
from faceline.media.limits import MAX_METADATA_BYTES

Element = etree._Element

NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "faceline": "urn:faceline:xmp:1/",
}


def qualify_name(name: str) -> str:
    """Convert `prefix:name` to lxml's `{uri}name`. A file may use any prefix for the URI."""
    prefix, _, local_name = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


DESCRIPTION, LIST_ITEM = qualify_name("rdf:Description"), qualify_name("rdf:li")
ARRAY_TAGS = tuple(qualify_name(f"rdf:{name}") for name in ("Bag", "Seq", "Alt"))


def parse_xml(data: bytes) -> Element:
    """Return the root element. Raises InvalidInputError; entities are never expanded or fetched."""
    if len(data) > MAX_METADATA_BYTES:
        raise InvalidInputError(f"it is larger than {MAX_METADATA_BYTES // 2**20} MiB")
    if b"<!ENTITY" in data:
        raise InvalidInputError("it declares XML entities, which are not allowed")
    if b"\0" not in data[:4]:  # Packets that are not UTF-16 or UTF-32 may be padded with NUL bytes.
        data = data.strip(b"\0 \t\r\n")
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise InvalidInputError(f"it is not well-formed XML: {error.msg}") from error
    if root.getroottree().docinfo.doctype:  # type: ignore[union-attr]
        raise InvalidInputError("it has a document type declaration, which is not allowed")
    return root


def parse_xmp(data: bytes) -> Element:
    """Return the `rdf:RDF` element, which the functions below treat as the top-level structure."""
    rdf = next(parse_xml(data).iter(qualify_name("rdf:RDF")), None)
    if rdf is None:
        raise InvalidInputError("it is not XMP: it has no rdf:RDF element")
    return rdf


def _iter_field_parents(structure: Element | None) -> Iterator[Element]:
    """A structure's fields are on its own element, or on nested rdf:Description elements."""
    if structure is not None:
        yield structure
        yield from structure.iterchildren(DESCRIPTION)


def find_field(structure: Element | None, name: str) -> Element | None:
    tag = qualify_name(name)
    return next(
        (child for parent in _iter_field_parents(structure) for child in parent.iterchildren(tag)), None
    )


def get_items(array: Element | None) -> list[Element]:
    if array is None:
        return []
    return [item for items in array.iterchildren(*ARRAY_TAGS) for item in items.iterchildren(LIST_ITEM)]


def get_value(element: Element) -> str:
    """Return the text of a simple or qualified value, or of an array's first item."""
    if text := (element.text or "").strip():
        return text
    if items := get_items(element):
        return get_value(items[0])
    return get_text(element, "rdf:value") or element.get(qualify_name("rdf:resource"), "")


def get_text(structure: Element | None, name: str) -> str:
    """Return the value of a field that is an attribute or an element; empty if absent."""
    for parent in _iter_field_parents(structure):
        if (value := parent.get(qualify_name(name))) is not None:
            return value.strip()
    element = find_field(structure, name)
    return "" if element is None else get_value(element)


def get_texts(structure: Element | None, name: str) -> list[str]:
    """Return the values of an array field, which some writers reduce to a simple value."""
    values = [get_value(item) for item in get_items(find_field(structure, name))]
    return [value for value in values or [get_text(structure, name)] if value]
