"""Keeping the gallery in step with labels: a label's face is in it only while that label stands."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.database import Database, execute_in
from faceline.catalog.files import CatalogFile, PersonIds, read_labeled_files, read_labels
from faceline.catalog.labels import LabeledFace, LabelRow, fold_labels
from faceline.catalog.originals import OriginalReader
from faceline.catalog.replay import find_undone_event_id
from faceline.errors import NotFoundError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.face_ids import FaceId
from faceline.jobs.payloads import BatchResult
from faceline.schemas import EnrollmentReport
from faceline.services.gallery_additions import GalleryAdditionService, SelectedFace
from faceline.services.region_analysis import RegionAnalyzer
from faceline.storage.documents import Document, VersionedDocument
from faceline.storage.object_store import ObjectStore

ENROLLED_KEY = "catalog/enrolled.json"


class EnrolledPosition(Document):
    """Each label is enrolled once, so that a rollback or a gallery removal is not reverted by a rebuild."""

    last_event: int = 0


class GalleryPhotoKey(NamedTuple):
    person_id: int
    photo_id: int


@dataclass
class LabelGallery:
    _store: ObjectStore
    _gallery: GalleryRepository
    _originals: OriginalReader
    _analyzer: RegionAnalyzer
    _additions: GalleryAdditionService

    def __post_init__(self) -> None:
        self._position = VersionedDocument(self._store, ENROLLED_KEY, EnrolledPosition)

    def reconcile_gallery(self, database: Database, version_name: str) -> bool:
        """Return False if neither the labels nor the active version have changed since the last call."""
        state, events = tables.state, tables.events
        with database.read() as connection:
            last_id, stamp = connection.execute(select(state.c.last_label_event, state.c.gallery_stamp)).one()
            if stamp == format_gallery_stamp(version_name, last_id):
                return False
            enrolled_id = self._position.read_document().last_event
            rows = connection.execute(
                select(events.c.id, events.c.undoes).where(events.c.id.between(enrolled_id + 1, last_id))
            )
            event_ids = {
                find_undone_event_id(connection, id_) if undoes else id_ for id_, undoes in rows.all()
            }
        is_same_version = stamp == format_gallery_stamp(version_name, enrolled_id)
        report, version_count = self.apply_label_events(database, event_ids, check_all=not is_same_version)
        if last_id > enrolled_id:
            self._position.update_document(lambda p: setattr(p, "last_event", max(p.last_event, last_id)))
        # Any other version was published by someone else, and is checked by the next call.
        is_own = version_count and int(report.model[1:]) == int(version_name[1:]) + version_count
        with database.write() as connection:
            stamp = format_gallery_stamp(report.model if is_own else version_name, last_id)
            connection.execute(state.update().values(gallery_stamp=stamp))
        return True

    def apply_label_events(
        self, database: Database, event_ids: Collection[int], *, check_all: bool = False
    ) -> tuple[EnrollmentReport, int]:
        """Add and remove the gallery photos of the faces that these events labeled.

        `check_all` also removes those of all other labels that no longer stand, as after a rollback.
        Return the additions, and the number of versions that were published.
        """
        labels = tables.labels
        with database.read() as connection:
            person_ids = PersonIds.read(connection)
            touched = {
                key
                for (key,) in execute_in(
                    connection, select(labels.c.picture_key), labels.c.event_id, event_ids
                )
            }
            enrolled = select(labels.c.picture_key).where(labels.c.gallery_photo.is_not(None))
            pictures = read_labels(
                connection, touched.union(connection.scalars(enrolled) if check_all else ())
            )
            files = read_labeled_files(connection, tables.files.c.picture_key, touched)
        standing, withdrawn = partition_gallery_photos(pictures.values(), person_ids)
        version_count = self._remove_photos(withdrawn, person_ids)

        editor = self._gallery.open_editor()
        selected: dict[int, SelectedFace] = {}
        originals: dict[int, str] = {}
        for file in sorted(files, key=lambda file: file.precedence, reverse=True):
            for labeled, stored_id, photo_id in _list_enrollable_labels(file, event_ids):
                person_id = person_ids.resolve_id(stored_id)
                is_enrolled = np.isin(
                    [file.photo_key, photo_id], editor.get_person_rows(person_id).photo_ids
                ).any()
                is_pending = (
                    (person_id, photo_id) in standing and not is_enrolled and photo_id not in selected
                )
                if is_pending and (face := self._select_face(editor, file, labeled, stored_id, photo_id)):
                    selected[photo_id], originals[photo_id] = face, file.photo_id
        report = EnrollmentReport(
            model=editor.version.name, people=0, enrolled=0, unchanged=0, refused=[], flagged=[]
        )
        if selected:
            report = self._additions.add_faces_to_gallery(
                list(selected.values()), read_photo=lambda face: self._find_original(originals[face.photo_id])
            )
        return report, version_count + bool(report.enrolled)

    def _select_face(
        self, editor: GalleryEditor, file: CatalogFile, labeled: LabeledFace, person_id: int, photo_id: int
    ) -> SelectedFace | None:
        """A face without a crop that the active recipe can use is analyzed again, from its original."""
        version, source = editor.version, file.pages[0].source
        face_id = FaceId.parse(file.get_face_id(labeled.face_index))
        if file.crop_format == version.crop_format and not labeled.is_drawn:
            return SelectedFace(face_id, person_id, photo_id, source)
        if not (face := self._analyzer.find_face(editor.recipe, file, labeled)):
            return None
        result = BatchResult(
            pages=[labeled.page.model_copy(update={"faces": [face]})],
            model=version.name,
            feature_space_digest=version.feature_space_digest,
            crop_format=version.crop_format,
        )
        return SelectedFace(face_id._replace(face_index=0), person_id, photo_id, source, result)

    def _remove_photos(self, keys: set[GalleryPhotoKey], person_ids: PersonIds) -> int:
        former_ids = defaultdict(list)  # A version from before a merge has the rows under these.
        for former_id, current_id in person_ids.merged.items():
            former_ids[current_id].append(former_id)

        def remove_rows(editor: GalleryEditor) -> None:
            for person_id, photo_id in keys:
                for id_ in (person_id, *former_ids[person_id]):
                    if photo_id in editor.get_person_rows(id_).photo_ids:
                        editor.remove_rows(id_, photo_id)

        return int(
            bool(keys) and self._gallery.publish_change("removed labeled faces", remove_rows).is_changed
        )

    def _find_original(self, photo_id: str) -> bytes | None:
        with suppress(NotFoundError):
            return self._originals.read_original(photo_id)
        return None


def partition_gallery_photos(
    pictures: Iterable[list[LabelRow]], person_ids: PersonIds
) -> tuple[set[GalleryPhotoKey], set[GalleryPhotoKey]]:
    """Return the gallery photos of the labels that stand, and those of the withdrawn ones."""
    standing, withdrawn = set[GalleryPhotoKey](), set[GalleryPhotoKey]()
    for state in (state for rows in pictures for state in fold_labels(rows, person_ids.resolve_id)):
        for label in state.labels:
            if label.gallery_photo and label.person_id:
                key = GalleryPhotoKey(person_ids.resolve_id(label.person_id), label.gallery_photo)
                is_standing = key.person_id == state.person_id and not label.is_undone
                (standing if is_standing else withdrawn).add(key)
    return standing, withdrawn - standing


def _list_enrollable_labels(
    file: CatalogFile, event_ids: Collection[int]
) -> Iterator[tuple[LabeledFace, int, int]]:
    """Yield the face, person id and gallery photo of each label on a face that these events labeled."""
    for labeled in file.faces:
        labels = labeled.state.labels if labeled.state and labeled.is_enrollable else []
        if any(label.event_id in event_ids for label in labels):
            for label in labels:
                # A label of release 0.1 has the photo's own key, and was enrolled when it was made.
                if label.person_id and label.gallery_photo and label.gallery_photo != file.photo_key:
                    yield labeled, label.person_id, label.gallery_photo


def format_gallery_stamp(version_name: str, last_label_event: int) -> str:
    return f"{version_name} {last_label_event}"
