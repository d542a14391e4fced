"""Turning requests about faces into label events."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.database import execute_in, split_chunks
from faceline.catalog.events import Event, Label, LabelAction, LabelOrigin, Region
from faceline.catalog.files import CatalogFile, read_labeled_files
from faceline.catalog.ingestion import MAX_GROUP_SIZE, Ingester
from faceline.catalog.labels import LabeledFace, get_region
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import EventAction, ImportedLabel
from faceline.errors import NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import PersonKey
from faceline.jobs.face_ids import FaceId
from faceline.sources.names import clean_name

MAX_ENROLLED_PER_REQUEST = 32
MAX_ENROLLED_BY_IMPORT = 12
"""More photos add little to a person's feature lines, and each is a copy of an original."""


def assign_gallery_photo(label: Label) -> None:
    location = f"{label.picture_id} {label.page} {label.region} {label.person_id}"
    label.gallery_photo = tables.get_photo_key(hashlib.sha256(location.encode()).hexdigest())


class FoundFace(NamedTuple):
    file: CatalogFile
    labeled: LabeledFace

    def create_label(
        self, action: LabelAction, person_id: int | None = None, origin: LabelOrigin = "user"
    ) -> Label:
        _, page, face, state, _ = self.labeled
        region: Region = state.region if state else get_region(page, face.box)
        picture_id, page_number = self.file.picture_id, page.page_number
        return Label(
            action=action,
            picture_id=picture_id,
            page=page_number,
            region=region,
            person_id=person_id,
            origin=origin,
        )


@dataclass
class Labeler:
    _catalog: CatalogRepository
    _people: PeopleRepository
    _ingester: Ingester

    def find_faces(self, face_ids: Iterable[str]) -> dict[str, FoundFace]:
        """Return every face, or raise NotFoundError. A batch that is not indexed yet is indexed now."""
        parsed = {face_id: FaceId.parse(face_id) for face_id in face_ids}
        keys = {(face.job_id, face.batch_index) for face in parsed.values()}
        database, batch_ids = self._catalog.open_database(), self._find_batch_ids(keys)
        if missing := keys - batch_ids.keys():
            for chunk in split_chunks(missing, MAX_GROUP_SIZE):
                self._ingester.ingest_batches(database, chunk)
            batch_ids = self._find_batch_ids(keys)
        file_ids = {
            tables.get_file_id(batch_ids[face.job_id, face.batch_index], face.file_index)
            for face in parsed.values()
            if (face.job_id, face.batch_index) in batch_ids
        }
        with database.read() as connection:
            files = read_labeled_files(connection, tables.files.c.id, file_ids)
        found = {
            file.get_face_id(face.face_index): FoundFace(file, face) for file in files for face in file.faces
        }
        if unknown := [face_id for face_id in parsed if face_id not in found]:
            raise NotFoundError(f"There is no face {unknown[0]}.")
        return {face_id: found[face_id] for face_id in parsed}

    def register_people(self, names: Iterable[str]) -> dict[str, int]:
        """Return the id for each name or id, and add the people who are new."""
        keys = {name: PersonKey(clean_name(name)) for name in names}
        person_ids = self._find_known_ids(keys)
        if new_names := [name for name in keys if name not in person_ids]:
            distinct = list(dict.fromkeys(keys[name] for name in new_names))
            new_ids = self._people.update_registry(lambda registry: registry.register_people(distinct))
            ids_by_key = dict(zip(distinct, new_ids, strict=True))
            person_ids |= {name: ids_by_key[keys[name]] for name in new_names}
        if erased := [
            name for name, id_ in person_ids.items() if id_ in self._people.get_tombstones().erased
        ]:
            raise NotFoundError(f"{erased[0]!r} is being erased.")
        return person_ids

    def create_names(
        self,
        faces: Sequence[FoundFace],
        person_id: int,
        origin: LabelOrigin = "user",
        limit: int = MAX_ENROLLED_PER_REQUEST,
    ) -> list[Label]:
        """Name `faces`, and choose up to `limit` of them, evenly spread, for the gallery."""
        labels = [face.create_label("name", person_id, origin) for face in faces]
        usable = [label for label, face in zip(labels, faces, strict=True) if face.labeled.is_enrollable]
        for label in usable[:: -(-len(usable) // limit)] if usable and limit > 0 else ():
            assign_gallery_photo(label)
        return labels

    def append_labels(
        self,
        labels: list[Label],
        photo_ids: Iterable[str],
        action: EventAction = "label",
        *,
        wake: bool = True,
    ) -> int:
        """Store `labels` as one event, and return its id."""
        event = Event(action=action, labels=labels, photos=list(dict.fromkeys(photo_ids)), count=len(labels))
        event.people = list(dict.fromkeys(label.person_id for label in labels if label.person_id))
        event.label_counts = Counter(label.action for label in labels)
        return self._catalog.append_event(event, wake=wake)

    def import_labels(
        self, imports: Sequence[ImportedLabel], drawn_faces: Mapping[str, FoundFace] = {}
    ) -> tuple[int | None, int]:
        """Return the event's id, or None if every label was known or outranked, and the number of labels.

        `drawn_faces` are faces that the import itself adds, under the ids that `imports` give them.
        """
        self._catalog.apply_events(self._catalog.open_database())
        faces = {**self.find_faces(i.face for i in imports if i.face not in drawn_faces), **drawn_faces}
        imports = [
            item
            for item in imports
            if not ((state := faces[item.face].labeled.state) and state.origin == "user")
        ]
        person_ids = self.register_people(item.name for item in imports)
        registry = self._people.get_registry()
        groups: dict[tuple[LabelAction, LabelOrigin, int], dict[str, FoundFace]] = defaultdict(dict)
        for item in imports:
            face, person_id = faces[item.face], person_ids[item.name]
            action: LabelAction = "suggest" if item.doubtful else "name"
            origin: LabelOrigin = "inferred" if item.inferred else "imported"
            rows = (
                row for row in (face.labeled.state.labels if face.labeled.state else ()) if not row.is_undone
            )
            if (action, origin, person_id) not in {
                (r.action, r.origin, registry.resolve_id(r.person_id or 0)) for r in rows
            }:
                groups[action, origin, person_id][item.face] = face
        labels = []
        for (action, origin, person_id), group in groups.items():
            if (action, origin) == ("name", "imported"):
                labels += self.create_names(list(group.values()), person_id, origin, MAX_ENROLLED_BY_IMPORT)
            else:
                labels += [face.create_label(action, person_id, origin) for face in group.values()]
        photo_ids = (face.file.photo_id for group in groups.values() for face in group.values())
        return (self.append_labels(labels, photo_ids, "import") if labels else None), len(labels)

    def _find_known_ids(self, keys: dict[str, PersonKey]) -> dict[str, int]:
        """One name is looked up without a write to the registry; many are cheaper to register together."""
        if len(keys) == 1:
            ((name, key),) = keys.items()
            try:
                return {name: self._people.get_registry().find_person_id(key.name)}
            except NotFoundError:
                pass
        return {}

    def _find_batch_ids(self, keys: set[tuple[str, int]]) -> dict[tuple[str, int], int]:
        jobs, batches = tables.jobs, tables.batches
        statement = select(jobs.c.id, batches.c.batch_index, batches.c.id).where(
            jobs.c.number == batches.c.job_number
        )
        with self._catalog.read() as connection:
            return {
                (job_id, batch_index): batch_id
                for job_id in {job_id for job_id, _ in keys}
                for _, batch_index, batch_id in execute_in(
                    connection, statement.where(jobs.c.id == job_id), batches.c.batch_index,
                    {index for id_, index in keys if id_ == job_id},
                )
            }  # fmt: skip
