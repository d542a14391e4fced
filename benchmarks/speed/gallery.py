"""Enrolling, training and naming, with a gallery of the usual size and of ten times it."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.speed.latency import measure_identify_latencies, measure_inbox_latencies, summarize_latencies
from benchmarks.speed.stacks import (
    format_table,
    get_worker_processes,
    measure_seconds,
    run_job,
    run_with_sampling,
    start_full_stack,
    wait_until_idle,
)
from benchmarks.workload import generate_distinct_photos

SIZES = (10_000, 100_000)
PHOTOS_PER_PERSON = 5
BULK_PHOTOS = 6000


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    faces, photos = (sorted((data_directory / name / "photos").iterdir()) for name in ("muct-train", "muct"))
    columns = []
    for count in SIZES:
        with start_full_stack() as stack:
            columns.append(_measure_enrollment(stack, faces, count) | _measure_identification(stack, photos))
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    return format_table("The gallery", ["Gallery photos", *(f"{count:,}" for count in SIZES)], rows)


def _measure_enrollment(stack, faces: list[Path], count: int) -> dict[str, float]:
    client = stack.client
    items = (
        replace(item, source=f"person {number // PHOTOS_PER_PERSON}/{number}.jpg")
        for number, item in enumerate(generate_distinct_photos(faces, count + 1))
    )
    client.identify(faces[0])
    wait_until_idle(stack)
    enroll_all_seconds = measure_seconds(lambda: client.enroll(uploads=islice(items, count)))
    wait_until_idle(stack)
    enroll_one_seconds = measure_seconds(lambda: client.enroll(uploads=items))
    training, memory = run_with_sampling(
        lambda: measure_seconds(lambda: client.jobs.wait(client.models.train().id)),
        lambda: max(_get_unmapped_megabytes(stack, worker) for worker in get_worker_processes(stack)),
        seconds=0.5,
    )
    return {
        "Enroll all, s": enroll_all_seconds,
        "Enroll one more, s": enroll_one_seconds,
        "Train, s": training,
        "Largest worker in training, MB beside the mapped model": max(memory),
    }


def _measure_identification(stack, photos: list[Path]) -> dict[str, float]:
    client, repositories = stack.client, stack.repositories
    run_job(stack, photos)
    wait_until_idle(stack)
    _, idle, _ = summarize_latencies(measure_identify_latencies(stack, photos))
    _, _, inbox_latency = summarize_latencies(measure_inbox_latencies(stack, photos))
    bulk = client.submit(uploads=generate_distinct_photos(photos, BULK_PHOTOS))
    _, _, busy = summarize_latencies(measure_identify_latencies(stack, photos, bulk_job_id=bulk.id))
    model = repositories.gallery.models.get_current_model(repositories.versions.get_active_name())
    raw_bytes = 4 * model.version.photo_count * model.recipe.feature_count
    # A page that several processes map counts once in the sum of their proportional sizes.
    maps = (part for worker in get_worker_processes(stack) for part in worker.memory_maps())
    shard_bytes = sum(part.pss for part in maps if Path(part.path).name in model.version.shard_digests)
    return {
        "`identify` over HTTP, idle, median ms": idle,
        "The same during a bulk job, 99th percentile ms": busy,
        "An inbox drop until its record, 99th percentile ms": inbox_latency,
        "Shards in the memory of both workers / raw float32": shard_bytes / raw_bytes,
    }


def _get_unmapped_megabytes(stack, worker) -> float:
    parts = stack.settings.home / "parts"
    return sum(part.rss for part in worker.memory_maps() if not Path(part.path).is_relative_to(parts)) / 2**20
