"""XMP sidecar files: which existing ones may be replaced, merged into or removed."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from faceline.errors import InvalidInputError
from faceline.exports.files import open_atomically
from faceline.exports.sidecar_files import (
    append_checksum,
    get_sidecar_path,
    get_stem,
    has_valid_checksum,
    list_photos_by_stem,
    read_sidecar,
    update_backup,
    walk_directories,
    was_merged,
)
from faceline.exports.xmp_editor import FaceTag, XmpEditor
from faceline.media.orientations import Box
from faceline.schemas import Face, Record, Status
from faceline.sources.input_files import format_error
from faceline.sources.raw_pairs import find_paired_raws


@dataclass
class SidecarReport:
    written: int = 0
    """Sidecars that are now up to date, merged ones included."""
    merged: int = 0
    refreshed: int = 0
    """Sidecars of earlier exports, outside this one's selection, whose names were out of date."""
    removed: int = 0
    """Faceline's sidecars of photos that no longer have a face."""
    kept: list[Path] = field(default_factory=list)
    """Sidecars left alone, because another program wrote or edited them."""
    conflicts: list[tuple[Path, str]] = field(default_factory=list)
    """Each name that was not merged, because the sidecar gives that face another."""
    orphans: list[Path] = field(default_factory=list)
    """Faceline's sidecars whose photo is gone. They are not removed."""
    failed: list[tuple[str, str]] = field(default_factory=list)
    """The source of each photo whose sidecar could not be written, and why."""


class _Photo(NamedTuple):
    source: str
    size: tuple[int, int]
    orientation: int
    faces: list[FaceTag]


def write_sidecars(
    records: Iterable[Record],
    output_directory: Path,
    *,
    merge: bool = False,
    lightroom: bool = False,
    is_filtered: bool = False,
    list_all_records: Callable[[], Iterable[Record]] | None = None,
) -> SidecarReport:
    """Write `output_directory/<source>.xmp` for each photo with a face on its first page.

    `merge` adds names to other programs' sidecars. `lightroom` writes `photo.xmp`, not `photo.jpg.xmp`.
    `is_filtered` says that `records` are a selection, so that a photo missing from them may still exist.
    `list_all_records` gives the unfiltered records, from which Faceline's other sidecars are kept current.
    """
    writer = _SidecarWriter(output_directory.resolve(), merge, lightroom)
    photos: Iterable[_Photo] = (
        _create_photo(record) for record in records if record.status != Status.SKIPPED
    )
    if lightroom:
        photos = list(photos)
        for photo in photos:
            writer.sources_by_stem[get_stem(photo.source)].add(photo.source)
    for photo in photos:
        try:
            writer.write_sidecar(photo)
        except (OSError, ValueError, InvalidInputError) as error:
            writer.report.failed.append((photo.source, format_error(error)))
    if list_all_records and (paths := writer.list_unvisited_sidecars()):
        for record in list_all_records():
            if record.status != Status.SKIPPED:
                writer.refresh_sidecars(record, paths)
    writer.report.orphans = list(writer.iter_orphans(is_filtered))
    return writer.report


def _create_photo(record: Record) -> _Photo:
    size = (
        (record.width or 0, record.height or 0) if record.faces or record.status != Status.FAILED else (0, 0)
    )
    faces = [face for face in record.faces if face.page == 1 and not getattr(face, "ignored", False)]
    tags = (
        [FaceTag(face.person, _normalize_box(face, size), getattr(face, "drawn", False)) for face in faces]
        if min(size)
        else []
    )
    return _Photo(record.source, size, record.orientation or 1, tags)


def _normalize_box(face: Face, size: tuple[int, int]) -> Box:
    x, y, width, height = face.box
    corners = (x / size[0], y / size[1], (x + width) / size[0], (y + height) / size[1])
    left, top, right, bottom = (min(max(value, 0), 1) for value in corners)
    return left, top, right - left, bottom - top


class _SidecarWriter:
    def __init__(self, directory: Path, merge: bool, lightroom: bool) -> None:
        self._directory, self._merge, self._lightroom = directory, merge, lightroom
        self._exported_paths: set[str] = set()
        self._is_beside_photos = False
        self._list_photos = lru_cache(maxsize=256)(list_photos_by_stem)
        self.sources_by_stem: dict[str, set[str]] = defaultdict(set)
        self.report = SidecarReport()

    def write_sidecar(self, photo: _Photo) -> None:
        photo_path = self._get_photo_path(photo.source)
        path = get_sidecar_path(photo_path, self._lightroom)
        self._exported_paths.add(str(path))
        self._is_beside_photos = self._is_beside_photos or os.path.isfile(photo_path)  # noqa: PTH113
        exists = os.path.lexists(path)
        if not min(photo.size) or not (photo.faces or exists):
            return
        self._validate_path(path, len(photo_path.relative_to(self._directory).parts))
        if self._lightroom and (other := self._find_namesake(photo.source, photo_path)):
            if photo.faces:
                raise InvalidInputError(f"it would share {path.name} with {other}; rename one of them")
            return
        if path.is_symlink():
            self.report.kept.append(path)
        elif not exists or has_valid_checksum(contents := read_sidecar(path)):
            self._replace_sidecar(path, photo, contents if exists else None)
        elif self._merge or was_merged(contents):
            self._merge_sidecar(path, photo, contents)
        elif photo.faces:
            self.report.kept.append(path)

    def list_unvisited_sidecars(self) -> set[str]:
        paths = (
            str(Path(d, name))
            for d, names in walk_directories(self._directory)
            for name in names
            if name.endswith(".xmp")
        )
        return set(paths) - self._exported_paths

    def refresh_sidecars(self, record: Record, paths: set[str]) -> None:
        """Update those of `paths` that hold Faceline's names for `record`, under either naming."""
        photo_path = self._get_photo_path(record.source)
        for lightroom in (False, True):
            if str(path := get_sidecar_path(photo_path, lightroom)) in paths:
                writer = _SidecarWriter(self._directory, merge=False, lightroom=lightroom)
                writer._list_photos = self._list_photos
                try:
                    contents = read_sidecar(path)
                    if b"AddedEntries>" in contents:
                        writer.write_sidecar(_create_photo(record))
                        self.report.refreshed += read_sidecar(path) != contents
                except (OSError, ValueError, InvalidInputError) as error:
                    self.report.failed.append((record.source, format_error(error)))
                self._exported_paths.add(str(path))

    def iter_orphans(self, is_filtered: bool) -> Iterator[Path]:
        """Where the photos are elsewhere, only a complete export shows which ones are gone."""
        if is_filtered and not self._is_beside_photos:
            return
        for directory, names in walk_directories(self._directory):
            others = [name for name in names if not name.lower().endswith(".xmp")]
            stems = {*map(str.casefold, others), *map(get_stem, others)}
            for name in sorted(names):
                if name.lower().endswith(".xmp") and name[:-4].casefold() not in stems:
                    path = Path(directory, name)
                    if self._is_beside_photos or str(path) not in self._exported_paths:
                        with suppress(OSError):
                            if (
                                has_valid_checksum(contents := read_sidecar(path))
                                or b"AddedEntries>" in contents
                            ):
                                yield path

    def _get_photo_path(self, source: str) -> Path:
        parts = source.removeprefix("s3://").split("/")
        return self._directory.joinpath(*(f"%{part}" if part in ("", ".", "..") else part for part in parts))

    def _validate_path(self, path: Path, depth: int) -> None:
        if not path.parent.resolve().is_relative_to(self._directory):
            raise InvalidInputError("a symbolic link points outside the output directory")
        if not path.parent.is_dir() and any(parent.is_file() for parent in path.parents[:depth]):
            raise InvalidInputError("a parent of the sidecar path is a file, such as the photo's archive")

    def _find_namesake(self, source: str, photo_path: Path) -> str | None:
        """Return another photo with the same stem. The RAW and JPEG of one shot share a sidecar by design."""
        names = {photo_path.name, *self._list_photos(photo_path.parent).get(get_stem(photo_path.name), [])}
        with suppress(OSError):
            for pair in find_paired_raws(
                sorted(names), lambda name: photo_path.with_name(name).read_bytes()
            ).items():
                names -= set(pair) if photo_path.name in pair else set()
        others = (self.sources_by_stem[get_stem(source)] - {source}) or (names - {photo_path.name})
        return min(others, default=None)

    def _replace_sidecar(self, path: Path, photo: _Photo, old_contents: bytes | None) -> None:
        if not photo.faces:
            path.unlink()
            self.report.removed += 1
            return
        editor = XmpEditor()
        editor.add_faces(photo.faces, photo.size, photo.orientation, is_merge=False)
        if (contents := append_checksum(editor.serialize())) != old_contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomically(path) as file:
                file.write(contents)
        self.report.written += 1

    def _merge_sidecar(self, path: Path, photo: _Photo, contents: bytes) -> None:
        try:
            editor = XmpEditor(contents)
            old_content = editor.list_content()
            editor.remove_added_entries()
            # The backup must not keep a name of Faceline's that is later erased.
            backup, backup_content = (
                editor.serialize() if editor.has_added_entries else contents,
                editor.list_content(),
            )
            conflicts = editor.add_faces(photo.faces, photo.size, photo.orientation, is_merge=True)
        except InvalidInputError as error:
            raise InvalidInputError(f"cannot merge into {path.name}: {error}") from error
        self.report.conflicts += ((path, name) for name in conflicts)
        if editor.list_content() != old_content:
            update_backup(path, backup, backup_content)
            with open_atomically(path) as file:
                file.write(editor.serialize())
                if read_sidecar(path) != contents:
                    raise InvalidInputError(f"another program changed {path.name} during the export")
        elif not photo.faces:
            return
        self.report.written += 1
        self.report.merged += 1
