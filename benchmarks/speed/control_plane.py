"""CPU time per photo in Redis, the reconciler and the intake, with 64 workers that simulate extraction."""

import os
import sys
from pathlib import Path

from benchmarks.speed.stacks import format_table, get_cpu_seconds, run_job, start_full_stack
from faceline.jobs.types import INBOX
from faceline.repositories import Repositories
from faceline.sources.traversal import InputFile
from faceline.storage import object_keys
from faceline_workers import ONE_THREAD

WORKERS = 64
VISION_SECONDS = 0.0022
"""About what the eigenface recipe's stages take for a portrait."""
PHOTOS = 100_000
DROPS = 5000
STUB = b"\xff\xd8\xff"


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    with start_full_stack(workers=1) as stack:
        client = stack.client
        client.enroll(data_directory / "muct" / "gallery")
        stack.supervisor.stop("worker-1")
        command = [sys.executable, "-m", "benchmarks.speed.idle_workers", str(WORKERS), str(VISION_SECONDS)]
        stack.supervisor.start(
            "idle", command, {**os.environ, **ONE_THREAD, **stack.settings.to_environment()}
        )
        stack.wait_until(
            lambda: len(Repositories(client.settings).heartbeats.get_cluster_state().workers) == WORKERS,
            "the workers",
        )
        run_job(stack, uploads=_generate_stub_files(PHOTOS // 5))

        before = get_cpu_seconds(stack)
        _, seconds = run_job(stack, uploads=_generate_stub_files(PHOTOS))
        job = get_cpu_seconds(stack) - before

        intake = stack.supervisor.stop("intake")
        for item in _generate_stub_files(DROPS):
            Repositories(client.settings).store.put_object(object_keys.INBOX_PREFIX + item.source, item.data)
        stack.supervisor.start(intake.name, intake.command, intake.environment)
        stack.wait_until(lambda: client.jobs.status(INBOX).counts.total, "the intake")
        first, before = client.jobs.status(INBOX).counts.total, get_cpu_seconds(stack)
        stack.wait_until(lambda: client.jobs.status(INBOX).counts.total == DROPS, "the intake")
        inbox = get_cpu_seconds(stack) - before
    costs = {
        "Redis": job["redis"] / PHOTOS,
        "reconciler": job["reconciler"] / PHOTOS,
        "intake": inbox["intake"] / (DROPS - first),
    }
    rows = [(part, 1e6 * cost, 1 / cost) for part, cost in costs.items()]
    columns = ["Process", "CPU µs a photo (measured)", "Photos /s on one core (projected)"]
    return format_table(f"{WORKERS} workers, {PHOTOS / seconds:,.0f} photos a second", columns, rows)


def _generate_stub_files(count: int):
    return (InputFile(f"{number}.jpg", STUB) for number in range(count))
