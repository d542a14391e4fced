"""The JSON file that Google Takeout writes beside each photo."""

import json
import re
from contextlib import suppress
from datetime import datetime, timedelta

from faceline.errors import InvalidInputError
from faceline.media.metadata.dates import validate_date

MAX_STEM_LENGTH = 46
"""Takeout truncates the name before it appends a duplicate's number and `.json`."""
_EDITED_SUFFIXES = "edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|redigerad|編集済み"
_PHOTO_NAME = re.compile(rf"(.*?)(?:-(?:{_EDITED_SUFFIXES}))?(\(\d+\))?(\.[^.]*)", re.DOTALL)


def get_takeout_names(file_name: str) -> list[str]:
    """Return the names that the JSON file of `file_name` may have, the most specific first."""
    originals = [(file_name, "")]
    # The file of `a(1).jpg` is `a.jpg(1).json`, and `a-edited.jpg` shares that of `a.jpg`.
    if match := _PHOTO_NAME.fullmatch(file_name):
        originals.append((match[1] + match[3], match[2] or ""))
    return [
        f"{stem[:length]}{number}.json"
        for original, number in originals
        for stem in (f"{original}.supplemental-metadata", original)
        for length in (None, MAX_STEM_LENGTH)
    ]


def read_takeout(data: bytes) -> tuple[list[str], datetime | None]:
    """Return the people and the capture time in UTC. JSON of another structure has neither."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"it is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        return [], None
    people = document["people"] if isinstance(document.get("people"), list) else []
    names = [person.get("name") for person in people if isinstance(person, dict)]
    taken_at = None
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        seconds = int(document["photoTakenTime"]["timestamp"])
        if seconds not in (0, -1):
            taken_at = validate_date(datetime(1970, 1, 1) + timedelta(seconds=seconds))
    return [name for name in names if isinstance(name, str)], taken_at
