"""A PCA model of head shape and texture, on a canvas of fixed size."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from faceline.arrays import Array, Floats, Pixels

MODEL_FILE = Path(__file__).with_name("heads.npz")
WIDTH, HEIGHT = 320, 384
MEAN_LANDMARKS = np.array([[126.5, 168], [192.5, 168], [159.5, 237]], np.float32)
"""The eyes and the mouth of the mean head, in canvas pixels."""
SHAPE_STRIDE = 4
"""Canvas pixels between the nodes of a displacement field."""
TEXTURE_QUANTUM = 1 / 250
"""The log color increment of one unit of `texture_components`."""
LOG_OFFSET = 40
"""Added to a color before the logarithm, so that noise in black hair has little weight."""
_STORED_NAMES = ("outline", "tone_mean", "tone_modes", "tone_range", "shape_modes")


class HeadModel(NamedTuple):
    """Means and principal components of left half heads, scaled to one standard deviation.

    It contains no photo and no individual's coefficients.
    """

    alpha_mask: Pixels
    """(HEIGHT, WIDTH / 2): the opacity of the mean head and neck."""
    texture_mean: Array
    """(HEIGHT, WIDTH / 2, 3): log color, after warping to the mean shape."""
    texture_components: Array
    """(component_count, HEIGHT, WIDTH / 2, 3), in units of TEXTURE_QUANTUM."""
    coefficient_range: Array
    """(2, component_count): the minimum and maximum plausible texture coefficients."""
    shape_components: Array
    """(component_count, HEIGHT / SHAPE_STRIDE, WIDTH / SHAPE_STRIDE, 2): displacements in canvas pixels."""

    def save(self, path: Path) -> None:
        np.savez_compressed(path, allow_pickle=False, **dict(zip(_STORED_NAMES, self, strict=True)))


@cache
def load_head_model() -> HeadModel:
    with np.load(MODEL_FILE) as arrays:
        return HeadModel._make(arrays[name] for name in _STORED_NAMES)


def create_coordinate_grid(width: int, height: int, stride: int = 1) -> Floats:
    """Return the x and y of each cell's center, with shape (height / stride, width / stride, 2)."""
    x, y = (np.arange(side // stride) * stride + (stride - 1) / 2 for side in (width, height))
    return np.dstack(np.meshgrid(x, y)).astype(np.float32)
