"""Descriptors of grayscale aligned faces: the input vectors of the eigenface transform."""

import cv2
import numpy as np

from faceline.arrays import Array, Floats, Pixels

GRAY_SIZE = 32

GRADIENT_SIZE = 64
GRID_SIZE = 16
ORIENTATION_COUNT = 8
POOLING_SIGMA = 0.5  # Gaussian sigmas, in cells, for gradient pooling and contrast normalization.
CONTRAST_SIGMA = 1.0
CONTRAST_FLOOR = 0.3  # Relative to the mean contrast; limits noise amplification on smooth skin.
WINDOW_DECAY = (0.75, 1.5)  # Vertical and horizontal; downweights hair and background.


def compute_gray_levels(aligned_faces: Pixels) -> Floats:
    """Return the paper's (n, 1024) descriptors: pixel intensities from 0 to 1."""
    return np.stack(
        [_resize_face(aligned_face, GRAY_SIZE).ravel() for aligned_face in aligned_faces]
    ) / np.float32(255)


def compute_gradient_histograms(aligned_faces: Pixels) -> Floats:
    """Return (n, 1024) unit vectors of contrast-normalized gradient orientation histograms.

    Gradients are more robust to illumination than intensities. Each cell is added to its mirror image,
    which makes the descriptor invariant to horizontal flips.
    """
    histograms = np.stack(
        [_pool_gradients(_resize_face(aligned_face, GRADIENT_SIZE)) for aligned_face in aligned_faces]
    )
    contrast = histograms.sum(axis=1, keepdims=True)
    floor = CONTRAST_FLOOR * contrast.mean(axis=(2, 3), keepdims=True) + np.finfo(np.float32).tiny
    histograms = np.sqrt(histograms / (_SMOOTHING @ contrast @ _SMOOTHING.T + floor)) * _WINDOW
    symmetric = (histograms + histograms[:, _MIRRORED_BINS, :, ::-1])[..., : GRID_SIZE // 2]
    return normalize_rows(symmetric.reshape(len(aligned_faces), -1))


def normalize_rows(vectors: Array) -> Floats:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, np.finfo(np.float32).tiny), np.float32)


def _resize_face(aligned_face: Pixels, size: int) -> Floats:
    return np.asarray(cv2.resize(aligned_face.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA))


def _pool_gradients(gray: Floats) -> Floats:
    """Return (ORIENTATION_COUNT, GRID_SIZE, GRID_SIZE) histograms. A gradient votes for two adjacent bins."""
    gradient_x, gradient_y = (cv2.Sobel(gray, cv2.CV_32F, dx, 1 - dx, ksize=1) for dx in (1, 0))
    gradients = np.stack([gradient_x, gradient_y, np.sqrt(gradient_x**2 + gradient_y**2)]).reshape(3, -1)
    responses = np.maximum(_STEERING @ gradients, 0).reshape(-1, GRADIENT_SIZE)
    pooled: Floats = _POOLING @ (responses @ _POOLING.T).reshape(ORIENTATION_COUNT, GRADIENT_SIZE, GRID_SIZE)
    return pooled


def _create_gaussian_weights(sample_count: int, sigma: float) -> Floats:
    """Return (GRID_SIZE, sample_count) weights that average the samples around each cell's center."""
    offsets = (np.arange(sample_count) + 0.5) * GRID_SIZE / sample_count - (
        np.arange(GRID_SIZE)[:, None] + 0.5
    )
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


_ANGLES = np.arange(ORIENTATION_COUNT) * 2 * np.pi / ORIENTATION_COUNT
_STEERING = np.array([[np.cos(angle), np.sin(angle), -np.cos(_ANGLES[1])] for angle in _ANGLES], np.float32)
_MIRRORED_BINS = (ORIENTATION_COUNT // 2 - np.arange(ORIENTATION_COUNT)) % ORIENTATION_COUNT
_POOLING = _create_gaussian_weights(GRADIENT_SIZE, POOLING_SIGMA)
_SMOOTHING = _create_gaussian_weights(GRID_SIZE, CONTRAST_SIGMA)
_CELL_OFFSETS = (2 * np.arange(GRID_SIZE, dtype=np.float32) + 1) / GRID_SIZE - 1
_WINDOW = np.exp(-WINDOW_DECAY[0] * _CELL_OFFSETS[:, None] ** 2 - WINDOW_DECAY[1] * _CELL_OFFSETS**2)
