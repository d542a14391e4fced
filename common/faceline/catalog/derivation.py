"""Deriving the tables that queries read from a photo's files, synced paths and labels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from faceline.catalog import tables
from faceline.catalog.database import execute_in, insert_rows, split_chunks
from faceline.catalog.files import (
    CatalogFile,
    PersonIds,
    create_unchecked_stamp,
    label_files,
    read_files,
    save_files,
)
from faceline.catalog.labels import LabeledFace
from faceline.catalog.photo_index import IndexEntry, TermKind, update_index

PHOTOS_PER_CHUNK = 20_000
POSITION_BITS = 26
UNKNOWN_FACE_TERM, JOB_TERM = TermKind.UNKNOWN_FACE.value, TermKind.JOB.value


def get_date_sort_key(taken_at: datetime) -> int:
    """Sort keys ascend: dated photos are negative, newest first; undated ones are positive."""
    hours = (taken_at.toordinal() - 1) * 24 + taken_at.hour
    return -1 - (hours * 60 + taken_at.minute) * 60 - taken_at.second


def get_sort_key(files: list[CatalogFile], taken_at: datetime | None) -> int:
    if taken_at:
        return get_date_sort_key(taken_at)
    return min(
        (file.job_created // 1_000_000 << POSITION_BITS) + (file.batch_index << 7) + file.pages[0].file_index
        for file in files
    )


def list_sources(files: Iterable[CatalogFile], synced_paths: Iterable[str]) -> list[str]:
    return sorted({*synced_paths, *[file.pages[0].source for file in files if file.is_source]})


def read_synced_paths(connection: Connection, photo_keys: Iterable[int]) -> dict[int, list[str]]:
    table, paths = tables.synced_files, defaultdict(list)
    for key, path in execute_in(
        connection, select(table.c.photo_key, table.c.path), table.c.photo_key, photo_keys
    ):
        paths[key].append(path)
    return paths


def read_sidecar_dates(connection: Connection, photo_keys: Iterable[int]) -> dict[int, datetime]:
    table = tables.photo_dates
    if not connection.scalar(select(table.c.taken_at).limit(1)):
        return {}
    rows = execute_in(connection, select(table), table.c.photo_key, photo_keys)
    return {key: datetime.fromisoformat(text) for key, text in rows}


def mark_dirty(connection: Connection, batch_ids: Iterable[int], **values: str) -> None:
    table = tables.batches
    execute_in(
        connection,
        table.update().values(dirty_count=table.c.dirty_count + 1, **values),
        table.c.id,
        batch_ids,
    )


def refresh_pictures(connection: Connection, picture_keys: Iterable[int]) -> None:
    table = tables.files
    rows = execute_in(connection, select(table.c.photo_key), table.c.picture_key, picture_keys)
    refresh_photos(connection, {key for (key,) in rows})


def refresh_photos(connection: Connection, photo_keys: Iterable[int]) -> None:
    for keys in split_chunks(photo_keys, PHOTOS_PER_CHUNK):
        derive_photos(connection, keys, read_files(connection, tables.files.c.photo_key, keys))


def derive_photos(connection: Connection, photo_keys: Sequence[int], files: list[CatalogFile]) -> None:
    """Replace the derived rows of `photo_keys`. `files` are all the files of those photos."""
    person_ids = PersonIds.read(connection)
    if relabeled := label_files(connection, files, person_ids):
        save_files(connection, relabeled)
        mark_dirty(connection, {file.batch_id for file in relabeled}, checked_stamp=create_unchecked_stamp())
    files_by_key = defaultdict(list)
    for file in files:
        files_by_key[file.photo_key].append(file)
    synced_paths = read_synced_paths(connection, photo_keys)
    dates, unanalyzed = read_sidecar_dates(connection, photo_keys), tables.unanalyzed_photos
    if connection.scalar(select(unanalyzed).limit(1)) is not None:
        execute_in(connection, unanalyzed.delete(), unanalyzed.c.photo_key, photo_keys)
    insert_rows(connection, unanalyzed, [(key,) for key in synced_paths if key not in files_by_key])
    slots, cluster_ids = _delete_photos(connection, photo_keys)
    next_slot = connection.scalar(select(tables.state.c.next_slot)) or 0
    entries: dict[int, IndexEntry | None] = {}
    photo_rows: list[tuple[int, int, int]] = []
    face_rows: list[tuple[Any, ...]] = []
    for key, photo_files in files_by_key.items():
        if sources := list_sources(photo_files, synced_paths.get(key, ())):
            if (slot := slots.pop(key, None)) is None:
                slot, next_slot = next_slot, next_slot + 1
            shown = max(photo_files, key=lambda f: f.precedence) if len(photo_files) > 1 else photo_files[0]
            terms = [JOB_TERM + file.job_number for file in photo_files]
            _add_faces(shown, face_rows, terms, person_ids, cluster_ids)
            sort_key = get_sort_key(photo_files, dates.get(key) or shown.pages[0].taken_at)
            entries[slot] = IndexEntry(sort_key, key, terms, sources)
            photo_rows.append((key, shown.id, slot))
    insert_rows(connection, tables.photos, sorted(photo_rows))
    insert_rows(connection, tables.faces, face_rows)
    update_index(connection, entries | dict.fromkeys(slots.values()))  # Only unlisted photos remain.
    connection.execute(tables.state.update().values(next_slot=next_slot))
    insert_rows(connection, tables.stale_previews, [(key,) for key in slots])
    count_cluster_faces(connection, set(cluster_ids.values()))  # Only faces that left a cluster remain.


def count_cluster_faces(connection: Connection, cluster_ids: Iterable[int]) -> None:
    clusters, column = tables.clusters, tables.faces.c.cluster_id
    for chunk in split_chunks(cluster_ids):
        connection.execute(clusters.delete().where(clusters.c.id.in_(chunk)))
        counts = (
            select(column, func.count()).where(column.in_(chunk)).group_by(column).having(func.count() > 1)
        )
        connection.execute(clusters.insert().from_select(["id", "face_count"], counts))


def _delete_photos(connection: Connection, keys: Sequence[int]) -> tuple[dict[int, int], dict[int, int]]:
    """Return the slot of each photo that was listed, and the cluster id of each of their clustered faces."""
    photos, faces = tables.photos, tables.faces
    deleted = execute_in(connection, photos.delete().returning(photos), photos.c.photo_key, keys)
    statement = faces.delete().returning(faces.c.row, faces.c.cluster_id)
    deleted_faces = execute_in(connection, statement, faces.c.file_id, [row[1] for row in deleted])
    cluster_ids = {row: id_ for row, id_ in deleted_faces if id_ not in (None, tables.UNCLUSTERED)}
    return {key: slot for key, _, slot in deleted}, cluster_ids


def _add_faces(
    shown: CatalogFile,
    rows: list[tuple[Any, ...]],
    terms: list[int],
    person_ids: PersonIds,
    cluster_ids: dict[int, int],
) -> None:
    """Append the file's rows of `faces` to `rows`, and their index terms to `terms`."""
    for labeled in shown.faces:
        index, page, face, state, is_drawn = labeled
        row = -(shown.id << tables.FILE_INDEX_BITS | index) if is_drawn else shown.first_row + index
        certainty = face.matches[0].score if face.matches else 0
        suggested_id = cluster_id = None
        if person_id := person_ids.find_current_id(face.person_id):
            terms.append(person_id)
            if state and state.origin:
                scores = (m.score for m in face.matches if person_ids.resolve_id(m.person_id) == person_id)
                certainty = next(scores, 0) + (state.origin == "user")
        elif face.is_unknown:
            terms.append(UNKNOWN_FACE_TERM)
            cluster_id = cluster_ids.pop(row, tables.UNCLUSTERED)
            if suggested_id := _find_suggestion(labeled, person_ids):
                terms.append(TermKind.SUGGESTION + suggested_id)
        elif not face.is_identifiable:
            continue
        rows.append((row, shown.id, index, page.page_number, person_id, suggested_id, certainty, cluster_id))


def _find_suggestion(labeled: LabeledFace, person_ids: PersonIds) -> int | None:
    face, state = labeled.face, labeled.state
    if state and state.suggested_id and not state.origin and state.suggested_id not in state.rejected_ids:
        return state.suggested_id
    return person_ids.find_current_id(face.matches[0].person_id) if face.near_miss else None
