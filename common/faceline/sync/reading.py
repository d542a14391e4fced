"""Reading one new or changed file of a tree: its type, its hash, and the date in its sidecars."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from faceline.catalog.sync_types import DEPENDENCY_SEPARATOR
from faceline.errors import InvalidInputError, NotAnImageError, UnreadableImageError
from faceline.media.file_types import HEAD_BYTES, RAW_SUFFIXES, FileType, detect_file_type, get_suffix
from faceline.media.identity import compute_photo_id
from faceline.media.limits import MAX_FILE_BYTES, MAX_METADATA_BYTES
from faceline.sources.input_files import InputFile, format_error
from faceline.sources.photo_metadata import read_photo_metadata
from faceline.sources.raw_pairs import JPEG_SUFFIXES, skip_paired_files
from faceline.sources.sidecars import SidecarIndex
from faceline.sources.streams import CHUNK_BYTES
from faceline.sources.traversal import walk_stream
from faceline.sync.trees import READ_ERRORS, FileTree, TreeFile

DATE_SIDECAR_SUFFIXES = (".xmp", ".json")


@dataclass(slots=True)
class Candidate:
    """A file, with the other files that affect what is recorded for it."""

    file: TreeFile
    sidecars: Sequence[TreeFile] = ()
    paired_jpeg: TreeFile | None = None
    """For a RAW file, the JPEG with the same stem."""
    photo_id: str | None = None
    """Set if the stamp proves that the bytes are known."""
    needs_date: bool = False

    @property
    def stamp(self) -> str:
        """The file's stamp, then a digest of the stamps of its dependencies."""
        if not (self.sidecars or self.paired_jpeg):
            return self.file.stamp
        stamps = " ".join(file.stamp for file in (*self.sidecars, self.paired_jpeg) if file)
        return self.file.stamp + DEPENDENCY_SEPARATOR + hashlib.sha256(stamps.encode()).hexdigest()[:16]


class ReadResult(NamedTuple):
    candidate: Candidate
    file: InputFile
    """The candidate or a member of it. It has `data` or is a FileReference, if it may need analysis."""
    photo_id: str | None = None
    taken_at: datetime | None = None
    is_retryable: bool = False
    """The error is not caused by the file's content, so the next sync reads it again."""


def create_candidates(files: list[TreeFile]) -> Iterator[Candidate]:
    """`files` are those of one directory."""
    by_path = {file.path: file for file in files}
    suffixes = {get_suffix(path) for path in by_path}
    index = SidecarIndex(by_path if suffixes.intersection(DATE_SIDECAR_SUFFIXES) else ())
    jpegs = {
        posixpath.splitext(file.path)[0].casefold(): file
        for file in (files if suffixes & RAW_SUFFIXES else ())
        if get_suffix(file.path) in JPEG_SUFFIXES
    }
    for file in files:
        paths = index.find_sidecars(file.path)
        sidecars = [by_path[p] for p in paths if get_suffix(p) in DATE_SIDECAR_SUFFIXES and p != file.path]
        is_raw = jpegs and get_suffix(file.path) in RAW_SUFFIXES
        jpeg = jpegs.get(posixpath.splitext(file.path)[0].casefold()) if is_raw else None
        yield Candidate(file, sidecars or (), jpeg)


def read_candidate(tree: FileTree, candidate: Candidate) -> Iterable[ReadResult]:
    """Return one result, or for an archive a lazy sequence of them."""
    path = candidate.file.path
    try:
        file, photo_id = InputFile(path, None), candidate.photo_id
        if not photo_id:
            if not (image := _read_image(tree, candidate)):
                return _read_archive(tree, candidate)
            file, photo_id = image
        taken_at = None
        if candidate.needs_date and candidate.sidecars:
            sidecars = read_sidecars(tree, (sidecar.path for sidecar in candidate.sidecars))
            taken_at = read_photo_metadata(file.data or tree.map_file(path), path, sidecars).taken_at
        return [ReadResult(candidate, file, photo_id, taken_at)]
    except READ_ERRORS as error:
        return [_describe_read_error(candidate, error)]
    except InvalidInputError as error:
        return [ReadResult(candidate, InputFile(path, None, str(error), isinstance(error, NotAnImageError)))]


def read_sidecars(tree: FileTree, paths: Iterable[str]) -> dict[str, bytes]:
    """Unreadable sidecars are omitted; a sync reports each as a failed file."""
    sidecars = {}
    for path in paths:
        with suppress(*READ_ERRORS), tree.open_file(path) as stream:
            sidecars[path] = stream.read(MAX_METADATA_BYTES + 1)
    return sidecars


def _read_image(tree: FileTree, candidate: Candidate) -> tuple[InputFile, str] | None:
    """Return the file and its photo id, or None for an archive."""
    file = candidate.file
    with tree.open_file(file.path) as stream:
        head = stream.read(HEAD_BYTES)
        if detect_file_type(head, file.path) is not FileType.IMAGE:
            return None
        if file.size > MAX_FILE_BYTES:
            raise UnreadableImageError(f"{file.size:,} bytes is past the limit of {MAX_FILE_BYTES:,}")
        if candidate.paired_jpeg or not tree.create_reference(file, ""):
            upload = InputFile(file.path, data := head + stream.read())
            _reject_paired_raw(tree, upload, candidate.paired_jpeg)
            photo_id = compute_photo_id(data)
            return tree.create_reference(file, photo_id) or upload, photo_id
        digest = hashlib.sha256(head)
        while chunk := stream.read(CHUNK_BYTES):
            digest.update(chunk)
    reference = tree.create_reference(file, digest.hexdigest())
    assert reference
    return reference, digest.hexdigest()


def _reject_paired_raw(tree: FileTree, raw: InputFile, jpeg: TreeFile | None) -> None:
    if jpeg and jpeg.size <= MAX_FILE_BYTES:
        with suppress(*READ_ERRORS):
            checked, _ = skip_paired_files([raw, InputFile(jpeg.path, tree.map_file(jpeg.path)[:])])
            if checked.skipped:
                raise NotAnImageError(checked.error)


def _read_archive(tree: FileTree, candidate: Candidate) -> Iterator[ReadResult]:
    """The archive's own result is last, so that an interrupted sync reads it again."""
    path = candidate.file.path
    last = ReadResult(candidate, InputFile(path, None))
    try:
        with tree.open_file(path) as stream:
            for member in walk_stream(path, stream, tree.archive_encoding):
                result = ReadResult(candidate, member, compute_photo_id(member.data) if member.data else None)
                if member.source == path:
                    last = result
                else:
                    yield result
    except READ_ERRORS as error:
        last = _describe_read_error(candidate, error)
    yield last


def _describe_read_error(candidate: Candidate, error: Exception) -> ReadResult:
    file = InputFile(candidate.file.path, None, f"it cannot be read: {format_error(error)}")
    return ReadResult(candidate, file, is_retryable=True)
