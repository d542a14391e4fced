"""The event log: every change by a user, in order, with ids and no names."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from faceline.access import get_key_id
from faceline.catalog.schemas import EventAction
from faceline.catalog.sync_types import SourceChanges
from faceline.coordination.indexer_hints import IndexerHints
from faceline.storage.documents import Document, StoredModel
from faceline.storage.object_store import ObjectStore

EVENTS_PREFIX = "events/"
MAX_READ_WINDOW = 32
LabelAction = Literal["name", "reject", "ignore", "unknown", "clear", "suggest"]
LabelOrigin = Literal["user", "imported", "inferred"]
Region = tuple[float, float, float, float]
"""Left, top, right and bottom, from 0 to 1, on the page as it is stored: before its EXIF orientation."""


class Label(StoredModel):
    action: LabelAction
    """`unknown` says that the face is nobody in the gallery. `suggest` only offers a name for review."""
    picture_id: str
    page: int
    region: Region
    person_id: int | None = None
    origin: LabelOrigin = "user"
    gallery_photo: int | None = None
    """The id of the gallery photo that this label adds for as long as it stands."""


class Event(Document):
    id: int = 0
    """Set when the event is appended. Ids count from 1 without gaps."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    key: str = Field(default_factory=get_key_id)
    action: EventAction
    people: list[int] = []
    photos: list[str] = []
    count: int = 0
    labels: list[Label] = []
    label_counts: dict[LabelAction, int] = {}
    sources: SourceChanges | None = None
    dates: dict[str, datetime] = {}
    """Capture times from the sidecars of a job's files, by photo id."""
    gallery_photos: list[tuple[int, int]] = []
    """The person id and photo id of each gallery photo that was added, removed or moved."""
    model: str | None = None
    """The version that was activated, or that still has the removed gallery photos."""
    details_key: str | None = None
    """The object with the names that an undo restores. It is erased with the person."""
    undoes: int | None = None
    subject: str | None = None
    """The id of the job or key, or the name of the collection, that was acted on."""


def get_event_key(event_id: int) -> str:
    return f"{EVENTS_PREFIX}{event_id:012}.json"


def get_details_prefix(person_id: int) -> str:
    return f"{EVENTS_PREFIX}details/{person_id}/"


class EventLog:
    def __init__(self, store: ObjectStore, hints: IndexerHints) -> None:
        self._store, self._hints = store, hints
        self._known_id = 0

    def find_event(self, event_id: int) -> Event | None:
        return Event.from_store(self._store, get_event_key(event_id))

    def append_event(self, event: Event) -> int:
        """Store `event` at the end of the log, and return its id."""
        while not self.append_after(event, self.find_last_id()):
            pass
        self._hints.publish_hint()
        return event.id

    def append_after(self, event: Event, last_id: int) -> bool:
        """Store `event` only if `last_id` is still the last event's id."""
        event.id = last_id + 1
        if not self._store.create_object(get_event_key(event.id), event.to_json()):
            return False
        self._known_id = event.id
        return True

    def find_last_id(self) -> int:
        """An exponential search from the last known id."""
        last_id, step = self._known_id, 1
        if last_id and not self._store.stat_object(get_event_key(last_id)):
            last_id = 0  # The collection was deleted and created again.
        while self._store.stat_object(get_event_key(last_id + step)):
            last_id, step = last_id + step, step * 2
        while step := step // 2:
            if self._store.stat_object(get_event_key(last_id + step)):
                last_id += step
        self._known_id = last_id
        return last_id

    def read_events(self, last_id: int) -> Iterator[list[Event]]:
        """Yield the events after `last_id`, in growing groups."""
        window = 1
        while True:
            keys = [get_event_key(last_id + offset + 1) for offset in range(window)]
            objects = [*self._store.get_objects(keys), None]
            events = [Event.from_json(data or b"") for data in objects[: objects.index(None)]]
            if events:
                yield events
            if len(events) < window:
                return
            last_id, window = last_id + window, min(window * 2, MAX_READ_WINDOW)
