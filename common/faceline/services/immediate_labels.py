"""Labels for `client.review`, whose calls return once the gallery and the job's records show them."""

from collections.abc import Sequence
from dataclasses import dataclass

from faceline.catalog.events import LabelAction
from faceline.catalog.repository import CatalogRepository
from faceline.gallery.people import PeopleRepository
from faceline.schemas import EnrollmentReport
from faceline.services.indexer import Indexer
from faceline.services.label_gallery import LabelGallery
from faceline.services.labeling import Labeler


@dataclass
class ImmediateLabeler:
    """It needs neither a running indexer nor a reachable catalog."""

    _catalog: CatalogRepository
    _people: PeopleRepository
    _labeler: Labeler
    _label_gallery: LabelGallery
    _indexer: Indexer

    def label_faces(
        self, face_ids: Sequence[str], action: LabelAction, person: str | None, *, enroll: bool = False
    ) -> EnrollmentReport:
        """With `enroll`, `person` may be new and gains gallery photos. Return the gallery additions."""
        with self._catalog.open_any_database() as database:
            faces = list(self._labeler.find_faces(face_ids).values())
            if enroll and person is not None:
                labels = self._labeler.create_names(faces, self._labeler.register_people([person])[person])
            else:
                person_id = None if person is None else self._people.find_person_id(person)
                labels = [face.create_label(action, person_id) for face in faces]
            event_id = self._labeler.append_labels(labels, (face.file.photo_id for face in faces), wake=False)
            try:
                report, _ = self._label_gallery.apply_label_events(database, {event_id})
                self._indexer.write_batches_now(database, {face.file.batch_id for face in faces})
            finally:
                self._indexer.wake_indexers()
        unchanged = sum(label.gallery_photo is not None for label in labels) - report.enrolled
        return report.model_copy(update={"unchanged": max(unchanged, 0), "event_id": event_id})
