"""The reconciler's view of one open job. All of it is rebuilt from the store after a restart."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from faceline.collection_names import DEFAULT_COLLECTION, qualify_id
from faceline.coordination.messages import BatchMessage, JobMessage, Rerun
from faceline.jobs.counts import BatchCounts, JobIndex
from faceline.jobs.progress import JobProgress
from faceline.jobs.types import Job, JobState

RATE_WINDOW_SECONDS = 10
MIN_CHECKPOINT_INTERVAL_SECONDS = 1
CHECKPOINT_SECONDS_PER_BATCH = 0.001
"""The index is written whole, so a longer one is written less often."""
Clock = Callable[[], float]


@dataclass
class Lease:
    message: JobMessage
    last_seen_at: float
    """When the dispatch was last in a queue or in a heartbeat."""


class TrackedJob:
    def __init__(self, job: Job, index: JobIndex, clock: Clock, collection: str = DEFAULT_COLLECTION) -> None:
        self.job, self._clock, self.collection = job, clock, collection
        self.key = qualify_id(collection, job.id)
        self.batches, self.counts = dict(index.batches), index.sum_counts()
        self.leases: dict[int | None, Lease] = {}
        """By batch index; job-level work has none."""
        self.redelivery_counts: Counter[int | None] = Counter()
        self.dirty_counts: dict[int, BatchCounts] = {}
        self.checkpointed_at = self.owner_seen_at = clock()
        self.dispatched_at = 0.0
        self._start_generation()

    def add_lease(self, message: JobMessage) -> None:
        self.dispatched_at = self._clock()
        batch_index = message.batch_index if isinstance(message, BatchMessage) else None
        self.leases[batch_index] = Lease(message, self.dispatched_at)

    def count_in_flight(self) -> int:
        return len(self.leases) - (None in self.leases)

    def update_job(self, job: Job) -> None:
        old, self.job = self.job, job
        if job.generation != old.generation:
            self._start_generation()
        else:
            self._new_batches.extend(range(old.batch_count, job.batch_count))

    def record_batch_counts(self, batch_index: int, counts: BatchCounts) -> bool:
        """Return True if these are the batch's first counts."""
        old = self.batches.get(batch_index)
        if old is None or old.revision < counts.revision:
            self.batches[batch_index] = self.dirty_counts[batch_index] = counts
            self.counts.add_counts(counts).add_counts(old or BatchCounts(), -1)
            self._finished_count += self._count_finished(counts) - self._count_finished(old)
        if self.job.is_batch_pending(self.batches[batch_index]):
            self.requeue_batch(batch_index)
        return old is None

    def requeue_batch(self, batch_index: int) -> None:
        (self._rerun_batches if batch_index in self.batches else self._new_batches).appendleft(batch_index)

    def peek_next_batch(self) -> int | None:
        """Return the next batch to dispatch, new ones first. It stays next until it is leased."""
        for queue in (self._new_batches, self._rerun_batches):
            while queue:
                if queue[0] not in self.leases and self.job.is_batch_pending(self.batches.get(queue[0])):
                    return queue[0]
                queue.popleft()
        return None

    def is_background(self, batch_index: int) -> bool:
        return self.job.is_background or (self.job.rerun == Rerun.REMATCH and batch_index in self.batches)

    @property
    def is_idle(self) -> bool:
        return not self.leases and self.peek_next_batch() is None

    @property
    def is_processed(self) -> bool:
        return self.job.state == JobState.PROCESSING and self.is_idle

    @property
    def is_checkpoint_due(self) -> bool:
        interval = max(MIN_CHECKPOINT_INTERVAL_SECONDS, CHECKPOINT_SECONDS_PER_BATCH * len(self.batches))
        return bool(self.dirty_counts) and self._clock() > self.checkpointed_at + interval

    def sample_progress(self) -> JobProgress:
        now = self._clock()
        self._samples.append((now, self._finished_count))
        while len(self._samples) > 2 and self._samples[1][0] < now - RATE_WINDOW_SECONDS:
            self._samples.popleft()
        start, start_count = self._samples[0]
        rate = max(self._finished_count - start_count, 0) / (now - start) if now > start else 0
        return JobProgress(
            job=self.job, counts=self.counts, finished_count=self._finished_count, files_per_second=rate
        )

    def _start_generation(self) -> None:
        self._new_batches = deque(index for index in range(self.job.batch_count) if index not in self.batches)
        self._rerun_batches = deque(sorted(self.batches))
        self._finished_count = sum(map(self._count_finished, self.batches.values()))
        self._samples = deque([(self._clock(), self._finished_count)])

    def _count_finished(self, counts: BatchCounts | None) -> int:
        return 0 if counts is None or self.job.is_batch_pending(counts) else counts.file_count
