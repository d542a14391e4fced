"""Costs that must not grow with the history, and an inbox drop during a rematch."""

import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.chaos.proxy import start_fault_proxy
from benchmarks.speed.large_jobs import replicate_job
from benchmarks.speed.latency import measure_inbox_latencies
from benchmarks.speed.stacks import (
    FACELINE,
    format_table,
    measure_seconds,
    run_job,
    start_full_stack,
    wait_until_idle,
)
from benchmarks.workload import generate_distinct_photos
from faceline.jobs.types import JobState, PhotoJob
from faceline.storage.object_keys import get_job_key

JOB_COUNTS = (100, 10_000)
SETTLING_SECONDS, IDLE_SECONDS = 30, 60
REMATCH_PHOTOS, SEED_PHOTOS = 100_000, 5_000


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    photos = sorted((data_directory / "muct" / "photos").iterdir())
    columns = [_measure_history(job_count, photos[0]) for job_count in JOB_COUNTS]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    history = format_table("History", ["Finished jobs", *(f"{count:,}" for count in JOB_COUNTS)], rows)
    return history + _measure_rematch(data_directory / "muct" / "gallery", photos)


def _measure_history(job_count: int, photo: Path) -> dict[str, float]:
    with start_full_stack("eigenface") as stack, start_fault_proxy(stack.settings.s3_endpoint) as proxy:
        now = datetime.now(UTC)
        jobs = (
            PhotoJob(
                id=f"{n:016x}", state=JobState.DONE, model="v1", created=now - timedelta(minutes=n), ended=now
            )
            for n in range(job_count)
        )
        stack.repositories.store.put_objects((get_job_key(job.id), job.to_json()) for job in jobs)
        stack.client.jobs.list(limit=1)  # Builds the index, as creating the jobs would have.
        run_job(stack, photo)
        stack.client.catalog.wait()  # Indexes the jobs, as running them would have.
        wait_until_idle(stack)
        environment = stack.supervisor.children["reconciler"].environment
        command = [FACELINE, "jobs", "list"]
        list_seconds = [
            measure_seconds(lambda: subprocess.run(command, env=environment, capture_output=True, check=True))
            for _ in range(5)
        ]

        def restart_processes() -> None:
            """Through the proxy, which counts their requests."""
            for name in set(stack.supervisor.children) - {"redis", "minio"}:
                child = stack.supervisor.stop(name)
                stack.supervisor.start(
                    name, child.command, {**child.environment, "FACELINE_S3_ENDPOINT": proxy.url}
                )
            run_job(stack, photo)

        restart_seconds = measure_seconds(restart_processes)
        time.sleep(SETTLING_SECONDS)
        request_count = proxy.counts["requests"]
        time.sleep(IDLE_SECONDS)
        return {
            "`faceline jobs list`, s": median(list_seconds),
            "Restart until a new photo has its record, s": restart_seconds,
            "Store requests in an idle minute": proxy.counts["requests"] - request_count,
        }


def _measure_rematch(gallery: Path, photos: list[Path]) -> str:
    with start_full_stack("eigenface") as stack:
        client = stack.client
        client.enroll(gallery)
        seed, _ = run_job(stack, uploads=generate_distinct_photos(photos, SEED_PHOTOS))
        job_id = replicate_job(stack, seed.id, REMATCH_PHOTOS // SEED_PHOTOS)
        client.jobs.rematch(job_id)
        latencies = measure_inbox_latencies(stack, photos)
        pending_count = client.jobs.status(job_id).counts.pending
        assert pending_count, "The rematch ended before the last drop."
    rows = [(REMATCH_PHOTOS, median(latencies), max(latencies))]
    return format_table("An inbox drop during a rematch", ["Photos", "Median, s", "Longest, s"], rows)
