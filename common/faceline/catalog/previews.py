"""Scaled copies of photos, cached in the object store."""

from collections.abc import Set

from faceline.storage.object_store import ObjectStore

PREVIEWS_PREFIX = "previews/"
PREVIEW_SIZES = (256, 512, 1024, 2048)
MAX_SEPARATE_LISTINGS = 200


def get_preview_prefix(photo_key: int) -> str:
    return f"{PREVIEWS_PREFIX}{photo_key:016x}/"


def get_preview_key(photo_key: int, page_number: int, size: int) -> str:
    return f"{get_preview_prefix(photo_key)}{page_number}-{size}.jpg"


def delete_previews(store: ObjectStore, photo_keys: Set[int]) -> None:
    prefixes = {*map(get_preview_prefix, photo_keys)}
    listings = prefixes if len(prefixes) <= MAX_SEPARATE_LISTINGS else [PREVIEWS_PREFIX]
    keys = (info.key for prefix in listings for info in store.list_objects(prefix))
    store.delete_objects(key for key in keys if key[: key.rindex("/") + 1] in prefixes)
