"""The interface to recognition: build shards, search them, calibrate, and identify faces."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from faceline.arrays import Arrays, Floats, Ids
from faceline.errors import ConflictError
from faceline.recognition.calibration import Calibration
from faceline.recognition.gallery_calibration import calibrate_from_prior, fit_calibration, reuse_calibration
from faceline.recognition.identification import Identifications, identify_matches
from faceline.recognition.impostors import ImpostorDistribution
from faceline.recognition.match_types import Metric, TopKMatches
from faceline.recognition.matcher_settings import EMBEDDING_MATCHING, PLAIN_MATCHING, MatcherSettings
from faceline.recognition.search import NO_MATCH, TOP_K, merge_top_k, search_top_k
from faceline.recognition.shards import Shard, build_shard
from faceline.recognition.thresholds import DEFAULT_IMPOSTORS

__all__ = [
    "EMBEDDING_MATCHING",
    "NO_MATCH",
    "PLAIN_MATCHING",
    "Calibration",
    "Identifications",
    "Matcher",
    "MatcherSettings",
]


@dataclass(frozen=True, eq=False)
class Matcher:
    settings: MatcherSettings = field(default_factory=MatcherSettings)
    impostors: ImpostorDistribution | None = None
    """If None, thresholds come from the gallery alone, and a gallery of one person identifies nobody."""
    training_person_ids: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    """The people that the feature space was fitted on. Calibration excludes them, to avoid bias."""
    median_magnitude: float = 0.0
    """The median feature norm of the background set; 0 if unknown."""

    def fit_impostors(self, features: Floats, person_ids: Ids) -> Self:
        """Return a copy with impostor statistics from (n, d) features of held-out people."""
        impostors = ImpostorDistribution.fit([(self.normalize_features(features), person_ids)])
        return replace(
            self, impostors=impostors, median_magnitude=float(np.median(compute_magnitudes(features)))
        )

    def to_arrays(self) -> Arrays:
        arrays = self.settings.to_arrays() | (self.impostors.to_arrays() if self.impostors else {})
        return arrays | {"familiar": self.training_person_ids, "magnitude": np.array([self.median_magnitude])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        impostors = ImpostorDistribution.from_arrays(arrays) if "pairs" in arrays else None
        magnitude = arrays["magnitude"].item() if "magnitude" in arrays else 0.0
        return cls(MatcherSettings.from_arrays(arrays), impostors, np.array(arrays["familiar"]), magnitude)

    @property
    def metric(self) -> Metric:
        return Metric._make(float(getattr(self.settings, name)) for name in Metric._fields)

    def normalize_features(self, features: Floats) -> Floats:
        """Map (n, d) features to the space in which Euclidean distance measures identity."""
        if not self.settings.is_angular:
            return features
        norms = np.maximum(compute_magnitudes(features), np.finfo(np.float32).tiny)
        return np.asarray(features / norms[:, None], np.float32)

    def build_shard(self, person_ids: Ids, photo_ids: Ids, features: Floats) -> Arrays:
        """Build one shard from every photo of its people: n >= 0 rows, in any order."""
        shard, rows = build_shard(person_ids, photo_ids, self.normalize_features(features), self.settings)
        extra = {"magnitudes": compute_magnitudes(features)[rows]} if self.settings.magnitude_weight else {}
        return shard.to_arrays() | extra

    def search_shards(
        self, shards: Sequence[Arrays], queries: Floats, excluded_ids: Ids | None = None
    ) -> Arrays:
        """Return each query's top k matches. `excluded_ids` holds one person to skip for each query."""
        views = [Shard.from_arrays(shard) for shard in shards]
        return search_top_k(
            views, self.normalize_features(queries), self.metric, TOP_K, excluded_ids
        )._asdict()

    def merge_matches(self, partial_matches: Sequence[Arrays]) -> Arrays:
        """Combine searches of the same queries over different shards."""
        return merge_top_k([TopKMatches(**matches) for matches in partial_matches])._asdict()

    def fit_calibration(self, shards: Sequence[Arrays], previous: Calibration | None = None) -> Calibration:
        """`previous` is the calibration of the same gallery and feature space before the latest change."""
        shards = [shard for shard in shards if len(shard["people"])]
        if not shards:
            return replace(calibrate_from_prior(self, np.zeros(1)), person_count=0)
        person_ids = np.concatenate([shard["people"] for shard in shards])
        if previous and (reused := reuse_calibration(previous, person_ids)):
            return reused
        magnitudes = [shard.get("magnitudes", np.ones(len(shard["photos"]), np.float32)) for shard in shards]
        return fit_calibration(
            self, [Shard.from_arrays(shard) for shard in shards], np.concatenate(magnitudes)
        )

    def identify_faces(
        self,
        queries: Floats,
        matches: Arrays,
        calibration: Calibration,
        *,
        fpir: float,
        is_identifiable: NDArray[np.bool_],
        page_ids: Ids | None,
    ) -> Identifications:
        """Threshold the top matches. Within equal `page_ids`, a name repeats only at a lower FPIR."""
        tail_slope = (self.impostors or DEFAULT_IMPOSTORS).tail_slope
        top_k = TopKMatches(**matches)
        return identify_matches(
            top_k, compute_magnitudes(queries), calibration, tail_slope, fpir, is_identifiable, page_ids
        )

    def verify_pair(self, first: Floats, second: Floats, *, fpir: float) -> tuple[bool, float, float]:
        """Return whether two (d,) features show one person, their score, and the threshold."""
        self.require_impostors()
        calibration = calibrate_from_prior(self, np.zeros(1))
        pair = self.normalize_features(np.stack([first, second])).astype(np.float64)
        score = float(calibration.score_pairs(np.square(pair[0] - pair[1]).sum()))
        threshold = calibration.get_threshold(fpir)
        return score > threshold, score, threshold

    def require_impostors(self) -> ImpostorDistribution:
        if self.impostors is None:
            raise ConflictError(
                "This model has no impostor statistics, which comparing two faces needs. "
                "Fit them with `faceline model fit-background`."
            )
        return self.impostors


def compute_magnitudes(features: Floats) -> Floats:
    """Return the norm of each row. Summing in float64 makes it independent of the memory layout."""
    return np.asarray(np.sqrt(np.einsum("nd,nd->n", features, features, dtype=np.float64)), np.float32)
