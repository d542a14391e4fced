"""The extraction paper's table, for its plain method and for the default settings.

Familiar people are those of `muct-train`, on whose photos the selector was fitted; unfamiliar ones are
those of `muct`. An extraction is correct when both eyes and the mouth lie within a quarter of the eye
distance of the marked points, false when faces were reported but none that close, and otherwise rejected.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from faceline.extraction.config import PAPER_SETTINGS, ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.landmarks import apply_offsets, compute_eye_distances, compute_landmark_errors
from faceline.extraction.weights import load_default_weights
from faceline.pipeline.stages import find_faces
from faceline.training.annotations import load_annotations

SETS = {"familiar": "muct-train", "unfamiliar": "muct"}
METHODS = {"plain": PAPER_SETTINGS, "default": ExtractionSettings()}
OUTCOMES = ("correct", "false", "rejected")
MAX_LANDMARK_ERROR = 0.25
LIGHTNESS_BANDS = 4
# From each eye down to its cheek, which is clear of glasses and beards.
CHEEK_OFFSETS = np.array([[0, 0.5], [0, 0.5], [0, 0]], np.float32)


class Result(NamedTuple):
    group: str
    lightness: float
    outcomes: dict[str, str]
    """By method."""


def classify_outcome(faces, ground_truth):
    if not faces:
        return "rejected"
    return (
        "correct"
        if min(compute_landmark_errors(face.points, ground_truth) for face in faces) <= MAX_LANDMARK_ERROR
        else "false"
    )


def measure_cheek_lightness(rgb, ground_truth):
    """The median CIE L* of both cheeks as photographed, so it reflects the lighting as well as the skin."""
    side = max(1, int(0.2 * compute_eye_distances(ground_truth)))
    cheeks = [
        cv2.getRectSubPix(rgb, (side, side), point)
        for point in apply_offsets(ground_truth, CHEEK_OFFSETS)[:2].tolist()
    ]
    return float(np.median(cv2.cvtColor(np.vstack(cheeks) / np.float32(255), cv2.COLOR_RGB2Lab)[..., 0]))


def evaluate_set(directory, extractors):
    for photo in load_annotations(directory):
        page = photo.open_page()
        found = {method: find_faces(extractor, page)[0] for method, extractor in extractors.items()}
        for ground_truth in photo.landmarks:
            outcomes = {method: classify_outcome(faces, ground_truth) for method, faces in found.items()}
            yield Result(photo.group, measure_cheek_lightness(page.read_rgb(), ground_truth), outcomes)


def format_table(heading, groups):
    """One row for each method and each (label, results) of `groups`."""
    lines = [
        f"| Method | {heading} | Faces | {' | '.join(map(str.capitalize, OUTCOMES))} |",
        "|---" * 6 + "|",
    ]
    for method in METHODS:
        for label, results in groups:
            counts = [sum(result.outcomes[method] == name for result in results) for name in OUTCOMES]
            cells = " | ".join(f"{count} ({count / len(results):.1%})" for count in counts)
            lines.append(f"| {method} | {label} | {len(results)} | {cells} |")
    return "\n".join(lines)


def format_extraction_tables(data_directory: Path) -> str:
    """Two Markdown tables: by familiarity and view, and for the unfamiliar people by skin lightness."""
    extractors = {
        method: PortraitExtractor(settings, load_default_weights()) for method, settings in METHODS.items()
    }
    results = {people: list(evaluate_set(data_directory / name, extractors)) for people, name in SETS.items()}
    by_view = [
        (f"{people}, {view}", [result for result in results[people] if result.group == view])
        for people in SETS
        for view in sorted({result.group for result in results[people]})
    ]
    ranked = sorted(results["unfamiliar"], key=lambda result: result.lightness)
    bands = [[ranked[i] for i in band] for band in np.array_split(range(len(ranked)), LIGHTNESS_BANDS)]
    by_lightness = [(f"{band[0].lightness:.0f} to {band[-1].lightness:.0f}", band) for band in bands]
    return (
        format_table("People, view", by_view)
        + "\n\n"
        + format_table("Unfamiliar, cheek lightness (L*)", by_lightness)
    )
