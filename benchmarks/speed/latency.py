"""Latency of commands, `identify` and the inbox."""

import statistics
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np

from benchmarks.speed.stacks import FACELINE, format_table, measure_seconds, start_full_stack, wait_until_idle
from benchmarks.workload import generate_distinct_photos, write_files
from faceline.jobs.types import INBOX
from faceline.storage import object_keys


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    photos, gallery = (
        sorted((data_directory / "muct" / "photos").iterdir()),
        data_directory / "muct" / "gallery",
    )
    rows = [("`faceline --help`", *summarize_latencies([_time_command("--help") for _ in range(10)]), "300")]
    for count, target in ((20, "5,000"), (200, "")):
        directory = write_files(generate_distinct_photos(photos, count), scratch_directory / str(count))[
            0
        ].parent
        command = ("run", directory, "--gallery", gallery, "--out", scratch_directory / "out.jsonl")
        rows.append(
            (
                f"`faceline run` on {count} photos, gallery of 250",
                *summarize_latencies([_time_command(*command) for _ in range(3)]),
                target,
            )
        )
    for recipe in ("eigenface", "neural"):
        with start_full_stack(recipe) as stack:
            stack.client.enroll(gallery)
            wait_until_idle(stack)
            rows.append(
                (
                    f"`identify` over HTTP, `{recipe}`, idle",
                    *summarize_latencies(measure_identify_latencies(stack, photos)),
                    "median 50",
                )
            )
            if recipe == "eigenface":
                rows.append(
                    (
                        "an inbox drop, until its record",
                        *summarize_latencies(measure_inbox_latencies(stack, photos)),
                        "1,000",
                    )
                )
            bulk = stack.client.submit(uploads=generate_distinct_photos(photos, 6000))
            latencies = measure_identify_latencies(stack, photos, bulk_job_id=bulk.id)
            rows.append(
                (
                    f"`identify` over HTTP, `{recipe}`, during a bulk job",
                    *summarize_latencies(latencies),
                    "99th 500",
                )
            )
    return format_table("Waiting", ["What", "Tries", "Median ms", "99th percentile ms", "Target"], rows)


def summarize_latencies(seconds: list[float]) -> tuple[int, float, float]:
    return len(seconds), 1000 * statistics.median(seconds), 1000 * float(np.percentile(seconds, 99))


def _time_command(*arguments) -> float:
    return measure_seconds(lambda: subprocess.run([FACELINE, *arguments], check=True, capture_output=True))


def measure_identify_latencies(stack, photos: list[Path], bulk_job_id: str | None = None) -> list[float]:
    headers, latencies = {"Authorization": f"Bearer {stack.settings.api_key.get_secret_value()}"}, []
    with httpx.Client(base_url=stack.url, headers=headers, trust_env=False) as http:
        for item in generate_distinct_photos(photos, 300):
            files = {"file": (item.source, item.data)}
            latencies.append(
                measure_seconds(lambda files=files: http.post("/v1/identify", files=files).raise_for_status())
            )
            if bulk_job_id and stack.client.jobs.status(bulk_job_id).ended:
                break
    return latencies


def measure_inbox_latencies(stack, photos: list[Path]) -> list[float]:
    client, latencies, cursor = stack.client, [], None
    for item in generate_distinct_photos(photos, 30):
        started = time.perf_counter()
        stack.repositories.store.put_object(object_keys.INBOX_PREFIX + item.source, item.data)
        while not (page := client.results.page(INBOX, after=cursor)).records:
            time.sleep(0.01)
        latencies.append(time.perf_counter() - started)
        cursor = page.next
    return latencies
