"""Sidecars on disk: their paths, checksums and backups."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from faceline.errors import InvalidInputError
from faceline.exports.files import open_atomically
from faceline.exports.xmp_editor import XmpEditor
from faceline.media.file_types import IMAGE_SUFFIXES, get_suffix
from faceline.media.limits import MAX_METADATA_BYTES
from faceline.sources.system_files import is_system_directory

BACKUP_SUFFIX = ".faceline.bak"


def get_stem(name: str) -> str:
    return (posixpath.splitext(name)[0] if get_suffix(name) in IMAGE_SUFFIXES else name).casefold()


def get_sidecar_path(photo_path: Path, lightroom: bool) -> Path:
    uses_stem = lightroom and get_suffix(photo_path.name) in IMAGE_SUFFIXES
    return photo_path.with_name(f"{photo_path.stem if uses_stem else photo_path.name}.xmp")


def walk_directories(root: Path) -> Iterator[tuple[str, list[str]]]:
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(name for name in subdirectories if not is_system_directory(name))
        yield directory, names


def list_photos_by_stem(directory: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError):
        for path in directory.iterdir():
            if get_suffix(path.name) in IMAGE_SUFFIXES:
                names[get_stem(path.name)].append(path.name)
    return names


def read_sidecar(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_METADATA_BYTES) + 1)


def update_backup(sidecar_path: Path, backup: bytes, content: list[object]) -> None:
    path = sidecar_path.with_name(sidecar_path.name + BACKUP_SUFFIX)
    if path.is_symlink():
        raise InvalidInputError(f"{path.name} is a symbolic link")
    with suppress(InvalidInputError):
        if XmpEditor(read_sidecar(path)).list_content() == content:
            return
    with open_atomically(path) as file:
        os.fchmod(file.fileno(), sidecar_path.stat().st_mode)
        file.write(backup)


def was_merged(contents: bytes) -> bool:
    with suppress(InvalidInputError):
        return XmpEditor(contents).was_merged
    return False


def append_checksum(body: bytes) -> bytes:
    """Append a SHA-256 comment, which identifies an unmodified sidecar written by Faceline."""
    return body + f"<!-- Faceline {hashlib.sha256(body).hexdigest()} -->\n".encode()


def has_valid_checksum(contents: bytes) -> bool:
    return contents == append_checksum(contents[: -len(append_checksum(b""))])
