"""Geometry of landmarks: arrays of shape (..., 3, 2) that hold the left eye, the right eye and the mouth.

Left and right are the viewer's. The landmarks define a face frame with its origin between the eyes: the
u axis is the vector from the left eye to the right eye, and the v axis that from the origin to the mouth.
"""

import numpy as np

from faceline.arrays import Array, Floats

_TO_FRAME_AXES = np.array([[-1, 1, 0], [-0.5, -0.5, 1]], np.float32)


def as_complex(landmarks: Floats) -> Array:
    """Return the points as x + iy, with shape (..., 3)."""
    return np.ascontiguousarray(landmarks, np.float32).view(np.complex64)[..., 0]


def compute_eye_distances(landmarks: Floats) -> Floats:
    points = as_complex(landmarks)
    return np.asarray(np.abs(points[..., 1] - points[..., 0]))


def compute_landmark_errors(landmarks: Floats, ground_truth: Floats) -> Floats:
    """Return the maximum point error of each candidate, in units of the true eye distance."""
    errors = np.abs(as_complex(landmarks) - as_complex(ground_truth)).max(axis=-1)
    return np.asarray(errors / compute_eye_distances(ground_truth))


def apply_offsets(landmarks: Floats, offsets: Floats) -> Floats:
    """Translate each point by its (u, v) offset in the face frame."""
    return np.asarray(landmarks + offsets @ (_TO_FRAME_AXES @ landmarks), np.float32)


def compute_offsets(landmarks: Floats, targets: Floats) -> Floats:
    """Return the offsets for which `apply_offsets` maps `landmarks` to `targets`."""
    return np.asarray((targets - landmarks) @ np.linalg.pinv(_TO_FRAME_AXES @ landmarks), np.float32)
