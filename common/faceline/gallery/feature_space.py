"""Moving gallery photos into another feature space, from their stored crops."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from faceline.arrays import Ids, Pixels
from faceline.errors import FacelineError
from faceline.gallery.model_cache import ModelCache
from faceline.gallery.table import GalleryTable
from faceline.gallery.versions import ModelManifest
from faceline.pipeline.features import decode_crops
from faceline.recipes.base import Recipe
from faceline.storage.object_store import ObjectStore

CROP_BATCH_SIZE = 256


def fit_feature_space(
    store: ObjectStore, models: ModelCache, version: ModelManifest, table: GalleryTable
) -> ModelManifest:
    """Return `version` with its recipe fitted on `table`. The caller must rebuild its gallery."""
    recipe = models.get_recipe(version.unfitted_space_digest).fit_feature_space(
        lambda: (
            (table.person_ids[rows], faces) for rows, faces in _read_crops(store, table, version.crop_format)
        )
    )
    digest, person_ids = models.put_recipe(recipe).feature_space_digest, np.unique(table.person_ids).tolist()
    return version.model_copy(update={"feature_space_digest": digest, "training_person_ids": person_ids})


def recompute_features(
    store: ObjectStore, table: GalleryTable, recipe: Recipe, crop_format: str
) -> GalleryTable:
    features = np.zeros((len(table), recipe.feature_count), np.float32)
    for rows, aligned_faces in _read_crops(store, table, crop_format):
        features[rows] = recipe.compute_features(aligned_faces)
    return replace(table, features=features)


def _read_crops(store: ObjectStore, table: GalleryTable, crop_format: str) -> Iterator[tuple[Ids, Pixels]]:
    """Yield batches of usable rows with their aligned faces."""
    usable_rows = np.flatnonzero(table.is_usable)
    for start in range(0, len(usable_rows), CROP_BATCH_SIZE):
        rows = usable_rows[start : start + CROP_BATCH_SIZE]
        crops = [crop for crop in store.get_objects(table[rows].list_crop_keys(crop_format)) if crop]
        if len(crops) < len(rows):
            raise FacelineError(
                "A gallery crop is missing from the store; `faceline model train` restores it."
            )
        yield rows, decode_crops(crops)
