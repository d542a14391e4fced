"""Reading the files that manifests refer to: uploads, and objects and local files in place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from faceline.errors import UnreadableImageError
from faceline.jobs.manifests import ManifestEntry
from faceline.sources.local_files import find_local_size, read_local_file
from faceline.storage.object_keys import ALL_INBOXES_PREFIX, get_upload_key
from faceline.storage.object_store import ObjectStore
from faceline.storage.s3_errors import UnreadableObjectError


@dataclass
class InputFileRepository:
    _store: ObjectStore
    _root_store: ObjectStore
    _get_source_store: Callable[[str], ObjectStore]
    _read_in_place: bool

    def get_store(self, bucket: str | None) -> ObjectStore:
        """Return the store of an allowed source `bucket`, or for None Faceline's own."""
        return self._store if bucket is None else self._get_source_store(bucket)

    def get_entry_store(self, entry: ManifestEntry) -> ObjectStore:
        is_in_inbox = entry.bucket is None and (entry.key or "").startswith(ALL_INBOXES_PREFIX)
        return self._root_store if is_in_inbox else self.get_store(entry.bucket)

    def read_input_file(self, job_id: str, batch_index: int, entry: ManifestEntry) -> bytes:
        data = None
        if entry.path:
            if not self._read_in_place:
                raise UnreadableImageError(
                    "it is a local file, and FACELINE_READ_IN_PLACE is off on this host"
                )
            return read_local_file(entry.path, entry.etag, entry.photo_id)
        if entry.span:
            data = self._store.get_object(entry.upload_key or get_upload_key(job_id, batch_index), entry.span)
        elif entry.key:
            store = self.get_entry_store(entry)
            try:
                data = store.get_object(entry.key)
            except UnreadableObjectError as error:  # One forbidden or archived object must not stop its job.
                raise UnreadableImageError(str(error)) from None
        if data is None:
            raise UnreadableImageError("the file is no longer in the store")
        return data

    def prefetch_files(
        self, job_id: str, batch_index: int, entries: Mapping[int, ManifestEntry]
    ) -> dict[int, bytes]:
        """Read `entries` concurrently, omitting unreadable ones; `read_input_file` raises their cause."""
        files = {}
        if spans := {
            index: entry.span for index, entry in entries.items() if entry.span and not entry.upload_key
        }:
            first, last = min(spans.values())[0], max(spans.values())[1]
            if upload := self._store.get_object(get_upload_key(job_id, batch_index), (first, last)):
                files = {index: upload[start - first : end - first] for index, (start, end) in spans.items()}
        for bucket in {entry.bucket for entry in entries.values() if entry.key}:
            keys = {i: entry.key for i, entry in entries.items() if entry.key and entry.bucket == bucket}
            store = self.get_entry_store(entries[next(iter(keys))])
            objects = store.get_objects(keys.values(), ignore_forbidden=True, concurrency=len(keys))
            files.update((i, data) for i, data in zip(keys, objects, strict=True) if data is not None)
        return files

    def find_size(self, entry: ManifestEntry) -> int | None:
        """Return the size of a `path`, `key` or `upload_key` entry; None if its file is gone or replaced."""
        if entry.path:
            return find_local_size(entry.path, entry.etag) if self._read_in_place else None
        if entry.span and entry.upload_key:
            return entry.span[1] - entry.span[0] if self._store.stat_object(entry.upload_key) else None
        info = self.get_entry_store(entry).stat_object(entry.key) if entry.key else None
        return info.size if info and info.etag == entry.etag else None

    def is_replaced(self, entry: ManifestEntry) -> bool:
        """Whether an object that is read in place has changed since it was added to its batch."""
        if entry.key is None:
            return False
        current = self.get_entry_store(entry).stat_object(entry.key)
        return current is None or current.etag != entry.etag
