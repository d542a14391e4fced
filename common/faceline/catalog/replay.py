"""Applying events, merges and erasures to SQL."""

import json

import numpy as np
from sqlalchemy import Connection, or_, select

from faceline.catalog import tables
from faceline.catalog.batches import requeue_batches
from faceline.catalog.database import execute_in, insert_rows, split_chunks
from faceline.catalog.derivation import refresh_photos, refresh_pictures
from faceline.catalog.events import Event
from faceline.catalog.files import PersonIds
from faceline.catalog.synced_files import apply_dates, apply_source_changes, exclude_photos
from faceline.catalog.tables import get_photo_key

SUMMARY_PHOTO_COUNT = 20
IDS_PER_PATTERN_SCAN = 100


def apply_events(connection: Connection, events: list[Event]) -> None:
    """Apply those of the consecutive `events` that are new."""
    last_id = connection.scalar(select(tables.state.c.last_event)) or 0
    erased_ids = PersonIds.read(connection).erased
    picture_keys, photo_keys, state = set[int](), set[int](), {}
    for event in events:
        if event.id <= last_id:
            continue
        state["last_event"] = event.id
        keys = _insert_labels(connection, event, erased_ids)
        if event.undoes:
            keys |= _toggle_undone(connection, event.undoes)
        if keys:
            state["last_label_event"] = event.id
        picture_keys |= keys
        if event.sources:
            photo_keys |= apply_source_changes(connection, event.sources)
        if event.dates:
            photo_keys |= apply_dates(connection, event.dates)
        if event.action == "delete":
            photo_keys |= exclude_photos(connection, event.photos)
        summary = _summarize_event(event, erased_ids)
        insert_rows(connection, tables.events, [(event.id, event.undoes, False, summary)])
    if state:
        connection.execute(tables.state.update().values(state))
        refresh_pictures(connection, picture_keys)
        refresh_photos(connection, photo_keys)


def apply_person_ids(connection: Connection, current: PersonIds) -> None:
    """Bring the merges and erasures in SQL up to `current`."""
    applied, labels = PersonIds.read(connection), tables.labels
    changed_ids = {id_ for pair in applied.merged.items() ^ current.merged.items() for id_ in pair}
    erased_ids = current.erased - applied.erased
    changed_ids |= erased_ids | {applied.resolve_id(person_id) for person_id in erased_ids}
    values = {"merged_ids": json.dumps(current.merged), "erased_ids": json.dumps(sorted(current.erased))}
    connection.execute(tables.state.update().values(values))

    pictures = execute_in(connection, select(labels.c.picture_key), labels.c.person_id, changed_ids)
    if erased_ids:
        _erase_labels(connection, erased_ids)
        requeue_batches(connection, _find_mentioning_batches(connection, erased_ids))
    faces, files = tables.faces, tables.files
    statement = select(files.c.photo_key).join_from(faces, files, files.c.id == faces.c.file_id)
    photos = execute_in(connection, statement, faces.c.suggested_id, changed_ids)
    photos += execute_in(connection, statement, faces.c.person_id, changed_ids)
    refresh_photos(connection, {key for (key,) in photos})
    refresh_pictures(connection, {key for (key,) in pictures})


def find_undone_event_id(connection: Connection, event_id: int) -> int:
    """Follow a chain of undo events to the event that it started from."""
    while undoes := connection.scalar(select(tables.events.c.undoes).where(tables.events.c.id == event_id)):
        event_id = undoes
    return event_id


def _find_mentioning_batches(connection: Connection, person_ids: frozenset[int]) -> set[int]:
    """Indexing these again removes the people from their results."""
    files, ids = tables.files, list(person_ids)
    rows = connection.execute(select(tables.decisions.c.batch_id, tables.decisions.c.person_ids))
    batch_ids = {id_ for id_, data in rows if np.isin(np.frombuffer(data, np.int32), ids).any()}
    for chunk in split_chunks(ids, IDS_PER_PATTERN_SCAN):  # A file that was renamed only in SQL.
        is_mentioned = or_(*(files.c.pages.like(f"%[{person_id},%") for person_id in chunk))
        batch_ids.update(connection.scalars(select(files.c.batch_id).where(is_mentioned).distinct()))
    return batch_ids


def _summarize_event(event: Event, erased_ids: frozenset[int]) -> str:
    is_erased = not erased_ids.isdisjoint(event.people)
    photos = [] if is_erased else event.photos[:SUMMARY_PHOTO_COUNT]
    update: dict[str, object] = {
        "labels": [],
        "sources": None,
        "dates": {},
        "gallery_photos": [],
        "photos": photos,
    }
    return event.model_copy(update=update).to_json().decode()


def _insert_labels(connection: Connection, event: Event, erased_ids: frozenset[int]) -> set[int]:
    rows = []
    for position, label in enumerate(event.labels):
        values = (label.action, label.origin, label.person_id, label.gallery_photo)
        if label.person_id in erased_ids:
            if (label.action, label.origin) != ("name", "user"):
                continue
            values = ("clear", "user", None, None)
        rows.append(
            (event.id, position, get_photo_key(label.picture_id), label.page, *label.region, *values, False)
        )
    insert_rows(connection, tables.labels, rows)
    return {row[2] for row in rows}


def _erase_labels(connection: Connection, erased_ids: frozenset[int]) -> None:
    """A user's name becomes an anonymous `clear`, so that the name that it replaced does not return."""
    labels, events = tables.labels, tables.events
    names = labels.update().where(labels.c.action == "name", labels.c.origin == "user")
    cleared = names.values(action="clear", person_id=None, gallery_photo=None)
    execute_in(connection, cleared, labels.c.person_id, erased_ids)
    execute_in(connection, labels.delete(), labels.c.person_id, erased_ids)
    for event_id, document in connection.execute(select(events.c.id, events.c.document)).all():
        if (summary := _summarize_event(Event.from_json(document), erased_ids)) != document:
            connection.execute(events.update().where(events.c.id == event_id).values(document=summary))


def _toggle_undone(connection: Connection, event_id: int) -> set[int]:
    """Undo an event, and so redo the one that it undid. Return the pictures whose labels changed."""
    events, labels = tables.events, tables.labels
    toggle = (
        events.update().values(is_undone=~events.c.is_undone).returning(events.c.undoes, events.c.is_undone)
    )
    undoes, is_undone = connection.execute(toggle.where(events.c.id == event_id)).one()
    if undoes:
        return _toggle_undone(connection, undoes)
    update = labels.update().where(labels.c.event_id == event_id).values(is_undone=is_undone)
    return set(connection.scalars(update.returning(labels.c.picture_key)))
