"""Training of one landmark regressor by AdamW: Huber loss on the offsets, logistic loss on the logit."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from faceline.arrays import Array, Floats
from faceline.extraction.refinement.regressors import LandmarkRegressor

BATCH_SIZE = 256
PEAK_LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.1
DROPOUT_RATE = 0.15
OFFSET_LOSS_WEIGHT = 0.5


class TrainingExamples(NamedTuple):
    features: Array
    """(n, feature_count)."""
    offsets: Floats
    """(n, 6): the offsets to the true landmarks; NaN if no true face is near."""
    labels: Floats
    """(n,): 1 for a positive, 0 for a negative, NaN to exclude the sample from the logistic loss."""


def fit_regressor(
    rng: Generator, hog_grid: Floats, unit_count: int, examples: TrainingExamples, epoch_count: int
) -> LandmarkRegressor:
    sample_count, feature_count = examples.features.shape
    mean = examples.features.mean(axis=0, dtype=np.float32)
    feature_std = float(examples.features[:: sample_count // 2000 + 1].astype(np.float32).std(axis=0).mean())
    offset_scale = float(np.sqrt(np.nanmean(examples.offsets**2)))
    weights = [
        rng.standard_normal((feature_count, unit_count), np.float32) * (0.5 / feature_count**0.5),
        np.zeros(unit_count, np.float32),
        rng.standard_normal((unit_count, 7), np.float32) * (0.5 / unit_count**0.5),
        np.zeros(7, np.float32),
    ]
    moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]
    # A new dropout mask per step would cost more than the matrix products, so steps slice one table.
    dropout_masks = (rng.random((16 * BATCH_SIZE, feature_count)) > DROPOUT_RATE).astype(np.float32) / (
        (1 - DROPOUT_RATE) * feature_std
    )
    step_count = epoch_count * (sample_count // BATCH_SIZE + 1)
    for step in range(step_count):
        batch, mask_start = (
            rng.integers(sample_count, size=BATCH_SIZE),
            rng.integers(len(dropout_masks) - BATCH_SIZE),
        )
        features = examples.features[batch]
        features -= mean
        features *= dropout_masks[mask_start : mask_start + BATCH_SIZE]
        gradients = _compute_gradients(
            weights, features, examples.offsets[batch] / offset_scale, examples.labels[batch]
        )
        learning_rate = PEAK_LEARNING_RATE * min(1, 10 * (step + 1) / step_count) * (1 - step / step_count)
        for weight, gradient, (first_moment, second_moment) in zip(weights, gradients, moments, strict=True):
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient * gradient - second_moment)
            weight *= 1 - learning_rate * WEIGHT_DECAY
            weight -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-7)
    hidden_weights, output_scales = weights[0] / feature_std, np.array([offset_scale] * 6 + [1], np.float32)
    return LandmarkRegressor(
        hog_grid,
        hidden_weights,
        weights[1] - mean @ hidden_weights,
        weights[2] * output_scales,
        weights[3] * output_scales,
    )


def _compute_gradients(weights: list[Array], features: Floats, offsets: Array, labels: Floats) -> list[Array]:
    hidden_weights, hidden_bias, output_weights, output_bias = weights
    activations = np.maximum(features @ hidden_weights + hidden_bias, 0)
    outputs = activations @ output_weights + output_bias
    errors = np.empty_like(outputs)
    errors[:, :6] = OFFSET_LOSS_WEIGHT * np.clip(2 * (outputs[:, :6] - offsets), -1, 1)
    errors[:, 6] = 0.5 + 0.5 * np.tanh(outputs[:, 6] / 2) - labels
    errors[np.isnan(errors)] = 0
    hidden_errors = (errors @ output_weights.T) * (activations > 0)
    return [features.T @ hidden_errors, hidden_errors.sum(axis=0), activations.T @ errors, errors.sum(axis=0)]
