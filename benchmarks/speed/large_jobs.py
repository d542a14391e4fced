"""A job of 100,000 photos: its workers' memory and its rematch; then reading a million results."""

import os
import subprocess
from functools import partial
from pathlib import Path

import httpx

from benchmarks.speed.stacks import (
    FACELINE,
    format_table,
    get_worker_processes,
    measure_seconds,
    run_job,
    run_with_sampling,
    start_full_stack,
    wait_until_idle,
)
from benchmarks.workload import generate_distinct_photos
from faceline.jobs.types import create_job_id
from faceline.schemas import Status
from faceline.storage import object_keys

PHOTOS = 100_000
WARM_UP_PHOTOS = 10_000
COPIES = 10


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    photos = sorted((data_directory / "muct" / "photos").iterdir())
    with start_full_stack() as stack:
        client = stack.client
        client.enroll(data_directory / "muct" / "gallery")
        wait_until_idle(stack)
        rows = []
        for count in (WARM_UP_PHOTOS, PHOTOS):
            (job, first_pass), memory = run_with_sampling(
                partial(run_job, stack, uploads=generate_distinct_photos(photos, count)),
                lambda: max(worker.memory_info().rss for worker in get_worker_processes(stack)) / 2**20,
                seconds=1,
            )
            wait_until_idle(stack)
            rematch = measure_seconds(lambda job=job: client.jobs.wait(client.jobs.rematch(job.id).id))
            tenth = len(memory) // 10 + 1
            rows.append(
                (count, first_pass, rematch, first_pass / rematch, max(memory[:tenth]), max(memory[-tenth:]))
            )
        columns = ["Photos", "First pass, s", "Rematch, s", "Ratio", "Worker MB, first tenth", "Last tenth"]
        reading = [
            _measure_reads(stack, job_id, scratch_directory)
            for job_id in (job.id, replicate_job(stack, job.id))
        ]
    reads = [
        "Records",
        "Status, ms",
        "First page, ms",
        "Of one person, ms",
        "Of a status none has, ms",
        "Export all, s",
    ]
    return (
        format_table("Large jobs", columns, rows)
        + "\n"
        + format_table("Reading results over HTTP", reads, reading)
    )


def replicate_job(stack, job_id: str, copy_count: int = COPIES) -> str:
    """A finished job that holds this one's result objects `copy_count` times over."""
    repositories = stack.repositories
    job, batch_counts = repositories.jobs.get_job(job_id), repositories.jobs.get_index(job_id).batches
    large = job.model_copy(
        update={
            "id": create_job_id(),
            "batch_count": copy_count * job.batch_count,
            "file_count": copy_count * job.file_count,
        }
    )
    for batch in range(job.batch_count):
        result = repositories.store.get_object(object_keys.get_result_key(job_id, batch))
        for copy in range(batch, large.batch_count, job.batch_count):
            repositories.store.put_object(object_keys.get_result_key(large.id, copy), result)
    copied = {batch: batch_counts[batch % job.batch_count] for batch in range(large.batch_count)}
    large.counts = repositories.jobs.update_index(large.id, copied)
    repositories.jobs.create_job(large)
    return large.id


def _measure_reads(stack, job_id: str, scratch_directory: Path) -> tuple:
    wait_until_idle(stack)
    headers = {"Authorization": f"Bearer {stack.settings.api_key.get_secret_value()}"}
    person = stack.client.people.list()[-1].id
    with httpx.Client(base_url=f"{stack.url}/v1/jobs/", headers=headers, trust_env=False) as http:

        def get(path: str, **query) -> float:
            return 1000 * measure_seconds(lambda: http.get(job_id + path, params=query).raise_for_status())

        pages = (
            get(""),
            get("/results"),
            get("/results", person=person),
            get("/results", status=Status.FAILED),
        )
    command = [FACELINE, "results", job_id, "--out", scratch_directory / "export.jsonl"]
    export = measure_seconds(
        lambda: subprocess.run(command, env=os.environ | stack.settings.to_environment(), check=True)
    )
    return stack.client.jobs.status(job_id).counts.total, *pages, export
