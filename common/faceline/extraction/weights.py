"""The fitted parameters of the detector, and their serialized form, the "selector" file."""

from importlib.resources import files
from typing import NamedTuple, Self

import numpy as np

from faceline.arrays import Arrays
from faceline.errors import FacelineError
from faceline.extraction.refinement.cascade import BoostedCascade
from faceline.extraction.refinement.regressors import LandmarkRegressor
from faceline.extraction.subspace import Subspaces

FORMAT_VERSION = 1
_REGRESSOR_KEYS = ("grid", "hidden", "hidden_bias", "output", "output_bias")
# For each field of DetectorWeights, in order: its stored prefix, its type and its stored array names.
_STORED_LAYOUT = (
    ("screen", BoostedCascade, ("probes", "leaves", "floors")),
    *((prefix, LandmarkRegressor, _REGRESSOR_KEYS) for prefix in ("coarse", "middle", "fine", "judge")),
    *((prefix, Subspaces, ("means", "bases")) for prefix in ("gradient_subspaces", "grey_subspaces")),
)


class DetectorWeights(NamedTuple):
    cascade: BoostedCascade
    coarse: LandmarkRegressor
    middle: LandmarkRegressor
    fine: LandmarkRegressor
    classifier: LandmarkRegressor
    """Only its logit is used. `hog_subspaces` are fitted on its descriptors."""
    hog_subspaces: Subspaces
    gray_subspaces: Subspaces

    def to_arrays(self) -> Arrays:
        """Serialize as float16, whose rounding error is well below the noise of the fit."""
        arrays: Arrays = {"format": np.array([FORMAT_VERSION])}
        for (prefix, _, keys), model in zip(_STORED_LAYOUT, self, strict=True):
            arrays |= {
                f"{prefix}_{key}": array.astype(np.float16) for key, array in zip(keys, model, strict=True)
            }
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if (version := int(arrays["format"][0])) != FORMAT_VERSION:
            raise FacelineError(f"The selector has format {version}; expected format {FORMAT_VERSION}.")
        return cls._make(
            model_type(*(np.array(arrays[f"{prefix}_{key}"], np.float32, order="C") for key in keys))
            for prefix, model_type, keys in _STORED_LAYOUT
        )


def load_default_weights() -> Arrays:
    """Load the weights fitted on the MUCT training set and the Face Research Lab London Set."""
    with (files("faceline.extraction") / "selector.npz").open("rb") as file:
        return dict(np.load(file))
