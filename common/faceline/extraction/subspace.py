"""The paper's "selection from target image candidates": one Karhunen-Loève subspace for each class."""

from typing import NamedTuple

import numpy as np

from faceline.arrays import Floats
from faceline.extraction.pyramid import Pyramid, sample_patches

CLASSES = ("correct", "leaning right", "leaning left", "brows for eyes", "nose for mouth", "not a face")
"""The six classes of Fig. 3. Class 1, at index 0, is the correct alignment."""
GRAY_PATCH_SIZE = 32
GRAY_PATCH_SPAN = 2.0


class Subspaces(NamedTuple):
    means: Floats
    """(class_count, feature_count)."""
    bases: Floats
    """(class_count, feature_count, component_count), with orthonormal columns."""

    def compute_distances(self, vectors: Floats) -> Floats:
        """Return the paper's d, shape (n, class_count): d² = |x - mean|² - Σ ((x - mean) · basis_l)²."""
        centered = vectors - self.means[:, None]
        squared = np.square(centered).sum(axis=2) - np.square(centered @ self.bases).sum(axis=2)
        return np.asarray(np.sqrt(np.maximum(squared, 0)).T)


def compute_distance_ratios(distances: Floats) -> Floats:
    """Return the class 1 distance divided by the nearest other class's. Below 1, class 1 is the nearest."""
    return np.asarray((distances[:, 0] + 1e-6) / (distances[:, 1:].min(axis=1) + 1e-6))


def compute_gray_descriptors(pyramid: Pyramid, landmarks: Floats) -> Floats:
    """Return the paper's intensity vectors, shape (n, 1024), normalized to zero mean and unit length."""
    patches = sample_patches(*pyramid, landmarks, GRAY_PATCH_SIZE, GRAY_PATCH_SPAN)
    vectors = patches.reshape(len(landmarks), GRAY_PATCH_SIZE**2)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3
    return vectors
