"""Eigenfaces (Li and Lu, section 2), plain or whitened by the within-class covariance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids

# The floor of within-class variances, relative to their mean; limits noise amplification.
MIN_RELATIVE_VARIANCE = 1e-3


@dataclass(frozen=True)
class Scatter:
    """The sufficient statistics of labeled D-dimensional vectors."""

    person_count: int
    mean: Array
    total_covariance: Array
    """(D, D): the covariance."""
    within_covariance: Array
    """(D, D): the covariance about each person's own mean."""
    within_class_dof: int
    """The degrees of freedom of `within_covariance`: photos minus people."""

    @classmethod
    def from_batches(cls, batches: Iterable[tuple[Ids, Floats]]) -> Self:
        """Accumulate (person ids, vectors) in constant memory. Each person's rows must be contiguous."""
        photo_count = person_count = 0
        sums = squares = between_scatter = np.zeros(())
        # The last person of a batch may continue in the next: their id, count and sum.
        last_id, last_count, last_sum = None, 0, np.zeros(())
        for person_ids, vectors in batches:
            if not len(person_ids):
                continue
            rows = vectors.astype(np.float64)
            photo_count, sums, squares = (
                photo_count + len(rows),
                sums + rows.sum(axis=0),
                squares + rows.T @ rows,
            )
            first_rows = np.flatnonzero(np.r_[True, person_ids[1:] != person_ids[:-1]])
            counts, totals = np.diff(np.r_[first_rows, len(person_ids)]), np.add.reduceat(rows, first_rows)
            if person_ids[0] == last_id:
                between_scatter = between_scatter - np.outer(last_sum, last_sum) / last_count
                counts[0], totals[0], person_count = (
                    counts[0] + last_count,
                    totals[0] + last_sum,
                    person_count - 1,
                )
            scaled = totals / np.sqrt(counts)[:, None]
            between_scatter, person_count = (
                between_scatter + scaled.T @ scaled,
                person_count + len(first_rows),
            )
            last_id, last_count, last_sum = person_ids[-1], counts[-1], totals[-1]
        mean, within_class_dof = sums / max(photo_count, 1), photo_count - person_count
        total_covariance = squares / max(photo_count, 1) - np.outer(mean, mean)
        return cls(
            person_count,
            mean,
            total_covariance,
            (squares - between_scatter) / max(within_class_dof, 1),
            within_class_dof,
        )

    def pool_with(self, other: "Scatter") -> "Scatter":
        """Return the statistics of both sets, weighted by person count rather than photo count."""
        weight = other.person_count / (self.person_count + other.person_count)
        within_count = min(other.person_count, other.within_class_dof)
        within_weight = within_count / (min(self.person_count, self.within_class_dof) + within_count)
        shift = other.mean - self.mean
        return Scatter(
            person_count=self.person_count + other.person_count,
            mean=self.mean + weight * shift,
            total_covariance=(1 - weight) * self.total_covariance
            + weight * (other.total_covariance + (1 - weight) * np.outer(shift, shift)),
            within_covariance=(1 - within_weight) * self.within_covariance
            + within_weight * other.within_covariance,
            within_class_dof=self.within_class_dof + other.within_class_dof,
        )


@dataclass(frozen=True)
class Eigenfaces:
    mean: Floats
    """(D,)."""
    components: Floats
    """(D, d)."""
    variances: Floats
    """(d,): of each component, descending."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["mean"], arrays["basis"], arrays["variances"])

    def to_arrays(self) -> Arrays:
        return {"mean": self.mean, "basis": self.components, "variances": self.variances}

    @classmethod
    def fit(cls, scatter: Scatter, component_count: int, *, whiten: bool) -> Self:
        """Fit the leading principal components; `whiten` makes the within-class covariance the identity."""
        variances, vectors = np.linalg.eigh(scatter.total_covariance)
        variances, components = variances[::-1][:component_count], vectors[:, ::-1][:, :component_count]
        if whiten:
            within_variances, rotation = np.linalg.eigh(components.T @ scatter.within_covariance @ components)
            components = (
                components
                @ rotation
                / np.sqrt(np.maximum(within_variances, MIN_RELATIVE_VARIANCE * within_variances.mean()))
            )
            variances, rotation = np.linalg.eigh(components.T @ scatter.total_covariance @ components)
            variances, components = variances[::-1], components @ rotation[:, ::-1]
        return cls(
            *(np.ascontiguousarray(part, np.float32) for part in (scatter.mean, components, variances))
        )

    def transform(self, vectors: Floats) -> Floats:
        """Project (n, D) vectors to (n, d) features."""
        return (vectors - self.mean) @ self.components

    def reconstruct_scatter(self, person_count: int) -> Scatter:
        """Return the scatter that whitened eigenfaces imply, for pooling with a gallery's.

        Discarded directions get half of the smallest retained variance.
        """
        components = self.components.astype(np.float64)
        pseudoinverse = np.linalg.pinv(components)
        residual_covariance = (np.eye(len(components)) - components @ pseudoinverse) / (
            2 * np.linalg.norm(components, ord=2) ** 2
        )
        total_covariance = pseudoinverse.T * self.variances @ pseudoinverse
        return Scatter(
            person_count,
            self.mean.astype(np.float64),
            total_covariance + residual_covariance,
            pseudoinverse.T @ pseudoinverse + residual_covariance,
            person_count,
        )
