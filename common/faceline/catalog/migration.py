"""Results of release 0.1 lack photo ids, and hold a user's corrections in place of labels."""

from collections import Counter
from dataclasses import dataclass

from faceline.catalog.database import Database
from faceline.catalog.events import Event, Label, LabelAction
from faceline.catalog.files import read_labels
from faceline.catalog.labels import get_region
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.tables import get_photo_key
from faceline.errors import FacelineError
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.media.identity import compute_photo_id
from faceline.pipeline.page_results import PageResult, collect_page_faces, group_by_file

MIGRATION_KEY = "migration"
IDENTITY_FIELDS = ("photo_id", "picture_id", "taken_at")


def lacks_photo_id(page: PageResult) -> bool:
    return page.photo_id is None and page.page_number == 1 and page.size is not None and not page.superseded


@dataclass
class ResultMigration:
    _catalog: CatalogRepository
    _jobs: JobRepository
    _results: ResultRepository
    _input_files: InputFileRepository

    def migrate_result(self, database: Database, job_id: str, batch_index: int) -> None:
        """The labels are stored first: a result with photo ids no longer speaks for its corrections."""
        if not (result := self._results.read_result(job_id, batch_index)):
            return
        files = {
            pages[0].file_index: pages for pages in group_by_file(result.pages) if lacks_photo_id(pages[0])
        }
        self._identify_files(job_id, batch_index, {index: pages[0] for index, pages in files.items()})
        labels = [label for pages in files.values() for label in _convert_corrections(pages)]
        if labels := self._drop_stored_labels(database, labels):
            event = Event(action="label", key=MIGRATION_KEY, labels=labels)
            event.people = sorted({label.person_id for label in labels if label.person_id})
            event.count, event.label_counts = len(labels), Counter(label.action for label in labels)
            self._catalog.append_event(event)

        def add_identities(stored: BatchResult | None) -> BatchResult | None:
            for page in filter(lacks_photo_id, stored.pages if stored else ()):
                for name in IDENTITY_FIELDS if page.file_index in files else ():
                    setattr(page, name, getattr(files[page.file_index][0], name))
            return stored

        self._results.write_result(job_id, batch_index, add_identities)

    def _identify_files(self, job_id: str, batch_index: int, pages: dict[int, PageResult]) -> None:
        manifest = self._jobs.find_manifest(job_id, batch_index)
        entries = {index: manifest.entries[index] for index in pages} if manifest else {}
        try:
            entries = {i: entry for i, entry in entries.items() if not self._input_files.is_replaced(entry)}
            contents = self._input_files.prefetch_files(job_id, batch_index, entries)
        except FacelineError:  # The bucket is no longer allowed or readable.
            contents = {}
        for index, page in pages.items():
            if index in contents:
                page.set_identity(contents[index])
            else:
                page.photo_id = compute_photo_id(f"missing {job_id}.{batch_index}.{index}".encode())

    def _drop_stored_labels(self, database: Database, labels: list[Label]) -> list[Label]:
        """An attempt that was interrupted has stored them, and a user may have changed them since."""
        if not labels:
            return []
        self._catalog.apply_events(database)
        with database.read() as connection:
            stored = read_labels(connection, (get_photo_key(label.picture_id) for label in labels))
        return [
            label
            for label in labels
            if (label.page, label.region, label.action, label.person_id)
            not in {(*row[:3], row.person_id) for row in stored.get(get_photo_key(label.picture_id), ())}
        ]


def _convert_corrections(pages: list[PageResult]) -> list[Label]:
    photo_id, labels = pages[0].photo_id or "", []
    for page, face in collect_page_faces(pages):
        actions: list[tuple[LabelAction, int | None]] = [("reject", id_) for id_ in face.rejected_ids]
        if face.corrected and face.crop:
            actions.append(("name" if face.person_id else "unknown", face.person_id))
        labels += [
            Label(
                action=action,
                picture_id=pages[0].picture_id or photo_id,
                page=page.page_number,
                region=get_region(page, face.box),
                person_id=person_id,
                gallery_photo=get_photo_key(photo_id) if action == "name" else None,
            )
            for action, person_id in actions
        ]
    return labels
