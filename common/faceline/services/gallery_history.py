"""Recording renames, merges and gallery changes as events, and reverting them."""

import secrets
from dataclasses import dataclass, replace

import numpy as np

from faceline.catalog.events import Event, EventLog, get_details_prefix
from faceline.errors import ConflictError, NotFoundError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.feature_space import recompute_features
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import Person, PersonRegistry
from faceline.gallery.repository import GalleryRepository
from faceline.services.erasure import ErasureService
from faceline.storage.documents import Document
from faceline.storage.object_store import ObjectStore


class EventDetails(Document):
    """What a rename or a merge replaced. It holds names, so it is stored apart from its event."""

    person: Person
    person_ids: set[int] = set()
    """Of a merge: the ids that `person` had."""
    new_name: str | None = None
    """Of a rename."""
    passed_external_id: bool = False
    """The merge gave its target the external id of `person`."""


@dataclass
class GalleryHistory:
    _store: ObjectStore
    _events: EventLog
    _gallery: GalleryRepository
    _people: PeopleRepository
    _erasure: ErasureService

    def record_event(self, event: Event, details: EventDetails) -> int:
        """`details` are about the first of `event.people`."""
        event.details_key = get_details_prefix(event.people[0]) + secrets.token_hex(8)
        self._store.put_object(event.details_key, details.to_json())
        if event.people[0] in self._people.get_tombstones().erased:  # Possibly before that write.
            self._store.delete_objects([event.details_key])
        return self._events.append_event(event)

    def revert_event(self, event: Event) -> None:
        """Each reversal can be repeated, in case its undo event was not stored."""
        with self._erasure.reapply_concurrent_erasures():
            if event.action == "enroll":
                self._remove_photos(event)
            elif event.action == "remove_photo":
                self._restore_photos(event)
            elif not (details := EventDetails.from_store(self._store, event.details_key or "")):
                raise ConflictError(f"Event {event.id} concerns a person who was erased.")
            elif event.action == "rename":
                self._people.update_registry(lambda registry: _restore_name(registry, event, details))
            else:
                self._split_people(event, details)

    def _remove_photos(self, event: Event) -> None:
        registry = self._people.get_registry()
        photo_ids: dict[int, list[int]] = {}
        for person_id, photo_id in event.gallery_photos:
            photo_ids.setdefault(person_id, []).append(photo_id)

        def remove_rows(editor: GalleryEditor) -> None:
            for person_id, own_ids in photo_ids.items():
                for id_ in {person_id, registry.resolve_id(person_id)}:
                    rows = editor.remove_rows(id_)
                    editor.add_rows(rows[~np.isin(rows.photo_ids, own_ids)])

        self._gallery.publish_change("undid an enrollment", remove_rows)

    def _restore_photos(self, event: Event) -> None:
        ((person_id, photo_id),) = event.gallery_photos
        try:
            earlier = self._gallery.open_editor(event.model)
        except NotFoundError:
            raise ConflictError(
                f"Version {event.model}, which had the photo, was pruned; enroll it again."
            ) from None
        rows = earlier.get_person_rows(person_id)
        rows = rows[rows.photo_ids == photo_id]
        rows = replace(
            rows, person_ids=np.full_like(rows.person_ids, self._people.get_registry().resolve_id(person_id))
        )

        def add_rows(editor: GalleryEditor) -> None:
            version, added = editor.version, rows
            if version.crop_format != earlier.version.crop_format:
                raise ConflictError("The recipe has changed since the photo was removed; enroll it again.")
            if version.feature_space_digest != earlier.version.feature_space_digest:
                added = recompute_features(self._store, rows, editor.recipe, version.crop_format)
            editor.add_rows(added)

        self._gallery.publish_change("restored a photo", add_rows)

    def _split_people(self, event: Event, details: EventDetails) -> None:
        source_id, target_id = event.people

        def restore_person(registry: PersonRegistry) -> None:
            if source_id in registry.people:
                return
            if registry.resolve_id(source_id) != target_id:
                raise ConflictError(
                    f"The person of event {event.id} was merged again; undo that merge first."
                )
            _require_free_name(registry, details.person, ignored_id=None)
            target = registry.people[target_id]
            registry.update_person(
                target_id,
                former_names=target.former_names - {details.person.name, *details.person.former_names},
                external_id=None if details.passed_external_id else target.external_id,
            )
            photos = {id_: target.photos[id_] for id_ in moved.photo_ids.tolist() if id_ in target.photos}
            registry.people[source_id] = details.person.model_copy(
                update={"photos": {**photos, **details.person.photos}}
            )
            registry.merged |= dict.fromkeys(details.person_ids, source_id)
            del registry.merged[source_id]

        def move_rows(editor: GalleryEditor) -> None:
            rows = editor.get_person_rows(target_id)
            if (is_moved := np.isin(rows.storage_person_ids, [*details.person_ids])).any():
                editor.remove_rows(target_id)
                editor.add_rows(replace(rows, person_ids=np.where(is_moved, source_id, target_id)))

        moved = self._gallery.open_editor().get_person_rows(target_id)
        moved = moved[np.isin(moved.storage_person_ids, [*details.person_ids])]
        self._people.update_registry(restore_person)
        self._gallery.publish_change("undid a merge", move_rows)


def _restore_name(registry: PersonRegistry, event: Event, details: EventDetails) -> None:
    person = registry.people.get(event.people[0])
    if not person or person.name not in (details.new_name, details.person.name):
        raise ConflictError(f"The person of event {event.id} was renamed or merged since; undo that first.")
    _require_free_name(registry, details.person, ignored_id=event.people[0])
    registry.update_person(
        event.people[0], name=details.person.name, former_names=details.person.former_names
    )


def _require_free_name(registry: PersonRegistry, person: Person, ignored_id: int | None) -> None:
    others = (other for id_, other in registry.people.items() if id_ != ignored_id)
    if person.external_id is None and any(other.name == person.name for other in others):
        raise ConflictError(f"Someone else is now called {person.name!r}; rename that person first.")
