"""The recipe for portraits: color segmentation and subspaces detect faces, and eigenfaces describe them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Pixels
from faceline.errors import InvalidInputError
from faceline.extraction.alignment import ALIGNED_SIZE
from faceline.extraction.config import PAPER_SETTINGS, ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.weights import load_default_weights
from faceline.recipes import RuntimeOptions
from faceline.recipes.base import AlignedFaceBatches, RecipeData
from faceline.recipes.fitted_files import load_fitted_file
from faceline.recognition.face_space import METHODS, FaceSpace
from faceline.recognition.matcher import Matcher

NAME = "eigenface"
OPTIONS = ("preset", "extraction", "features", "selector", "background")
PRESETS: dict[str, dict[str, str]] = {"default": {}, "papers": {"extraction": "plain", "features": "plain"}}
"""Default values of the other options. `papers` selects both papers' methods with no additions."""
EXTRACTION_SETTINGS = {"refined": ExtractionSettings(), "plain": PAPER_SETTINGS}
# Fitted by `faceline model fit-background` on the MUCT training people (Milborrow, Morkel and Nicolls)
# and the Face Research Lab London Set (DeBruine and Jones).
DEFAULT_BACKGROUND_PATH = Path(__file__).parents[1] / "recognition" / "background.npz"


class EigenfaceRecipe(PortraitExtractor):
    aligned_face_shape = (ALIGNED_SIZE, ALIGNED_SIZE)
    fallback_hint = (
        "The eigenface recipe suits portraits. For everyday photos, use `--recipe neural`; "
        "on a running stack, switch with `faceline model train --recipe neural`."
    )

    def __init__(
        self, extraction: ExtractionSettings, weight_arrays: Arrays, method: str, space: FaceSpace
    ) -> None:
        super().__init__(extraction, weight_arrays)
        self._weight_arrays, self._method, self._space = weight_arrays, method, space

    @classmethod
    def from_options(cls, options: Mapping[str, str], runtime: RuntimeOptions) -> Self:
        if unknown := sorted(set(options) - set(OPTIONS)):
            raise InvalidInputError(
                f"The {NAME} recipe has no option {unknown[0]!r}; choose from {', '.join(OPTIONS)}."
            )
        options = {**PRESETS[_get_choice(options, "preset", PRESETS)], **options}
        extraction = EXTRACTION_SETTINGS[_get_choice(options, "extraction", EXTRACTION_SETTINGS)]
        method = _get_choice(options, "features", METHODS)
        background = options.get("background", DEFAULT_BACKGROUND_PATH)
        space = load_fitted_file(NAME, background, "background", partial(_load_face_space, method))
        if "selector" in options:
            return load_fitted_file(
                NAME, options["selector"], "selector", lambda arrays: cls(extraction, arrays, method, space)
            )
        return cls(extraction, load_default_weights(), method, space)

    @classmethod
    def from_data(cls, data: RecipeData, runtime: RuntimeOptions) -> Self:
        extraction, method = ExtractionSettings(**data.settings["extraction"]), data.settings["features"]
        return cls(extraction, data.parts["selector"], method, FaceSpace.from_parts(method, data.parts))

    @property
    def data(self) -> RecipeData:
        settings = {
            "extraction": self._settings.model_dump(mode="json", by_alias=True),
            "features": self._method,
        }
        return RecipeData(NAME, settings, {"selector": self._weight_arrays, **self._space.to_parts()})

    @property
    def matcher(self) -> Matcher:
        return self._space.matcher

    @property
    def feature_count(self) -> int:
        return int(self.compute_features(np.zeros((1, *self.aligned_face_shape), np.uint8)).shape[1])

    def compute_features(self, aligned_faces: Pixels) -> Floats:
        return self._space.compute_features(aligned_faces)

    def assess_features(self, features: Floats) -> tuple[Floats, Array]:
        return np.ones(len(features), np.float32), np.ones(len(features), bool)

    def fit_feature_space(self, gallery: AlignedFaceBatches) -> Self:
        return type(self)(
            self._settings, self._weight_arrays, self._method, self._space.fit_feature_space(gallery())
        )


def _load_face_space(method: str, background: Arrays) -> FaceSpace:
    """Build the space of `method` from a background file, whose array names are `METHOD.PART.KEY`."""
    parts: dict[str, Arrays] = {}
    for path, array in background.items():
        name, part, key = path.split(".")
        if name == method:
            parts.setdefault(part, {})[key] = array
    return FaceSpace.from_parts(method, parts)


def _get_choice(options: Mapping[str, str], key: str, choices: Mapping[str, object]) -> str:
    """Return the validated value of the option `key`. The first of `choices` is the default."""
    value = options.get(key, next(iter(choices)))
    if value not in choices:
        raise InvalidInputError(f"{key} must be {' or '.join(choices)}, not {value!r}.")
    return value
