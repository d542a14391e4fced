"""Making this host's vector segments agree with the `batches` table."""

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.database import Database, translate_errors
from faceline.catalog.fetched_batches import fetch_batch
from faceline.catalog.segments import SEGMENT_ROWS
from faceline.storage.object_store import ObjectStore


def synchronize_segments(database: Database, store: ObjectStore) -> int:
    """Fetch the rows that this host lacks, zero those that no batch owns, and return the row count.

    Rows are missing on a host that does not run the indexer, and after a power cut.
    """
    table, segments = tables.batches, database.segments
    synchronized_rows, synchronized_releases = database.synchronized
    with database.read() as connection:
        row_count, release_count = connection.execute(
            select(tables.state.c.next_row, tables.state.c.release_count)
        ).one()
        has_releases = release_count != synchronized_releases
        statement = (
            select(
                table.c.space,
                table.c.first_row,
                table.c.row_count,
                table.c.batch_index,
                table.c.vector_checksum,
                tables.jobs.c.id,
            )
            .join_from(table, tables.jobs, tables.jobs.c.number == table.c.job_number)
            .where(table.c.row_count > 0, table.c.first_row >= (0 if has_releases else synchronized_rows))
        )
        batches = connection.execute(statement.order_by(table.c.first_row)).all()
    with translate_errors():
        for space, first_row, count, batch_index, checksum, job_id in batches:
            if first_row < synchronized_rows or segments.has_rows(space, first_row, first_row + count):
                continue
            batch = fetch_batch(store, job_id, batch_index)
            if batch and batch.vector_checksum == checksum:  # Otherwise the batch is about to get new rows.
                segments.write_rows(space, first_row, batch.features, batch.is_present)
        for space in segments.list_spaces() if has_releases else ():
            start = 0
            for first_row, count in [*((b[1], b[2]) for b in batches if b[0] == space), (row_count, 0)]:
                segments.zero_rows(space, start, first_row)
                start = first_row + count
    database.synchronized = (row_count, release_count)
    return int(row_count)


def purge_segments(database: Database, store: ObjectStore) -> None:
    """Also remove what a failed transaction left past the last row, and write the zeros to disk."""
    synchronize_segments(database, store)
    with database.write() as connection:
        row_count = connection.scalar(select(tables.state.c.next_row)) or 0
        for space in database.segments.list_spaces():
            end_row = (max(database.segments.list_segments(space), default=0) + 1) * SEGMENT_ROWS
            database.segments.zero_rows(space, row_count, end_row)
    database.segments.flush_files()
