"""`client.events`: the log of changes, and undo."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, select

from faceline.access import Permission, acting_key
from faceline.catalog import tables
from faceline.catalog.database import SqlRow
from faceline.catalog.events import Event, EventLog
from faceline.catalog.replay import find_undone_event_id
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import MAX_PAGE_SIZE, EventInfo, Limit
from faceline.endpoints import endpoint, iterate_pages
from faceline.errors import ConflictError, NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.schemas import Page
from faceline.services.gallery_history import GalleryHistory
from faceline.services.photo_records import PhotoRecordBuilder, parse_cursor

LABEL_ACTIONS = ("label", "import")
GALLERY_ACTIONS = ("enroll", "rename", "merge", "remove_photo")
MAX_SUMMARY_NAMES = 3
LABEL_SUMMARIES = {
    "name": "named {faces} {people}",
    "reject": "marked {faces} as not {people}",
    "ignore": "ignored {faces}",
    "unknown": "marked {faces} as nobody in the gallery",
    "clear": "cleared the labels of {faces}",
    "suggest": "suggested names for {faces}",
}
SUMMARIES = {
    "import": "imported names for {faces}",
    "enroll": "enrolled {photos} of {people}",
    "rename": "renamed a person who is now called {people}",
    "merge": "merged another person into {people}",
    "remove_photo": "removed {photos} from the gallery of {people}",
    "activate": "activated model version {model}",
    "erase": "erased a person",
    "delete": "deleted {photos}",
    "sync": "synced {files}",
    "undo": "undid event {undoes}",
    "search": "searched by face and found {faces}",
    "export": "exported {photos}",
    "export_job": "exported the records of job {subject}",
    "delete_job": "deleted job {subject}",
    "train": "started training job {subject}",
    "prune": "pruned model versions",
    "create_key": "created key {subject}",
    "revoke_key": "revoked key {subject}",
    "delete_collection": "deleted a collection",
    "configure": "changed the false match rate",
}


@dataclass
class EventService:
    _catalog: CatalogRepository
    _events: EventLog
    _people: PeopleRepository
    _history: GalleryHistory

    @endpoint("GET", "/events", Permission.READ, "list_events")
    def page(self, *, after: str | None = None, limit: Limit = 100) -> Page[EventInfo]:
        """The changes, searches, exports and erasures, newest first."""
        table, database = tables.events, self._catalog.open_database()
        last_id = self._catalog.apply_events(database)
        (end_id,) = parse_cursor(after, 1) or (last_id + 1,)
        builder = PhotoRecordBuilder(self._people)
        with database.read() as connection:
            rows = connection.execute(
                select(table).where(table.c.id < end_id).order_by(table.c.id.desc()).limit(limit)
            )
            items = [_describe_event(connection, row, builder) for row in rows.all()]
        return Page(items=items, next=str(items[-1].id) if items and items[-1].id > 1 else None)

    def list(self) -> Iterator[EventInfo]:
        """Iterate over all events, newest first."""
        return iterate_pages(partial(self.page, limit=MAX_PAGE_SIZE))

    @endpoint("POST", "/events/{event}/undo", Permission.CURATE, "undo_event", thread_pool="gallery")
    def undo(self, event_id: int) -> EventInfo:
        """Revert a label, import, enrollment, rename, merge or gallery removal, and return the new event."""
        builder, database = PhotoRecordBuilder(self._people), self._catalog.open_database()

        def validate(connection: Connection) -> None:
            info = _describe_event(connection, _get_event_row(connection, event_id), builder)
            if not info.undoable:
                cause = "was undone already" if info.undone else f"({info.summary}) cannot be undone"
                raise ConflictError(f"Event {event_id} {cause}.")

        self._catalog.apply_events(database)
        with database.read() as connection:
            validate(connection)
            original = Event.from_json(_get_event_row(connection, event_id).document)
        if original.action in GALLERY_ACTIONS:
            self._history.revert_event(self._events.find_event(event_id) or original)
        event = Event(
            action="undo",
            undoes=event_id,
            people=original.people,
            photos=original.photos,
            count=original.count,
        )
        self._catalog.append_event(event, validate)
        return self.page(after=str(event.id + 1), limit=1).items[0]


def _get_event_row(connection: Connection, event_id: int) -> SqlRow:
    statement = select(tables.events).where(tables.events.c.id == event_id)
    if not (event_id.bit_length() < 63 and (row := connection.execute(statement).first())):
        raise NotFoundError(f"There is no event {event_id}; `faceline events list` shows those there are.")
    return row


def _describe_event(connection: Connection, row: SqlRow, builder: PhotoRecordBuilder) -> EventInfo:
    event = Event.from_json(row.document)
    people = builder.list_people(event.people)
    is_erased = bool(event.people) and not people
    is_undoable = event.action in LABEL_ACTIONS + GALLERY_ACTIONS
    if event.undoes:  # Undoing it restores labels, if that is what it undid and no later undo has.
        root = _get_event_row(connection, find_undone_event_id(connection, event.id))
        is_latest = not connection.scalar(
            select(tables.events.c.id).where(
                tables.events.c.undoes.in_([event.undoes, event.id]), tables.events.c.id > event.id
            )
        )
        is_undoable = (
            is_latest and root.id == event.undoes and Event.from_json(root.document).action in LABEL_ACTIONS
        )
    names = (
        ", ".join(person.name for person in people)
        if len(people) <= MAX_SUMMARY_NAMES
        else f"{len(people):,} people"
    )
    is_subject_hidden = event.action == "delete_collection" and acting_key.get().collection is not None
    return EventInfo(
        summary=_format_summary(event, "an erased person" if is_erased else names),
        people=people,
        undoable=is_undoable and not row.is_undone and not is_erased,
        undone=row.is_undone,
        subject=None if is_subject_hidden else event.subject,
        **event.model_dump(include={"id", "time", "key", "action", "photos", "count", "undoes"}),
    )


def _format_summary(event: Event, names: str) -> str:
    def fill_template(template: str, count: int) -> str:
        nouns = {f"{noun}s": f"{count:,} {noun}{'s' * (count != 1)}" for noun in ("face", "photo", "file")}
        return template.format(
            people=names, model=event.model, undoes=event.undoes, subject=event.subject, **nouns
        )

    if event.action == "label":
        text = ", and ".join(
            fill_template(LABEL_SUMMARIES[action], n) for action, n in event.label_counts.items()
        )
    else:
        text = fill_template(SUMMARIES[event.action], event.count)
    return text[:1].upper() + text[1:]
