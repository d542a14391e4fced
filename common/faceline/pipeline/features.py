"""Feature vectors from aligned faces, computed in batches across photos."""

from collections.abc import Iterator, Sequence

import numpy as np

from faceline.arrays import Floats, Pixels
from faceline.extraction.faces import DetectedFace
from faceline.media.jpeg import decode_jpeg, encode_jpeg
from faceline.pipeline.page_results import PageResult, StoredFace
from faceline.recipes.base import Recipe

FEATURE_BATCH_SIZE = 64


class FeatureBatcher:
    """Stores detected faces on their pages. All have their features after `flush`."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._queue: list[tuple[StoredFace, Pixels]] = []

    def add_faces(self, page: PageResult, faces: list[DetectedFace]) -> None:
        page.faces = [
            StoredFace(
                box=face.box.astype(float).round(2).tolist(),
                landmarks=face.points.astype(float).round(2).tolist(),
                quality=face.quality,
                is_identifiable=face.nameable,
                crop=(encode_jpeg(face.aligned_face) if face.crop is None else face.crop).tobytes(),
            )
            for face in faces
        ]
        self._queue.extend(zip(page.faces, (face.aligned_face for face in faces), strict=True))

    def flush(self) -> None:
        while batch := self._queue[:FEATURE_BATCH_SIZE]:
            features = self._recipe.compute_features(np.stack([pixels for _, pixels in batch]))
            max_qualities, are_identifiable = self._recipe.assess_features(features)
            for row, (face, _) in enumerate(batch):
                face.features, face.quality = features[row], min(face.quality, float(max_qualities[row]))
                face.is_identifiable &= bool(are_identifiable[row])
            del self._queue[:FEATURE_BATCH_SIZE]


def decode_crops(crops: Sequence[bytes]) -> Pixels:
    return np.stack([decode_jpeg(crop) for crop in crops])


def compute_crop_features(recipe: Recipe, crops: Sequence[bytes]) -> Iterator[Floats]:
    for start in range(0, len(crops), FEATURE_BATCH_SIZE):
        yield from recipe.compute_features(decode_crops(crops[start : start + FEATURE_BATCH_SIZE]))


def check_runtime(recipe: Recipe) -> None:
    """Compute one feature vector. Raises InferenceRuntimeError if this machine cannot do so correctly."""
    recipe.compute_features(np.zeros((1, *recipe.aligned_face_shape), np.uint8))
