"""`client.photos`: every photo of the archive, once."""

import builtins
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote

from pydantic import Field
from sqlalchemy import Connection, select

from faceline.access import Permission
from faceline.arrays import Ids
from faceline.catalog import tables
from faceline.catalog.database import Database, split_chunks
from faceline.catalog.derivation import get_date_sort_key
from faceline.catalog.events import Event, EventLog
from faceline.catalog.originals import OriginalReader
from faceline.catalog.photo_index import TermKind
from faceline.catalog.previews import PREVIEW_SIZES, get_preview_key
from faceline.catalog.queries import PhotoQuery, count_photos, expand_prefix, list_directories, select_photos
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import (
    MAX_PAGE_SIZE,
    DeletionReport,
    DirectoryInfo,
    ExportReport,
    Limit,
    PhotoCount,
    PhotoFilter,
    PhotoRecord,
    create_filter,
)
from faceline.endpoints import JPEG, endpoint, iterate_pages
from faceline.errors import InvalidInputError, NotFoundError
from faceline.exports.rows import AnyRecord
from faceline.gallery.people import PeopleRepository
from faceline.jobs.repository import JobRepository
from faceline.retry import retry_on_outage
from faceline.schemas import Page
from faceline.services.bulk_photos import BulkPhotoBuilder
from faceline.services.photo_deletion import PhotoDeleter
from faceline.services.photo_records import PhotoRecordBuilder, format_cursor, parse_cursor
from faceline.storage.object_store import ObjectStore

SHORT_ID_DIGITS = 16
"""The start of a photo id that determines its key."""
PHOTO_ID_PATTERN = re.compile(r"[0-9a-f]{64}")
DEFAULT_PAGE_SIZE = 200
MAX_PHOTO_IDS = 100_000
CHUNKS_PER_REGISTRY_SNAPSHOT = 20
"""A rename or an erasure during an export takes effect within this many chunks."""
NO_FILTER = PhotoFilter()
PhotoIds = Annotated[list[str], Field(min_length=1, max_length=MAX_PHOTO_IDS)]


@dataclass
class PhotoService:
    """A method takes its conditions as a `PhotoFilter`, or as that class's fields."""

    _store: ObjectStore
    _catalog: CatalogRepository
    _events: EventLog
    _jobs: JobRepository
    _people: PeopleRepository
    _originals: OriginalReader
    _deleter: PhotoDeleter

    @endpoint("GET", "/photos", Permission.READ, "list_photos")
    def page(
        self, filters: PhotoFilter = NO_FILTER, *, after: str | None = None, limit: Limit = DEFAULT_PAGE_SIZE
    ) -> Page[PhotoRecord]:
        """The photos that match, newest first; undated ones follow in the order of their delivery."""
        builder, cursor = PhotoRecordBuilder(self._people), parse_cursor(after, 2)
        database = self._catalog.open_database()
        with database.read() as connection:
            query = self._build_query(connection, filters)
            positions = select_photos(database, connection, query, cursor, limit + 1).tolist()
            records = builder.build_photos(connection, [key for _, key in positions[:limit]])
        next_cursor = format_cursor(positions[limit - 1]) if len(positions) > limit else None
        return Page(items=[*records.values()], next=next_cursor)

    def list(self, filters: PhotoFilter | None = None, **fields: Any) -> Iterator[PhotoRecord]:
        """Iterate over all the photos that match."""
        return iterate_pages(partial(self.page, create_filter(filters, fields), limit=MAX_PAGE_SIZE))

    def iterate_chunks(self, filters: PhotoFilter = NO_FILTER) -> Iterator[Sequence[AnyRecord]]:
        """Iterate over lists of records, which have the attributes of `PhotoRecord` but may lack its methods.

        With direct access it is several times faster than `list`, and omits photos that arrive later.
        """
        if not hasattr(self, "_catalog"):
            return split_chunks(self.list(filters), MAX_PAGE_SIZE)
        database = self._catalog.open_database()
        with database.read() as connection:
            positions = select_photos(
                database, connection, self._build_query(connection, filters), None, None
            )
        return self._read_chunks(database, positions[:, 1])

    @endpoint("GET", "/photos/count", Permission.READ, "count_photos")
    def count(self, filters: PhotoFilter = NO_FILTER) -> PhotoCount:
        """The number of photos that match."""
        database = self._catalog.open_database()
        with database.read() as connection:
            return PhotoCount(
                count=count_photos(database, connection, self._build_query(connection, filters))
            )

    @endpoint(
        "GET",
        "/photos/directories",
        Permission.READ,
        "list_directories",
        get_cursor=lambda d: quote(d.prefix),
    )
    def directories(
        self, *, prefix: str = "", after: str = "", limit: Limit = MAX_PAGE_SIZE
    ) -> builtins.list[DirectoryInfo]:
        """The directories directly below `prefix`. `after` is the last one's prefix, percent-encoded."""
        with self._catalog.read() as connection:
            prefixes = list_directories(
                connection, _validate_text(prefix), _validate_text(unquote(after)), limit
            )
        return [DirectoryInfo(prefix=child, name=child[len(prefix) : -1]) for child in prefixes]

    @endpoint("GET", "/photos/roots", Permission.READ, "list_roots", sort_key=lambda d: (d.prefix,))
    def roots(self) -> builtins.list[DirectoryInfo]:
        """The directories and bucket prefixes that have been synced."""
        with self._catalog.read() as connection:
            roots = {root.rstrip("/") + "/": root for root in connection.scalars(select(tables.sync_roots))}
        return [DirectoryInfo(prefix=prefix, name=root) for prefix, root in sorted(roots.items())]

    @endpoint("GET", "/photos/{photo}", Permission.READ, "show_photo")
    def show(self, photo_id: str) -> PhotoRecord:
        """One photo, with its sources, faces and labels."""
        padded_id = photo_id.ljust(64, "0") if len(photo_id) >= SHORT_ID_DIGITS else photo_id
        builder = PhotoRecordBuilder(self._people)
        with self._catalog.read() as connection:
            for record in builder.build_photos(connection, [parse_photo_key(padded_id)]).values():
                if record.photo_id.startswith(photo_id):
                    return record
        raise NotFoundError(f"There is no photo {photo_id!r}.")

    @endpoint(
        "GET", "/photos/{photo}/original", Permission.READ, "get_original",
        media_type="application/octet-stream", thread_pool="previews",
    )  # fmt: skip
    def original(self, photo_id: str) -> bytes:
        """The file itself, from any source that still has the same bytes."""
        return self._originals.read_original(self.show(photo_id).photo_id)

    @endpoint(
        "GET",
        "/photos/{photo}/preview",
        Permission.READ,
        "get_preview",
        media_type=JPEG,
        thread_pool="previews",
    )
    def preview(
        self,
        photo_id: str,
        *,
        size: Annotated[int, Field(ge=16, le=4096)] = 1024,
        page: Annotated[int, Field(ge=1)] = 1,
    ) -> bytes:
        """The photo upright, without metadata. Its longer side is at most 256, 512, 1,024 or 2,048 pixels."""
        from faceline.media.decoding import render_preview

        size = next((cached for cached in PREVIEW_SIZES if cached >= size), PREVIEW_SIZES[-1])
        source, key = self.show(photo_id).source, get_preview_key(parse_photo_key(photo_id), page, size)
        if not (data := self._store.get_object(key)):
            data = render_preview(self._originals.read_original(photo_id), source, page, size)
            self._store.put_object(key, data)
            try:
                self.show(photo_id)
            except NotFoundError:  # It was deleted meanwhile, possibly before that write.
                self._store.delete_objects([key])
                raise
        return data

    @endpoint("POST", "/photos/delete", Permission.ADMIN, "delete_photos", thread_pool="gallery")
    def delete(self, photos: PhotoIds) -> DeletionReport:
        """Remove photos with their uploads, records, crops, features, previews and labels. Sources stay."""
        return self._deleter.delete_photos({photo_id: parse_photo_key(photo_id) for photo_id in photos})

    @endpoint("POST", "/photos/exports", Permission.READ, "record_export")
    def record_export(self, photos: PhotoIds) -> None:
        """Add an export of these photos to the event log."""
        for photo_id in photos:
            parse_photo_key(photo_id)
        self._events.append_event(Event(action="export", photos=photos, count=len(photos)))

    def export(
        self, directory: str | Path, filters: PhotoFilter | None = None, **fields: Any
    ) -> ExportReport:
        """Copy the originals into `directory`, under their source paths. No existing file is replaced."""
        from faceline.services.photo_export import export_originals

        return export_originals(self, Path(directory), create_filter(filters, fields))

    def xmp(self, directory: str | Path, filters: PhotoFilter | None = None, **options: Any) -> Any:
        """Write a sidecar for each source into `directory`. `options` are those of `write_sidecars`."""
        from faceline.services.photo_export import export_sidecars

        return export_sidecars(self, Path(directory), filters or NO_FILTER, **options)

    def _read_chunks(self, database: Database, photo_keys: Ids) -> Iterator[Sequence[AnyRecord]]:
        def read_chunk(builder: BulkPhotoBuilder, keys: Ids) -> Sequence[AnyRecord]:
            with database.read() as connection:  # A long snapshot would block an erasure's checkpoint.
                return builder.build_structs(connection, keys.tolist())

        for index, start in enumerate(range(0, len(photo_keys), MAX_PAGE_SIZE)):
            if index % CHUNKS_PER_REGISTRY_SNAPSHOT == 0:
                builder = retry_on_outage(partial(BulkPhotoBuilder, self._people))
            yield retry_on_outage(partial(read_chunk, builder, photo_keys[start : start + MAX_PAGE_SIZE]))

    def _build_query(self, connection: Connection, filters: PhotoFilter) -> PhotoQuery:
        query = PhotoQuery(terms={*map(self._people.find_person_id, filters.person)})
        if filters.unknown:
            query.terms.add(TermKind.UNKNOWN_FACE)
        if filters.job is not None:
            job_id = self._jobs.get_job(filters.job).id
            number = connection.scalar(select(tables.jobs.c.number).where(tables.jobs.c.id == job_id))
            query.terms.add(TermKind.JOB + (number or 0))  # No job has the number 0.
        if filters.prefix:
            query.prefixes = expand_prefix(connection, _validate_text(filters.prefix))
        if filters.from_date or filters.to_date:
            first = datetime.combine(filters.from_date or datetime.min, time.min)
            last = datetime.combine(filters.to_date or datetime.max, time.max)
            if first > last:
                raise InvalidInputError(
                    f"The date `from` ({filters.from_date}) is after `to` ({filters.to_date})."
                )
            query.sort_key_range = (get_date_sort_key(last), get_date_sort_key(first))
        return query


def parse_photo_key(photo_id: str) -> int:
    if not PHOTO_ID_PATTERN.fullmatch(photo_id):
        raise NotFoundError(f"There is no photo {photo_id!r}; a photo id has 64 hexadecimal digits.")
    return tables.get_photo_key(photo_id)


def _validate_text(prefix: str) -> str:
    if re.search("[\0\ud800-\udfff]", prefix):
        raise InvalidInputError(f"The prefix {prefix!a} is not valid text.")
    return prefix
