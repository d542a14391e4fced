"""Fits the eigenface recipe's background file: eigenfaces and impostor statistics for each method."""

from dataclasses import replace

import cv2
import numpy as np

from faceline.arrays import Arrays, Ids, Pixels
from faceline.errors import InvalidInputError
from faceline.recognition.eigenfaces import Eigenfaces, Scatter
from faceline.recognition.face_space import (
    METHODS,
    FaceSpace,
    FeatureMethod,
    iterate_descriptors,
    split_batches,
)
from faceline.recognition.impostors import ImpostorDistribution
from faceline.recognition.matcher import Matcher

MIN_AUGMENTED_COPIES = 2
MIN_SAMPLES_PER_PERSON = 20  # People with few photos get more augmented copies, to balance the classes.


def fit_eigenface_background(person_ids: Ids, aligned_faces: Pixels) -> Arrays:
    """Return the arrays of a file for the recipe option `background=FILE`."""
    return {
        f"{method_name}.{part_name}.{array_name}": array
        for method_name, method in METHODS.items()
        for part_name, arrays in fit_face_space(method, person_ids, aligned_faces).to_parts().items()
        for array_name, array in arrays.items()
    }


def fit_face_space(method: FeatureMethod, person_ids: Ids, aligned_faces: Pixels) -> FaceSpace:
    """Fit eigenfaces on all people, and impostor statistics by two-fold cross-validation over people."""
    unique_ids, labels, photo_counts = np.unique(person_ids, return_inverse=True, return_counts=True)
    if len(unique_ids) < 2:
        raise InvalidInputError(f"A background set needs photos of many people, got {len(unique_ids)}.")
    copy_counts = np.maximum(MIN_AUGMENTED_COPIES, MIN_SAMPLES_PER_PERSON // photo_counts[labels] - 1)

    def fit_rows(rows: Ids) -> FaceSpace:
        rng = np.random.default_rng(0)
        scatter = Scatter.from_batches(
            descriptors
            for batch in split_batches(rows[np.argsort(labels[rows], kind="stable")])
            for descriptors in iterate_descriptors(
                method,
                labels[batch].repeat(1 + copy_counts[batch]),
                _add_augmented_copies(aligned_faces[batch], copy_counts[batch], rng),
            )
        )
        return FaceSpace(
            method, Eigenfaces.fit(scatter, method.component_count, whiten=method.whiten), Matcher()
        )

    even_rows, odd_rows = (np.flatnonzero(labels % 2 == fold) for fold in (0, 1))
    impostors = ImpostorDistribution.fit(
        (fit_rows(train_rows).compute_features(aligned_faces[test_rows]), labels[test_rows])
        for train_rows, test_rows in ((even_rows, odd_rows), (odd_rows, even_rows))
    )
    return replace(fit_rows(np.arange(len(labels))), matcher=Matcher(method.matcher_settings, impostors))


def _add_augmented_copies(aligned_faces: Pixels, copy_counts: Ids, rng: np.random.Generator) -> Pixels:
    pairs = zip(aligned_faces, copy_counts, strict=True)
    return np.stack(
        [_augment_face(face, rng) if i else face for face, count in pairs for i in range(1 + count)]
    )


def _augment_face(aligned_face: Pixels, rng: np.random.Generator) -> Pixels:
    """Apply landmark jitter and, each with probability 0.5, blur and uneven illumination."""
    size = len(aligned_face)
    landmarks = np.array([[0.3, 0.4], [0.7, 0.4], [0.5, 0.8]], np.float32) * size
    jittered = (landmarks + rng.normal(0, 0.012 * size, (3, 2))).astype(np.float32)
    transform = cv2.getAffineTransform(landmarks, jittered)
    image = cv2.warpAffine(
        aligned_face.astype(np.float32), transform, (size, size), borderMode=cv2.BORDER_REPLICATE
    )
    if rng.random() < 0.5:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.004, 0.016) * size)
    if rng.random() < 0.5:
        log_gain = cv2.resize(rng.normal(0, 0.3, (4, 4)), (size, size), interpolation=cv2.INTER_CUBIC)
        image = image * np.exp(log_gain) + rng.normal(0, 2, image.shape)
    return np.asarray(np.clip(image, 0, 255), np.uint8)
