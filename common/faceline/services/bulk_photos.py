"""The fast path for exporting the catalog. It gives the same records as `PhotoRecordBuilder`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, case, select

from faceline.catalog import tables
from faceline.catalog.database import execute_in
from faceline.catalog.derivation import read_sidecar_dates, read_synced_paths
from faceline.exports.rows import FaceStruct, RecordStruct
from faceline.services.bulk_records import BulkRecordBuilder, StoredPageStruct
from faceline.services.photo_records import PhotoRecordBuilder

PAGES_DECODER = msgspec.json.Decoder(list[StoredPageStruct])


class CatalogFaceStruct(FaceStruct, gc=False):
    label: str | None = None
    ignored: bool = False
    rejected: tuple[dict[str, str], ...] = ()
    drawn: bool = False


class PhotoStruct(RecordStruct, gc=False):
    """Has the fields of `PhotoRecord`, in their order."""

    faces: list[CatalogFaceStruct]  # type: ignore[assignment]
    photo_id: str
    sources: list[str]
    taken_at: datetime | None


class BulkPhotoBuilder(BulkRecordBuilder, PhotoRecordBuilder):
    face_type = CatalogFaceStruct

    def build_structs(self, connection: Connection, photo_keys: Sequence[int]) -> list[PhotoStruct]:
        """Return the records of those photos that are listed, in the order of `photo_keys`."""
        structs = self._build_plain_photos(connection, photo_keys)
        if other_keys := [key for key in photo_keys if key not in structs]:
            for key, record in self.build_photos(connection, other_keys).items():
                structs[key] = msgspec.convert(record.model_dump(), PhotoStruct)
        return [structs[key] for key in photo_keys if key in structs]

    def _build_plain_photos(self, connection: Connection, keys: Sequence[int]) -> dict[int, PhotoStruct]:
        """Leave out the photos that have a label or several pages."""
        files, photos, batches, jobs = tables.files, tables.photos, tables.batches, tables.jobs
        has_label = select(tables.labels).where(tables.labels.c.picture_key == files.c.picture_key).exists()
        shown_id = case((~has_label, photos.c.file_id))
        statement = select(files.c.photo_key, files.c.id, shown_id, files.c.model, files.c.pages)
        statement = statement.join_from(photos, files, files.c.photo_key == photos.c.photo_key)
        rows = execute_in(connection, statement, photos.c.photo_key, keys)
        origin = select(batches.c.id, jobs.c.id, batches.c.batch_index, jobs.c.is_source)
        origin = origin.where(jobs.c.number == batches.c.job_number)
        batch_ids = {row[1] >> tables.FILE_INDEX_BITS for row in rows}
        origins = {
            id_: (f"{job_id}.{index}", is_source)
            for id_, job_id, index, is_source in execute_in(connection, origin, batches.c.id, batch_ids)
        }
        paths: dict[int, list[str]] = defaultdict(list, read_synced_paths(connection, keys))
        dates, shown = read_sidecar_dates(connection, keys), dict[int, tuple[Any, ...]]()
        for key, file_id, plain_id, model, document in rows:
            pages, (prefix, is_source) = (
                PAGES_DECODER.decode(document),
                origins[file_id >> tables.FILE_INDEX_BITS],
            )
            if is_source:
                paths[key].append(pages[0].source)
            if file_id == plain_id and len(pages) == 1 and pages[0].page == 1:
                shown[key] = pages[0], model, prefix
        structs = {}
        for key, (page, model, prefix) in shown.items():
            sources = sorted(set(paths[key]))
            source = page.source if page.source in sources else sources[0]
            own_fields: tuple[Any, ...] = (page.photo_id, sources, dates.get(key) or page.taken_at)
            structs[key] = PhotoStruct(source, *self._list_page_fields(page, model, prefix), *own_fields)
        return structs
