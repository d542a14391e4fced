"""Batch results in the object store."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from faceline.jobs.counts import BatchCounts
from faceline.jobs.events import EventQueue, JobEvent
from faceline.jobs.payloads import BatchResult
from faceline.jobs.repository import JobRepository
from faceline.storage.array_codec import get_table_span, read_header
from faceline.storage.object_keys import get_result_key
from faceline.storage.object_store import ObjectStore, ObjectWithEtag

HEADER_READ_BYTES = 128 << 10


@dataclass
class ResultRepository:
    _store: ObjectStore
    _jobs: JobRepository
    _events: EventQueue

    def read_result_header(self, job_id: str, batch_index: int) -> BatchResult | None:
        """Read the result without its features and crops, which are most of its size."""
        header = self.read_header_json(job_id, batch_index)
        return BatchResult.from_json(header) if header else None

    def read_header_json(self, job_id: str, batch_index: int) -> bytes | None:
        data = self._store.get_object(get_result_key(job_id, batch_index), (0, HEADER_READ_BYTES))
        if data and get_table_span(data)[0] > len(data):
            data = self._store.get_object(get_result_key(job_id, batch_index))
        return read_header(data) if data else None

    def read_result(self, job_id: str, batch_index: int) -> BatchResult | None:
        data = self._store.get_object(get_result_key(job_id, batch_index))
        return BatchResult.deserialize(data) if data else None

    def write_result(
        self,
        job_id: str,
        batch_index: int,
        transform: Callable[[BatchResult | None], BatchResult | None],
        cached_object: ObjectWithEtag | None = None,
    ) -> BatchResult | None:
        """Compare-and-swap; `transform` returns None to write nothing. Return the current result."""
        current_results: list[BatchResult | None] = []

        def transform_bytes(data: bytes | None) -> bytes | None:
            old = BatchResult.deserialize(data) if data else None
            new = transform(old)
            current_results.append(new or old)
            if new and old:
                new.revision = old.revision + 1
            return new.serialize() if new else None

        self._store.update_object(get_result_key(job_id, batch_index), transform_bytes, cached_object)
        return current_results[-1]

    def update_results(
        self, job_id: str, batch_indices: Iterable[int], mutate: Callable[[int, BatchResult], bool]
    ) -> None:
        """Apply `mutate`, which returns whether it changed the result, and update the job's counts."""

        def transform(batch_index: int, result: BatchResult | None) -> BatchResult | None:
            return result if result and mutate(batch_index, result) else None

        results = ((i, self.write_result(job_id, i, partial(transform, i))) for i in batch_indices)
        batches = {index: result.compute_counts() for index, result in results if result and result.revision}
        if batches:
            self.publish_counts(job_id, batches)

    def publish_counts(self, job_id: str, batches: Mapping[int, BatchCounts]) -> None:
        """Update the job's counts after these batches' results were rewritten."""
        counts = self._jobs.update_index(job_id, batches)
        if not self._jobs.update_job(job_id, lambda job: setattr(job, "counts", counts), notify=False).ended:
            for batch in batches.items():
                self._events.publish_event(JobEvent(job_id=job_id, batch=batch))
        else:
            for batch_index in batches:
                self._events.indexer_hints.publish_hint(job_id, batch_index)
