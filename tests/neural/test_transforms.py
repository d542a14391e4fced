import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from faceline.neural.transforms import ImagePyramid, SimilarityTransforms

STEPS = st.complex_numbers(min_magnitude=0.3, max_magnitude=7)


@given(STEPS, st.complex_numbers(max_magnitude=20), st.sampled_from([1, 2]))
def test_crop_samples_the_page_coordinates_of_its_transform(step, shift, reduction):
    y, x = np.mgrid[:256, :256]
    pixels = cv2.resize(np.dstack([x, y, x]).astype(np.uint8), None, fx=1 / reduction, fy=1 / reduction)
    transforms = SimilarityTransforms(np.array([128 + 128j + shift]), np.array([step]))

    [crop] = ImagePyramid(pixels, reduction).sample_crops(transforms, (16, 12))

    expected = transforms.to_image_coordinates((x + 1j * y)[:12, :16].reshape(1, -1) - 7.5 - 5.5j)
    np.testing.assert_allclose(crop[..., 0] + 1j * crop[..., 1], expected.reshape(12, 16), atol=2)


@given(st.floats(0.5, 5), st.integers(0, 100), st.integers(0, 100))
def test_upright_tile_matches_the_warped_crop(step, left, top):
    y, x = np.mgrid[:256, :256]
    pyramid = ImagePyramid(np.dstack([x, y, x]).astype(np.uint8))
    center = complex(left, top) + step * (12 + 8j)

    [expected] = pyramid.sample_crops(
        SimilarityTransforms(np.array([center]), np.array([step + 0j])), (24, 16)
    )

    actual = pyramid.sample_tile(center, complex(step), (24, 16))
    np.testing.assert_allclose(actual[1:, 1:], expected[1:, 1:].astype(float), atol=3)


def test_luminance_restores_the_detail_of_a_reduced_image():
    gray = np.random.default_rng(0).integers(60, 200, (64, 64), np.uint8)
    pyramid = ImagePyramid(cv2.resize(np.dstack([gray] * 3), None, fx=0.5, fy=0.5), reduction=2)
    pyramid.luminance = ImagePyramid(gray)

    [crop] = pyramid.sample_crops(
        SimilarityTransforms(np.array([31.5 + 31.5j]), np.array([1 + 0j])), (32, 32)
    )

    np.testing.assert_allclose(crop[..., 1], gray[16:48, 16:48], atol=1)


@given(st.integers(0, 1000))
def test_fits_are_least_squares_in_their_own_coordinates(seed):
    template, landmarks = np.random.default_rng(seed).normal(size=(2, 5, 2)) @ (1, 1j)
    to_image, *_ = np.linalg.lstsq(np.column_stack([np.ones(5), template]), landmarks)
    (offset, factor), *_ = np.linalg.lstsq(np.column_stack([np.ones(5), landmarks]), template)

    in_image = SimilarityTransforms.fit_in_image(template, landmarks[None])
    in_crop = SimilarityTransforms.fit_in_crop(template, landmarks[None])

    np.testing.assert_allclose(np.ravel(in_image), to_image)
    np.testing.assert_allclose(np.ravel(in_crop), [-offset / factor, 1 / factor])
