"""Individual traits for sampled heads. The PCA model alone produces faces close to the mean."""

import cv2
import numpy as np

from faceline.arrays import Array
from faceline.synthetic.model import HEIGHT, MEAN_LANDMARKS, WIDTH, create_coordinate_grid

X, Y = np.moveaxis(
    create_coordinate_grid(WIDTH, HEIGHT) - MEAN_LANDMARKS[2] * np.array([1, 0], np.float32), 2, 0
)
"""Canvas coordinates: X from the face's axis of symmetry, Y from the top."""
ABS_X = np.abs(X)
EYE_X, EYE_Y = MEAN_LANDMARKS[1, 0] - MEAN_LANDMARKS[2, 0], MEAN_LANDMARKS[1, 1]
SHADING_NOISE = ((2.5, 0.02), (6, 0.04))
"""For each noise layer: its scale in canvas pixels, and its standard deviation in log brightness."""
ASYMMETRY = 0.4
DEFORMATIONS = {
    "inner brow": ((16, 152), (14, 9), (2, 3)),
    "arch of the brow": ((36, 149), (16, 9), (0, 3)),
    "outer brow": ((54, 153), (14, 10), (2, 3.5)),
    "corner of the eye": ((48, 168), (12, 8), (1.5, 1.5)),
    "nose": ((0, 207), (26, 16), (0, 4)),
    "nostril": ((17, 207), (13, 13), (2.5, 1)),
    "bridge": ((9, 180), (9, 18), (1.5, 0)),
    "upper lip": ((0, 229), (22, 7), (0, 1.5)),
    "lower lip": ((0, 247), (24, 8), (0, 2)),
    "corner of the mouth": ((27, 237), (16, 14), (3, 1)),
    "cheekbone": ((74, 185), (28, 50), (4, 5)),
    "jaw": ((60, 250), (28, 40), (4, 0)),
    "chin": ((0, 285), (50, 26), (0, 5)),
    "hairline": ((0, 105), (45, 26), (0, 7)),
    "temple": ((56, 118), (28, 26), (4, 5)),
}
"""For each facial part: its center, its radii, and its maximum x and y displacement."""
SMILE_OFFSET = 3.0
"""Upward displacement of the mouth corners, in canvas pixels."""
BANGS_PROBABILITY, GLASSES_PROBABILITY = 0.5, 0.3
FRAME_COLORS = ((24, 22, 24), (70, 42, 28), (34, 44, 74), (96, 92, 90))


def add_individual_traits(colors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the (HEIGHT, WIDTH, 3) `colors` with shading, bangs and glasses, and a displacement field."""
    displacement = sum(
        _compute_mirrored_gaussian(center, radii)[..., None]
        * (np.sin(rng.uniform(-np.pi, np.pi, 2)) * max_offsets).astype(np.float32)
        for center, radii, max_offsets in DEFORMATIONS.values()
    )
    dx, dy = np.moveaxis(np.asarray(displacement), 2, 0)
    dy = dy - SMILE_OFFSET * _compute_mirrored_gaussian((29, 235), (15, 16))
    log_shading = sum(_generate_smooth_noise(width, rng) * std for width, std in SHADING_NOISE)
    colors = colors * np.exp(log_shading * _compute_mirrored_gaussian((0, 200), (72, 90)) ** 0.5)[..., None]
    if rng.random() < BANGS_PROBABILITY:
        colors = _add_bangs(colors, rng)
    if rng.random() < GLASSES_PROBABILITY:
        # Drawn in displaced coordinates, so that the warp leaves the frames undistorted.
        colors = _add_glasses(colors, ABS_X + dx, Y + dy, rng)
    return colors, np.dstack([dx * np.tanh(X / 6), dy])


def _compute_mirrored_gaussian(center: tuple[int, int], radii: tuple[int, int]) -> Array:
    """Return a (HEIGHT, WIDTH) Gaussian with peaks of 1 at `center` and at its mirror image."""
    return np.asarray(np.exp(-(((ABS_X - center[0]) / radii[0]) ** 2) - ((Y - center[1]) / radii[1]) ** 2))


def _generate_smooth_noise(width: float, rng: np.random.Generator) -> Array:
    """Return (HEIGHT, WIDTH) approximately symmetric noise with a standard deviation of 1."""
    noise = rng.standard_normal((int(HEIGHT / width), int(WIDTH / width)), np.float32)
    smooth = cv2.GaussianBlur(noise + (1 - ASYMMETRY) * noise[:, ::-1], (0, 0), 1)
    return cv2.resize(smooth / np.std(np.asarray(smooth)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def _add_bangs(colors: Array, rng: np.random.Generator) -> Array:
    parting, length, sweep = rng.uniform(-45, 45), rng.uniform(112, 138), rng.uniform(0, 1)
    parting_distance = np.abs(X - parting)
    angles = np.arctan2(X - parting, Y - 40 + 0.3 * sweep * parting_distance)
    fine_noise, coarse_noise = (
        np.interp(angles, np.linspace(-1.6, 1.6, n), rng.normal(size=n)) for n in (260, 50)
    )
    edge_distance = (
        length + sweep * (0.55 * parting_distance.clip(0, 70) - 26) + 2.5 * coarse_noise + 2 * fine_noise - Y
    )
    hair_color = np.quantile(colors[60:110, 90:230], 0.25, axis=(0, 1))
    shadow = 1 - 0.2 * np.exp(-((edge_distance / 8) ** 2))
    return _alpha_blend(
        colors * shadow[..., None],
        hair_color * np.exp(0.1 * (fine_noise + coarse_noise))[..., None],
        edge_distance / 7,
    )


def _add_glasses(colors: Array, abs_x: Array, y: Array, rng: np.random.Generator) -> Array:
    half_width, half_height = rng.uniform(23, 28), rng.uniform(14, 22)
    exponent, thickness = rng.uniform(2, 4), rng.uniform(1.1, 1.8)
    dx, dy = (abs_x - EYE_X - 1) / half_width, (y - EYE_Y) / half_height - 0.2
    radius = (np.abs(dx) ** exponent + np.abs(dy) ** exponent) ** (1 / exponent)
    rim_distance = np.abs(radius - 1) / (np.hypot(*np.gradient(radius)) + 1e-6)
    temple_distance = np.where((radius > 1) & (ABS_X < 76), np.abs(y - EYE_Y + 4), np.inf)
    return _alpha_blend(
        colors, rng.choice(FRAME_COLORS), thickness - np.minimum(rim_distance, temple_distance)
    )


def _alpha_blend(colors: Array, foreground: Array, alpha: Array) -> Array:
    return np.asarray(colors + alpha.clip(0, 1)[..., None] * (foreground - colors))
