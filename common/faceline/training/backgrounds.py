"""Procedural images without faces, used as negative examples and as portrait backgrounds."""

import string
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from faceline.arrays import Array, Pixels

IMAGE_SIZE = 256
_GRID = np.stack(np.meshgrid(np.arange(IMAGE_SIZE), np.arange(IMAGE_SIZE)), axis=-1).astype(np.float32)


def generate_smooth_noise(rng: Generator, side: int, knot_count: int) -> Array:
    """Return (side, side) noise of about unit variance, interpolated from `knot_count` knots per side."""
    values = rng.standard_normal((knot_count, knot_count), np.float32)
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_CUBIC)


def generate_fractal_noise(rng: Generator) -> Array:
    persistence = rng.uniform(0.45, 1.1)
    noise = generate_smooth_noise(rng, 4, 4)
    for octave in range(1, 7):
        noise = cv2.resize(noise, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        noise = noise + persistence**octave * rng.standard_normal(noise.shape, np.float32)
    return np.asarray(noise / noise.std())


def _generate_clouds(rng: Generator) -> Array:
    noise = generate_fractal_noise(rng)
    shape = rng.integers(3)
    if shape == 0:
        noise = 1.5 * np.tanh(noise * rng.uniform(1, 5) + rng.normal(0, 1.5))
    elif shape == 1:
        noise = (np.abs(noise) - 0.8) * rng.choice([-1.6, 1.6])
    return np.asarray(128 + 45 * noise)


def _generate_stripes(rng: Generator) -> Array:
    wave_vector = rng.normal(0, 0.3, 2).astype(np.float32)
    phase = _GRID @ wave_vector + rng.uniform(0, 8) * generate_smooth_noise(
        rng, IMAGE_SIZE, int(rng.integers(3, 14))
    )
    return np.asarray(128 + 70 * np.tanh(3 * np.sin(phase)) + 20 * generate_fractal_noise(rng))


def generate_text_page(rng: Generator) -> Pixels:
    background_level = int(rng.integers(256))
    image = np.full((IMAGE_SIZE, IMAGE_SIZE), background_level, np.uint8)
    y = 0
    while y < IMAGE_SIZE:
        size = rng.uniform(0.3, 1.6)
        y += int(size * rng.uniform(20, 40))
        line = "".join(rng.choice(list(string.ascii_letters + string.digits + "   .,-oO0"), 40))
        text_level = (background_level + int(rng.integers(80, 176))) % 256
        cv2.putText(image, line, (0, y), int(rng.integers(8)), size, (text_level,), int(rng.integers(1, 3)))
    return image


def _generate_tiles(rng: Generator) -> Array:
    """Repeat a random tile, as in facades and fabrics."""
    height, width = rng.integers(10, 50, 2).tolist()
    tile = np.full((height, width), rng.uniform(60, 240), np.float32)
    for _ in range(rng.integers(1, 5)):
        top, left = rng.integers(0, (height, width))
        tile[top : top + rng.integers(2, height), left : left + rng.integers(2, width)] = rng.uniform(0, 220)
    tiled = np.tile(tile, (IMAGE_SIZE // height + 1, IMAGE_SIZE // width + 1))[:IMAGE_SIZE, :IMAGE_SIZE]
    return np.asarray(tiled + rng.uniform(3, 25) * generate_fractal_noise(rng))


def _generate_dead_leaves(rng: Generator) -> Array:
    """The dead leaves model: occluding shapes of all sizes, with the edge statistics of natural images."""
    image = np.full((IMAGE_SIZE, IMAGE_SIZE), rng.integers(256), np.uint8)
    count = int(rng.integers(100, 900))
    radii = np.minimum(rng.uniform(2, 7) / rng.random(count) ** 0.6, 90)
    vertex_count = int(rng.choice([3, 4, 6, 14, 14]))
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    polygons = np.cos(angles) + 1j * np.sin(angles) * rng.uniform(rng.choice([0.05, 0.5]), 1, (count, 1))
    polygons *= (radii * np.exp(1j * rng.normal(0, rng.choice([0.2, 3]), count)))[:, None]
    points = np.stack([polygons.real, polygons.imag], axis=-1) + rng.uniform(0, IMAGE_SIZE, (count, 1, 2))
    for polygon, gray in zip(points.astype(np.int32), rng.integers(0, 256, count).tolist(), strict=True):
        cv2.fillConvexPoly(image, polygon, (gray,))
    return np.asarray(cv2.blur(image, (2, 2)) + rng.uniform(0, 25) * generate_fractal_noise(rng))


def generate_texture(rng: Generator) -> Pixels:
    """Return a (256, 256) image from a random generator."""
    generators = (
        _generate_dead_leaves,
        _generate_dead_leaves,
        _generate_dead_leaves,
        _generate_clouds,
        _generate_clouds,
        _generate_stripes,
        generate_text_page,
        _generate_tiles,
    )
    return clip_to_uint8(generators[rng.integers(len(generators))](rng))


def clip_to_uint8(image: Array) -> Pixels:
    return np.asarray(np.clip(image, 0, 255), np.uint8)


def sample_random_crop(rng: Generator, sources: Sequence[Pixels], side: int) -> Pixels:
    """Return a square crop of one of `sources` at a random angle and scale, with reflected borders."""
    source = sources[int(rng.integers(len(sources)))]
    angle = rng.uniform(0, 360) if rng.random() < 0.6 else 90 * rng.integers(4) + rng.normal(0, 4)
    matrix = cv2.getRotationMatrix2D(
        (side / 2, side / 2), float(angle), float(np.exp(rng.uniform(-0.9, 0.5)))
    )
    matrix[:, 2] = matrix[:, 2] + rng.random(2) * source.shape[::-1] - side / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(source, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT)
    )


def generate_collage(rng: Generator, sources: Sequence[Pixels]) -> Pixels:
    """Return a (256, 256) composite of crops of `sources`, with random shading, warping and symmetry."""
    image: Array = sample_random_crop(rng, sources, IMAGE_SIZE).astype(np.float32)
    for _ in range(rng.integers(4)):
        edge = generate_smooth_noise(rng, IMAGE_SIZE, int(rng.integers(3, 16))) - rng.uniform(0, 0.8)
        alpha = np.clip(edge * float(np.exp(rng.uniform(0, 4))), 0, 1)
        image += alpha * (sample_random_crop(rng, sources, IMAGE_SIZE) - image)
    if rng.random() < 0.5:
        image *= np.exp(
            rng.uniform(0.1, 0.4) * generate_smooth_noise(rng, IMAGE_SIZE, int(rng.integers(4, 40)))
        )
    if rng.random() < 0.4:
        knot_count = int(rng.integers(5, 24))
        displacement = np.dstack([generate_smooth_noise(rng, IMAGE_SIZE, knot_count) for _ in "xy"]) * (
            50 / knot_count
        )
        image = cv2.remap(image, _GRID + displacement, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.15:
        width = int(rng.integers(16, 64))
        for left in range(0, IMAGE_SIZE - 2 * width, 2 * width):
            image[:, left + width : left + 2 * width] = image[:, left : left + width][:, ::-1]
    return clip_to_uint8(image)
