"""Traversal of submitted files, directories and archives, yielding one InputFile per file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

from faceline.errors import InvalidInputError
from faceline.media.file_types import ARCHIVE_SUFFIXES, RAW_SUFFIXES, get_suffix
from faceline.sources.directories import iter_files
from faceline.sources.input_files import InputFile, escape_filename, format_error
from faceline.sources.local_files import create_file_reference
from faceline.sources.raw_pairs import skip_paired_files
from faceline.sources.unpacking import StreamError, Unpacker

__all__ = ["InputFile", "count_files", "walk_sources", "walk_stream"]


def walk_sources(
    sources: Sequence[Path], encoding: str | None = None, *, in_place: bool = False
) -> Iterator[InputFile]:
    """Yield every file in a deterministic order, holding only a RAW and JPEG pair in memory at once.

    Sources are relative to their directory or archive, prefixed with its name if several are
    submitted. A missing source raises InvalidInputError before iteration starts.
    `encoding` is that of archive member names that are not Unicode. With `in_place`, a plain image file
    is a FileReference.
    """
    roots = _resolve_roots(sources)
    return skip_paired_files(
        file
        for root, name in roots.items()
        for file in _walk_root(root, name, encoding, is_only_source=len(roots) == 1, in_place=in_place)
    )


def walk_stream(name: str, stream: BinaryIO, encoding: str | None = None) -> Iterator[InputFile]:
    """Yield the image in `stream` as `name`, or each member of the archive in it as `name/member`.

    An exception raised by `stream`, such as a connection error, propagates unchanged.
    """
    source = escape_filename(name)
    try:
        unpacker = Unpacker(source, f"{source}/", _ErrorWrappingStream(stream), encoding=encoding)
        yield from skip_paired_files(_tag_with_archive(unpacker, source))
    except StreamError as error:
        raise error.__cause__ or error from None


def count_files(sources: Sequence[Path]) -> int | None:
    """Estimate how many files `walk_sources` yields. Return None if a source is an archive."""
    roots = _resolve_roots(sources)
    if any(get_suffix(root.name) in ARCHIVE_SUFFIXES and not root.is_dir() for root in roots):
        return None
    return sum(1 for root in roots for _ in iter_files(root, "", ""))


def _resolve_roots(sources: Sequence[Path]) -> dict[Path, str]:
    """Map each source that is not inside another source to a unique name."""
    for source in sources:
        try:
            source.stat()
        except OSError as error:
            raise InvalidInputError(f"{escape_filename(str(source))}: {format_error(error)}") from error
    paths = dict.fromkeys(
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in sources
    )
    roots = [path for path in paths if not any(parent in paths for parent in path.parents)]
    if len({root.name for root in roots}) == len(roots):
        return {root: escape_filename(root.name) for root in roots}
    common = os.path.commonpath(roots)
    return {root: escape_filename(root.relative_to(common).as_posix()) for root in roots}


def _walk_root(
    root: Path, name: str, encoding: str | None = None, *, is_only_source: bool, in_place: bool = False
) -> Iterator[InputFile]:
    has_raw_files = cache(_has_raw_files)  # Finding RAW and JPEG pairs needs their data.
    for entry in iter_files(root, name, "" if is_only_source else f"{name}/"):
        if isinstance(entry, InputFile):
            yield entry
            continue
        path, source = entry
        try:
            stream = path.open("rb")
        except OSError as error:
            yield InputFile(source, None, f"it cannot be read: {format_error(error)}")
            continue
        with stream:
            size = os.fstat(stream.fileno()).st_size
            if in_place and (
                reference := create_file_reference(path, source, stream, load=has_raw_files(path.parent))
            ):
                yield reference
            elif is_only_source and path is root:
                yield from _tag_with_archive(Unpacker(source, "", stream, size, encoding), source)
            else:
                yield from Unpacker(source, f"{source}/", stream, size, encoding)


def _has_raw_files(directory: Path) -> bool:
    with suppress(OSError), os.scandir(directory) as entries:
        return any(get_suffix(entry.name) in RAW_SUFFIXES for entry in entries)
    return False


def _tag_with_archive(unpacker: Unpacker, archive: str) -> Iterator[InputFile]:
    return (replace(file, archive=archive) if unpacker.is_archive else file for file in unpacker)


class _ErrorWrappingStream:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int, /) -> bytes:
        try:
            return self._stream.read(size)
        except Exception as error:
            raise StreamError from error
