"""A collection's inbox: whatever a producer puts under its prefix joins one rolling job."""

from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.manifests import ManifestEntry
from faceline.jobs.payloads import BatchResult
from faceline.jobs.types import INBOX, JobState, PhotoJob
from faceline.repositories import Repositories
from faceline.schemas import Status
from faceline.services.pair_memory import PairMemory
from faceline.storage.object_keys import get_inbox_prefix
from faceline.storage.object_store import ObjectInfo
from faceline_workers.inbox.index import InboxIndex, IndexEntry


class Inbox:
    def __init__(self, repositories: Repositories) -> None:
        self._repositories, self._root_store, jobs = repositories, repositories.root_store, repositories.jobs
        title = get_inbox_prefix(repositories.collection)
        jobs.create_job(PhotoJob(id=INBOX, title=title, state=JobState.UPLOADING))
        self._index = InboxIndex(repositories.redis, jobs)
        self._writer = BatchWriter(repositories.store, jobs, jobs.get_job(INBOX))

    def ingest_objects(self, objects: list[ObjectInfo]) -> bool:
        """Add the new and changed objects to the inbox job, and return whether there were any."""
        writer = self._writer
        entries = self._index.get_entries([info.key for info in objects], writer.job.batch_count)
        changed = [
            (info, old)
            for info, old in zip(objects, entries, strict=True)
            if not old or old.etag != info.etag
        ]
        if not changed:
            return False
        self._repositories.gallery.get_or_create_active_name()
        pairs = PairMemory(self._repositories.redis, INBOX).find_paired_objects(
            self._root_store, (info for info, _ in changed)
        )
        for info, old in changed:
            if old is None or self._supersede_record(old):
                entry = ManifestEntry(source=f"s3://{self._root_store.bucket}/{info.key}")
                if info.key in pairs:
                    entry.key, entry.etag = info.key, info.etag
                    entry.status, entry.error = Status.SKIPPED, pairs[info.key]
                    writer.add_entry(entry, 0, None)
                else:
                    writer.add_object(entry, self._root_store, info)
        writer.flush()
        self._repositories.jobs.mark_open(INBOX)
        return True

    def _supersede_record(self, entry: IndexEntry) -> bool:
        """Withdraw a replaced object's record. Return False if it has none yet; a later sweep tries again."""
        superseded_pages = []

        def supersede_pages(_: int, result: BatchResult) -> bool:
            for page in result.pages:
                if page.file_index == entry.file_index:
                    page.superseded, page.faces = True, []
                    superseded_pages.append(page)
            return True

        self._repositories.results.update_results(INBOX, [entry.batch_index], supersede_pages)
        return bool(superseded_pages)
