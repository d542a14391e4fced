"""`faceline run` beside each peer's plain loop: `python -m benchmarks.speed.peers DATA [--camera SET]`.

Start-up and enrollment are subtracted on both sides. With no `camera` set, its rows are left out.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import run_peer
from benchmarks.speed.stacks import FACELINE, format_table
from benchmarks.workload import generate_distinct_photos, write_files

WARM_UP_COUNT = 4


class Comparison(NamedTuple):
    recipe: str
    set_name: str
    photo_count: int
    peer: str
    peer_photo_count: int
    reductions: tuple[int, ...] = (1,)
    """The peer's JPEG decoding scales, one row each."""


# The counts for camera and fddb are whole passes over the set, because their photos differ in cost.
COMPARISONS = (
    Comparison("neural", "camera", 400, "sface", 200, reductions=(1, 2)),
    Comparison("neural", "fddb", 3450, "sface", 1150),
    Comparison("eigenface", "muct", 6750, "haar", 675),
    Comparison("neural", "muct", 4050, "face_recognition", 225),
)
COLUMNS = [
    "Recipe",
    "Photos",
    "Peer",
    "Ours /s",
    "Peer /s",
    "Ratio",
    "Our CPU ms",
    "Our faces",
    "Peer's faces",
]


def measure(data: Path, scratch_directory: Path, plot_path: Path | None, **options) -> str:
    os.environ.pop("OPENBLAS_CORETYPE", None)
    rows = list(_compare_all(data, scratch_directory, **options))
    if plot_path:
        _plot_rates(rows, plot_path)
    return format_table("Beside the peers", COLUMNS, rows)


def _compare_all(data: Path, scratch_directory: Path, camera=None, size=1.0, indices=None):
    # Enrollment time is subtracted, and a small gallery keeps its variance low.
    gallery = scratch_directory / "gallery"
    for path in sorted((data / "muct" / "gallery").glob("*/*"))[:50]:
        (gallery / path.parent.name).mkdir(parents=True, exist_ok=True)
        (gallery / path.parent.name / path.name).write_bytes(path.read_bytes())
    for index in indices or range(len(COMPARISONS)):
        comparison = COMPARISONS[index]
        set_directory = camera if camera and comparison.set_name == "camera" else data / comparison.set_name
        if set_directory.is_dir():
            with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
                originals = sorted((set_directory / "photos").iterdir())
                random.Random(0).shuffle(originals)  # A partial pass is then a fair sample.
                yield from _compare(comparison, originals, gallery, Path(directory), size)


def _compare(comparison: Comparison, originals: list[Path], gallery: Path, directory: Path, size: float):
    count, peer_count = (
        max(2, round(n * size)) for n in (comparison.photo_count, comparison.peer_photo_count)
    )
    photos = write_files(generate_distinct_photos(originals, count), directory / "photos")
    write_files(generate_distinct_photos(originals, WARM_UP_COUNT, count), directory / "warm-up")
    os.sync()
    arguments = ["--gallery", gallery, "--recipe", comparison.recipe]
    startup, startup_cpu = min(_run_faceline(directory, arguments, "warm-up") for _ in range(2))
    total, total_cpu = _run_faceline(directory, arguments, "warm-up", "photos")
    rate, cpu_milliseconds = count / (total - startup), 1000 * (total_cpu - startup_cpu) / count
    for reduction in comparison.reductions:
        settings = {"reduction": reduction} if reduction > 1 else {}
        peer_rate = peer_count / run_peer(
            comparison.peer,
            photos[:peer_count],
            gallery,
            directory / "peer.jsonl",
            len(os.sched_getaffinity(0)),
            **settings,
        )
        peer_name = comparison.peer + f", 1/{reduction} decode" * (reduction > 1)
        face_counts = [_get_mean_face_count(directory / name) for name in ("faceline.jsonl", "peer.jsonl")]
        figures = rate, peer_rate, rate / peer_rate, cpu_milliseconds, *face_counts
        yield comparison.recipe, comparison.set_name, peer_name, *figures


def _run_faceline(directory: Path, arguments: list, *sources: str) -> tuple[float, float]:
    """Return the wall seconds of one run in a new home, and the CPU seconds of all its processes."""
    with tempfile.TemporaryDirectory(dir=directory) as home:
        command = [FACELINE, "run", *sources, *arguments, "--out", "faceline.jsonl"]
        start_time, start_cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        environment = os.environ | {"FACELINE_HOME": home}
        result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"`faceline run` failed: {result.stderr}")
        return time.perf_counter() - start_time, sum(
            resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        ) - start_cpu


def _get_mean_face_count(results_path: Path) -> float:
    records = [json.loads(line) for line in results_path.read_bytes().splitlines()]
    return sum(len(record["faces"]) for record in records) / len(records)


def _plot_rates(rows: list, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.2 * len(rows), 2.6), layout="constrained")
    for axes, row in zip(figure.subplots(1, len(rows), squeeze=False)[0], rows, strict=True):
        recipe, set_name, peer, rate, peer_rate, ratio, *_ = row
        bars = axes.bar(
            ["Faceline", peer.replace(", ", "\n")], [rate, peer_rate], color=["#2563eb", "#9ca3af"]
        )
        axes.bar_label(bars, fmt="%.1f" if rate < 100 else "%.0f")
        axes.set(title=f"{recipe}, {set_name}\n{ratio:.1f}×", yticks=[], ymargin=0.15)
        axes.spines[["left", "top", "right"]].set_visible(False)
    figure.supylabel("photos a second", fontsize="medium")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--camera", type=Path, help="a set of 12-megapixel JPEGs; DATA/camera by default")
    parser.add_argument("--size", type=float, default=1, help="a factor on every photo count")
    parser.add_argument("--only", type=int, nargs="+", help="indices into COMPARISONS")
    parser.add_argument("--plot", type=Path, help="where to save the chart")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        options = {"camera": arguments.camera, "size": arguments.size, "indices": arguments.only}
        print(measure(arguments.data.resolve(), Path(directory), arguments.plot, **options))


if __name__ == "__main__":
    main()
