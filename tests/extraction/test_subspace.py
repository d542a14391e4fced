import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.extraction.subspace import compute_distance_ratios
from faceline.training.detector import fit_subspaces


@given(st.integers(0, 2**32 - 1), st.integers(1, 6))
def test_distance_equals_reconstruction_error(seed, component_count):
    rng = np.random.default_rng(seed)
    classes = [rng.normal(size=(40, 12)) * rng.uniform(0.1, 3, 12) + k for k in range(6)]
    vectors = rng.normal(size=(5, 12))
    distances = fit_subspaces(classes, component_count).compute_distances(vectors)
    for k, samples in enumerate(classes):
        basis = np.linalg.svd(samples - samples.mean(axis=0)).Vh[:component_count]
        centered = vectors - samples.mean(axis=0)
        assert distances[:, k] == pytest.approx(np.linalg.norm(centered - centered @ basis.T @ basis, axis=1))


def test_candidates_of_paper_figure_5_are_rejected():
    figure_5 = np.array(
        [
            [4641, 4804, 4728, 4679, 4759, 4584],
            [4660, 4897, 4491, 4730, 4961, 4488],
            [4699, 4478, 4362, 4621, 4519, 4421],
        ]
    )
    assert compute_distance_ratios(figure_5) == pytest.approx([4641 / 4584, 4660 / 4488, 4699 / 4362])
    assert compute_distance_ratios(figure_5).min() > 1
