import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from faceline.extraction.config import ColorThresholds
from faceline.extraction.pyramid import build_pyramid, rescale_points
from faceline.extraction.refinement.blobs import (
    BLACK_LEVEL,
    BLOB_RADIUS,
    MAX_BLOB_COUNT,
    SURROUND_SIZE,
    detect_dark_blobs,
)
from faceline.extraction.segmentation import MIN_REGION_AREA, find_connected_components, segment_by_color

seeds = st.integers(0, 2**32 - 1)
EYES, MOUTH = [(45, 50), (75, 50)], (60, 85)


def draw_face(skin):
    rgb = np.full((130, 120, 3), (90, 110, 160), np.uint8)
    cv2.ellipse(rgb, (60, 62), (38, 52), 0, 0, 360, skin, cv2.FILLED)
    for eye in EYES:
        cv2.ellipse(rgb, eye, (6, 3), 0, 0, 360, (35, 35, 40), cv2.FILLED)
    lips = np.multiply(skin, (0.95, 0.72, 0.9)).tolist()
    cv2.ellipse(rgb, MOUTH, (10, 3), 0, 0, 360, lips, cv2.FILLED)
    return rgb


def has_region_at(regions, point):
    return np.linalg.norm(regions[:, :2] - point, axis=1).min() < 1


@pytest.mark.parametrize("skin", [(245, 205, 180), (200, 140, 100), (95, 62, 45)])
def test_segment_by_color_finds_eyes_and_lips_for_any_skin_tone(skin):
    eyes, lips, _ = segment_by_color(draw_face(skin), ColorThresholds())
    assert all(has_region_at(eyes, eye) for eye in EYES)
    assert has_region_at(lips, MOUTH)
    assert len(eyes) <= 3


def test_gray_image_has_no_color_regions():
    gray = np.repeat(draw_face((200, 140, 100))[..., 1:2], 3, axis=2)
    assert [len(regions) for regions in segment_by_color(gray, ColorThresholds())[:2]] == [0, 0]


@given(seeds, st.floats(0, 1))
def test_connected_components_match_scipy(seed, density):
    mask = (np.random.default_rng(seed).random((17, 23)) < density).astype(np.uint8)
    labels, count = ndimage.label(mask)
    pixels = [np.argwhere(labels == label) for label in range(1, count + 1)]
    expected = [
        (*coordinates.mean(axis=0)[::-1], np.sqrt(len(coordinates) / np.pi))
        for coordinates in pixels
        if len(coordinates) >= MIN_REGION_AREA
    ]
    assert find_connected_components(mask) == pytest.approx(np.reshape(expected, (-1, 3)), abs=1e-4)


@given(seeds, st.integers(16, 70), st.integers(16, 70), st.floats(0.01, 0.3))
def test_dark_blobs_match_reference_formula(seed, height, width, contrast):
    pyramid = build_pyramid(np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8))
    blobs = detect_dark_blobs(pyramid, contrast)
    for index in range(len(pyramid.layout)):
        level, scale = pyramid.get_level(index).astype(float), 2 ** (index / 2)
        center = ndimage.convolve(level, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
        surround = ndimage.uniform_filter(level, SURROUND_SIZE, mode="nearest")
        pixel_contrast = (surround - center) / (surround + BLACK_LEVEL)
        neighbor_maximum = ndimage.maximum_filter(pixel_contrast, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]])
        margin = (pixel_contrast - np.maximum(neighbor_maximum, contrast))[1:-1, 1:-1]
        columns, rows = rescale_points(blobs[np.isclose(blobs[:, 2], BLOB_RADIUS * scale), :2], 1 / scale).T
        found = np.zeros(level.shape, bool)
        found[np.round(rows).astype(int), np.round(columns).astype(int)] = True
        is_not_tied = np.abs(margin) > 1e-5  # A tie may go either way.
        assert np.array_equal(found[1:-1, 1:-1][is_not_tied], margin[is_not_tied] > 0)


def test_blob_count_is_bounded_on_dotted_panorama():
    dots = np.tile(np.array([[0, 0, 255], [0, 0, 255], [255, 255, 255]], np.uint8), (80, 1280))
    assert len(detect_dark_blobs(build_pyramid(dots), 0.02)) <= MAX_BLOB_COUNT
