"""The neural recipe's three extraction stages.

Only the first reads pixels, so it also aligns the faces: passing them on as JPEG costs less than decoding
the file again.
"""

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Pixels
from faceline.extraction.faces import DetectedFace
from faceline.extraction.trace import Trace
from faceline.media.decoding import Page
from faceline.media.jpeg import decode_jpeg, encode_jpeg
from faceline.neural.alignment import Aligner
from faceline.neural.detector import Detector
from faceline.neural.quality import (
    METRIC_NAMES,
    MIN_QUALITY,
    compute_quality,
    compute_quality_metrics,
    estimate_yaw,
)
from faceline.neural.search import AttemptConfig, PageSearch
from faceline.neural.transforms import to_pairs

TRACE_RADIUS = 0.2
"""Of the eye and mouth regions in a trace, in eye-to-mouth distances."""


def segment_page(detector: Detector, aligner: Aligner, page: Page, attempt: AttemptConfig) -> Arrays:
    """Return one row for each detection, or no arrays if there is none."""
    search = PageSearch(detector, page, attempt)
    faces = search.find_faces()
    if not len(faces.scores):
        return {}
    points, aligned_faces = aligner.align_faces(search.pyramid, faces)
    metrics = compute_quality_metrics(points, aligned_faces, estimate_yaw(faces.landmarks), faces.crop_scores)
    return {
        "boxes": _clip_boxes(faces.boxes, page.size),
        "scores": faces.scores,
        "points": to_pairs(points),
        "metrics": metrics,
        "qualities": compute_quality(metrics, aligner.quality_knots),
        **_encode_crops(aligned_faces),
    }


def filter_candidates(regions: Arrays) -> Arrays:
    """Keep the detections whose eyes and mouth have their centroid in the box."""
    if not regions:
        return regions
    offsets = regions["points"].mean(axis=1) - regions["boxes"][:, :2]
    is_inside = ((offsets >= 0) & (offsets <= regions["boxes"][:, 2:])).all(axis=1)
    return {name: values[is_inside] for name, values in regions.items()}


def select_faces(candidates: Arrays, attempt: AttemptConfig) -> list[DetectedFace]:
    faces = []
    for row in np.flatnonzero(candidates["scores"] > attempt.threshold) if candidates else ():
        box, points = candidates["boxes"][row], candidates["points"][row]
        quality = float(candidates["qualities"][row])
        crop = candidates["crops"][row, : candidates["crop_sizes"][row]]
        faces.append(DetectedFace(box, points, quality, quality >= MIN_QUALITY, decode_jpeg(crop), crop))
    return faces


def create_trace(regions: Arrays, attempt: AttemptConfig) -> Trace:
    regions = regions or {
        "boxes": np.empty((0, 4)),
        "scores": np.empty(0),
        "points": np.empty((0, 3, 2), np.float32),
        "metrics": np.empty((0, len(METRIC_NAMES)), np.float32),
    }
    radii = (TRACE_RADIUS * regions["metrics"][:, :1, None]).repeat(3, axis=1)
    discs = np.concatenate([regions["points"], radii], axis=2)
    candidates = filter_candidates(regions)
    return Trace(
        attempt.name,
        discs[:, :2].reshape(-1, 3),
        discs[:, 2],
        candidates["points"],
        ("score", *METRIC_NAMES),
        np.column_stack([candidates["scores"], candidates["metrics"]]).astype(np.float32),
        tuple((candidates["scores"] > attempt.threshold).tolist()),
    )


def _encode_crops(aligned_faces: Pixels) -> Arrays:
    """Return one row of JPEG bytes for each face, padded to the longest."""
    files = [encode_jpeg(aligned_face) for aligned_face in aligned_faces]
    crops = np.zeros((len(files), max(map(len, files))), np.uint8)
    for row, file in zip(crops, files, strict=True):
        row[: len(file)] = file
    return {"crops": crops, "crop_sizes": np.array([len(file) for file in files])}


def _clip_boxes(boxes: Array, page_size: tuple[int, int]) -> Floats:
    low, high = boxes[:, :2].clip(0, page_size), (boxes[:, :2] + boxes[:, 2:]).clip(0, page_size)
    return np.hstack([low, high - low]).astype(np.float32)
