"""Training of the soft cascade by GentleBoost, with hard negative mining between rounds."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from faceline.arrays import Array, Floats, Pixels
from faceline.extraction.refinement.cascade import LEAF_COUNT, TREE_DEPTH, BoostedCascade, sample_pixels
from faceline.training.scenes import Scene

TREES_PER_ROUND = (4, 8, 18, 40, 50)
"""The number of trees fitted after each round of hard negative mining."""
MISS_RATE = 0.01
"""The fraction of the positives that score below a rejection threshold, before the margin."""
THRESHOLD_MARGIN = 0.1
"""Lowers each threshold by this times sqrt(tree count), because unseen people score lower."""
POSITIVES_PER_SCENE = 3
NEGATIVES_PER_SCENE = 4
SAMPLES_PER_TREE = 5000
SPLIT_CANDIDATE_COUNT = 400
LEARNING_RATE = 0.6

_POINTS = np.array(
    [(u, v) for v in np.linspace(-0.55, 1.45, 21) for u in np.linspace(-0.9, 0.9, 19)], np.float32
)
_POINT_DISTANCES = np.linalg.norm(_POINTS[:, None] - _POINTS, axis=2)
# Nearby pixels have similar illumination, so their pairs are sampled more often.
_PAIR_WEIGHTS = (np.exp(-_POINT_DISTANCES / 0.22) * (_POINT_DISTANCES > 0.12)).ravel().astype(float)


def fit_cascade(rng: Generator, scenes: Sequence[Scene]) -> BoostedCascade:
    cascade = BoostedCascade(
        np.empty((0, LEAF_COUNT, 4), np.float32),
        np.empty((0, LEAF_COUNT), np.float32),
        np.empty(0, np.float32),
    )
    positive_candidates = [
        rng.permutation(scene.propose_positives())[:POSITIVES_PER_SCENE] for scene in scenes
    ]
    for tree_count in TREES_PER_ROUND:
        positives, positive_scores = _filter_by_cascade(cascade, scenes, positive_candidates)
        hard_negatives = _mine_hard_negatives(rng, cascade, scenes)
        negatives, negative_scores = _filter_by_cascade(cascade, scenes, hard_negatives)
        if not len(negative_scores) or not len(positive_scores):
            break
        for _ in range(tree_count):
            positive_sample = _resample_by_weight(rng, positives, -positive_scores)
            negative_sample = _resample_by_weight(rng, negatives, negative_scores)
            pairs, leaf_values = _fit_tree(rng, positive_sample, negative_sample)
            positive_scores += leaf_values[_get_leaf_indices(positives, pairs)]
            negative_scores += leaf_values[_get_leaf_indices(negatives, pairs)]
            margin = THRESHOLD_MARGIN * np.sqrt(len(cascade.rejection_thresholds) + 1)
            threshold = np.float32(np.quantile(positive_scores, MISS_RATE) - margin)
            tree = (_POINTS[pairs].reshape(LEAF_COUNT, 4), leaf_values, threshold)
            cascade = BoostedCascade(
                *(np.concatenate([old, [new]]) for old, new in zip(cascade, tree, strict=True))
            )
    return cascade


def _mine_hard_negatives(rng: Generator, cascade: BoostedCascade, scenes: Sequence[Scene]) -> list[Floats]:
    """Return a uniform sample of the negatives that pass `cascade`, for each scene."""
    passed = []
    for scene in scenes:
        landmarks = scene.propose_candidates()
        landmarks = landmarks[np.isfinite(cascade.compute_scores(scene.pyramid, landmarks))]
        passed.append(landmarks[scene.is_negative(landmarks)])
    sample_fraction = NEGATIVES_PER_SCENE * len(scenes) / max(1, sum(map(len, passed)))
    return [landmarks[rng.random(len(landmarks)) < sample_fraction] for landmarks in passed]


def _filter_by_cascade(
    cascade: BoostedCascade, scenes: Sequence[Scene], landmarks: Sequence[Floats]
) -> tuple[Pixels, Floats]:
    """Return the (n, point_count) pixels and the scores of the candidates that pass `cascade`."""
    inputs = [(scene.pyramid, selected) for scene, selected in zip(scenes, landmarks, strict=True)]
    pixels = np.concatenate([sample_pixels(*pyramid, selected, _POINTS) for pyramid, selected in inputs])
    scores = np.concatenate([cascade.compute_scores(pyramid, selected) for pyramid, selected in inputs])
    return pixels[np.isfinite(scores)], scores[np.isfinite(scores)]


def _resample_by_weight(rng: Generator, pixels: Pixels, log_weights: Floats) -> Pixels:
    """Sample rows in proportion to their weights, so that a tree can be fitted on unweighted counts."""
    weights = np.exp(log_weights.astype(float))
    return pixels[rng.choice(len(pixels), SAMPLES_PER_TREE, p=weights / weights.sum())]


def _fit_tree(rng: Generator, positives: Pixels, negatives: Pixels) -> tuple[Array, Floats]:
    """Return the (LEAF_COUNT, 2) indices of the points that each node compares, and the leaf values."""
    selected = rng.choice(len(_PAIR_WEIGHTS), SPLIT_CANDIDATE_COUNT, p=_PAIR_WEIGHTS / _PAIR_WEIGHTS.sum())
    split_candidates = np.stack(np.divmod(selected, len(_POINTS)), axis=1)
    pixels_by_point = np.concatenate([positives, negatives]).T.copy()
    comparisons = (pixels_by_point[split_candidates[:, 0]] > pixels_by_point[split_candidates[:, 1]]).T.copy()
    is_negative = np.arange(len(comparisons)) >= len(positives)
    nodes = np.ones(len(comparisons), np.int64)
    best_splits = np.zeros(LEAF_COUNT, np.int64)
    for node in range(1, LEAF_COUNT):
        rows = np.flatnonzero(nodes == node)
        class_rows = rows[~is_negative[rows]], rows[is_negative[rows]]
        true_counts = np.array([comparisons[each].sum(axis=0, dtype=np.int16) for each in class_rows], float)
        false_counts = np.array([[len(each)] for each in class_rows]) - true_counts
        impurities = sum(np.sqrt((counts + 1).prod(axis=0)) for counts in (true_counts, false_counts))
        best_splits[node] = np.argmin(impurities)
        nodes[rows] = 2 * node + comparisons[rows, best_splits[node]]
    positive_counts = np.bincount(nodes[~is_negative] - LEAF_COUNT, minlength=LEAF_COUNT)
    negative_counts = np.bincount(nodes[is_negative] - LEAF_COUNT, minlength=LEAF_COUNT)
    leaf_values = (
        LEARNING_RATE * (positive_counts - negative_counts) / (positive_counts + negative_counts + 10)
    )
    return split_candidates[best_splits], leaf_values.astype(np.float32)


def _get_leaf_indices(pixels: Pixels, pairs: Array) -> Array:
    row_offsets, nodes = np.arange(len(pixels)) * pixels.shape[1], np.ones(len(pixels), np.int64)
    for _ in range(TREE_DEPTH):
        nodes = 2 * nodes + (
            pixels.take(row_offsets + pairs[nodes, 0]) > pixels.take(row_offsets + pairs[nodes, 1])
        )
    return np.asarray(nodes - LEAF_COUNT)
