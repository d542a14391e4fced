"""Iteration over zip and tar members. Member paths are never used as file system paths."""

import bz2
import copy
import lzma
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Self

from faceline.errors import NotAnImageError, UnreadableImageError
from faceline.sources.archive_names import decode_tar_name, decode_zip_names
from faceline.sources.input_files import escape_filename
from faceline.sources.streams import CHUNK_BYTES, ForwardReader, Readable

_ENCRYPTED_FLAG, _LZMA_EOS_FLAG = 0x1, 0x2
"""General-purpose flag bits of a zip member."""


@dataclass(frozen=True)
class ArchiveMember:
    path: str
    size: int
    compressed_size: int | None
    """None if the member is stored uncompressed."""
    open: Callable[[], Readable]


def iter_zip_members(file: IO[bytes], encoding: str | None = None) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(file) as archive:
        for info, name in zip(
            archive.infolist(), decode_zip_names(archive.infolist(), encoding), strict=True
        ):
            if not name.endswith("/"):
                yield ArchiveMember(
                    _normalize_path(name),
                    info.file_size,
                    info.compress_size,
                    partial(_open_zip_member, archive, info),
                )
        # zipfile does not validate the declared entry count, which is 16 bits wide without Zip64.
        expected = zipfile._EndRecData(file)[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
        if expected != 0xFFFF and (expected - len(archive.infolist())) % 2**16:
            raise zipfile.BadZipFile(
                f"its central directory lists {len(archive.infolist())} of {expected} members"
            )


def _open_zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Readable:
    if info.flag_bits & _ENCRYPTED_FLAG:
        raise UnreadableImageError("it is encrypted; extract the archive with its password")
    if stat.S_ISLNK(info.external_attr >> 16):
        raise NotAnImageError("a link, not an image")
    if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return archive.open(info)
    if info.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        raise UnreadableImageError(
            f"zip method {info.compress_type} is not supported; extract the archive first"
        )
    # zipfile decompresses bzip2 and LZMA with no output limit, so read the raw bytes and decompress here.
    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC
    compressed = ForwardReader(archive.open(stored))
    if info.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(compressed)
    size = b"\xff" * 8 if info.flag_bits & _LZMA_EOS_FLAG else info.file_size.to_bytes(8, "little")
    compressed.replace_prefix(9, compressed.head[4:9] + size)
    return lzma.LZMAFile(compressed, format=lzma.FORMAT_ALONE)  # type: ignore[arg-type]


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on a missing or corrupt header, which tarfile silently treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


def iter_tar_members(stream: ForwardReader, encoding: str | None = None) -> Iterator[ArchiveMember]:
    with tarfile.TarFile(fileobj=stream, tarinfo=_StrictTarInfo, encoding="utf-8") as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # Drop the header cache.
            if not info.isdir():
                compressed_size = archive.offset - info.offset_data if info.issparse() else None
                yield ArchiveMember(
                    _normalize_path(decode_tar_name(info.name, encoding)),
                    info.size,
                    compressed_size,
                    partial(_open_tar_member, archive, info),
                )
    # Reading to EOF also verifies the checksum of a compressed tar.
    while trailing_data := stream.read(CHUNK_BYTES):
        if trailing_data.strip(b"\0"):
            raise tarfile.ReadError("data follows the end-of-archive marker")


def _open_tar_member(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Readable:
    if info.islnk() or info.issym():
        raise NotAnImageError(f"a link to {escape_filename(info.linkname)}")
    if not (contents := archive.extractfile(info)):
        raise NotAnImageError("not a regular file")
    return contents


def _normalize_path(name: str) -> str:
    return (
        escape_filename("/".join(part for part in name.split("/") if part not in ("", ".", "..")))
        or "unnamed"
    )
