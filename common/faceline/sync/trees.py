"""Listing and reading a local directory or a bucket prefix through one interface."""

import hashlib
import marshal
import os
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from faceline.errors import InvalidInputError
from faceline.media.containers import FileData
from faceline.sources.directories import visit_directory
from faceline.sources.input_files import escape_filename, format_error, unescape_filename
from faceline.sources.local_files import FileReference, format_stamp, map_local_file
from faceline.sources.system_files import is_system_path
from faceline.storage.object_store import ObjectStore
from faceline.storage.s3_errors import UnreadableObjectError

READ_ERRORS = (OSError, UnreadableObjectError)
MARSHAL_VERSION = 2
"""Later versions encode object identity, so equal values could have different digests."""


@dataclass
class DirectoryListing:
    path: str
    """Ends with a slash."""
    entries: list[tuple[Any, ...]]
    """For each file: its name, its size, and the other values that its tree makes a stamp from."""
    is_mount: bool = False
    """A mount point or a symbolic link, whose target may be disconnected later."""
    errors: dict[str, str] = field(default_factory=dict)
    """The paths that exist but have no status, such as broken links, with the cause."""

    @cached_property
    def digest(self) -> str:
        """It depends on the order of `entries`. Another order only causes a comparison of the files."""
        data = marshal.dumps((self.entries, self.errors, self.is_mount), MARSHAL_VERSION)
        return hashlib.sha256(data).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class TreeFile:
    path: str
    size: int
    stamp: str


class FileTree(ABC):
    root: str
    is_local = False
    """Workers and the API may read its paths from their own file system."""
    read_concurrency = 1
    archive_encoding: str | None

    @property
    def prefix(self) -> str:
        return self.root.removesuffix("/") + "/"

    def list_files(self, listing: DirectoryListing) -> list[TreeFile]:
        files = (self._create_file(listing.path, entry) for entry in sorted(listing.entries))
        return [file for file in files if not is_system_path(file.path[len(listing.path) :])]

    @abstractmethod
    def scan_directories(self) -> Iterator[DirectoryListing]:
        """Yield every directory but thumbnail and trash directories. Raise if one cannot be listed."""

    @abstractmethod
    def open_file(self, path: str) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def map_file(self, path: str) -> FileData: ...

    @abstractmethod
    def create_reference(self, file: TreeFile, photo_id: str) -> FileReference | None:
        """Return None if workers cannot read `file` in place."""

    @abstractmethod
    def _create_file(self, directory: str, entry: tuple[Any, ...]) -> TreeFile: ...


class LocalTree(FileTree):
    def __init__(self, directory: Path, archive_encoding: str | None, *, is_local: bool) -> None:
        self.archive_encoding = archive_encoding
        self._directory, self.is_local = Path(os.path.realpath(directory.expanduser())), is_local
        self.root = escape_filename(str(self._directory))

    def scan_directories(self) -> Iterator[DirectoryListing]:
        root = str(self._directory).removesuffix("/") + "/"
        visited = {self._directory}
        pending: list[tuple[str, int | None]] = [(root, None)]
        while pending:
            directory, parent_device = pending.pop()
            try:
                listing, device, subdirectories = _scan_directory(directory)
            except OSError as error:
                raise InvalidInputError(
                    f"The directory {escape_filename(directory)} cannot be read: {format_error(error)}. "
                    "Nothing was changed."
                ) from None
            listing.is_mount = parent_device not in (None, device)
            yield listing
            for name, is_link in sorted(subdirectories, reverse=True):
                path = f"{directory}{name}/"
                if is_system_path(path[len(root) :]):
                    continue
                if (not is_link and len(visited) == 1) or visit_directory(Path(path), visited):
                    pending.append((path, -1 if is_link else device))

    def open_file(self, path: str) -> AbstractContextManager[BinaryIO]:
        return Path(unescape_filename(path)).open("rb")

    def map_file(self, path: str) -> FileData:
        return map_local_file(path)

    def create_reference(self, file: TreeFile, photo_id: str) -> FileReference | None:
        if not self.is_local:
            return None
        return FileReference(
            file.path, None, location=file.path, size=file.size, stamp=file.stamp, photo_id=photo_id
        )

    def _create_file(self, directory: str, entry: tuple[Any, ...]) -> TreeFile:
        return TreeFile(directory + escape_filename(entry[0]), entry[1], format_stamp(*entry[1:]))


def _scan_directory(directory: str) -> tuple[DirectoryListing, int, list[tuple[str, bool]]]:
    """Return the listing, the device number, and each subdirectory's name and whether it is a link."""
    listing, subdirectories = DirectoryListing(escape_filename(directory), []), []
    append_entry, is_regular = listing.entries.append, stat.S_ISREG  # This loop is all of an idle sync.
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                try:
                    status = entry.stat()
                except OSError as error:
                    if entry.is_symlink():
                        listing.errors[listing.path + escape_filename(entry.name)] = format_error(error)
                    elif not isinstance(error, FileNotFoundError):
                        raise
                    continue
                if is_regular(status.st_mode):
                    append_entry((entry.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                elif stat.S_ISDIR(status.st_mode):
                    subdirectories.append((entry.name, entry.is_symlink()))
        return listing, os.fstat(descriptor).st_dev, subdirectories
    finally:
        os.close(descriptor)


class BucketTree(FileTree):
    read_concurrency = 8

    def __init__(self, store: ObjectStore, key_prefix: str, archive_encoding: str | None) -> None:
        self.archive_encoding = archive_encoding
        self._store, self._bucket_prefix = store, f"s3://{store.bucket}/"
        self.root = (self._bucket_prefix + key_prefix).removesuffix("/")

    def scan_directories(self) -> Iterator[DirectoryListing]:
        key_prefix = self._get_key(self.prefix)
        entries: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for info in self._store.list_objects(key_prefix):
            name = info.key.rpartition("/")[2]
            if name and not is_system_path(info.key[len(key_prefix) :]):
                # Keys are sorted, so a directory is complete once a key is outside it.
                for directory in [directory for directory in entries if not info.key.startswith(directory)]:
                    yield DirectoryListing(self._bucket_prefix + directory, entries.pop(directory))
                entries[info.key.removesuffix(name)].append((name, info.size, info.etag))
        for directory, remaining in entries.items():
            yield DirectoryListing(self._bucket_prefix + directory, remaining)

    def open_file(self, path: str) -> AbstractContextManager[BinaryIO]:
        return self._store.open_stream(self._get_key(path))

    def map_file(self, path: str) -> FileData:
        return self._store.get_object(self._get_key(path)) or b""

    def create_reference(self, file: TreeFile, photo_id: str) -> FileReference | None:
        key, bucket = self._get_key(file.path), self._store.bucket
        return FileReference(file.path, None, location=key, bucket=bucket, size=file.size, stamp=file.stamp)

    def _create_file(self, directory: str, entry: tuple[Any, ...]) -> TreeFile:
        return TreeFile(directory + entry[0], *entry[1:])

    def _get_key(self, path: str) -> str:
        return path.removeprefix(self._bucket_prefix)
