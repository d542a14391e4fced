"""Storing batch results in SQL and the vector segments, and removing them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from sqlalchemy import Connection, select

from faceline.catalog import tables
from faceline.catalog.database import Database, SqlRow, execute_in, insert_rows
from faceline.catalog.derivation import derive_photos, refresh_photos
from faceline.catalog.fetched_batches import FetchedBatch
from faceline.catalog.files import CatalogFile, create_unchecked_stamp, match_batch_files, read_files
from faceline.catalog.tables import get_photo_key
from faceline.schemas import Status


def find_batches(
    connection: Connection, positions: Iterable[tuple[int, int]]
) -> dict[tuple[int, int], SqlRow]:
    """Return the rows of `batches` by job number and batch index."""
    table, indices_by_job = tables.batches, defaultdict(list)
    for job_number, batch_index in positions:
        indices_by_job[job_number].append(batch_index)
    return {
        (number, row.batch_index): row
        for number, indices in indices_by_job.items()
        for row in execute_in(
            connection, select(table).where(table.c.job_number == number), table.c.batch_index, indices
        )
    }


def store_batches(
    database: Database, connection: Connection, fetched: Sequence[tuple[FetchedBatch, SqlRow, str | None]]
) -> None:
    """Insert or replace distinct batches, each given with its row of `jobs` and its `checked_stamp`."""
    table, state, failed = tables.batches, tables.state, Status.FAILED
    next_row = connection.scalar(select(state.c.next_row)) or 0
    new_files: list[CatalogFile] = []
    photo_keys, file_rows, decision_rows = set[int](), [], []
    old_rows = find_batches(connection, [(job.number, batch.batch_index) for batch, job, _ in fetched])
    insert = table.insert().returning(table.c.id)
    for batch, job, checked_stamp in fetched:
        result, space = batch.header, batch.header.feature_space_digest
        old = old_rows.get((job.number, batch.batch_index))
        if old and old.revision > result.revision:
            continue  # Another process has indexed a later revision.
        values = {
            "etag": batch.etag,
            "revision": result.revision,
            "checked_stamp": checked_stamp or create_unchecked_stamp(),
        }
        if old and old.vector_checksum == batch.vector_checksum:
            first_row = old.first_row
        else:
            first_row, next_row = next_row, next_row + len(batch.features)
            values |= {"space": space, "views": result.crop_format, "vector_checksum": batch.vector_checksum}
            values |= {"first_row": first_row, "row_count": len(batch.features)}
            if old:
                _count_release(connection)
            if len(batch.features):
                database.segments.write_rows(space, first_row, batch.features, batch.is_present)
        if old:
            batch_id = old.id
            connection.execute(table.update().where(table.c.id == batch_id), values)
            unchanged_ids, keys = _delete_files(
                connection, batch_id, batch if first_row == old.first_row else None
            )
            photo_keys |= keys
        else:
            unchanged_ids = set()
            values |= {"job_number": job.number, "batch_index": batch.batch_index, "dirty_count": 0}
            batch_id = connection.execute(insert, values).scalar_one()
        person_ids = np.array([*batch.person_ids], np.int32).tobytes()
        decision_rows.append((batch_id, batch.decisions, batch.file_indices, person_ids))
        origin = (
            job.id,
            job.number,
            job.created,
            job.is_source,
            batch.batch_index,
            space,
            result.crop_format,
        )
        for offset, pages, document in batch.files:
            photo_id, file_id = pages[0].photo_id or "", tables.get_file_id(batch_id, pages[0].file_index)
            if file_id in unchanged_ids:
                continue
            row = (
                file_id,
                batch_id,
                get_photo_key(photo_id),
                get_photo_key(pages[0].picture_id or photo_id),
                first_row + offset,
                pages[0].status is failed and all(page.status is failed for page in pages),
                result.model,
            )
            file_rows.append((*row, document))
            new_files.append(CatalogFile(*row, document, *origin, pages))
    photo_keys.update(file.photo_key for file in new_files)
    ordered_keys = sorted(photo_keys)
    other_files = read_files(connection, tables.files.c.photo_key, ordered_keys)
    insert_rows(connection, tables.files, file_rows)
    insert_rows(connection, tables.decisions, decision_rows)
    connection.execute(state.update().values(next_row=next_row))
    derive_photos(connection, ordered_keys, other_files + new_files)


def queue_batches(connection: Connection, keys: Iterable[tuple[str, int]]) -> None:
    """Queue each job id and batch index. A result is indexed only if its ETag has changed."""
    if rows := [{"job_id": job_id, "batch_index": batch_index} for job_id, batch_index in keys]:
        connection.execute(tables.pending_batches.insert(), rows)


def requeue_batches(connection: Connection, batch_ids: Collection[int]) -> None:
    """Queue batches to be indexed again, whether or not their results have changed."""
    table, jobs = tables.batches, tables.jobs
    execute_in(connection, table.update().values(etag=None), table.c.id, batch_ids)
    keys = select(jobs.c.id, table.c.batch_index).join_from(table, jobs, jobs.c.number == table.c.job_number)
    queue_batches(
        connection, ((row[0], row[1]) for row in execute_in(connection, keys, table.c.id, batch_ids))
    )


def delete_job(connection: Connection, job: SqlRow) -> None:
    table = tables.batches
    deleted = connection.execute(
        table.delete().where(table.c.job_number == job.number).returning(table)
    ).all()
    connection.execute(tables.jobs.delete().where(tables.jobs.c.number == job.number))
    if deleted:
        refresh_photos(
            connection, {key for batch in deleted for key in _delete_files(connection, batch.id)[1]}
        )
        _count_release(connection)


def _delete_files(
    connection: Connection, batch_id: int, replacement: FetchedBatch | None = None
) -> tuple[set[int], set[int]]:
    """Keep the files that `replacement` has too. Return their ids, and the photo keys of the others."""
    files, decisions = tables.files, tables.decisions
    connection.execute(decisions.delete().where(decisions.c.batch_id == batch_id))
    documents = (
        {(replacement.header.model, document) for _, _, document in replacement.files}
        if replacement
        else set()
    )
    rows = connection.execute(
        select(files.c.id, files.c.photo_key, files.c.model, files.c.pages).where(match_batch_files(batch_id))
    ).all()
    deleted = {
        id_: photo_key for id_, photo_key, model, document in rows if (model, document) not in documents
    }
    execute_in(connection, files.delete(), files.c.id, deleted)
    return {row[0] for row in rows} - deleted.keys(), set(deleted.values())


def _count_release(connection: Connection) -> None:
    """Each host zeroes the released rows in `synchronize_segments`, once this transaction has committed."""
    connection.execute(tables.state.update().values(release_count=tables.state.c.release_count + 1))
