import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.recognition.descriptors import compute_gradient_histograms
from faceline.recognition.eigenfaces import Eigenfaces, Scatter
from tests.recognition.galleries import DIMENSIONS, sample_embeddings

PERSON_IDS, VECTORS = sample_embeddings(40, 5, seed=0)
VECTORS = VECTORS * np.linspace(3, 1, DIMENSIONS, dtype=np.float32) + 2


def compute_residuals(vectors):
    return vectors - np.repeat(vectors.reshape(40, 5, -1).mean(axis=1), 5, axis=0)


@given(cuts=st.lists(st.integers(0, 200), max_size=12).map(sorted))
def test_scatter_equals_covariance_for_any_batching(cuts):
    scatter = Scatter.from_batches(zip(np.split(PERSON_IDS, cuts), np.split(VECTORS, cuts), strict=True))
    within = compute_residuals(VECTORS.astype(float))
    assert (scatter.person_count, scatter.within_class_dof) == (40, 160)
    np.testing.assert_allclose(scatter.total_covariance, np.cov(VECTORS.T, bias=True), atol=1e-9)
    np.testing.assert_allclose(scatter.within_covariance, within.T @ within / 160, atol=1e-9)


def test_pooled_halves_equal_the_whole():
    first, second = (
        Scatter.from_batches([(PERSON_IDS[part], VECTORS[part])]) for part in (slice(100), slice(100, None))
    )
    whole, pooled = Scatter.from_batches([(PERSON_IDS, VECTORS)]), first.pool_with(second)
    np.testing.assert_allclose(pooled.total_covariance, whole.total_covariance, atol=1e-9)
    np.testing.assert_allclose(pooled.within_covariance, whole.within_covariance, atol=1e-9)


def test_plain_eigenfaces_are_the_leading_principal_components():
    weights = Eigenfaces.fit(Scatter.from_batches([(PERSON_IDS, VECTORS)]), 6, whiten=False).transform(
        VECTORS
    )
    left, singular, _ = np.linalg.svd(VECTORS - VECTORS.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(np.abs(weights), np.abs(left * singular)[:, :6], atol=1e-3)


def test_whitening_gives_identity_within_class_covariance():
    eigenfaces = Eigenfaces.fit(Scatter.from_batches([(PERSON_IDS, VECTORS)]), 6, whiten=True)
    within = compute_residuals(eigenfaces.transform(VECTORS))
    np.testing.assert_allclose(within.T @ within / 160, np.eye(6), atol=1e-4)
    again = Eigenfaces.fit(eigenfaces.reconstruct_scatter(40), 6, whiten=True)
    np.testing.assert_allclose(np.abs(again.components), np.abs(eigenfaces.components), atol=1e-4)


@pytest.mark.parametrize(
    "change", [lambda image: image[:, ::-1], lambda image: image * 2, lambda image: image + 90]
)
def test_gradient_histograms_are_invariant_to_flip_contrast_and_brightness(change):
    image, other = np.random.default_rng(0).integers(0, 120, (2, 128, 128), np.uint8)
    original, changed, different = compute_gradient_histograms(np.stack([image, change(image), other]))
    assert np.linalg.norm(changed - original) < np.linalg.norm(different - original) / 100


@pytest.mark.filterwarnings("error")
def test_blank_image_has_a_finite_descriptor():
    assert np.isfinite(compute_gradient_histograms(np.zeros((1, 128, 128), np.uint8))).all()
