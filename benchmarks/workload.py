"""Generate any number of files with distinct content hashes from a few photos, to defeat caching."""

import itertools
import secrets
import struct
from collections.abc import Iterator
from pathlib import Path

from faceline.sources.traversal import InputFile

JPEG_COMMENT_MARKER = b"\xff\xfe"


def generate_distinct_photos(photos: list[Path], count: int, start: int = 0) -> Iterator[InputFile]:
    """Yield `count` JPEGs named `<index>/<name>`, each with its index in a comment segment.

    Every call yields other bytes, since Faceline reuses the analysis of a file that it has seen.
    """
    comment_prefix = JPEG_COMMENT_MARKER + struct.pack(">H", 18) + secrets.token_bytes(8)
    originals = [(photo.name, photo.read_bytes()) for photo in photos]
    for number, (name, data) in zip(range(start, start + count), itertools.cycle(originals), strict=False):
        yield InputFile(f"{number}/{name}", data[:2] + comment_prefix + struct.pack(">Q", number) + data[2:])


def write_files(items: Iterator[InputFile], directory: Path) -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for item in items:
        paths.append(directory / item.source.replace("/", "-"))
        paths[-1].write_bytes(item.data)
    return paths
