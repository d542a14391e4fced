"""Throughput on a store with a cloud's latency and failures: `python -m benchmarks.speed.cloud_store SET`.

SET has photos/ (JPEG) and gallery/. Every process reaches a real MinIO through the fault-injecting proxy.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.chaos.proxy import start_fault_proxy
from benchmarks.speed.stacks import SOURCE_BUCKET, WORKERS, format_table, run_job, wait_until_idle
from benchmarks.workload import generate_distinct_photos
from faceline import Client, Settings
from faceline.repositories import create_own_store
from faceline_workers.local.stack import Stack, start_persistent_stack

PHOTO_COUNTS = {"eigenface": 6000, "neural": 3000}
ROUND_COUNT = 3
"""The conditions alternate, so that a drift in the host's speed affects them alike."""
CONDITIONS = {"loopback": (0, 0), "25 ms": (0.025, 0), "25 ms, 5% failing": (0.025, 0.05)}
"""The added latency in seconds, and the fraction of requests that fail."""
COLUMNS = ["Recipe", "Photos from", "Store", "Photos /s", "Rate / the row above", "Requests", "Failed"]


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    rows = [
        row
        for recipe, count in PHOTO_COUNTS.items()
        for row in measure_recipe(data_directory / "muct", recipe, count)
    ]
    return format_table("A slow and failing store", COLUMNS, rows)


def measure_recipe(set_directory: Path, recipe: str, photo_count: int) -> list[tuple]:
    photos, rows = sorted((set_directory / "photos").iterdir()), []
    with (
        tempfile.TemporaryDirectory() as home,
        start_persistent_stack(Settings(home=Path(home), source_s3_buckets=(SOURCE_BUCKET,))) as servers,
        start_fault_proxy(servers.settings.s3_endpoint) as proxy,
    ):
        stack = Stack(servers.settings.model_copy(update={"s3_endpoint": proxy.url}), servers.supervisor)
        stack.client.models.ensure(recipe)
        stack.start_workers(WORKERS)
        for role in ("reconciler", "intake", "indexer"):
            stack.start(role)
        stack.client.enroll(set_directory / "gallery")
        run_job(stack, photos[:60])
        bucket = create_own_store(servers.settings, SOURCE_BUCKET)
        bucket.create_bucket()
        for origin in ("a bucket", "uploads"):
            seconds, counts = defaultdict(list), defaultdict(Counter)
            for name, (proxy.latency_seconds, proxy.failure_rate) in [*CONDITIONS.items()] * ROUND_COUNT:
                files = generate_distinct_photos(photos, photo_count)
                if origin == "a bucket":
                    bucket.put_objects((file.source.replace("/", "-"), file.data) for file in files)
                wait_until_idle(stack)
                proxy.counts.clear()
                if origin == "uploads":
                    status, job_seconds = run_job(stack, uploads=files)
                else:
                    status, job_seconds = run_job(stack, f"s3://{SOURCE_BUCKET}")
                assert (status.counts.total, status.counts.failed) == (photo_count, 0), status
                seconds[name].append(job_seconds)
                counts[name] += proxy.counts
            rates = [photo_count / median(seconds[name]) for name in CONDITIONS]
            ratios = ["", *(rate / previous for previous, rate in pairwise(rates))]
            for name, rate, ratio in zip(CONDITIONS, rates, ratios, strict=True):
                rows.append(
                    (recipe, origin, name, rate, ratio, counts[name]["requests"], counts[name]["faults"])
                )
        run_user_operations(stack.client, set_directory, photos[:12])
    return rows


def run_user_operations(client: Client, set_directory: Path, photos: list[Path]) -> None:
    """Run each kind of operation once, with no retry by the caller. Any failure raises."""
    job = client.jobs.wait(client.submit(photos).id)
    records = list(client.results(job.id))
    assert len(records) == len(photos)
    face_id = next(face.id for record in records for face in record.faces)
    first, second, third = (person.name for person in client.people.list()[:3])
    client.enroll(sorted((set_directory / "gallery" / first).iterdir())[0], person="Another person")
    client.identify(photos[0])
    client.verify(photos[0], photos[1])
    client.review.correct(face_id, first)
    client.people.rename(first, "Renamed")
    client.people.merge(second, "Renamed")
    client.jobs.wait(client.jobs.rematch(job.id).id)
    client.jobs.wait(client.review.discover(job.id).id)
    client.people.erase(third)
    client.jobs.delete(job.id)
    assert third not in {person.name for person in client.people.list()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--recipe", choices=PHOTO_COUNTS, default="neural")
    parser.add_argument("--photos", type=int)
    arguments = parser.parse_args()
    count = arguments.photos or PHOTO_COUNTS[arguments.recipe]
    print(
        format_table(
            "A slow and failing store", COLUMNS, measure_recipe(arguments.set, arguments.recipe, count)
        )
    )
