"""Prototype selection for a person with many photos."""

import numpy as np

from faceline.arrays import Array, Ids


def select_prototypes(features: Array, max_count: int) -> Ids:
    """For (p, n, d) features, return the (p, min(n, max_count)) row indices to keep, ascending.

    Herding: each step selects the row that brings the selection's mean closest to the mean of all rows.
    The selection covers the modes in proportion, and outliers are selected last.
    """
    person_count, photo_count, _ = features.shape
    if photo_count <= max_count:
        return np.tile(np.arange(photo_count), (person_count, 1))
    residuals = features - features.mean(axis=1, keepdims=True)
    costs = np.einsum("pnd,pnd->pn", residuals, residuals)
    person_indices = np.arange(person_count)
    selected_rows = np.empty((person_count, max_count), np.int64)
    for step in range(max_count):
        selected_rows[:, step] = best_rows = costs.argmin(axis=1)
        costs += 2 * np.einsum("pnd,pd->pn", residuals, residuals[person_indices, best_rows])
        costs[person_indices, best_rows] = np.inf
    return np.sort(selected_rows, axis=1)
