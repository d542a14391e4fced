"""Expansion of one stream into InputFiles: the image itself, or an archive's members."""

import bz2
import gzip
import io
import lzma
import posixpath
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from faceline.errors import InvalidInputError, NotAnImageError, UnreadableImageError
from faceline.media import limits
from faceline.media.file_types import ARCHIVE_SUFFIXES, FileType, detect_file_type, get_suffix
from faceline.sources.archives import ArchiveMember, iter_tar_members, iter_zip_members
from faceline.sources.input_files import InputFile, SidecarFile, format_error
from faceline.sources.sidecars import is_sidecar
from faceline.sources.streams import CHUNK_BYTES, ForwardReader, Readable
from faceline.sources.system_files import SYSTEM_PATH_MESSAGE, is_system_path

MEMBER_OVERHEAD_BYTES = 512
"""Added to the expanded size for each member, which bounds the number of empty members."""
_DECOMPRESSORS: dict[FileType, Callable[[Any], Readable]] = {
    FileType.GZIP: gzip.open,
    FileType.BZIP2: bz2.open,
    FileType.XZ: lzma.open,
}
_EXPANSION_MESSAGE = (
    f"it expands to over {limits.MAX_EXPANSION_RATIO} times its size; if it is valid, extract it first"
)


class _ExpansionError(Exception):
    """The expansion limit was exceeded. Aborts the outermost archive."""


class StreamError(Exception):
    """Reading the submitted stream failed, independently of its content. See `__cause__`."""


class Unpacker:
    """Reads one submitted file. `prefix` is prepended to the sources of its members.

    Pass `size` only if `stream` is a seekable file on disk. `encoding` is that of member names
    that are not Unicode.
    """

    def __init__(
        self, source: str, prefix: str, stream: Readable, size: int | None = None, encoding: str | None = None
    ) -> None:
        self._source, self._prefix, self._stream, self._size = source, prefix, stream, size
        self._compressed_bytes = self._expanded_bytes = 0
        self._encoding, self.is_archive = encoding, False

    def __iter__(self) -> Iterator[InputFile]:
        files = self._iter_with_expansion_limit()
        first = next(files, None)
        if first is None:
            yield InputFile(self._source, None, "an archive with no files", skipped=True)
        elif self.is_archive:
            yield from _deduplicate_sources(chain([first], files))
        else:
            yield first

    def _iter_with_expansion_limit(self) -> Iterator[InputFile]:
        try:
            yield from self._unpack_stream(
                self._source, lambda: self._stream, self._size, self._add_compressed_bytes, 0
            )
        except _ExpansionError:
            yield InputFile(self._source, None, _EXPANSION_MESSAGE)

    def _add_compressed_bytes(self, size: int) -> None:
        self._compressed_bytes += size

    def _add_expanded_bytes(self, size: int) -> None:
        self._expanded_bytes += size
        if _is_over_limit(self._expanded_bytes, self._compressed_bytes if self._size is None else self._size):
            raise _ExpansionError

    def _unpack_stream(
        self,
        source: str,
        open_stream: Callable[[], Readable],
        size: int | None,
        on_read: Callable[[int], None],
        depth: int,
    ) -> Iterator[InputFile]:
        file_type = FileType.IMAGE
        try:
            stream = ForwardReader(open_stream(), on_read)
            if sidecar := _read_sidecar(source, stream, size):
                yield sidecar
                return
            file_type = detect_file_type(stream.head, source)
            on_disk = depth == 0 and size is not None
            if file_type in _DECOMPRESSORS:
                stream, size, on_disk = (
                    ForwardReader(_DECOMPRESSORS[file_type](stream), self._add_expanded_bytes),
                    None,
                    False,
                )
                file_type = detect_file_type(stream.head, _get_decompressed_name(source))
            if file_type is FileType.IMAGE:
                yield InputFile(source, _read_image(stream, size))
            elif depth == limits.MAX_ARCHIVE_DEPTH or file_type in _DECOMPRESSORS:
                raise UnreadableImageError(
                    "archives are nested too deeply here; extract the outer ones first"
                )
            else:
                self.is_archive = True
                for member in self._iter_members(file_type, stream, on_disk):
                    yield from self._unpack_member(f"{source}/" if depth else self._prefix, member, depth + 1)
        except (_ExpansionError, StreamError):
            raise
        except InvalidInputError as error:
            yield InputFile(source, None, str(error), skipped=isinstance(error, NotAnImageError))
        except MemoryError:
            yield InputFile(source, None, "there is not enough memory to read it")
        except Exception as error:  # The archive parsers raise many exception types on corrupt input.
            summary = (
                "cannot be read"
                if file_type is FileType.IMAGE
                else "is truncated or damaged, so files may be missing"
            )
            yield InputFile(source, None, f"it {summary}: {format_error(error)}")

    def _iter_members(
        self, file_type: FileType, stream: ForwardReader, on_disk: bool
    ) -> Iterator[ArchiveMember]:
        if file_type is FileType.TAR:
            yield from iter_tar_members(stream, self._encoding)
        elif on_disk:
            assert isinstance(self._stream, io.BufferedReader)
            yield from iter_zip_members(self._stream, self._encoding)
        else:
            with tempfile.TemporaryFile() as spool:  # A zip's central directory is at its end.
                shutil.copyfileobj(stream, spool, CHUNK_BYTES)
                yield from iter_zip_members(spool, self._encoding)

    def _unpack_member(self, prefix: str, member: ArchiveMember, depth: int) -> Iterator[InputFile]:
        self._add_expanded_bytes(MEMBER_OVERHEAD_BYTES)
        source = prefix + member.path
        if is_system_path(member.path):
            yield InputFile(source, None, SYSTEM_PATH_MESSAGE, skipped=True)
        elif member.compressed_size is None:
            yield from self._unpack_stream(source, member.open, member.size, lambda size: None, depth)
        elif _is_over_limit(member.size, member.compressed_size):
            yield InputFile(source, None, _EXPANSION_MESSAGE)
        else:
            yield from self._unpack_stream(source, member.open, member.size, self._add_expanded_bytes, depth)


def _is_over_limit(expanded: int, compressed: int) -> bool:
    return expanded > limits.FREE_EXPANSION_BYTES + limits.MAX_EXPANSION_RATIO * compressed


def _get_decompressed_name(source: str) -> str:
    if get_suffix(source) not in ARCHIVE_SUFFIXES:
        return source
    return posixpath.splitext(source)[0] + (".tar" if get_suffix(source).startswith(".t") else "")


def _read_sidecar(source: str, stream: ForwardReader, size: int | None) -> SidecarFile | None:
    if is_sidecar(source) and (size or 0) <= limits.MAX_METADATA_BYTES:
        try:
            detect_file_type(stream.head, source)
        except NotAnImageError as error:
            chunks = islice(
                iter(lambda: stream.read(CHUNK_BYTES), b""), limits.MAX_METADATA_BYTES // CHUNK_BYTES + 2
            )
            return SidecarFile(source, None, str(error), skipped=True, contents=b"".join(chunks))
    return None


def _read_image(stream: Readable, declared_size: int | None) -> bytes:
    contents = io.BytesIO()
    while max(declared_size or 0, contents.tell()) <= limits.MAX_FILE_BYTES:
        if not (chunk := stream.read(CHUNK_BYTES)):
            return contents.getvalue()
        contents.write(chunk)
    raise UnreadableImageError(f"it is larger than {limits.MAX_FILE_BYTES / 2**30:g} GiB; save it compressed")


def _deduplicate_sources(files: Iterator[InputFile]) -> Iterator[InputFile]:
    """Rename a second `a.jpg` to `a (2).jpg`. Seen names are kept on disk: there may be millions."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE seen (source TEXT PRIMARY KEY, count INT) WITHOUT ROWID")
        upsert = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        for file in files:
            source = file.source
            while (occurrence_count := database.execute(upsert, [source]).fetchone()[0]) > 1:
                stem, extension = posixpath.splitext(source)
                source = f"{stem} ({occurrence_count}){extension}"
            yield replace(file, source=source)
