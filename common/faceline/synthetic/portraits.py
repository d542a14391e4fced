"""Sampling of identities from the head model, and rendering of their portraits."""

from functools import cache, lru_cache

import cv2
import numpy as np

from faceline.arrays import Array, Floats, Pixels
from faceline.synthetic.model import (
    HEIGHT,
    LOG_OFFSET,
    MEAN_LANDMARKS,
    SHAPE_STRIDE,
    TEXTURE_QUANTUM,
    WIDTH,
    create_coordinate_grid,
    load_head_model,
)
from faceline.synthetic.traits import add_individual_traits

SEED_POOL_SIZE = 240
DISTINCT_SEEDS = (
    *(26, 175, 98, 8, 180, 113, 133, 34, 186, 232, 167, 60, 227, 45, 116, 237),
    *(82, 171, 89, 218, 80, 41, 53, 11, 79, 91, 141, 75, 103, 154, 118, 5),
)
"""The seeds of the first identities, selected from range(SEED_POOL_SIZE) for mutual dissimilarity.

The demo and the tests therefore contain no near-identical people. Later identities use consecutive seeds.
"""
COEFFICIENT_RMS = 1.15
"""The root mean square of every identity's coefficients, in standard deviations."""
MAX_COEFFICIENT = 2.0
HAIRLINE_Y = 112
MAX_ROLL_DEGREES = 5
MAX_YAW_SHIFT = 4.0
"""The maximum horizontal displacement of the nose by yaw, in canvas pixels."""
SHIRT_COLORS = ((44, 62, 98), (38, 96, 104), (70, 74, 84), (62, 98, 70), (88, 70, 118), (92, 134, 178))
BACKGROUND_COLORS = ((214, 222, 230), (200, 216, 212), (222, 222, 226), (190, 204, 224), (208, 206, 222))
NOISE_TILE_SIZE = 256
SHAPE_NODES = create_coordinate_grid(WIDTH, HEIGHT, SHAPE_STRIDE)
FACE_CENTER = MEAN_LANDMARKS.mean(axis=0)


def portrait(person: int, shot: int, size: tuple[int, int] = (480, 640)) -> tuple[Pixels, Floats]:
    """Return a (height, width, 3) RGB portrait of identity `person`, and its (3, 2) true landmarks.

    The result is deterministic. `shot` seeds the pose, lighting, shirt and background.
    """
    head, shape = _sample_head(person)
    rng = np.random.default_rng([1, person, shot])
    nose_weight = np.exp(-(((SHAPE_NODES - FACE_CENTER) / (60, 85)) ** 2).sum(axis=2, keepdims=True))
    displacement = (shape + nose_weight * rng.uniform(-1, 1, 2) * (MAX_YAW_SHIFT, MAX_YAW_SHIFT / 2)).astype(
        np.float32
    )
    foreground = _remap_image(
        _apply_lighting(_add_shirt(head, rng), rng),
        create_coordinate_grid(WIDTH, HEIGHT) - _resize_image(displacement, WIDTH, HEIGHT),
    )

    to_photo = _sample_camera_transform(size, rng)
    foreground = cv2.warpAffine(foreground, to_photo, size, borderMode=cv2.BORDER_REPLICATE)
    background_alpha = cv2.cvtColor(cv2.bitwise_not(cv2.extractChannel(foreground, 3)), cv2.COLOR_GRAY2RGB)
    background = cv2.multiply(_render_background(size, rng), background_alpha, scale=1 / 255)
    photo = cv2.add(cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB), background)
    photo = cv2.add(photo, _sample_noise(size, rng), dtype=cv2.CV_8U)

    landmarks = MEAN_LANDMARKS[None]
    for _ in range(8):  # `displacement` is a backward map; fixed-point iteration inverts it.
        landmarks = MEAN_LANDMARKS + _remap_image(
            displacement, (landmarks - SHAPE_NODES[0, 0]) / SHAPE_STRIDE
        )
    return np.asarray(photo, np.uint8), np.asarray(cv2.transform(landmarks, to_photo)[0], np.float32)


@lru_cache(maxsize=64)
def _sample_head(person: int) -> tuple[Pixels, Array]:
    """Return the premultiplied RGBA texture in the mean shape, and the identity's displacement field."""
    model = load_head_model()
    seed = DISTINCT_SEEDS[person] if person < len(DISTINCT_SEEDS) else person + SEED_POOL_SIZE
    texture_coefficients = _sample_coefficients(seed, len(model.texture_components)).clip(
        *model.coefficient_range
    )
    left_half = (
        np.exp(
            model.texture_mean
            + np.tensordot(texture_coefficients * TEXTURE_QUANTUM, model.texture_components, 1)
        )
        - LOG_OFFSET
    )
    # The truncated PCA makes hair too bright and saturates pale skin; correct both.
    left_half *= 1 - 0.4 * ((HAIRLINE_Y - create_coordinate_grid(WIDTH // 2, HEIGHT)[..., 1:]) / 45).clip(
        0, 1
    )
    left_half /= (1 + (left_half.max(axis=2, keepdims=True) / 240) ** 6) ** (1 / 6)
    colors, alpha_mask = (np.hstack([left, left[:, ::-1]]) for left in (left_half, model.alpha_mask))
    colors, displacement = add_individual_traits(colors, np.random.default_rng([3, seed]))
    head = np.dstack([colors.clip(0, 255) * (alpha_mask[..., None] / 255), alpha_mask]).astype(np.uint8)
    shape = np.tensordot(_sample_coefficients(seed, len(model.shape_components)), model.shape_components, 1)
    return head, shape + cv2.resize(displacement, SHAPE_NODES.shape[1::-1], interpolation=cv2.INTER_AREA)


def _sample_coefficients(seed: int, component_count: int) -> Floats:
    """Return (component_count,) coefficients. Consecutive seeds give orthogonal directions."""
    block, index = divmod(seed, component_count)
    directions, _ = np.linalg.qr(
        np.random.default_rng([0, component_count, block]).standard_normal((component_count, component_count))
    )
    coefficients = directions[index] * np.sqrt(component_count) * COEFFICIENT_RMS
    return np.asarray(coefficients.clip(-MAX_COEFFICIENT, MAX_COEFFICIENT), np.float32)


@cache
def _compute_shirt_layers() -> tuple[Floats, Floats]:
    """Return the shirt's opacity and brightness, each of shape (HEIGHT, WIDTH)."""
    x, y = np.moveaxis(create_coordinate_grid(WIDTH, HEIGHT) - (FACE_CENTER[0], 0), 2, 0)
    shoulders = y - (274 + 0.36 * np.abs(x))
    collar = (np.hypot(x / 54, (y - 286) / 50) - 1) * 48
    alpha = shoulders.clip(0, 1) * collar.clip(0, 1)
    brightness = 1.12 - 0.25 * (x / WIDTH * 2) ** 2 - (y - 300) / 600 - 0.18 * (7 - collar).clip(0, 1)
    return alpha.astype(np.float32), brightness.astype(np.float32)


def _add_shirt(head: Pixels, rng: np.random.Generator) -> Array:
    alpha, brightness = _compute_shirt_layers()
    channels = [cv2.convertScaleAbs(brightness, alpha=float(level)) for level in rng.choice(SHIRT_COLORS)]
    return cv2.blendLinear(cv2.merge([*channels, np.full_like(channels[0], 255)]), head, alpha, 1 - alpha)


def _apply_lighting(foreground: Array, rng: np.random.Generator) -> Array:
    gradient = np.tanh((SHAPE_NODES - FACE_CENTER) / 70) @ (rng.uniform(-1, 1, 2) * (0.14, 0.05))
    gain = (1 + gradient[..., None]) * rng.uniform(0.94, 1.08) * rng.uniform(0.98, 1.02, 3)
    gain = np.dstack([gain, np.ones_like(gradient)]) * 128
    return cv2.multiply(foreground, _resize_image(gain.astype(np.uint8), WIDTH, HEIGHT), scale=1 / 128)


def _sample_camera_transform(size: tuple[int, int], rng: np.random.Generator) -> Array:
    """Return the (2, 3) transform from the canvas to the photo, with the shoulders at the bottom edge."""
    width, height = size
    scale = min(width / WIDTH, height / HEIGHT) * rng.uniform(0.98, 1.14)
    to_photo = cv2.getRotationMatrix2D(FACE_CENTER.tolist(), rng.uniform(-1, 1) * MAX_ROLL_DEGREES, scale)
    x_offset, y_offset = rng.uniform(-14, 14), rng.uniform(0, 16) - (HEIGHT - FACE_CENTER[1])
    to_photo[:, 2] += np.array([width / 2 + x_offset * scale, height + y_offset * scale]) - FACE_CENTER
    return to_photo


def _render_background(size: tuple[int, int], rng: np.random.Generator) -> Array:
    vignette = 1.06 - 0.2 * ((create_coordinate_grid(16, 16) / 16 - rng.uniform(0.3, 0.7, 2)) ** 2).sum(
        axis=2, keepdims=True
    )
    return _resize_image((vignette * rng.choice(BACKGROUND_COLORS)).astype(np.uint8), *size)


@lru_cache(maxsize=2)
def _generate_noise_image(width: int, height: int) -> Array:
    tile = (
        np.random.default_rng(2).normal(0, 1.6, (NOISE_TILE_SIZE, NOISE_TILE_SIZE, 3)).round().astype(np.int8)
    )
    return np.tile(tile, (height // NOISE_TILE_SIZE + 2, width // NOISE_TILE_SIZE + 2, 1))


def _sample_noise(size: tuple[int, int], rng: np.random.Generator) -> Array:
    left, top = rng.integers(NOISE_TILE_SIZE, size=2)
    return _generate_noise_image(*size)[top : top + size[1], left : left + size[0]]


def _resize_image(image: Array, width: int, height: int) -> Array:
    return cv2.resize(image, (width, height))


def _remap_image(image: Array, positions: Array) -> Array:
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
