"""Collection names, and how they qualify the ids and keys that collections share a namespace for."""

import re

from faceline.errors import InvalidInputError

DEFAULT_COLLECTION = "default"
COLLECTION_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")


def validate_collection_name(name: str) -> None:
    if not COLLECTION_NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "A collection name has 1 to 63 lowercase letters, digits, hyphens and underscores, "
            f"and starts with a letter or digit; not {name!r}."
        )


def qualify_id(collection: str, local_id: str) -> str:
    return local_id if collection == DEFAULT_COLLECTION else f"{collection}~{local_id}"


def split_qualified_id(qualified_id: str) -> tuple[str, str]:
    collection, _, local_id = qualified_id.rpartition("~")
    return collection or DEFAULT_COLLECTION, local_id
