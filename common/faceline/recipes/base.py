"""The interface of a recipe. Tasks, storage, search and user interfaces depend on nothing else in one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from faceline.arrays import Array, Arrays, Floats, Ids, Pixels
from faceline.extraction.faces import DetectedFace
from faceline.extraction.trace import Trace
from faceline.media.decoding import Page
from faceline.recipes import RuntimeOptions
from faceline.recognition.matcher import Matcher

AlignedFaceBatches = Callable[[], Iterable[tuple[Ids, Pixels]]]
"""Returns a new iterator over a gallery: batches of (person ids, aligned faces), grouped by person."""


@dataclass(frozen=True)
class RecipeData:
    """The serialized form of a recipe in a model version, sufficient to rebuild it with no other file."""

    name: str
    settings: dict[str, Any]
    """JSON values, including the retry schedule."""
    parts: dict[str, Arrays] = field(repr=False)


class FaceExtractor(Protocol):
    """The three extraction stages. Each maps a list of pages to a list of the same length.

    If a call raises, the pipeline repeats it for each page alone, so that one file fails no other.
    """

    @property
    def attempt_count(self) -> int:
        """The length of the retry schedule. `attempt_index` counts from 0."""

    def segment_pages(self, pages: Sequence[Page], attempt_index: int) -> list[Arrays]:
        """Find the regions that may be eyes and mouths. The arrays may cross the network: keep them small."""

    def propose_candidates(self, regions: Sequence[Arrays], attempt_index: int) -> list[Arrays]:
        """Combine regions into (eye, eye, mouth) landmarks."""

    def select_faces(
        self, candidates: Sequence[Arrays], attempt_index: int, pages: Sequence[Page]
    ) -> list[list[DetectedFace]]:
        """Keep the true faces; none means rejection. Reading pixels from `pages` decodes the file again."""


class Recipe(FaceExtractor, Protocol):
    @classmethod
    def from_options(cls, options: Mapping[str, str], runtime: RuntimeOptions) -> Self:
        """Create the recipe from `KEY=VALUE` options. Raise InvalidInputError for an unknown key."""

    @classmethod
    def from_data(cls, data: RecipeData, runtime: RuntimeOptions) -> Self: ...

    @property
    def data(self) -> RecipeData: ...

    @property
    def aligned_face_shape(self) -> tuple[int, ...]: ...

    @property
    def feature_count(self) -> int: ...

    @property
    def matcher(self) -> Matcher: ...

    @property
    def fallback_hint(self) -> str | None:
        """The advice to show when this recipe rejects or confuses most of a job's photos."""

    def compute_features(self, aligned_faces: Pixels) -> Floats:
        """Return (n, d) feature vectors for n >= 1 stacked `aligned_faces`."""

    def assess_features(self, features: Floats) -> tuple[Floats, Array]:
        """Return the highest quality that each of (n, d) `features` allows, and whether it can be named."""

    def fit_feature_space(self, gallery: AlignedFaceBatches) -> Self:
        """Return a copy with its feature space fitted on `gallery`, or raise InvalidInputError."""

    def trace_attempt(self, page: Page, attempt_index: int) -> Trace:
        """Run one attempt on `page` and return the intermediate results of the three stages."""
