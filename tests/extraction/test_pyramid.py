import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from faceline.extraction.alignment import REFERENCE_LANDMARKS, align_face
from faceline.extraction.pyramid import build_pyramid, downscale_image, rescale_points, sample_patches
from faceline.extraction.refinement.hog import CELL_SIZE, ENERGY_FLOOR_FRACTION, pool_orientation_histograms
from faceline.extraction.subspace import compute_gray_descriptors

seeds = st.integers(0, 2**32 - 1)


def generate_noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def compute_centroid(image):
    rows, columns = np.indices(image.shape)
    return np.array([(columns * image).sum(), (rows * image).sum()]) / image.sum(dtype=float)


def draw_gaussian(height, width, x, y, radius):
    rows, columns = np.indices((height, width))
    return np.round(255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / radius**2)).astype(np.uint8)


@given(st.integers(150, 260), st.integers(150, 260))
def test_pyramid_levels_agree_with_rescale_points(height, width):
    pyramid = build_pyramid(draw_gaussian(height, width, 70, 80, 16))
    for index in range(len(pyramid.layout)):
        expected = rescale_points(np.array([70, 80]), 2 ** (-index / 2))
        assert compute_centroid(pyramid.get_level(index)) == pytest.approx(expected, abs=0.1)


@given(st.integers(40, 700), st.integers(40, 500))
def test_downscale_image_agrees_with_rescale_points(width, height):
    small = downscale_image(draw_gaussian(500, 700, 300, 200, 50), width, height)
    expected = rescale_points(np.array([300, 200]), np.array([width / 700, height / 500]))
    assert compute_centroid(small) == pytest.approx(expected, abs=0.1)


@given(seeds, st.integers(1, 50), st.integers(1, 50))
def test_sample_patches_is_bilinear_with_replicated_border(seed, height, width):
    image, rng = generate_noise(seed, height, width), np.random.default_rng(seed)
    landmarks = np.array([[0, 0], [9, 0], [4, 10]]) + rng.uniform(-2, 2, (3, 2)) + rng.uniform(-10, 50, 2)
    [patch] = sample_patches(*build_pyramid(image), landmarks[None].astype(np.float32), 24, 2.0)

    origin = landmarks[:2].mean(axis=0)
    u, v = np.meshgrid(*[(np.arange(24) - 11.5) / 12] * 2)
    points = (
        origin
        + u[..., None] * (landmarks[1] - landmarks[0])
        + (v[..., None] + 1 / 3) * (landmarks[2] - origin)
    )
    expected = map_coordinates(image.astype(float), [points[..., 1], points[..., 0]], order=1, mode="nearest")
    inside = (points < (width - 1.01, height - 1.01)).all(axis=2)
    assert patch[inside] == pytest.approx(expected[inside], abs=0.01)
    assert patch == pytest.approx(expected, abs=5.2)  # Samples stop a hundredth of a pixel short of the edge.


@given(seeds, st.integers(2, 6))
def test_hog_pooling_matches_reference_formula(seed, cell_count):
    side = cell_count * CELL_SIZE
    patch = generate_noise(seed, side + 2, side + 2).astype(np.float32)
    gradient = (patch[1:-1, 2:] - patch[1:-1, :-2]) + 1j * (patch[2:, 1:-1] - patch[:-2, 1:-1])
    # A gradient is the sum of its parts along the two nearest of eight directions.
    angle_differences = np.abs(np.angle(gradient[..., None] * np.exp(-1j * np.pi / 4 * np.arange(8))))
    votes = (
        np.abs(gradient)[..., None] * np.sin(np.maximum(np.pi / 4 - angle_differences, 0)) / np.sin(np.pi / 4)
    )
    weights = np.maximum(
        1 - np.abs((np.arange(side) + 0.5) / CELL_SIZE - (np.arange(cell_count)[:, None] + 0.5)), 0
    )
    pooled = np.einsum("ry,cx,yxk->rck", weights, weights, votes)
    energy = pooled.sum(axis=2)
    block_energy = np.lib.stride_tricks.sliding_window_view(np.pad(energy, 1, "edge"), (3, 3)).mean(
        axis=(2, 3)
    )
    expected = np.sqrt(
        pooled / (block_energy + ENERGY_FLOOR_FRACTION * energy.mean() + CELL_SIZE**2)[..., None]
    )
    assert pool_orientation_histograms(patch[None])[0] == pytest.approx(expected.ravel(), abs=1e-3)


def test_gray_descriptors_are_invariant_to_brightness_and_contrast():
    image, landmarks = generate_noise(0, 40, 40) // 3, np.array([[[12, 12], [28, 12], [20, 29]]], np.float32)
    low_contrast, high_contrast = (
        compute_gray_descriptors(build_pyramid(pixels), landmarks) for pixels in (image, 2 * image + 40)
    )
    assert high_contrast == pytest.approx(low_contrast, abs=1e-4)


@pytest.mark.parametrize("size", [0.5, 1, 4])
@pytest.mark.parametrize("point", range(3))
def test_align_face_maps_landmarks_to_reference_positions(size, point):
    points = np.array([[100, 90], [150, 105], [112, 150]], np.float32) * size
    patch = align_face(draw_gaussian(int(250 * size), int(250 * size), *points[point], 5 * size), points)
    assert compute_centroid(patch) == pytest.approx(REFERENCE_LANDMARKS[point], abs=0.2)


def test_align_face_antialiases_large_faces():
    assert align_face(generate_noise(0, 1024, 1024), REFERENCE_LANDMARKS * 8.1).std() < 15


@given(seeds, st.integers(1, 130), st.integers(1, 130))
def test_pyramid_levels_equal_opencv_resizes(seed, height, width):
    pyramid = build_pyramid(generate_noise(seed, height, width))
    for index in range(1, len(pyramid.layout)):
        source_index, factor = (0, 1 / np.sqrt(2)) if index == 1 else (index - 2, 0.5)
        expected = cv2.resize(pyramid.get_level(source_index), None, fx=factor, fy=factor)
        np.testing.assert_array_equal(pyramid.get_level(index), expected)
