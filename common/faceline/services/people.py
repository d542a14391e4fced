"""`client.people`: the people in the gallery."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from faceline.access import Permission
from faceline.catalog.events import Event, EventLog
from faceline.catalog.schemas import ErasureReceipt, FaceInfo, Limit, MergeSuggestion, PersonSummary
from faceline.endpoints import JPEG, endpoint
from faceline.errors import InvalidInputError, NotFoundError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import Person, PersonRegistry, format_person_id
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.table import GalleryTable
from faceline.schemas import GalleryPhotoInfo, Page, PersonInfo
from faceline.services.gallery_history import EventDetails, GalleryHistory
from faceline.services.records import REMOVED_PHOTO_SOURCE
from faceline.sources.names import clean_name
from faceline.storage.object_store import ObjectStore

if TYPE_CHECKING:
    from faceline.services.catalog_people import CatalogPeople
    from faceline.services.person_erasure import PersonEraser

PersonInfos = list[PersonInfo]
MergeSuggestions = list[MergeSuggestion]


@dataclass
class PeopleService:
    """A `person` argument is a name, or an id such as `id:12`."""

    _store: ObjectStore
    _events: EventLog
    _gallery: GalleryRepository
    _people: PeopleRepository
    _history: GalleryHistory
    _get_catalog_people: Callable[[], "CatalogPeople"]
    _get_eraser: Callable[[], "PersonEraser"]

    @endpoint("GET", "/people", Permission.READ, "list_people")
    def list(self) -> PersonInfos:
        """Everyone with a photo in the active version, sorted by name."""
        registry, erased_ids = self._people.get_registry(), self._people.get_tombstones().erased
        table = self._gallery.open_editor().get_metadata_rows()
        photos: dict[int, dict[int, bool]] = defaultdict(dict)
        columns = (column.tolist() for column in (table.person_ids, table.photo_ids, table.is_usable))
        for person_id, photo_id, is_usable in zip(*columns, strict=True):
            photos[registry.resolve_id(person_id)][photo_id] = is_usable
        person_ids = (photos.keys() & registry.people.keys()) - erased_ids
        people = (_describe_person(id_, registry.people[id_], photos[id_]) for id_ in person_ids)
        return sorted(people, key=lambda person: (person.name.casefold(), person.id))

    @endpoint("GET", "/catalog/people", Permission.READ, "list_person_summaries")
    def summaries(
        self, *, search: str = "", after: str | None = None, limit: Limit = 200
    ) -> Page[PersonSummary]:
        """Everyone, with or without gallery photos, most photos first. `search` ignores case and accents."""
        return self._get_catalog_people().list_summaries(search, after, limit)

    @endpoint("GET", "/people/{person}/faces", Permission.READ, "list_person_faces")
    def faces(self, person: str, *, after: str | None = None, limit: Limit = 200) -> Page[FaceInfo]:
        """The person's faces in the archive, the least certain first; those that a user named come last."""
        return self._get_catalog_people().list_faces(person, after, limit)

    @endpoint(
        "GET", "/catalog/merge-suggestions", Permission.READ, "suggest_merges",
        sort_key=lambda item: (-item.score, item.person.id),
    )  # fmt: skip
    def suggest_merges(self) -> MergeSuggestions:
        """Pairs of people whose gallery photos look like one person, the most alike first."""
        return self._get_catalog_people().suggest_merges()

    @endpoint("GET", "/people/{person}", Permission.READ, "show_person")
    def show(self, person: str) -> PersonInfo:
        """Return a person and their gallery photos."""
        registry, person_id = self._people.get_registry(), self._people.find_person_id(person)
        table = _get_merged_rows(self._gallery.open_editor(), registry, person_id)
        photos = dict(zip(table.photo_ids.tolist(), table.is_usable.tolist(), strict=True))
        return _describe_person(person_id, registry.people[person_id], photos)

    @endpoint("GET", "/people/{person}/photos/{photo}/crop", Permission.READ, "gallery_crop", media_type=JPEG)
    def crop(self, person: str, photo: str) -> bytes:
        """Return the aligned face of a gallery photo, given by id or source, as JPEG."""
        editor = self._gallery.open_editor()
        (key,) = self._find_photo_row(editor, person, photo).list_crop_keys(editor.version.crop_format)
        if not (crop := self._store.get_object(key)):
            raise NotFoundError(f"The active version has no face in gallery photo {photo!r}.")
        return crop

    @endpoint("PATCH", "/people/{person}", Permission.CURATE, "rename_person", body_name="Renaming")
    def rename(self, person: str, name: str) -> PersonInfo:
        """Change a name, in the gallery and in all results."""
        name = clean_name(name)

        def rename_person(registry: PersonRegistry) -> tuple[int, Person]:
            person_id = registry.find_person_id(person)
            before = registry.people[person_id].model_copy(update={"photos": {}})
            registry.rename_person(person_id, name)
            return person_id, before

        person_id, before = self._people.update_registry(rename_person)
        details = EventDetails(person=before, new_name=name)
        return self._show_change(
            person_id, self._history.record_event(Event(action="rename", people=[person_id]), details)
        )

    @endpoint(
        "POST",
        "/people/{person}/merge",
        Permission.CURATE,
        "merge_people",
        thread_pool="gallery",
        body_name="Merging",
    )
    def merge(self, person: str, into: str) -> PersonInfo:
        """Give `into` all the photos and appearances of `person`."""
        registry = self._people.get_registry()
        source_id, target_id = map(self._people.find_person_id, (person, into))
        if source_id == target_id:
            raise InvalidInputError(f"{person!r} and {into!r} are the same person already.")

        def move_rows(editor: GalleryEditor) -> None:
            for person_id in registry.get_all_ids(source_id):
                editor.move_rows(person_id, target_id)

        # The registry goes first: from then on, erasing `into` covers both, even if publishing fails.
        self._people.update_registry(lambda registry: registry.merge_people(source_id, target_id))
        self._gallery.publish_change("merged two people", move_rows)
        details = EventDetails(
            person=registry.people[source_id],
            person_ids=registry.get_all_ids(source_id),
            passed_external_id=registry.people[target_id].external_id is None,
        )
        event_id = self._history.record_event(Event(action="merge", people=[source_id, target_id]), details)
        return self._show_change(target_id, event_id)

    @endpoint(
        "DELETE",
        "/people/{person}/photos/{photo}",
        Permission.CURATE,
        "remove_gallery_photo",
        thread_pool="gallery",
    )
    def remove_photo(self, person: str, photo: str) -> PersonInfo:
        """Older versions keep the photo until they are pruned."""
        event = Event(action="remove_photo", people=[self._people.find_person_id(person)], count=1)

        def remove_row(editor: GalleryEditor) -> None:
            row = self._find_photo_row(editor, person, photo)
            event.model, event.gallery_photos = (
                editor.version.name,
                [(int(row.person_ids[0]), int(row.photo_ids[0]))],
            )
            editor.remove_rows(*event.gallery_photos[0])

        self._gallery.publish_change("removed a photo", remove_row)
        return self._show_change(event.people[0], self._events.append_event(event))

    @endpoint("POST", "/people/{person}/erase", Permission.ADMIN, "erase_with_receipt", thread_pool="gallery")
    def erase(self, person: str, *, dry_run: bool = False, block_future: bool = False) -> ErasureReceipt:
        """Remove the person permanently, with their unnamed faces, and say what went and what remains.

        `block_future` keeps their embeddings, to drop their faces from later photos.
        """
        return self._get_eraser().erase_person(person, dry_run=dry_run, block_future=block_future)

    @endpoint("DELETE", "/people/{person}", Permission.ADMIN, "erase_person", thread_pool="gallery")
    def delete(self, person: str) -> None:
        """Erase the person, without a receipt."""
        self.erase(person)

    def _show_change(self, person_id: int, event_id: int) -> PersonInfo:
        return self.show(format_person_id(person_id)).model_copy(update={"event_id": event_id})

    def _find_photo_row(self, editor: GalleryEditor, person: str, photo: str) -> GalleryTable:
        registry, person_id = self._people.get_registry(), self._people.find_person_id(person)
        table, sources = _get_merged_rows(editor, registry, person_id), registry.people[person_id].photos
        rows = np.flatnonzero(
            [photo in (f"{id_:016x}", sources.get(id_)) for id_ in table.photo_ids.tolist()]
        )
        if not len(rows):
            raise NotFoundError(f"{person!r} has no gallery photo {photo!r}.")
        if len(np.unique(table.photo_ids[rows])) > 1:
            raise InvalidInputError(f"{person!r} has several photos called {photo!r}; give one by its id.")
        return table[rows[:1]]


def _get_merged_rows(editor: GalleryEditor, registry: PersonRegistry, person_id: int) -> GalleryTable:
    return GalleryTable.concatenate([*map(editor.get_person_rows, registry.get_all_ids(person_id))])


def _describe_person(person_id: int, person: Person, is_usable_by_photo: dict[int, bool]) -> PersonInfo:
    photos = (
        GalleryPhotoInfo(
            id=f"{id_:016x}", source=person.photos.get(id_, REMOVED_PHOTO_SOURCE), usable=is_usable
        )
        for id_, is_usable in is_usable_by_photo.items()
    )
    return PersonInfo(
        id=format_person_id(person_id),
        name=person.name,
        external_id=person.external_id,
        photos=sorted(photos, key=lambda photo: photo.source),
    )
