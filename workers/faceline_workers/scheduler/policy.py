"""The scheduling decisions, as functions with no I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set

from faceline_workers.scheduler.tracking import TrackedJob

BATCHES_PER_WORKER = 2
GRACE_SECONDS = 2
"""How long a dispatch may be neither queued nor in a heartbeat, as it is briefly at each stage."""


def choose_batches(jobs: Sequence[TrackedJob], worker_count: int) -> Iterator[tuple[TrackedJob, int]]:
    """Yield batches until the window is full. The caller leases each before it takes the next.

    The collection with the fewest batches in flight goes first, and within it the job with the fewest.
    While new photos are waiting or in flight, only one background batch is in flight.
    """
    window = BATCHES_PER_WORKER * worker_count + 1
    while True:
        leased = [(job, index) for job in jobs for index in job.leases if index is not None]
        ready = [(job, index) for job in jobs if (index := job.peek_next_batch()) is not None]
        background_count = sum(job.is_background(index) for job, index in leased)
        if background_count and not all(job.is_background(index) for job, index in leased + ready):
            ready = [(job, index) for job, index in ready if not job.is_background(index)]
        counts = Counter(job.collection for job, _ in leased)
        if (
            len(leased) >= window
        ):  # So that a small job never waits for a huge one, its first batch may exceed it.
            ready = [(job, index) for job, index in ready if not _has_equal_batch_in_flight(job, index)]
        if len(leased) >= 2 * window:
            ready = [
                (job, index)
                for job, index in ready
                if not counts[job.collection] and len(leased) < 3 * window
            ]
        if not ready:
            return
        yield min(
            ready,
            key=lambda pair: (counts[pair[0].collection], pair[0].count_in_flight(), pair[0].dispatched_at),
        )


def _has_equal_batch_in_flight(job: TrackedJob, batch_index: int) -> bool:
    """A background batch does not hold back a new one."""
    is_background = job.is_background(batch_index)
    return any(is_background or not job.is_background(index) for index in job.leases if index is not None)


def find_expired_leases(job: TrackedJob, live_dispatch_keys: Set[str | None], now: float) -> list[int | None]:
    """Renew the leases of live dispatches, and return the keys of those unseen for the grace period."""
    for lease in job.leases.values():
        if lease.message.dispatch_key in live_dispatch_keys:
            lease.last_seen_at = now
    return [key for key, lease in job.leases.items() if now > lease.last_seen_at + GRACE_SECONDS]
