"""Writing catalog photos to local files. It uses only operations that also work over HTTP."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

from faceline.catalog.database import split_chunks
from faceline.catalog.schemas import ExportReport, PhotoFilter, PhotoRecord
from faceline.errors import InvalidInputError, NotFoundError
from faceline.exports.records import open_atomically
from faceline.media.identity import compute_photo_id
from faceline.schemas import FileIssue

if TYPE_CHECKING:
    from faceline.services.photos import PhotoService

PHOTOS_PER_EVENT = 10_000
EXPORT_THREAD_COUNT = 4
ID_SUFFIX_LENGTH = 12
PathType = TypeVar("PathType", bound=PurePath)


def export_originals(photos: PhotoService, directory: Path, filters: PhotoFilter) -> ExportReport:
    report, roots = ExportReport(), [root.prefix for root in photos.roots()]
    claimed_paths, lock = set[str](), Lock()

    def choose_path(record: PhotoRecord) -> Path | None:
        """Return None if the photo has been exported before."""
        path = directory / get_relative_path(record.source, roots)
        for candidate in (path, _add_id_suffix(path, record.photo_id)):
            if candidate.is_file() and compute_photo_id(candidate.read_bytes()) == record.photo_id:
                return None
            with lock:
                if not candidate.exists() and (name := str(candidate).casefold()) not in claimed_paths:
                    claimed_paths.add(name)
                    return candidate
        raise InvalidInputError(f"{path} exists with other content.")

    def export_photo(record: PhotoRecord) -> str | None:
        try:
            if path := choose_path(record):
                data = photos.original(record.photo_id)
                path.parent.mkdir(parents=True, exist_ok=True)
                with open_atomically(path) as file:
                    file.write(data)
        except (NotFoundError, InvalidInputError, OSError) as error:
            return str(error)
        return None

    with ThreadPoolExecutor(EXPORT_THREAD_COUNT) as pool:
        for records in _list_recorded_photos(photos, filters):
            for record, error in zip(records, pool.map(export_photo, records), strict=True):
                report.exported += not error
                report.failed += [FileIssue(source=record.source, reason=error)] if error else []
    return report


def export_sidecars(photos: PhotoService, directory: Path, filters: PhotoFilter, **options: Any) -> Any:
    """Sidecars for a directory that holds synced photos go beside them, and other photos are left out."""
    from faceline.exports.xmp import write_sidecars

    own_prefix, roots = f"{directory.resolve()}/", [root.prefix for root in photos.roots()]
    is_synced = any(own_prefix.startswith(root) or root.startswith(own_prefix) for root in roots)
    collisions = {} if is_synced else _find_collisions(photos.list(filters), roots)

    def choose_path(source: str, photo_id: str) -> PurePosixPath:
        if is_synced:
            return get_relative_path(source, [own_prefix])
        path = get_relative_path(source, roots)
        photo_ids = collisions.get(str(path).casefold(), [photo_id])
        is_owner = _find_path_owner(directory / path, photo_ids) == photo_id
        return path if is_owner else _add_id_suffix(path, photo_id)

    def locate_records(records: Iterable[PhotoRecord]) -> Iterator[PhotoRecord]:
        for record in records:
            for source in record.sources:
                if not is_synced or source.startswith(own_prefix):
                    yield record.model_copy(update={"source": str(choose_path(source, record.photo_id))})

    def list_all_records() -> Iterator[PhotoRecord]:
        # Among photos with one relative path, the owner of an existing sidecar is not known.
        shared_paths = {} if is_synced else _find_collisions(photos.list(), roots)
        return (r for r in locate_records(photos.list()) if r.source.casefold() not in shared_paths)

    return write_sidecars(
        locate_records(chain.from_iterable(_list_recorded_photos(photos, filters))),
        directory,
        is_filtered=filters != PhotoFilter(),
        list_all_records=list_all_records,
        **options,
    )


def get_relative_path(source: str, roots: list[str]) -> PurePosixPath:
    """Return `source` without its synced root or its bucket, as a path that cannot leave a directory."""
    if root := max((root for root in roots if source.startswith(root)), key=len, default=None):
        source = source.removeprefix(root)
    elif source.startswith("s3://"):
        source = source.split("/", 3)[-1]
    parts = [part for part in source.replace("\0", "").split("/") if part not in ("", ".", "..")]
    return PurePosixPath(*parts or ["photo"])


def _add_id_suffix(path: PathType, photo_id: str) -> PathType:
    return path.with_stem(f"{path.stem}-{photo_id[:ID_SUFFIX_LENGTH]}")


def _find_collisions(records: Iterable[PhotoRecord], roots: list[str]) -> dict[str, list[str]]:
    """Return the photo ids, in listing order, for each case-folded relative path that several photos have."""
    photo_ids = defaultdict(list)
    for record in records:
        for path in {str(get_relative_path(source, roots)).casefold() for source in record.sources}:
            photo_ids[path].append(record.photo_id)
    return {path: ids for path, ids in photo_ids.items() if len(ids) > 1}


def _find_path_owner(path: Path, photo_ids: list[str]) -> str | None:
    """Return the photo that is stored at `path`, or else the first that has no file with an id suffix."""
    if len(photo_ids) > 1:
        with suppress(OSError):
            if (stored_id := compute_photo_id(path.read_bytes())) in photo_ids:
                return stored_id
    # Unlike `Path.is_file`, this returns False if the suffix makes the file name too long.
    return next((id_ for id_ in photo_ids if not os.path.isfile(_add_id_suffix(path, id_))), None)  # noqa: PTH113


def _list_recorded_photos(photos: PhotoService, filters: PhotoFilter) -> Iterator[list[PhotoRecord]]:
    for records in split_chunks(photos.list(filters), PHOTOS_PER_EVENT):
        photos.record_export([record.photo_id for record in records])
        yield records
