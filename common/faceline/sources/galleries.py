"""Labeling of gallery photos by directory name, file name or names table."""

import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from faceline.errors import InvalidInputError
from faceline.media.file_types import ARCHIVE_SUFFIXES, IMAGE_SUFFIXES, get_base_name, get_suffix
from faceline.sources.names import clean_name
from faceline.sources.pairing import NamesTable, Unpaired
from faceline.sources.traversal import InputFile

__all__ = ["GalleryPhoto", "Unpaired", "clean_name", "read_gallery"]

_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_ENCODING_MESSAGE = (
    "its name is not UTF-8, and its encoding is unknown; for an archive, set the option "
    "FACELINE_ARCHIVE_ENCODING, for example to cp932 (Japanese) or cp866 (Russian)"
)


@dataclass(frozen=True)
class GalleryPhoto:
    item: InputFile
    """Its `data` is never None."""
    person: str
    external_id: str | None = None
    """From the table. Different ids are different people, whatever their names."""


def read_gallery(
    files: Iterable[InputFile], *, names: NamesTable | None = None, person: str | None = None
) -> Iterator[GalleryPhoto | Unpaired]:
    """Label each photo with `person`, with its row in `names`, or else from its path.

    Hidden and non-image files are ignored. Unreadable or unlabeled photos,
    and rows that match no photo, are yielded as Unpaired.
    """
    if names is not None and person is not None:
        raise InvalidInputError("give either a table of names or one person, not both")
    if names is not None:
        return _label_by_table((file for file in files if _is_gallery_file(file)), names)
    if person is not None:
        name = clean_name(person)
        return (
            _label_photo(file, name) for file in files if not file.skipped and not _has_hidden_parent(file)
        )
    return _label_by_path(file for file in files if _is_gallery_file(file))


def _is_gallery_file(file: InputFile) -> bool:
    return not (file.skipped or _has_hidden_parent(file) or get_base_name(file.source).startswith("."))


def _has_hidden_parent(file: InputFile) -> bool:
    return any(part.startswith(".") or part == "lost+found" for part in file.source.split("/")[:-1])


def _label_photo(file: InputFile, person: str, external_id: str | None = None) -> GalleryPhoto | Unpaired:
    if file.data is None:
        return Unpaired(file.source, file.error or "it cannot be read")
    if _ESCAPED_BYTE.search(person):
        return Unpaired(file.source, _ENCODING_MESSAGE)
    try:
        return GalleryPhoto(file, clean_name(person), external_id)
    except InvalidInputError as error:
        return Unpaired(file.source, str(error))


def _label_by_table(files: Iterable[InputFile], names: NamesTable) -> Iterator[GalleryPhoto | Unpaired]:
    # Detecting that a row such as `1.jpg` is ambiguous requires the complete listing.
    with _SpooledFiles(files) as spool:
        rows, issues = names.match_rows([file.source for file in spool.listing])
        yield from issues
        for file in spool:
            if row := rows.get(file.source):
                yield _label_photo(file, row.name, row.external_id)


def _label_by_path(files: Iterable[InputFile]) -> Iterator[GalleryPhoto | Unpaired]:
    for archive, group in groupby(files, lambda file: file.archive):
        if archive is None:
            yield from (_label_photo(file, _get_person_name(file.source.split("/"))) for file in group)
            continue
        with _SpooledFiles(group) as spool:
            paths = [file.source.removeprefix(f"{archive}/").split("/") for file in spool.listing]
            member_paths = [path for path in paths if path != [archive]]
            wrapper_count = _count_wrapper_directories(member_paths, _strip_suffixes(get_base_name(archive)))
            for file, path in zip(spool, paths, strict=True):
                yield _label_photo(file, _get_person_name(path[wrapper_count:] or path))


def _count_wrapper_directories(paths: list[list[str]], archive_name: str) -> int:
    """Return the number of top-level directories that enclose the gallery in an archive."""
    depth = 0
    while paths and all(len(path) > depth + 1 and path[depth] == paths[0][depth] for path in paths):
        has_subdirectories = any(len(path) > depth + 2 for path in paths)
        if not has_subdirectories and (depth or paths[0][0] != archive_name):
            break
        depth += 1
    return depth


def _get_person_name(path: list[str]) -> str:
    is_directory = len(path) > 1 and get_suffix(path[0]) not in ARCHIVE_SUFFIXES
    return path[0] if is_directory else _strip_suffixes(path[0])


def _strip_suffixes(name: str) -> str:
    """Strip image and archive extensions only, so that `J. Doe` is unchanged."""
    while get_suffix(name) in IMAGE_SUFFIXES | ARCHIVE_SUFFIXES and not name.startswith("."):
        name = posixpath.splitext(name)[0]
    return name


class _SpooledFiles:
    """Spools file contents to disk, so that `listing` is complete before iteration starts."""

    def __init__(self, files: Iterable[InputFile]) -> None:
        self._files = files
        self._sizes: list[int] = []
        self.listing: list[InputFile] = []

    def __enter__(self) -> "_SpooledFiles":
        self._file = tempfile.TemporaryFile()
        for file in self._files:
            self._sizes.append(self._file.write(file.data or b""))
            self.listing.append(replace(file, data=file.data and b""))
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[InputFile]:
        self._file.seek(0)
        for file, size in zip(self.listing, self._sizes, strict=True):
            yield file if file.data is None else replace(file, data=self._file.read(size))
