"""Executing a plan: reading its files, submitting unknown bytes, and recording the changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Protocol

from pydantic import ValidationError

from faceline.catalog.sync_types import MAX_CHANGES_PER_EVENT, SourceChanges, SyncedFile, is_valid_path
from faceline.errors import InvalidInputError
from faceline.retry import retry_on_outage
from faceline.schemas import FileIssue
from faceline.sources.input_files import InputFile
from faceline.storage.s3_connection import map_concurrently
from faceline.sync.planning import ALLOW_EMPTY_HINT, SyncPlan
from faceline.sync.reading import ReadResult, read_candidate
from faceline.sync.schemas import MAX_LISTED_ISSUES, SyncReport
from faceline.sync.trees import FileTree

MIN_LOOKUP_FILES = 16
MAX_LOOKUP_FILES = 512
MAX_LOOKUP_BYTES = 32 << 20
UNSTORED_FILE_COUNT = 1000
"""At most this many submitted files are in no manifest yet. They are recorded only afterwards."""
RECORD_INTERVAL_SECONDS = 30
SyncCallback = Callable[[int, int], None]
"""Receives the number of files that were read, and the number to read."""


class SyncState(Protocol):
    def find_known_photos(self, photo_ids: Sequence[str]) -> "set[str]": ...

    def record_changes(self, changes: SourceChanges) -> None: ...


class SyncExecution:
    """Exhaust `iterate_uploads` into a job, then call `finish`. Removals are recorded last."""

    def __init__(self, tree: FileTree, plan: SyncPlan, state: SyncState) -> None:
        self._tree, self._plan, self._state = tree, plan, state
        self.report = SyncReport(root=tree.root, unchanged=plan.unchanged_count)
        self._unrecorded: list[tuple[SyncedFile, ReadResult | None]] = []
        self._recorded_at = monotonic()
        self._submitted_ids: set[str] = set()
        self._new_ids: Counter[str] = Counter()
        """The photo ids at paths that had no photo."""
        self._unreadable_paths: set[str] = set()
        self._unanalyzed_ids = {file.photo_id for file in plan.unconfirmed.values() if file.needs_analysis}
        """The server would take these for pending files of this sync's own job."""
        for path, cause in plan.errors.items():
            self._add_failure(path, f"it cannot be read: {cause}")

    def iterate_uploads(self, watch: SyncCallback | None) -> Iterator[InputFile]:
        for chunk in _split_results(self._read_candidates(watch)):
            photo_ids = {result.photo_id for result in chunk if result.photo_id} - self._submitted_ids
            known_ids = retry_on_outage(partial(self._state.find_known_photos, list(photo_ids)))
            for result in chunk:
                photo_id = result.photo_id
                if not self._add_result(result) or not photo_id or result.candidate.photo_id:
                    continue
                is_known = photo_id in known_ids and photo_id not in self._unanalyzed_ids
                if not is_known and photo_id not in self._submitted_ids:
                    self._submitted_ids.add(photo_id)
                    self.report.submitted += 1
                    yield result.file
            count = len(self._unrecorded) - UNSTORED_FILE_COUNT
            if count >= MAX_CHANGES_PER_EVENT or monotonic() > self._recorded_at + RECORD_INTERVAL_SECONDS:
                self._record_changes(self._take_unrecorded(min(max(count, 0), MAX_CHANGES_PER_EVENT)))

    def finish(self, *, allow_empty: bool) -> SyncReport:
        report, plan, removed = self.report, self._plan, []
        old_ids = Counter[str]()
        for file in plan.unconfirmed.values():
            if file.container_path in self._unreadable_paths:
                report.unchanged += file.photo_id is not None
            else:
                removed.append(file.path)
                old_ids.update([file.photo_id] if file.photo_id else [])
        report.moved = (old_ids & self._new_ids).total()
        report.added, report.removed = self._new_ids.total() - report.moved, old_ids.total() - report.moved
        has_photos = report.added or report.changed or report.moved or report.unchanged
        if report.removed and not has_photos and not allow_empty:
            raise InvalidInputError(
                f"{report.root} had {report.removed:,} photos, and has none now: is its disk mounted? "
                + ALLOW_EMPTY_HINT
            )
        directories = [directory for directory in plan.directories.values() if is_valid_path(directory.path)]
        removed_directories, size = plan.removed_directories, MAX_CHANGES_PER_EVENT
        while self._unrecorded or removed or directories or removed_directories:
            changes = self._take_unrecorded(size)
            if not self._unrecorded:
                changes.removed, removed = removed[:size], removed[size:]
            if not (self._unrecorded or removed):  # A digest asserts that the directory's files are recorded.
                changes.directories, directories = directories[:size], directories[size:]
                changes.removed_directories = removed_directories[:size]
                removed_directories = removed_directories[size:]
            self._record_changes(changes)
        return report

    def _read_candidates(self, watch: SyncCallback | None) -> Iterator[ReadResult]:
        tree, candidates = self._tree, self._plan.candidates
        read = partial(read_candidate, tree)
        concurrency = tree.read_concurrency
        groups = map_concurrently(read, candidates, concurrency) if concurrency > 1 else map(read, candidates)
        for count, group in enumerate(groups, 1):
            yield from group
            if watch:
                watch(count, len(candidates))

    def _add_result(self, result: ReadResult) -> bool:
        """Count the file and queue its record. Return False if it cannot be recorded."""
        candidate, file, photo_id = result[:3]
        directory = self._plan.directories[candidate.file.path.rpartition("/")[0] + "/"]
        if file.skipped:
            self.report.skipped += 1
        elif file.error:
            self._add_failure(file.source, file.error)
        if result.is_retryable:
            self._unreadable_paths.add(file.source)
            directory.digest = ""
            return False
        try:
            row = SyncedFile(
                path=file.source, directory=directory.path, photo_id=photo_id, stamp=candidate.stamp
            )
        except ValidationError as error:
            self._add_failure(file.source, error.errors()[0]["msg"].removeprefix("Value error, "))
            return False
        old = self._plan.unconfirmed.pop(file.source, None)
        old_id = old and old.photo_id
        directory.photo_count += photo_id is not None
        if photo_id and not old_id:
            self._new_ids[photo_id] += 1
        elif old_id and old_id == photo_id:
            self.report.unchanged += 1
        elif old_id:
            self.report.changed += 1
        has_date = photo_id and candidate.needs_date
        self._unrecorded.append((row, result._replace(file=InputFile("", None)) if has_date else None))
        return True

    def _add_failure(self, path: str, error: str) -> None:
        self.report.failed += 1
        if len(self.report.failures) < MAX_LISTED_ISSUES:
            self.report.failures.append(FileIssue(source=path, reason=error))

    def _take_unrecorded(self, count: int) -> SourceChanges:
        taken, self._unrecorded = self._unrecorded[:count], self._unrecorded[count:]
        return SourceChanges(
            root=self._tree.root,
            is_local=self._tree.is_local,
            updated=[row for row, _ in taken],
            dates={row.photo_id or "": result.taken_at for row, result in taken if result},
        )

    def _record_changes(self, changes: SourceChanges) -> None:
        if changes.updated or changes.removed or changes.directories or changes.removed_directories:
            retry_on_outage(lambda: self._state.record_changes(changes))
            self._recorded_at = monotonic()


def _split_results(results: Iterable[ReadResult]) -> Iterator[list[ReadResult]]:
    """Chunks start small and double, so that the workers start early."""
    chunk: list[ReadResult] = []
    byte_count, max_count = 0, MIN_LOOKUP_FILES
    for result in results:
        chunk.append(result)
        byte_count += len(result.file.data or b"") or getattr(result.file, "size", 0)
        if len(chunk) >= max_count or byte_count >= MAX_LOOKUP_BYTES:
            yield chunk
            chunk, byte_count, max_count = [], 0, min(2 * max_count, MAX_LOOKUP_FILES)
    if chunk:
        yield chunk
