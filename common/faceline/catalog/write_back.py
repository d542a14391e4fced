"""Rewriting batch results, so that job records show the catalog's labels and names."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from sqlalchemy import bindparam, func, select

from faceline.catalog import tables
from faceline.catalog.batches import requeue_batches
from faceline.catalog.database import Database, SqlRow, execute_in
from faceline.catalog.fetched_batches import HEADER_DECODER, LIST_DECODER, PAGE_DECODER
from faceline.catalog.files import match_batch_files
from faceline.catalog.naming import GalleryStamp, identify_with_model, select_batches
from faceline.errors import FacelineError, NotFoundError
from faceline.gallery.repository import GalleryRepository
from faceline.jobs.counts import BatchCounts
from faceline.jobs.payloads import BatchResult
from faceline.jobs.results import ResultRepository
from faceline.pipeline.page_results import collect_faces
from faceline.storage import array_codec
from faceline.storage.object_keys import get_result_key
from faceline.storage.object_store import ObjectStore

BATCHES_PER_WRITE = 128
BATCHES_PER_CONVERSION = 8
WRITE_THREAD_COUNT = 4


@dataclass
class ResultWriter:
    _store: ObjectStore
    _results: ResultRepository
    _gallery: GalleryRepository

    def write_batches(self, database: Database, batch_ids: list[int] | None = None) -> bool:
        """Copy the files of one group of dirty batches from SQL to their results. False if none is dirty."""
        table = tables.batches
        statement = select_batches().where(table.c.dirty_count > 0)
        with database.read() as connection:
            if batch_ids is None:
                batches = list(connection.execute(statement.order_by(table.c.id).limit(BATCHES_PER_WRITE)))
            else:
                batches = execute_in(connection, statement, table.c.id, batch_ids)
        if not batches:
            return False
        with ThreadPoolExecutor(WRITE_THREAD_COUNT) as pool:
            all_counts = list(pool.map(partial(self._write_batch, database), batches))
        counts_by_job: dict[str, dict[int, BatchCounts]] = defaultdict(dict)
        for batch, counts in zip(batches, all_counts, strict=True):
            if counts:
                counts_by_job[batch.job_id][batch.batch_index] = counts
        for job_id, job_counts in counts_by_job.items():
            with suppress(NotFoundError):  # The job was deleted.
                self._results.publish_counts(job_id, job_counts)
        with database.write() as connection:
            # If a result had changed, indexing it again finds what it lacks, and makes it dirty again.
            is_seen = (table.c.id == bindparam("batch")) & (table.c.dirty_count == bindparam("seen"))
            values = [{"batch": batch.id, "seen": batch.dirty_count} for batch in batches]
            connection.execute(table.update().where(is_seen).values(dirty_count=0), values)
            requeue_batches(connection, [batch.id for batch in batches])
        return True

    def convert_batches(self, database: Database, stamp: GalleryStamp) -> bool:
        """Move a few batches into the active feature space, by their crops. False if none is left.

        The order is random, so that an unreadable result delays no other forever.
        """
        table = tables.batches
        with database.read() as connection:
            statement = select_batches().where(table.c.needs_conversion).order_by(func.random())
            batches = connection.execute(statement.limit(BATCHES_PER_CONVERSION)).all()
        if not batches:
            return False
        model = self._gallery.models.get_current_model(stamp.version_name)
        version = model.version

        def convert_result(batch: SqlRow, _: int, result: BatchResult) -> bool:
            if (
                result.crop_format != version.crop_format
                or result.feature_space_digest == version.feature_space_digest
            ):
                return False
            model.recompute_features(collect_faces(result.pages), result.feature_space_digest)
            result.model, result.feature_space_digest = version.name, version.feature_space_digest
            identify_with_model(model, result.pages, stamp.get_job_fpir(batch.fpir), batch.unique_names)
            return True

        for batch in batches:
            with suppress(NotFoundError):  # The job was deleted.
                self._results.update_results(
                    batch.job_id, [batch.batch_index], partial(convert_result, batch)
                )
        with database.write() as connection:
            batch_ids = [batch.id for batch in batches]
            execute_in(connection, table.update().values(needs_conversion=False), table.c.id, batch_ids)
            requeue_batches(connection, batch_ids)
        return True

    def _write_batch(self, database: Database, batch: SqlRow) -> BatchCounts | None:
        """Replace the pages' JSON and keep the arrays. Only the result that was indexed is replaced."""
        files, table = tables.files, tables.batches
        with database.read() as connection:
            etag = connection.scalar(select(table.c.etag).where(table.c.id == batch.id))
            rows = connection.execute(
                select(files.c.id, files.c.pages).where(match_batch_files(batch.id))
            ).all()
        key = get_result_key(batch.job_id, batch.batch_index)
        data, stored_etag = self._store.get_with_etag(key)
        if not data:
            return None
        if (stored_etag or "").strip('"') != etag:  # Possibly by a write that crashed before its counts.
            with suppress(FacelineError):  # Indexing reports a damaged result.
                return BatchResult.deserialize_header(data).compute_counts()
            return None
        replacements = {file_id: iter(LIST_DECODER.decode(document)) for file_id, document in rows}
        fields = HEADER_DECODER.decode(array_codec.read_header(data))
        documents, pages = [], []
        for document in LIST_DECODER.decode(fields["outcomes"]):
            page = PAGE_DECODER.decode(document)
            replacement = next(
                replacements.get(tables.get_file_id(batch.id, page.file_index), iter(())), document
            )
            documents.append(replacement)
            pages.append(page if replacement == document else PAGE_DECODER.decode(replacement))
        result = BatchResult.from_json(msgspec.json.encode(fields | {"outcomes": []}))
        result.revision += 1
        header = msgspec.json.encode(fields | {"outcomes": documents, "revision": result.revision})
        if not self._store.put_if_unchanged(
            key, array_codec.serialize_arrays(array_codec.read_arrays(data), header), stored_etag
        ):
            return None
        return result.model_copy(update={"pages": pages}).compute_counts()
