"""Finding the batch results that the catalog lacks, and indexing them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, pairwise
from typing import NamedTuple

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.batches import find_batches, store_batches
from faceline.catalog.blocklist import Blocklist
from faceline.catalog.database import Database, execute_in, split_chunks
from faceline.catalog.fetched_batches import FetchedBatch, fetch_batch
from faceline.catalog.job_rows import FetchedJob, store_job
from faceline.catalog.migration import ResultMigration, lacks_photo_id
from faceline.errors import FacelineError, NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.jobs.payloads import BatchResult
from faceline.jobs.results import ResultRepository
from faceline.jobs.types import JOB_ID_PATTERN, PhotoJob, parse_job
from faceline.pipeline.page_results import collect_faces, stack_features
from faceline.storage import object_keys
from faceline.storage.object_store import ObjectStore
from faceline.storage.s3_connection import map_concurrently

log = logging.getLogger(__name__)
FETCH_THREAD_COUNT = 2
JOB_FETCH_CONCURRENCY = 8
MIN_GROUP_SIZE = 4
MAX_GROUP_SIZE = 400
"""Batches in one transaction. Large transactions write less; small ones delay no label."""
CHUNK_SIZE = 64
"""Batches that are stored while the next ones are fetched."""
BatchKey = tuple[str, int]
StampFunction = Callable[[FetchedBatch], str | None]
"""Returns the `checked_stamp` for a batch, if its names are known to be current."""


class Repair(NamedTuple):
    needs_migration: bool
    needs_erasure: bool


@dataclass
class Ingester:
    """Any process may run it beside the indexer: a batch is never replaced by an earlier revision."""

    _store: ObjectStore
    _results: ResultRepository
    _people: PeopleRepository
    _migration: ResultMigration
    _blocklist: Blocklist

    def scan_store(self, database: Database) -> None:
        """Queue every result that differs from the catalog. Only open and changed jobs are read."""
        jobs, pending = tables.jobs, tables.pending_batches
        with database.read() as connection:
            known = {row.id: row for row in connection.execute(select(jobs))}
        etags = {
            info.key.removeprefix(object_keys.JOBS_PREFIX).removesuffix(".json"): info.etag.strip('"')
            for info in self._store.list_objects(object_keys.JOBS_PREFIX)
        }
        job_ids = [
            job_id
            for job_id in [*etags, *known.keys() - etags.keys()]
            if not (job := known.get(job_id)) or job.is_open or job.etag != etags.get(job_id)
        ]
        fetch_job = partial(self._fetch_job, list_results=True)
        for fetched in filter(None, map_concurrently(fetch_job, job_ids, JOB_FETCH_CONCURRENCY)):
            store_job(database, fetched)
        with database.write() as connection:
            connection.execute(pending.update().where(pending.c.error.is_not(None)).values(error=None))
            connection.execute(tables.state.update().values(is_scanned=True))

    def refresh_job(self, database: Database, job_id: str, *, list_results: bool = False) -> None:
        """Copy a job's document to SQL. Once the job has ended, also queue its changed results."""
        if fetched := self._fetch_job(job_id, list_results=list_results):
            store_job(database, fetched)

    def _fetch_job(self, job_id: str, *, list_results: bool) -> FetchedJob | None:
        if not JOB_ID_PATTERN.fullmatch(job_id):
            return None
        data, etag = self._store.get_with_etag(object_keys.get_job_key(job_id))
        try:
            job = parse_job(data) if data else None
        except FacelineError as error:  # One unreadable job must not stop the others.
            log.warning("job %s is not indexed: %s", job_id, error)
            return None
        is_listed = isinstance(job, PhotoJob) and (list_results or job.ended)
        results = (
            self._store.list_objects(f"{object_keys.get_job_prefix(job_id)}results/") if is_listed else ()
        )
        etags = {int(info.key.rpartition("/")[2]): info.etag.strip('"') for info in results}
        return FetchedJob(job_id, job, etag, etags)

    def ingest_pending(self, database: Database, get_stamp: StampFunction | None = None) -> bool:
        """Index one group of queued batches. Return False if there was none."""
        pending = tables.pending_batches
        with database.read() as connection:
            statement = select(pending).where(pending.c.error.is_(None)).order_by(pending.c.id)
            rows = connection.execute(statement.limit(MAX_GROUP_SIZE)).all()
        if len(rows) < MAX_GROUP_SIZE:
            rows = rows[: max(MIN_GROUP_SIZE, len(rows) // 6)]
        if not rows:
            return False
        errors = self.ingest_batches(database, {(row.job_id, row.batch_index) for row in rows}, get_stamp)
        with database.write() as connection:
            for row in rows:
                if error := errors.get((row.job_id, row.batch_index)):
                    connection.execute(pending.update().where(pending.c.id == row.id).values(error=error))
            done_ids = [row.id for row in rows if (row.job_id, row.batch_index) not in errors]
            execute_in(connection, pending.delete(), pending.c.id, done_ids)
        return True

    def ingest_batches(
        self, database: Database, keys: Collection[BatchKey], get_stamp: StampFunction | None = None
    ) -> dict[BatchKey, str]:
        """Index these batches now, and return the error of each that is unreadable."""
        table, job_ids = tables.jobs, {job_id for job_id, _ in keys}
        with database.read() as connection:
            known_ids = {
                job_id for (job_id,) in execute_in(connection, select(table.c.id), table.c.id, job_ids)
            }
        for job_id in job_ids - known_ids:
            self.refresh_job(database, job_id)
        statement = select(table).where(table.c.has_photos)
        with database.read() as connection:
            numbers = {job.id: job.number for job in execute_in(connection, statement, table.c.id, job_ids)}
            positions = {key: (numbers[key[0]], key[1]) for key in sorted(keys) if key[0] in numbers}
            etags = {key: row.etag for key, row in find_batches(connection, positions.values()).items()}
        errors: dict[BatchKey, str] = {}
        repairs: dict[BatchKey, Repair] = {}

        def store_chunks(chunks: Iterator[list[FetchedBatch]]) -> None:
            if not (first := next(filter(None, chunks), None)):
                return
            with database.write(is_bulk=len(first) > MIN_GROUP_SIZE) as connection:
                jobs = {
                    job.id: job for job in execute_in(connection, statement, table.c.number, numbers.values())
                }
                for chunk in chain([first], chunks):
                    items = [(batch, jobs[batch.job_id]) for batch in chunk if batch.job_id in jobs]
                    stamped = [(batch, job, get_stamp and get_stamp(batch)) for batch, job in items]
                    store_batches(database, connection, stamped)

        chunks = self._fetch_chunks({key: etags.get(position) for key, position in positions.items()}, errors)
        store_chunks(self._defer_repairs(chunk, repairs) for chunk in chunks)
        if repairs:
            self._repair_results(database, repairs, errors)
            store_chunks(self._fetch_chunks({key: None for key in repairs if key not in errors}, errors))
        return errors

    def _fetch_chunks(
        self, etags: dict[BatchKey, str | None], errors: dict[BatchKey, str]
    ) -> Iterator[list[FetchedBatch]]:
        """Yield the results that exist and no longer have these ETags."""

        def fetch_result(key: BatchKey) -> FetchedBatch | None:
            with _record_error(errors, key):
                return fetch_batch(self._store, *key, etags[key])
            return None

        with ThreadPoolExecutor(FETCH_THREAD_COUNT) as pool:
            chunks = (pool.map(fetch_result, keys) for keys in split_chunks(etags, CHUNK_SIZE))
            for chunk, _ in pairwise(chain(chunks, [iter(())])):  # Taking the next chunk starts its fetches.
                yield list(filter(None, chunk))

    def _defer_repairs(
        self, batches: list[FetchedBatch], repairs: dict[BatchKey, Repair]
    ) -> list[FetchedBatch]:
        """Add those to `repairs` that lack photo ids or show an erased person, and return the others."""
        if not batches:
            return []
        erased_ids = self._people.get_tombstones().erased
        self._blocklist.get_entries()
        for batch in batches:
            is_blocked = self._blocklist.find_blocked_faces(batch.header.feature_space_digest, batch.features)
            repair = Repair(
                any(map(lacks_photo_id, batch.pages)),
                batch.mentions_people(erased_ids) or bool(is_blocked.any()),
            )
            if any(repair):
                repairs[batch.key] = repair
        return [batch for batch in batches if batch.key not in repairs]

    def _repair_results(
        self, database: Database, repairs: dict[BatchKey, Repair], errors: dict[BatchKey, str]
    ) -> None:
        erased_ids, indices_by_job = self._people.get_tombstones().erased, defaultdict(list)
        for key, repair in repairs.items():
            if repair.needs_migration:
                with _record_error(errors, key):
                    self._migration.migrate_result(database, *key)
            if repair.needs_erasure:
                indices_by_job[key[0]].append(key[1])

        def erase_faces(_: int, result: BatchResult) -> bool:
            faces = collect_faces(result.pages)
            mask = self._blocklist.find_blocked_faces(result.feature_space_digest, stack_features(faces))
            for face in compress(faces, mask):
                face.erase_face()
            return result.erase_people(erased_ids) or bool(mask.any())

        for job_id, indices in indices_by_job.items():
            with suppress(NotFoundError):  # The job was deleted.
                self._results.update_results(job_id, indices, erase_faces)


@contextmanager
def _record_error(errors: dict[BatchKey, str], key: BatchKey) -> Iterator[None]:
    try:
        yield
    except FacelineError as error:
        errors[key] = f"Batch {key[1]} of job {key[0]} is not indexed: {error}"
