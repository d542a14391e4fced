"""What the system costs over its own stage functions, and how it scales with cores and shards."""

import multiprocessing
import os
import time
from pathlib import Path

from benchmarks.speed.stacks import (
    SOURCE_BUCKET,
    WORKERS,
    format_table,
    run_job,
    start_full_stack,
    wait_until_idle,
)
from benchmarks.workload import generate_distinct_photos, write_files
from faceline import Settings
from faceline.coordination.messages import ALL_SHARDS
from faceline.fpir import DEFAULT_FPIR
from faceline.jobs.batch_writer import MAX_BATCH_FILES
from faceline.pipeline.identification import identify_pages
from faceline.pipeline.page_results import PageResult, collect_faces, stack_features
from faceline.pipeline.stages import Extraction
from faceline.repositories import Repositories

PHOTOS = 4050
WARM_UP_PHOTOS = 60


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    originals, gallery = (
        sorted((data_directory / "muct" / "photos").iterdir()),
        data_directory / "muct" / "gallery",
    )
    photos = write_files(generate_distinct_photos(originals, PHOTOS), scratch_directory / "photos")
    rows = []
    for recipe, count in (("eigenface", PHOTOS), ("neural", PHOTOS // 2)):
        bucket_rate, *loops = _measure_bucket_and_loop_rates(recipe, gallery, photos[:count])
        rows += [
            (
                f"`{recipe}`, photos in a bucket",
                bucket_rate,
                f"stage functions in a loop, {how}",
                loop,
                bucket_rate / loop,
            )
            for how, loop in zip(("on local files", "on the bucket"), loops, strict=True)
        ]

    rates = {
        shards: _measure_rate(gallery, scratch_directory / "photos", shards=shards) for shards in (1, 8, 64)
    }
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        single_core_rate = _measure_rate(gallery, scratch_directory / "photos", workers=1)
    finally:
        os.sched_setaffinity(0, cores)
    rows.append(
        ("two cores", rates[8], "the whole stack on one", single_core_rate, rates[8] / single_core_rate)
    )
    rows += [
        (f"{shards} shards", rates[shards], "1 shard", rates[1], rates[shards] / rates[1])
        for shards in (8, 64)
    ]
    return format_table("Overhead and scaling", ["Work", "Photos /s", "Beside", "Photos /s", "Ratio"], rows)


def _measure_rate(gallery: Path, directory: Path, **stack_options) -> float:
    with start_full_stack(**stack_options) as stack:
        stack.client.enroll(gallery)
        run_job(stack, sorted(directory.iterdir())[:WARM_UP_PHOTOS])
        wait_until_idle(stack)
        status, seconds = run_job(stack, directory)
    return status.counts.total / seconds


def _measure_bucket_and_loop_rates(recipe: str, gallery: Path, photos: list[Path]) -> list[float]:
    with start_full_stack(recipe) as stack:
        stack.client.enroll(gallery)
        run_job(stack, photos[:WARM_UP_PHOTOS])
        bucket = stack.repositories.input_files.get_store(SOURCE_BUCKET)
        bucket.create_bucket()
        bucket.put_objects((photo.name, photo.read_bytes()) for photo in photos)
        wait_until_idle(stack)
        seconds = [run_job(stack, f"s3://{SOURCE_BUCKET}")[1]]
        wait_until_idle(stack)
        spawn = multiprocessing.get_context("spawn")
        with spawn.Manager() as manager, spawn.Pool(WORKERS) as pool:
            ready = manager.Barrier(WORKERS)
            for from_bucket in (False, True):
                loop_arguments = [
                    (stack.settings, photos[n::WORKERS], from_bucket, ready) for n in range(WORKERS)
                ]
                seconds.append(max(pool.starmap(_time_plain_loop, loop_arguments, 1)))
    return [len(photos) / each for each in seconds]


def _time_plain_loop(settings: Settings, photos: list[Path], from_bucket: bool, ready) -> float:
    """Time the stage functions with no queue and no writes, reading from the bucket or from local files."""
    repositories = Repositories(settings)
    model = repositories.gallery.models.get_current_model(repositories.versions.get_active_name())

    def identify_batch(batch: list[Path]) -> None:
        pages = [PageResult(file_index=index, source=photo.name) for index, photo in enumerate(batch)]
        keys = (photo.name for photo in batch)
        files = list(
            repositories.input_files.get_store(SOURCE_BUCKET).get_objects(keys)
            if from_bucket
            else map(Path.read_bytes, batch)
        )
        pages = Extraction.from_recipe(model.recipe, lambda page: files[page.file_index]).run_all_attempts(
            pages
        )
        searches = [model.search_group(ALL_SHARDS, stack_features(collect_faces(pages)))]
        identify_pages(
            pages,
            searches,
            model.recipe.matcher,
            model.calibration,
            fpir=DEFAULT_FPIR,
            unique_names=True,
        )

    identify_batch(photos[:MAX_BATCH_FILES])
    ready.wait()
    started = time.perf_counter()
    for start in range(0, len(photos), MAX_BATCH_FILES):
        identify_batch(photos[start : start + MAX_BATCH_FILES])
    return time.perf_counter() - started
