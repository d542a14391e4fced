"""Building the public form of catalog files and faces."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from faceline.catalog import tables
from faceline.catalog.derivation import list_sources, read_sidecar_dates, read_synced_paths
from faceline.catalog.files import CatalogFile, PersonIds, label_files, read_files
from faceline.catalog.labels import LabeledFace
from faceline.catalog.schemas import FaceInfo, PersonRef, PhotoRecord
from faceline.errors import InvalidInputError
from faceline.services.records import RecordBuilder


class PhotoRecordBuilder(RecordBuilder):
    def build_photos(self, connection: Connection, photo_keys: Sequence[int]) -> dict[int, PhotoRecord]:
        """Return the records of those photos that are listed, in the order of `photo_keys`."""
        files_by_key = defaultdict(list)
        for file in read_files(connection, tables.files.c.photo_key, photo_keys):
            files_by_key[file.photo_key].append(file)
        synced_paths = read_synced_paths(connection, photo_keys)
        dates = read_sidecar_dates(connection, photo_keys)
        shown = {key: max(files, key=lambda file: file.precedence) for key, files in files_by_key.items()}
        label_files(connection, list(shown.values()), PersonIds.read(connection))
        return {
            key: self._build_photo(shown[key], sources, dates.get(key))
            for key in photo_keys
            if key in shown and (sources := list_sources(files_by_key[key], synced_paths.get(key, ())))
        }

    def build_face_info(self, file: CatalogFile, labeled: LabeledFace, source: str) -> FaceInfo:
        face = labeled.face
        return FaceInfo(
            id=file.get_face_id(labeled.face_index),
            photo_id=file.photo_id,
            source=source,
            page=labeled.page.page_number,
            box=face.box,
            score=face.matches[0].score if face.matches else None,
            label=labeled.state and labeled.state.origin,
        )

    def list_people(self, person_ids: Iterable[int | None]) -> list[PersonRef]:
        """Return the distinct current people, without the erased."""
        people = dict(map(self._resolve_person, person_ids))
        return [PersonRef(id=id_, name=person.name) for id_, person in people.items() if id_ and person]

    def _build_photo(
        self, file: CatalogFile, sources: list[str], sidecar_date: datetime | None
    ) -> PhotoRecord:
        first = file.pages[0]
        return PhotoRecord.model_validate(
            self._build_file(file.pages, file.model)
            | {
                "source": first.source if first.source in sources else sources[0],
                "sources": sources,
                "photo_id": file.photo_id,
                "taken_at": sidecar_date or first.taken_at,
                "faces": [self._build_labeled_face(file, face) for face in file.faces],
            }
        )

    def _build_labeled_face(self, file: CatalogFile, labeled: LabeledFace) -> dict[str, Any]:
        index, page, face, state, is_drawn = labeled
        fields = self._build_face(file.get_face_id(index), page.page_number, face)
        if state:
            rejected = self.list_people(face.rejected_ids)
            fields |= {
                "label": state.origin,
                "ignored": state.is_ignored,
                "rejected": rejected,
                "drawn": is_drawn,
            }
        return fields


def parse_cursor(after: str | None, length: int) -> tuple[int, ...] | None:
    """A cursor is `length` integers of 64 bits, joined by underscores."""
    if after is None:
        return None
    try:
        values = tuple(map(int, after.split("_")))
    except ValueError:
        values = ()
    if len(values) != length or any(value.bit_length() > 63 for value in values):
        raise InvalidInputError(f"{after!r} is not a cursor.")
    return values


def format_cursor(values: Iterable[int]) -> str:
    return "_".join(map(str, values))
