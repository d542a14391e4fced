"""The SQL state of `sync`: applying its events, and the queries that it compares a tree with."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, and_, func, select, tuple_

from faceline.catalog import tables
from faceline.catalog.database import execute_in, insert_rows
from faceline.catalog.queries import MAX_CHARACTER
from faceline.catalog.sync_types import SourceChanges, SyncedDirectory, SyncedFile
from faceline.catalog.tables import get_photo_key


def apply_source_changes(connection: Connection, changes: SourceChanges) -> set[int]:
    """Return the keys of the photos whose sources or date changed."""
    files, directories, roots = tables.synced_files, tables.synced_directories, tables.sync_roots
    rows = {
        f.path: (f.path, f.directory, f.photo_id and get_photo_key(f.photo_id), f.photo_id, f.stamp)
        for f in changes.updated
    }
    statement = files.delete().returning(files.c.photo_key, files.c.directory)
    removed = execute_in(connection, statement, files.c.path, [*changes.removed, *rows])
    insert_rows(connection, files, [(*row, changes.is_local) for row in rows.values()])

    changed_paths = {path for _, path in removed} | {file.directory for file in changes.updated}
    invalidated = directories.update().values(digest="").returning(directories.c.path)
    existing = {path for (path,) in execute_in(connection, invalidated, directories.c.path, changed_paths)}
    directory_rows = {path: (path, "", 0, False) for path in changed_paths - existing}
    directory_rows |= {d.path: (d.path, d.digest, d.photo_count, d.is_mount) for d in changes.directories}
    execute_in(connection, directories.delete(), directories.c.path, directory_rows)
    insert_rows(connection, directories, list(directory_rows.values()))
    execute_in(connection, directories.delete(), directories.c.path, changes.removed_directories)

    connection.execute(roots.delete().where(roots.c.root == changes.root))
    insert_rows(connection, roots, [(changes.root,)])
    keys = {key for key, _ in removed} | {row[2] for row in rows.values()}
    return {key for key in keys if isinstance(key, int)} | apply_dates(connection, changes.dates)


def apply_dates(connection: Connection, dates: Mapping[str, datetime | None]) -> set[int]:
    table, dates_by_key = tables.photo_dates, {get_photo_key(id_): date for id_, date in dates.items()}
    execute_in(connection, table.delete(), table.c.photo_key, dates_by_key)
    insert_rows(connection, table, [(key, date.isoformat()) for key, date in dates_by_key.items() if date])
    return set(dates_by_key)


def exclude_photos(connection: Connection, photo_ids: Iterable[str]) -> set[int]:
    """Keep the stamps of deleted photos, so that a sync adds such a file again only after it changes."""
    files, directories, dates = tables.synced_files, tables.synced_directories, dict.fromkeys(photo_ids)
    keys = apply_dates(connection, dates)
    statement = files.update().values(photo_key=None, photo_id=None).returning(files.c.directory)
    paths = {path for (path,) in execute_in(connection, statement, files.c.photo_key, keys)}
    execute_in(connection, directories.update().values(digest=""), directories.c.path, paths)
    return keys


def select_directories(connection: Connection, root: str, after: str, limit: int) -> list[SyncedDirectory]:
    table = tables.synced_directories
    statement = (
        select(table).where(_is_below(table.c.path, root), table.c.path > after).order_by(table.c.path)
    )
    return [
        SyncedDirectory(path=path, digest=digest, photo_count=count, is_mount=is_mount)
        for path, digest, count, is_mount in connection.execute(statement.limit(limit))
    ]


def select_files(
    connection: Connection, directories: Sequence[str], after: tuple[str, str], limit: int
) -> list[SyncedFile]:
    """Return the files that follow the directory and path `after`."""
    files, unanalyzed = tables.synced_files, tables.unanalyzed_photos
    order = (files.c.directory, files.c.path)
    statement = (
        select(*order, files.c.photo_id, files.c.stamp, unanalyzed.c.photo_key)
        .outerjoin_from(files, unanalyzed, unanalyzed.c.photo_key == files.c.photo_key)
        .where(files.c.directory.in_(directories), tuple_(*order) > tuple_(*after))
    )
    return [
        SyncedFile(path=path, directory=directory, photo_id=id_, stamp=stamp, needs_analysis=key is not None)
        for directory, path, id_, stamp, key in connection.execute(statement.order_by(*order).limit(limit))
    ]


def find_unanalyzed_directories(connection: Connection) -> set[str]:
    files = tables.synced_files
    is_unanalyzed = files.c.photo_key.in_(select(tables.unanalyzed_photos.c.photo_key))
    return set(connection.scalars(select(files.c.directory).where(is_unanalyzed).distinct()))


def find_analyzed_keys(connection: Connection, photo_keys: Iterable[int], crop_format: str) -> set[int]:
    files, batches = tables.files, tables.batches
    statement = select(files.c.photo_key).join_from(files, batches, batches.c.id == files.c.batch_id)
    statement = statement.where(batches.c.views == crop_format)
    return {key for (key,) in execute_in(connection, statement, files.c.photo_key, photo_keys)}


def count_photo_files(connection: Connection) -> dict[str, int]:
    """Return the number of photo files below each root."""
    table = tables.synced_directories
    total = select(func.sum(table.c.photo_count))
    return {
        root: connection.scalar(total.where(_is_below(table.c.path, root))) or 0
        for root in connection.scalars(select(tables.sync_roots.c.root)).all()
    }


def _is_below(path: Any, root: str) -> Any:
    prefix = root.removesuffix("/") + "/"
    return and_(path >= prefix, path < prefix + MAX_CHARACTER)
