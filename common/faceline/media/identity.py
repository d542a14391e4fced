"""A photo's identity is its content."""

import hashlib


def compute_photo_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def get_photo_key(digest: str) -> int:
    """Return the first 63 bits of a hexadecimal `photo_id` or `picture_id`."""
    return int(digest[:16], 16) >> 1
