"""Scheduling decisions, on an injected clock and with no server."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.coordination.messages import BatchMessage, Rerun
from faceline.errors import ConflictError
from faceline.jobs.counts import BatchCounts, JobIndex
from faceline.jobs.types import TRANSITIONS, JobState, PhotoJob, parse_job
from faceline_workers.scheduler.policy import GRACE_SECONDS, choose_batches, find_expired_leases
from faceline_workers.scheduler.tracking import TrackedJob

WORKER_COUNT, WINDOW = 2, 5
DISPATCH_IDS = itertools.count()


class FakeClock:
    now = 100.0

    def __call__(self):
        self.now += 1e-6
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


def create_job(clock, name, batch_count, *, rematched_count=0, collection="default"):
    job = PhotoJob(id=name, state=JobState.PROCESSING, batch_count=batch_count)
    if rematched_count:
        job.generation, job.rerun = 1, Rerun.REMATCH
    index = JobIndex(batches={index: BatchCounts(done=10) for index in range(rematched_count)})
    return TrackedJob(job, index, clock, collection)


def dispatch_batches(jobs):
    dispatched = []
    for tracked, index in choose_batches(jobs, WORKER_COUNT):
        fields = {"job_id": tracked.job.id, "batch_index": index, "dispatch_id": next(DISPATCH_IDS)}
        tracked.add_lease(BatchMessage.model_construct(**fields))
        dispatched.append((tracked.job.id, index))
    return dispatched


def finish_batch(tracked, index):
    del tracked.leases[index]
    revision = int(index in tracked.batches)
    tracked.record_batch_counts(
        index, BatchCounts(done=10, generation=tracked.job.generation, revision=revision)
    )


def test_one_job_fills_the_window_in_order(clock):
    assert dispatch_batches([create_job(clock, "a", 100)]) == [("a", index) for index in range(WINDOW)]


def test_jobs_share_the_window_in_turn(clock):
    dispatched = dispatch_batches([create_job(clock, name, 100) for name in "ab"])

    assert "".join(name for name, _ in dispatched) == "ababa"


def test_small_job_passes_a_full_window(clock):
    bulk = create_job(clock, "bulk", 100)
    dispatch_batches([bulk])

    assert dispatch_batches([bulk, create_job(clock, "small", 3)]) == [("small", 0)]


def test_many_jobs_of_one_collection_do_not_starve_another(clock):
    jobs = [create_job(clock, f"a{number}", 100, collection="a") for number in range(30)]
    dispatch_batches(jobs)

    assert dispatch_batches([*jobs, create_job(clock, "b", 100, collection="b")]) == [("b", 0)]


def test_rematch_yields_to_new_photos_and_still_progresses(clock):
    rematch, new = create_job(clock, "rematch", 100, rematched_count=100), create_job(clock, "new", 100)

    assert [name for name, _ in dispatch_batches([rematch, new])].count("rematch") == 1


def test_inbox_drop_passes_the_rematch_of_its_own_job(clock):
    inbox = create_job(clock, "inbox", 100, rematched_count=100)
    assert len(dispatch_batches([inbox])) == WINDOW

    inbox.update_job(inbox.job.model_copy(update={"batch_count": 101}))

    assert dispatch_batches([inbox]) == [("inbox", 100)]


def test_lease_expires_only_after_the_grace_period_without_a_sighting(clock):
    job = create_job(clock, "a", 2)
    dispatch_batches([job])
    live_keys = {job.leases[0].message.dispatch_key}

    assert find_expired_leases(job, live_keys, clock.now + GRACE_SECONDS - 0.1) == []
    assert find_expired_leases(job, live_keys, clock.now + GRACE_SECONDS + 0.1) == [1]
    assert find_expired_leases(job, set(), clock.now + 2 * GRACE_SECONDS) == [1]


def test_duplicate_counts_are_counted_once_and_the_rate_follows_the_clock(clock):
    job = create_job(clock, "a", 4)
    clock.now += 2

    assert [job.record_batch_counts(0, BatchCounts(done=10)) for _ in range(2)] == [True, False]
    progress = job.sample_progress()
    assert (progress.counts.done, progress.files_per_second) == (10, pytest.approx(5, rel=1e-3))
    assert job.is_checkpoint_due


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=5), st.randoms())
def test_every_batch_finishes_exactly_once_despite_lost_dispatches(sizes, random):
    clock, finished = FakeClock(), []
    jobs = [create_job(clock, str(n), old + new, rematched_count=old) for n, (old, new) in enumerate(sizes)]
    while dispatch_batches(jobs) or any(job.leases for job in jobs):
        job, index = random.choice([(job, index) for job in jobs for index in job.leases])
        if job.redelivery_counts[index] < 2 and random.random() < 0.3:
            job.redelivery_counts[index] += 1
            del job.leases[index]
            job.requeue_batch(index)
        else:
            finish_batch(job, index)
            finished.append((job.job.id, index))

    assert sorted(finished) == [(job.job.id, index) for job in jobs for index in range(job.job.batch_count)]
    assert all(job.is_processed and job.counts.done == 10 * job.job.batch_count for job in jobs)


@pytest.mark.parametrize(("state", "next_state"), [*itertools.permutations(JobState, 2)])
def test_job_takes_only_listed_transitions(state, next_state):
    job = PhotoJob(id="a", state=state)
    if next_state in TRANSITIONS[state]:
        job.transition_to(next_state)
        assert bool(job.ended) == (next_state in ("done", "cancelled"))
    else:
        with pytest.raises(ConflictError):
            job.transition_to(next_state)


@pytest.mark.parametrize(
    ("flags", "state", "resume_state"),
    [
        ({}, "processing", "processing"),
        ({"uploading": True, "listing": True}, "uploading", "listing"),
        ({"listing": True}, "listing", "listing"),
        ({"ended": "2026-01-01T00:00:00Z"}, "done", "processing"),
        ({"ended": "2026-01-01T00:00:00Z", "cancelled": True, "listing": True}, "cancelled", "listing"),
    ],
)
def test_format_1_flags_become_a_state(flags, state, resume_state):
    stored = {
        "format": 1,
        "id": "a",
        "kind": "photos",
        "cancelled": False,
        "uploading": False,
        "listing": False,
    }
    job = parse_job(json.dumps(stored | flags).encode())

    assert (job.format, job.state, job.resume_state) == (2, state, resume_state)
    assert parse_job(job.to_json()) == job
