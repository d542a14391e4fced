"""Normalization and validation of person names."""

import unicodedata

from faceline.errors import InvalidInputError
from faceline.media.limits import MAX_NAME_CHARACTERS

_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b"))


def clean_name(text: str) -> str:
    """Return the canonical form of a name: NFC, trimmed, with whitespace collapsed."""
    name = unicodedata.normalize("NFC", text.translate(_ZERO_WIDTH_CHARACTERS)).strip()
    if not name:
        raise InvalidInputError("the name is empty")
    if len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInputError(f"the name {name[:20]!r}... is longer than {MAX_NAME_CHARACTERS} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidInputError(f"the name {name!r} contains a control character or an undecodable byte")
    return " ".join(name.split())
