"""SIGTERM in the middle of a batch."""

import os
import sys
from pathlib import Path

import pytest

from faceline.sources.traversal import InputFile
from tests.stacks import TIMEOUT_SECONDS, get_photo_path, start_stack, wait_for_job, wait_until


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(tmp_path_factory.mktemp("home"), workers=0) as stack:
        yield stack


def hold_worker_in_batch(stack, portraits, gate_path):
    """Return a job, and a worker that waits in its first stage for as long as `gate_path` exists."""
    photo = get_photo_path(portraits, None).read_bytes()
    environment = {**os.environ, **stack.settings.to_environment(), "GATE_PATH": str(gate_path)}
    stack.supervisor.start(
        "gated", [sys.executable, Path(__file__).with_name("fault_injection_worker.py")], environment
    )
    wait_for_job(stack.client, stack.client.submit(uploads=[InputFile("compile.jpg", photo)]))
    job = stack.client.submit(uploads=[InputFile("gated.jpg", photo)])
    wait_until(gate_path.exists)
    return job, stack.supervisor.children.pop("gated").process


def test_worker_finishes_its_batch_and_exits(stack, portraits, tmp_path):
    job, worker = hold_worker_in_batch(stack, portraits, tmp_path / "gate")

    worker.terminate()
    (tmp_path / "gate").unlink()

    assert worker.wait(TIMEOUT_SECONDS) == 0
    assert not stack.client.health().workers
    assert wait_for_job(stack.client, job).counts.done == 1


def test_worker_hands_back_a_batch_that_outlasts_the_shutdown_timeout(stack, portraits, tmp_path):
    job, worker = hold_worker_in_batch(stack, portraits, tmp_path / "gate")

    worker.terminate()

    assert worker.wait(TIMEOUT_SECONDS) == 0
    assert not stack.client.health().workers and stack.client.jobs.status(job.id).counts.pending == 1
    stack.start_workers(1)
    assert wait_for_job(stack.client, job).counts.done == 1
