"""Picasa's `.picasa.ini`, which holds the faces of a whole directory, and its `contacts.xml`."""

import configparser
import re
import unicodedata
from functools import lru_cache

from faceline.errors import InvalidInputError
from faceline.media.metadata.rdf import parse_xml
from faceline.media.metadata.xmp_names import PersonTag

_FACE = re.compile(r"rect64\(([0-9a-f]{1,16})\),([0-9a-f]+)")
_UNNAMED_IDS = ("ffffffffffffffff", "0")


@lru_cache(maxsize=4)
def _parse_ini(data: bytes) -> dict[str, dict[str, str]]:
    # An undecodable name stays distinct, and is reported when it is validated.
    lines = data.decode("utf-8-sig", "surrogateescape").split("\n")
    parser = configparser.RawConfigParser(delimiters="=", strict=False, allow_no_value=True)
    try:
        parser.read_file(["[Picasa]", *(line.strip() for line in lines)])
    except configparser.Error as error:
        raise InvalidInputError(f"it is not an INI file: {error.message.splitlines()[-1].strip()}") from error
    return {
        _normalize_section(section): {key: value or "" for key, value in parser.items(section)}
        for section in parser.sections()
    }


def _normalize_section(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=2)
def parse_contacts(data: bytes) -> dict[str, str]:
    """Map each contact id of `contacts.xml` to its name."""
    return {contact.get("id", ""): contact.get("name", "") for contact in parse_xml(data).iter("contact")}


def read_picasa_tags(
    ini: bytes, file_name: str, contacts: dict[str, str]
) -> tuple[list[PersonTag], list[str]]:
    """Return the named faces of `file_name`, and the contact ids that have no known name."""
    sections = _parse_ini(ini)
    tags, unresolved_ids = [], []
    for rectangle, contact_id in _FACE.findall(
        sections.get(_normalize_section(file_name), {}).get("faces", "").lower()
    ):
        # Four 16-bit fractions, without leading zeros.
        left, top, right, bottom = (
            (int(rectangle, 16) >> shift & 0xFFFF) / 0xFFFF for shift in (48, 32, 16, 0)
        )
        if (
            name := contacts.get(contact_id)
            or sections.get("contacts2", {}).get(contact_id, "").partition(";")[0]
        ):
            tags.append(PersonTag(name, "picasa", (left, top, right - left, bottom - top)))
        elif contact_id not in _UNNAMED_IDS:
            unresolved_ids.append(contact_id)
    return tags, unresolved_ids
