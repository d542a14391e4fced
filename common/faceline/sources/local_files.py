"""Files that workers read in place, by path or by object key, instead of from an upload."""

import mmap
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from faceline.errors import InvalidInputError, UnreadableImageError
from faceline.media.containers import FileData
from faceline.media.file_types import HEAD_BYTES, FileType, detect_file_type
from faceline.media.identity import compute_photo_id
from faceline.media.limits import MAX_FILE_BYTES
from faceline.sources.input_files import InputFile, escape_filename, format_error, unescape_filename

REPLACED_MESSAGE = "the file was replaced after it was submitted"


@dataclass(frozen=True, kw_only=True)
class FileReference(InputFile):
    """A subclass, so that no request can contain one: HTTP bodies are parsed as InputFile."""

    location: str
    """An absolute path, escaped with `escape_filename`; with `bucket`, an object key."""
    size: int
    stamp: str
    """The result of `format_stamp`, or the object's ETag."""
    bucket: str | None = None
    photo_id: str | None = None


def format_stamp(size: int, mtime_ns: int, ctime_ns: int) -> str:
    """The ctime detects an edit that preserves the size and the mtime."""
    return f"{size}:{mtime_ns}:{ctime_ns}"


def get_stamp(status: os.stat_result) -> str:
    return format_stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_local_file(path: str, stamp: str | None, photo_id: str | None) -> bytes:
    """Return the file if it still has `stamp` or the hash `photo_id`; else raise UnreadableImageError."""
    try:
        # O_NONBLOCK, because opening a FIFO that has replaced the file would block.
        with os.fdopen(
            os.open(unescape_filename(path), os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0
        ) as file:
            data = file.readall() if 0 < os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES else b""
            current_stamp = get_stamp(os.fstat(file.fileno()))
    except OSError as error:
        raise UnreadableImageError(f"it cannot be read: {format_error(error)}") from None
    if photo_id:
        is_unchanged = current_stamp == stamp or compute_photo_id(data) == photo_id
    else:  # A change of permissions updates only the ctime.
        is_unchanged = current_stamp.rpartition(":")[0] == (stamp or "").rpartition(":")[0]
    if not is_unchanged:
        raise UnreadableImageError(REPLACED_MESSAGE)
    return data


def find_local_size(path: str, stamp: str | None) -> int | None:
    """Return the file's size if it is still that of `stamp`. A read then verifies the content."""
    try:
        size = Path(unescape_filename(path)).stat().st_size
    except OSError:
        return None
    return size if (stamp or "").startswith(f"{size}:") else None


def create_file_reference(path: Path, source: str, stream: BinaryIO, *, load: bool) -> FileReference | None:
    """Return None unless `stream` is a plain image file. With `load`, the reference also has its data."""
    with suppress(OSError, InvalidInputError):
        status, head = os.fstat(stream.fileno()), os.pread(stream.fileno(), HEAD_BYTES, 0)
        if status.st_size <= MAX_FILE_BYTES and detect_file_type(head, source) is FileType.IMAGE:
            data, location = stream.read() if load else None, escape_filename(str(path))
            return FileReference(
                source, data, location=location, size=status.st_size, stamp=get_stamp(status)
            )
    return None


def map_local_file(path: str) -> FileData:
    """Return a memory map, so that a metadata parser reads only the headers from disk."""
    with Path(unescape_filename(path)).open("rb", buffering=0) as file:
        if not os.fstat(file.fileno()).st_size:
            return b""
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:  # Some FUSE file systems do not support mmap.
            return file.readall()
