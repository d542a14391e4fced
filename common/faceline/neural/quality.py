"""Face quality: the lowest of four metrics of the crop and one of the embedding, each mapped to 0 to 1."""

import cv2
import numpy as np

from faceline.arrays import Array, Floats, Pixels
from faceline.neural.transforms import Points

METRIC_NAMES = ("size", "sharpness", "turn", "close look")
"""The column names in explanations: eye-to-mouth distance, sharpness, yaw and the second pass's score."""
MIN_QUALITY = 0.3
"""A face below this is not named."""
QUALITY_LEVELS = (0, MIN_QUALITY, 1)
QUALITY_KNOTS = np.array([[3, 7, 40], [0.15, 0.22, 0.48], [1.5, 1, 0.1], [-1, 0, 0.93]])
"""For each metric, the values that give QUALITY_LEVELS. In practice only size and blur refuse a face."""
SHARPNESS_SIDE = 30
UNRECOGNIZABLE_COSINES = (0.6, 0.33, 0.15)
"""The cosines that give QUALITY_LEVELS."""


def compute_quality_metrics(points: Points, aligned_faces: Pixels, yaws: Array, scores: Array) -> Floats:
    """Return (n, 4) metrics in the order of METRIC_NAMES. `points` is (n, 3): the eyes and the mouth."""
    sizes = np.abs(points[:, 2] - points[:, :2].mean(axis=1))
    return np.array([sizes, list(map(compute_sharpness, aligned_faces)), yaws, scores], np.float32).T


def compute_quality(metrics: Floats, knots: Array) -> Floats:
    signs = np.sign(knots[:, 2] - knots[:, 0])
    qualities = [
        np.interp(values * sign, metric_knots * sign, QUALITY_LEVELS)
        for values, metric_knots, sign in zip(metrics.T, knots, signs, strict=True)
    ]
    return np.asarray(np.min(qualities, axis=0), np.float32)


def compute_embedding_quality(embeddings: Floats, unrecognizable_direction: Floats) -> Floats:
    """Faces that blur or darkness leaves no identity all embed near one direction, and match each other."""
    cosines = embeddings @ unrecognizable_direction / np.linalg.norm(embeddings, axis=1).clip(1e-9)
    return np.asarray(np.interp(-cosines, np.negative(UNRECOGNIZABLE_COSINES), QUALITY_LEVELS), np.float32)


def estimate_yaw(landmarks: Points) -> Array:
    """Return the nose's offset from the eye-to-mouth line, in lengths of that line, for (n, 5) landmarks."""
    eye_center, mouth_center = landmarks[:, :2].mean(axis=1), landmarks[:, 3:].mean(axis=1)
    return np.asarray(np.abs(((landmarks[:, 2] - eye_center) / (mouth_center - eye_center)).imag))


def compute_sharpness(aligned_face: Pixels) -> float:
    """Return the ratio of fine to coarse detail in the middle of the face, which ignores contrast."""
    margin = len(aligned_face) // 5
    gray = cv2.cvtColor(aligned_face[margin:-margin, margin:-margin], cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine = cv2.resize(gray, (SHARPNESS_SIDE, SHARPNESS_SIDE), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(fine, (0, 0), 0.7)
    coarse = cv2.GaussianBlur(smooth, (0, 0), 2)
    return float(cv2.norm(fine, smooth, cv2.NORM_L1) / (cv2.norm(smooth, coarse, cv2.NORM_L1) + 1))
