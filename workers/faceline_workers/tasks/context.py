"""What the stage tasks of one batch share: its model, its files, and the hand-over between stages."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TypeVar, cast

from faceline.coordination.heartbeats import WorkerState
from faceline.coordination.messages import BatchMessage, Stage
from faceline.errors import UnreadableImageError
from faceline.gallery.model_cache import Model
from faceline.jobs.manifests import ManifestEntry
from faceline.jobs.payloads import PagesDocument
from faceline.media.identity import compute_photo_id
from faceline.pipeline.page_results import PageResult
from faceline.pipeline.stages import Extraction
from faceline.repositories import Repositories
from faceline.retry import retry_on_outage
from faceline_workers.signatures import send_message

MAX_CRASH_COUNT = 3
CRASH_RESET_TIMEOUT_SECONDS = 30
P = TypeVar("P", bound=PagesDocument)


class StaleMessageError(Exception):
    """The task's input is gone: its batch was finished or deleted after the message was sent."""


class TaskContext:
    def __init__(
        self, repositories: Repositories, worker: WorkerState, timeout_seconds: int, message: BatchMessage
    ) -> None:
        self.repositories, self.worker, self.message = repositories, worker, message
        self.local_task_count = 0
        """The batch's tasks that wait in this worker's local queue."""
        self._timeout_seconds = timeout_seconds
        self._files: dict[int, bytes] = {}
        self._photo_ids: dict[int, str] = {}
        self._local_inputs: dict[tuple[Stage, int], PagesDocument] = {}

    def start_task(self, message: BatchMessage) -> None:
        self.message, self.local_task_count = message, max(self.local_task_count - 1, 0)

    @property
    def model(self) -> Model:
        return self.repositories.gallery.models.get_model(self.message.model)

    @cached_property
    def entries(self) -> list[ManifestEntry]:
        if manifest := self.repositories.jobs.find_manifest(self.message.job_id, self.message.batch_index):
            return manifest.entries
        raise StaleMessageError

    def read_stage_input(self, stage: Stage, payload_type: type[P], round_index: int | None = None) -> P:
        key = (stage, self.message.round_index if round_index is None else round_index)
        if key in self._local_inputs:  # A partial result is read again by the merge.
            return cast(
                P, self._local_inputs[key] if stage == Stage.RECOGNISE else self._local_inputs.pop(key)
            )
        if data := self.repositories.root_store.get_object(self.message.get_intermediate_key(*key)):
            return payload_type.deserialize(data)
        raise StaleMessageError

    def send_to_stage(self, stage: Stage, payload: PagesDocument, message: BatchMessage) -> BatchMessage:
        """Hand `payload` over in memory if this worker can run `stage`, else through the object store."""
        if self._can_run_locally(stage, message):
            self._local_inputs[stage, message.round_index] = payload
            send_message(stage, message, self.worker.local_queue_name)
            self.local_task_count += 1
        else:
            message = message.copy_with(has_intermediates=True)
            key = message.get_intermediate_key(stage, message.round_index)
            self.repositories.root_store.put_object(key, payload.serialize())
            send_message(stage, message)
        return message

    def create_extraction(self) -> Extraction:
        extraction = Extraction.from_recipe(
            self.model.recipe, self._read_file, hash_files=self.repositories.hash_photos
        )
        extraction.guard = self._isolate_step
        if self.message.track_crashes:
            extraction.max_chunk_pages = 1
        return extraction

    def prefetch_files(self) -> None:
        entries = {index: entry for index, entry in enumerate(self.entries) if entry.status is None}
        message = self.message
        self._files = self.repositories.input_files.prefetch_files(
            message.job_id, message.batch_index, entries
        )

    def hash_prefetched_files(self) -> dict[int, str]:
        """Return the photo id of each prefetched file, by file index."""
        if self.repositories.hash_photos:
            self._photo_ids = {index: compute_photo_id(data) for index, data in sorted(self._files.items())}
        return self._photo_ids

    def _can_run_locally(self, stage: Stage, message: BatchMessage) -> bool:
        if stage not in self.worker.stages:
            return False
        if stage != Stage.RECOGNISE:
            return True
        # Whichever search ends last merges every partial result, so either all stay here or none does.
        return (
            message.group_count == self.worker.group.group_count == 1
            and all((stage, index) in self._local_inputs for index in message.partial_result_rounds[:-1])
            and (message.is_final_round or len(self.worker.stages) == len(Stage))
        )

    def _read_file(self, page: PageResult) -> bytes:
        index, entry = page.file_index, self.entries[page.file_index]
        if index not in self._files:
            read_input_file = self.repositories.input_files.read_input_file
            self._files[index] = read_input_file(self.message.job_id, self.message.batch_index, entry)
        # The read verified `entry.photo_id`, which saves a second hash.
        if page.photo_id is None and (photo_id := self._photo_ids.get(index, entry.photo_id)):
            page.set_identity(self._files[index], photo_id)
        return self._files[index]

    @contextmanager
    def _isolate_step(self, step: str, pages: Sequence[PageResult]) -> Iterator[None]:
        """End the process if the step times out, and with `track_crashes`, record which page it was on.

        The count is incremented before the step and reset after it, whatever it raises. So it grows only
        while a page keeps ending its worker, and an outage adds nothing.
        """
        crashes, message = self.repositories.crashes, self.message
        keys = [
            f"{p.file_index}/{p.page_number}/{p.attempt_count}/{step}" for p in pages if message.track_crashes
        ]
        if any(crashes.increment_crash_count(message, key) > MAX_CRASH_COUNT for key in keys):
            raise UnreadableImageError(
                f"it crashed or hung a worker {MAX_CRASH_COUNT} times, in the {step} step"
            )
        signal.alarm(self._timeout_seconds)  # With no handler, it ends the process even in native code.
        try:
            yield
        finally:
            signal.alarm(0)
            for key in keys:
                retry_on_outage(partial(crashes.reset_crash_count, message, key), CRASH_RESET_TIMEOUT_SECONDS)
