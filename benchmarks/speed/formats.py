"""The cost of each file format, a worker's memory on a long PDF, and the export of a million records.

The variables PDF_PAGES and RECORDS set the sizes.
"""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from benchmarks.speed.stacks import (
    FACELINE,
    format_table,
    get_worker_processes,
    measure_seconds,
    run_job,
    start_full_stack,
)
from benchmarks.workload import generate_distinct_photos
from faceline import Settings
from faceline.jobs.results import HEADER_READ_BYTES
from faceline.jobs.types import create_job_id
from faceline.pipeline.page_results import PageResult
from faceline.pipeline.stages import Extraction
from faceline.recipes import RuntimeOptions, create_recipe
from faceline.sources.input_files import InputFile
from faceline.sources.photo_metadata import read_photo_metadata
from faceline.storage import object_keys
from faceline.storage.s3_connection import map_concurrently
from tests.media.document_files import build_raw, build_scanned_pdf
from tests.media.image_files import encode_image
from tests.sources.test_photo_metadata import build_xmp, create_mwg

SIZE = (4000, 3000)
PDF_PAGE_SIZE = (2339, 1654)
PDF_PAGE_COUNT = int(os.environ.get("PDF_PAGES", 500))
RECORD_COUNT = int(os.environ.get("RECORDS", 1_000_000))
REPEAT_COUNT = 5


def measure(data_directory: Path, scratch_directory: Path, plot: Path | None) -> str:
    photos = sorted((data_directory / "muct" / "photos").iterdir())
    image = _create_camera_image(photos)
    return "\n".join(
        [
            _measure_formats(image),
            _measure_pdf(image),
            _measure_export(data_directory, photos, scratch_directory),
        ]
    )


def _create_camera_image(photos: list[Path]) -> Image.Image:
    """Three portraits side by side, with sensor noise so that it compresses as a camera's file does."""
    image = Image.new("RGB", SIZE, "gray")
    for index, path in enumerate(photos[::200][:3]):
        image.paste(Image.open(path).resize((1200, 1600)), (100 + 1300 * index, 700))
    noise = np.random.default_rng(0).normal(0, 4, (*SIZE[::-1], 1)).astype(np.int16)
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def _measure_cpu_milliseconds(operation) -> float:
    times = []
    for _ in range(REPEAT_COUNT):
        started = time.process_time()
        operation()
        times.append(time.process_time() - started)
    return 1000 * min(times)


def _measure_formats(image: Image.Image) -> str:
    recipe = create_recipe("neural", runtime=RuntimeOptions.from_settings(Settings.load()))
    jpeg = encode_image(image, "JPEG", quality=92)
    files = {
        "JPEG": jpeg,
        "RAW, with that JPEG as its preview": build_raw(image, jpeg),
        "RAW, without a preview": build_raw(image),
        "PDF, with that JPEG as its scan": build_scanned_pdf([jpeg], (800, 600)),
        "TIFF, uncompressed": encode_image(image, "TIFF"),
        "PNG": encode_image(image, "PNG", compress_level=1),
        "HEIC": encode_image(image, "HEIF", quality=50, enc_params={"preset": "ultrafast"}),
        "JPEG XL": imagecodecs.jpegxl_encode(np.asarray(image), level=90, effort=3),
    }

    def analyze_file(data: bytes) -> None:
        extraction = Extraction.from_recipe(recipe, lambda _: data, hash_files=True)
        (page,) = extraction.run_all_attempts([PageResult(file_index=0)])
        assert len(page.faces) == 3, page

    times = {name: _measure_cpu_milliseconds(partial(analyze_file, data)) for name, data in files.items()}
    sizes = {name: len(data) / 1e6 for name, data in files.items()}
    sidecars = {"a.xmp": build_xmp(create_mwg(size=SIZE))}
    name = "Reading the JPEG's names from a sidecar"
    times[name], sizes[name] = (
        _measure_cpu_milliseconds(partial(read_photo_metadata, jpeg, "a.jpg", sidecars)),
        "",
    )
    rows = [(name, sizes[name], value, value / times["JPEG"]) for name, value in times.items()]
    return format_table("Formats, 12 megapixels", ["File", "MB", "CPU ms", "Relative to JPEG"], rows)


def _measure_pdf(image: Image.Image) -> str:
    page, rows = encode_image(image.resize(PDF_PAGE_SIZE), "JPEG", quality=60), []
    with start_full_stack("neural", workers=1) as stack:
        for page_count in (1, PDF_PAGE_COUNT):
            data = build_scanned_pdf([page] * page_count, (842, 595))
            status, seconds = run_job(stack, uploads=[InputFile("scan.pdf", data)])
            assert status.counts.faces == 3 * page_count, status
            (worker,) = get_worker_processes(stack)
            peak_kilobytes = int(
                Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            )
            rows.append((page_count, len(data) / 2**20, seconds, peak_kilobytes / 2**10))
    return format_table("A scanned PDF", ["Pages", "File, MB", "Seconds", "Worker's peak MB"], rows)


def _measure_export(data_directory: Path, photos: list[Path], scratch_directory: Path) -> str:
    with start_full_stack("eigenface") as stack:
        stack.client.enroll(data_directory / "muct" / "gallery")
        status, _ = run_job(stack, uploads=generate_distinct_photos(photos, 400))
        stack.supervisor.stop("indexer")  # It would index the fabricated job all through the first export.
        job_id, record_count = _replicate_largest_batch(stack.repositories, status.id)
        rows = []
        for suffix in (".jsonl", ".csv", ".parquet"):
            path = scratch_directory / f"export{suffix}"
            command = [FACELINE, "results", job_id, "--out", path]
            seconds = measure_seconds(
                partial(subprocess.run, command, env=os.environ | stack.settings.to_environment(), check=True)
            )
            rows.append((suffix, record_count, seconds, path.stat().st_size / 1e6))
            path.unlink()
    return format_table("Export", ["Format", "Records", "Seconds", "MB"], rows)


def _replicate_largest_batch(repositories, job_id: str) -> tuple[str, int]:
    """Create a finished job from copies of the part of one result that an export reads."""
    job, counts = repositories.jobs.get_job(job_id), repositories.jobs.get_index(job_id).batches
    index = max(counts, key=lambda batch_index: counts[batch_index].done)
    size = len(repositories.results.read_result_header(job_id, index).pages)
    batch_count = -(-RECORD_COUNT // size)
    large = job.model_copy(
        update={"id": create_job_id(), "batch_count": batch_count, "file_count": batch_count * size}
    )
    data = repositories.store.get_object(object_keys.get_result_key(job_id, index), (0, HEADER_READ_BYTES))
    keys = (object_keys.get_result_key(large.id, copy) for copy in range(batch_count))
    list(map_concurrently(lambda key: repositories.store.put_object(key, data), keys))
    large.counts = repositories.jobs.update_index(large.id, dict.fromkeys(range(batch_count), counts[index]))
    repositories.jobs.create_job(large)
    return large.id, large.file_count
