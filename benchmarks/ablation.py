"""The ablation table of the `eigenface` recipe: accuracy, false faces and CPU time with each step off.

    OPENBLAS_NUM_THREADS=1 python -m benchmarks.ablation DATA [--size N]

A `muct` face is correct when its three landmarks lie within a quarter of the eye distance of the annotated
ones. An `fddb` face is found when the centroid of a detection's landmarks lies in its box. False faces are
the detections in `no-faces`, whose photos are also searched mirrored, upside down and both. CPU time covers
all extraction attempts but not decoding. The variants alternate on each photo, so load affects them equally.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from faceline.extraction.config import PAPER_SETTINGS, ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.landmarks import compute_landmark_errors
from faceline.extraction.weights import load_default_weights
from faceline.media.decoding import ArrayPage, open_pages
from faceline.pipeline.stages import find_faces
from faceline.sources.truth import read_truth

MAX_LANDMARK_ERROR = 0.25
DATASETS = ("muct", "fddb", "no-faces")
DEFAULT = ExtractionSettings()


def override_attempts(settings=DEFAULT, **overrides):
    """Return `settings` with `overrides` applied to every attempt."""
    schedule = tuple(attempt.model_copy(update=overrides) for attempt in settings.retry_schedule)
    return settings.model_copy(update={"retry_schedule": schedule})


WITHOUT_SUBSPACES = ExtractionSettings(max_distance_ratio=None)
VARIANTS = {
    "Default": DEFAULT,
    "Color segmentation off": override_attempts(color=None),
    "Subspace test off": WITHOUT_SUBSPACES,
    "Classifier off": override_attempts(min_logit=-1e9),
    "Subspace test and classifier off": override_attempts(WITHOUT_SUBSPACES, min_logit=-1e9),
    "Dark blobs off": override_attempts(min_blob_contrast=None),
    "Retries off": ExtractionSettings(retry_schedule=DEFAULT.retry_schedule[:1]),
    "The paper alone": PAPER_SETTINGS,
}


def load_pages(directory, size):
    """Yield (decoded page, true faces) for at most `size` evenly spaced photos."""
    paths = sorted((directory / "photos").iterdir())
    true_faces = read_truth((directory / "truth.csv").read_bytes(), [path.name for path in paths])
    for path in paths[:: -(-len(paths) // size)]:
        page = open_pages(path.read_bytes(), path.name)[0]
        rgb = page.read_rgb()
        images = [rgb] if true_faces else [rgb, *(cv2.flip(rgb, axis) for axis in (1, 0, -1))]
        for image in images:
            yield ArrayPage(image), [face for face in true_faces if face.source == path.name]


def is_detected(true_face, faces):
    if true_face.points:
        expected = np.array([*sorted(true_face.points[:2]), true_face.points[2]], np.float32)
        return any(compute_landmark_errors(face.points, expected) <= MAX_LANDMARK_ERROR for face in faces)
    offsets = (face.points.mean(axis=0) - true_face.box[:2] for face in faces)
    return any(((offset >= 0) & (offset <= true_face.box[2:])).all() for offset in offsets)


def measure_variants(directory, size):
    """Return each variant's totals on one data set."""
    weights = load_default_weights()
    extractors = [(name, PortraitExtractor(settings, weights)) for name, settings in VARIANTS.items()]
    totals = {name: Counter() for name in VARIANTS}
    rng = np.random.default_rng(0)
    for index, (page, true_faces) in enumerate(load_pages(directory, size)):
        if index == 0:  # Compiles the Numba kernels.
            for _, extractor in extractors:
                find_faces(extractor, page)
        for name, extractor in (extractors[i] for i in rng.permutation(len(extractors))):
            start = time.thread_time()
            faces, _ = find_faces(extractor, page)
            totals[name].update(seconds=time.thread_time() - start, pages=1, reported=len(faces))
            totals[name].update(
                expected=len(true_faces), detected=sum(is_detected(face, faces) for face in true_faces)
            )
    return totals


def format_table(results):
    muct, fddb, no_faces = (results[name]["Default"] for name in DATASETS)
    rows = [
        f"| Extraction | `muct`: correct of {muct['expected']} | `fddb`: found of {fddb['expected']:,} "
        f"| False faces in {no_faces['pages']} photos | CPU time: `muct`, `fddb`, `no-faces` |",
        "|---" * 5 + "|",
    ]
    for variant in VARIANTS:
        muct, fddb, no_faces = (results[name][variant] for name in DATASETS)
        ratios = (
            results[name][variant]["seconds"] / results[name]["Default"]["seconds"] for name in DATASETS
        )
        times = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        rows.append(
            f"| {variant} | {muct['detected']} | {fddb['detected']} | {no_faces['reported']} | {times} |"
        )
    return "\n".join(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=10**6, help="the maximum photo count of each data set")
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    results = {name: measure_variants(arguments.data / name, arguments.size) for name in DATASETS}
    print(format_table(results))
    for name, totals in results.items():
        seconds = totals["Default"]["seconds"] / totals["Default"]["pages"]
        print(f"Default on {name}: {1000 * seconds:.2f} ms a photo")


if __name__ == "__main__":
    main()
