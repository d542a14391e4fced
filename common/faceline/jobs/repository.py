"""Job documents, manifests and indexes in the object store. Changes are announced to the reconciler."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from faceline.collection_names import qualify_id, split_qualified_id
from faceline.errors import FacelineError, NotFoundError
from faceline.jobs.counts import BatchCounts, JobCounts, JobIndex
from faceline.jobs.events import EventQueue, JobEvent
from faceline.jobs.manifests import Manifest
from faceline.jobs.order import JobOrder, get_job_cursor
from faceline.jobs.types import JOB_ID_PATTERN, Job, parse_job
from faceline.storage import object_keys
from faceline.storage.documents import VersionedDocument
from faceline.storage.object_store import ObjectStore

INDEX_CACHE_SIZE = 4
READ_BATCH_SIZE = 50


class JobNotFoundError(NotFoundError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"There is no job {job_id!r}; `faceline jobs list` shows those there are.")


class JobRepository:
    def __init__(
        self, store: ObjectStore, events: EventQueue, root_store: ObjectStore, collection: str
    ) -> None:
        self._store, self._events, self._root_store, self._collection = store, events, root_store, collection
        self._order = JobOrder(store, self.list_jobs)
        self._get_index_document = lru_cache(INDEX_CACHE_SIZE)(
            lambda job_id: VersionedDocument(store, object_keys.get_job_index_key(job_id), JobIndex)
        )

    def create_job(self, job: Job) -> bool:
        """Return False if the id exists already."""
        self._order.add_jobs([job])  # First, so that no job is ever missing from the list.
        is_created = self._store.create_object(object_keys.get_job_key(job.id), job.to_json())
        if not is_created and (existing := self.find_job(job.id)) and existing.created != job.created:
            self._order.remove_jobs([job])
        self.mark_open(job.id)
        return is_created

    def find_job(self, job_id: str) -> Job | None:
        data = JOB_ID_PATTERN.fullmatch(job_id) and self._store.get_object(object_keys.get_job_key(job_id))
        return parse_job(data) if data else None

    def get_job(self, job_id: str) -> Job:
        if job := self.find_job(job_id):
            return job
        raise JobNotFoundError(job_id)

    def list_jobs(self) -> list[Job]:
        """Every job, internal ones included, newest first. Its cost grows with the history."""
        jobs = map(parse_job, self._store.read_prefix(object_keys.JOBS_PREFIX))
        return sorted(jobs, key=lambda job: job.created, reverse=True)

    def iterate_user_jobs(self, after: str | None = None) -> Iterator[Job]:
        """Yield the photo and training jobs that follow the cursor `after`, newest first."""
        cursors = self._order.iterate_cursors(after)
        while chunk := list(islice(cursors, READ_BATCH_SIZE)):
            documents = self._store.get_objects(object_keys.get_job_key(c.partition("-")[2]) for c in chunk)
            for cursor, data in list(zip(chunk, documents, strict=True)):
                if data and get_job_cursor((job := parse_job(data)).id, job.created) == cursor:
                    yield job

    def update_job(self, job_id: str, mutate: Callable[[Job], object], *, notify: bool = True) -> Job:
        """Apply `mutate` in place, again after a concurrent write. `notify` wakes the reconciler."""
        versions: list[Job] = []

        def transform(data: bytes | None) -> bytes:
            if data is None:
                if next(self._store.list_objects(object_keys.get_job_prefix(job_id)), None):
                    self.delete_job(job_id)  # The caller has written data for a concurrently deleted job.
                raise JobNotFoundError(job_id)
            versions.append(parse_job(data))
            mutate(versions[-1])
            return versions[-1].to_json()

        if not JOB_ID_PATTERN.fullmatch(job_id):
            raise JobNotFoundError(job_id)
        self._store.update_object(object_keys.get_job_key(job_id), transform)
        if notify:
            self._events.publish_event(JobEvent(job_id=job_id))
        return versions[-1]

    def delete_job(self, job_id: str) -> None:
        """The document goes first, so that late writers notice; the marker lets another process finish."""
        self.mark_open(job_id)
        job = None
        with suppress(FacelineError):  # A damaged job can be deleted too.
            job = self.find_job(job_id)
        self._store.delete_objects([object_keys.get_job_key(job_id)])
        self._order.remove_jobs(filter(None, [job]))
        self._store.delete_prefix(object_keys.get_job_prefix(job_id))
        self._root_store.delete_prefix(
            f"{object_keys.INTERMEDIATE_PREFIX}{qualify_id(self._collection, job_id)}/"
        )
        self.unmark_open(job_id)
        self._events.publish_event(JobEvent(job_id=job_id))

    def mark_open(self, job_id: str) -> None:
        """Markers let the reconciler find the open jobs without reading the finished ones."""
        self._root_store.put_object(self._get_marker_key(job_id), b"")
        self._events.publish_event(JobEvent(job_id=job_id))

    def unmark_open(self, job_id: str, idle_job: Job | None = None) -> None:
        """Remove the marker of a job that has ended, or that still equals `idle_job`."""
        self._root_store.delete_objects([self._get_marker_key(job_id)])
        if (job := self.find_job(job_id)) and not job.ended and job != idle_job:  # It changed concurrently.
            self.mark_open(job_id)

    def list_open_job_keys(self) -> list[str]:
        """The qualified ids of the open jobs of all collections."""
        markers = self._root_store.list_objects(object_keys.OPEN_JOBS_PREFIX)
        return [marker.key.removeprefix(object_keys.OPEN_JOBS_PREFIX) for marker in markers]

    def list_open_job_ids(self) -> list[str]:
        """Of this collection only."""
        keys = map(split_qualified_id, self.list_open_job_keys())
        return [job_id for collection, job_id in keys if collection == self._collection]

    def find_manifest(self, job_id: str, batch_index: int) -> Manifest | None:
        return Manifest.from_store(self._store, object_keys.get_manifest_key(job_id, batch_index))

    def get_index(self, job_id: str) -> JobIndex:
        return self._get_index_document(job_id).read_document()

    def update_index(self, job_id: str, batches: Mapping[int, BatchCounts]) -> JobCounts:
        """Merge `batches` into the job's index, and return the job's counts."""
        document = self._get_index_document(job_id)
        return document.update_document(lambda index: index.merge_counts(batches).sum_counts())

    def _get_marker_key(self, job_id: str) -> str:
        return object_keys.OPEN_JOBS_PREFIX + qualify_id(self._collection, job_id)
