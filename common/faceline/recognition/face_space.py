"""The eigenface feature space of grayscale aligned faces, and its adaptation to a gallery."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Ids, Pixels
from faceline.errors import InvalidInputError
from faceline.recognition.descriptors import compute_gradient_histograms, compute_gray_levels, normalize_rows
from faceline.recognition.eigenfaces import Eigenfaces, Scatter
from faceline.recognition.matcher import PLAIN_MATCHING, Matcher, MatcherSettings

FACE_BATCH_SIZE = 256
# The cap on a component's variance, relative to the within-class variance. The leading components encode
# age, sex and studio, and would otherwise bring all the people of one yearbook close together.
MAX_VARIANCE_RATIO = 20
BACKGROUND_PERSON_COUNT = 200  # The weight of the background set when it is pooled with a gallery.
HOLDOUT_INTERVAL = 4  # Every n-th person is excluded from the fit, for calibration.
MIN_PERSON_COUNT = 8


@dataclass(frozen=True)
class FeatureMethod:
    compute_descriptors: Callable[[Pixels], Floats]
    component_count: int
    whiten: bool
    """Also caps the variance of the leading components, and scales each feature vector to unit norm."""
    matcher_settings: MatcherSettings


METHODS = {
    "gradients": FeatureMethod(compute_gradient_histograms, 384, True, MatcherSettings()),
    "plain": FeatureMethod(compute_gray_levels, 40, False, PLAIN_MATCHING),
}


@dataclass(frozen=True)
class FaceSpace:
    method: FeatureMethod
    eigenfaces: Eigenfaces
    matcher: Matcher

    @classmethod
    def from_parts(cls, method_name: str, parts: dict[str, Arrays]) -> Self:
        eigenfaces = Eigenfaces.from_arrays(parts["eigenfaces"])
        return cls(METHODS[method_name], eigenfaces, Matcher.from_arrays(parts["matcher"]))

    def to_parts(self) -> dict[str, Arrays]:
        return {"eigenfaces": self.eigenfaces.to_arrays(), "matcher": self.matcher.to_arrays()}

    def compute_features(self, aligned_faces: Pixels) -> Floats:
        """Return (n, d) features for (n, h, w) aligned faces, n >= 1."""
        descriptors = map(self.method.compute_descriptors, split_batches(aligned_faces))
        features = np.concatenate([self.eigenfaces.transform(batch) for batch in descriptors])
        if not self.method.whiten:
            return features
        return normalize_rows(
            features / np.sqrt(np.maximum(self.eigenfaces.variances / MAX_VARIANCE_RATIO, 1))
        )

    def fit_feature_space(self, gallery: Iterable[tuple[Ids, Pixels]]) -> "FaceSpace":
        """Refit in one pass over batches of (person ids, aligned faces), each person's rows contiguous.

        Whitened eigenfaces are fitted on the background set and the gallery together; plain ones, as in
        the paper, on the gallery alone.
        """
        is_training_person: dict[int, bool] = {}

        def iterate_training_batches() -> Iterator[tuple[Ids, Floats]]:
            for person_ids, aligned_faces in gallery:
                for person_id in person_ids.tolist():
                    is_training_person.setdefault(person_id, len(is_training_person) % HOLDOUT_INTERVAL != 0)
                mask = np.array([is_training_person[person_id] for person_id in person_ids.tolist()], bool)
                yield from iterate_descriptors(self.method, person_ids[mask], aligned_faces[mask])

        scatter = Scatter.from_batches(iterate_training_batches())
        if len(is_training_person) < MIN_PERSON_COUNT:
            raise InvalidInputError(
                f"Fitting eigenfaces takes {MIN_PERSON_COUNT} people or more; "
                f"the gallery has {len(is_training_person)}."
            )
        if self.method.whiten:
            scatter = self.eigenfaces.reconstruct_scatter(BACKGROUND_PERSON_COUNT).pool_with(scatter)
        eigenfaces = Eigenfaces.fit(scatter, self.method.component_count, whiten=self.method.whiten)
        new_ids = [person_id for person_id, is_used in is_training_person.items() if is_used]
        training_ids = np.union1d(self.matcher.training_person_ids, new_ids)
        return FaceSpace(self.method, eigenfaces, replace(self.matcher, training_person_ids=training_ids))


def iterate_descriptors(
    method: FeatureMethod, person_ids: Ids, aligned_faces: Pixels
) -> Iterator[tuple[Ids, Floats]]:
    descriptors = map(method.compute_descriptors, split_batches(aligned_faces))
    return zip(split_batches(person_ids), descriptors, strict=True)


def split_batches(rows: Array) -> Iterator[Array]:
    return (rows[start : start + FACE_BATCH_SIZE] for start in range(0, len(rows), FACE_BATCH_SIZE))
