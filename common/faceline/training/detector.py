"""Sequential training of the detector: each model is fitted on the candidates that the previous ones pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from faceline.arrays import Floats
from faceline.extraction.candidates import suppress_non_maxima
from faceline.extraction.landmarks import apply_offsets, compute_offsets
from faceline.extraction.pyramid import Pyramid
from faceline.extraction.refinement.cascade import BoostedCascade
from faceline.extraction.refinement.hog import ORIENTATION_COUNT, compute_hog_descriptors
from faceline.extraction.refinement.regressors import LandmarkRegressor
from faceline.extraction.subspace import Subspaces, compute_gray_descriptors
from faceline.extraction.weights import DetectorWeights
from faceline.training.annotations import AnnotatedImage
from faceline.training.boosting import fit_cascade
from faceline.training.perceptron import TrainingExamples, fit_regressor
from faceline.training.scenes import Scene, generate_scenes

CASCADE_MARGIN = 1.5
SUBSPACE_SCENE_COUNT = 6000
SUBSPACE_COMPONENT_COUNT = 40
"""The paper's L."""


class RegressorConfig(NamedTuple):
    """Hyperparameters of one regressor. Errors are as in `compute_landmark_errors`."""

    cell_count: int
    span: float
    unit_count: int
    epoch_count: int
    jitter_std: float
    """Standard deviation of the synthetic candidates around the true landmarks."""
    max_positive_error: float
    """Candidates with a smaller error are positives."""
    min_negative_error: float | None
    """Candidates with a larger error are negatives. None trains the offsets only."""


COARSE = RegressorConfig(
    cell_count=7,
    span=2.5,
    unit_count=96,
    epoch_count=10,
    jitter_std=0.09,
    max_positive_error=0.35,
    min_negative_error=0.55,
)
MIDDLE = RegressorConfig(
    cell_count=9,
    span=2.2,
    unit_count=96,
    epoch_count=10,
    jitter_std=0.05,
    max_positive_error=0.22,
    min_negative_error=0.4,
)
FINE = RegressorConfig(
    cell_count=12,
    span=1.9,
    unit_count=64,
    epoch_count=10,
    jitter_std=0.03,
    max_positive_error=0.22,
    min_negative_error=None,
)
CLASSIFIER = RegressorConfig(
    cell_count=10,
    span=2.2,
    unit_count=128,
    epoch_count=10,
    jitter_std=0.02,
    max_positive_error=0.14,
    min_negative_error=0.28,
)

# The v offsets of the left eye, the right eye and the mouth that define classes 2 to 5.
BROW_OFFSET = -0.3
_CLASS_OFFSETS = ((BROW_OFFSET, 0, 0), (0, BROW_OFFSET, 0), (BROW_OFFSET, BROW_OFFSET, 0), (0, 0, -0.42))


def fit_detector(
    datasets: Sequence[Sequence[AnnotatedImage]],
    face_count: int,
    seed: int,
    report_progress: Callable[[str], object],
) -> DetectorWeights:
    """Fit on `face_count` augmented faces, calling `report_progress` before each model."""
    rng = np.random.default_rng(seed)
    report_progress("Augmenting the faces and generating backgrounds")
    scenes = generate_scenes(rng, datasets, face_count)
    report_progress("Fitting the cascade")
    cascade = fit_cascade(rng, scenes)
    landmarks = [_apply_cascade(cascade, scene) for scene in scenes]
    regressors = []
    for name, config in {"coarse": COARSE, "middle": MIDDLE, "fine": FINE, "classifier": CLASSIFIER}.items():
        report_progress(f"Fitting the {name} network")
        regressor = _fit_on_candidates(rng, config, scenes, landmarks)
        regressors.append(regressor)
        if config is not CLASSIFIER:
            landmarks = [
                _apply_regressor(regressor, config, *pair) for pair in zip(scenes, landmarks, strict=True)
            ]
    coarse, middle, fine, classifier = regressors
    report_progress("Fitting the subspaces")
    subspaces = (
        _fit_class_subspaces(rng, compute_descriptors, scenes, landmarks)
        for compute_descriptors in (classifier.compute_descriptors, compute_gray_descriptors)
    )
    return DetectorWeights(cascade, coarse, middle, fine, classifier, *subspaces)


def _apply_cascade(cascade: BoostedCascade, scene: Scene) -> Floats:
    landmarks = scene.propose_candidates()
    scores = cascade.compute_scores(scene.pyramid, landmarks, CASCADE_MARGIN)
    passed = np.isfinite(scores)
    return landmarks[passed][
        suppress_non_maxima(landmarks[passed], scores[passed], 0.15, 30 if scene.ground_truth is None else 5)
    ]


def _apply_regressor(
    regressor: LandmarkRegressor, config: RegressorConfig, scene: Scene, landmarks: Floats
) -> Floats:
    """Return the refined candidates, without near duplicates and the lowest-scoring third."""
    refined, scores = regressor.refine_landmarks(scene.pyramid, landmarks)
    if config.min_negative_error is None:
        return refined
    return refined[suppress_non_maxima(refined, scores, 0.05, len(refined) * 2 // 3 + 1)]


def _jitter_landmarks(rng: Generator, ground_truth: Floats, std: float, count: int) -> Floats:
    offsets = rng.normal(0, std, (count, 3, 2)) + rng.normal(0, std * 0.7, (count, 1, 2))
    return apply_offsets(ground_truth, offsets.astype(np.float32))


def _fit_on_candidates(
    rng: Generator, config: RegressorConfig, scenes: Sequence[Scene], candidates: Sequence[Floats]
) -> LandmarkRegressor:
    features = np.empty(
        (sum(map(len, candidates)) + 2 * len(scenes), config.cell_count**2 * ORIENTATION_COUNT), np.float32
    )
    offsets, labels = (
        np.full((len(features), 6), np.nan, np.float32),
        np.full(len(features), np.nan, np.float32),
    )
    count = 0
    for scene, landmarks in zip(scenes, candidates, strict=True):
        if scene.ground_truth is not None:
            landmarks = np.concatenate(
                [landmarks, _jitter_landmarks(rng, scene.ground_truth, config.jitter_std, 2)]
            )
        errors = scene.compute_errors(landmarks)
        if config.min_negative_error is None:
            landmarks, errors = (
                landmarks[errors < config.max_positive_error],
                errors[errors < config.max_positive_error],
            )
        rows = np.arange(count, count := count + len(landmarks))
        features[rows] = compute_hog_descriptors(scene.pyramid, landmarks, config.cell_count, config.span)
        if scene.ground_truth is not None:
            is_near = errors < (config.min_negative_error or config.max_positive_error)
            offsets[rows[is_near]] = compute_offsets(landmarks[is_near], scene.ground_truth).reshape(-1, 6)
        if config.min_negative_error is not None:
            (
                labels[rows[errors < config.max_positive_error]],
                labels[rows[errors > config.min_negative_error]],
            ) = 1, 0
    examples = TrainingExamples(features[:count], offsets[:count], labels[:count])
    return fit_regressor(
        rng,
        np.array([config.cell_count, config.span], np.float32),
        config.unit_count,
        examples,
        config.epoch_count,
    )


def _fit_class_subspaces(
    rng: Generator,
    compute_descriptors: Callable[[Pyramid, Floats], Floats],
    scenes: Sequence[Scene],
    candidates: Sequence[Floats],
) -> Subspaces:
    faces, non_faces = [], []
    for index in rng.permutation(len(scenes))[:SUBSPACE_SCENE_COUNT]:
        scene, landmarks = scenes[index], candidates[index]
        non_faces.append(compute_descriptors(scene.pyramid, landmarks[scene.is_negative(landmarks)][:4]))
        if scene.ground_truth is not None:
            offsets = np.zeros((1 + len(_CLASS_OFFSETS), 3, 2), np.float32)
            offsets[1:, :, 1] = _CLASS_OFFSETS
            faces.append(
                compute_descriptors(
                    scene.pyramid,
                    apply_offsets(_jitter_landmarks(rng, scene.ground_truth, 0.025, len(offsets)), offsets),
                )
            )
    return fit_subspaces([*np.stack(faces, axis=1), np.concatenate(non_faces)])


def fit_subspaces(samples: Sequence[Floats], component_count: int = SUBSPACE_COMPONENT_COUNT) -> Subspaces:
    """Karhunen-Loève expansion: the mean and leading eigenvectors of each class's (n, d) `samples`."""
    means = np.stack([vectors.mean(axis=0) for vectors in samples])
    bases = []
    for vectors, mean in zip(samples, means, strict=True):
        centered = vectors - mean
        bases.append(np.linalg.eigh(centered.T @ centered).eigenvectors[:, : -component_count - 1 : -1])
    return Subspaces(means, np.stack(bases))
