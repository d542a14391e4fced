"""The recipe for any photo: YuNet detects faces, and SFace or a custom network embeds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from faceline.arrays import Array, Arrays, Floats, Pixels
from faceline.errors import InvalidInputError
from faceline.extraction.faces import DetectedFace
from faceline.extraction.trace import Trace
from faceline.media.decoding import Page
from faceline.neural import BACKGROUND_PATH, STATISTICS_PATH, extractor, weights
from faceline.neural.alignment import Aligner, ArcFaceAligner
from faceline.neural.detector import Detector
from faceline.neural.embedder import Embedder, InputFormat
from faceline.neural.graph_cache import get_or_build_graph
from faceline.neural.quality import MIN_QUALITY, compute_embedding_quality
from faceline.neural.search import RETRY_SCHEDULE, AttemptConfig
from faceline.recipes import RuntimeOptions
from faceline.recipes.base import AlignedFaceBatches, RecipeData
from faceline.recipes.fitted_files import load_fitted_file
from faceline.recognition.matcher import EMBEDDING_MATCHING, Matcher

NAME = "neural"
OPTIONS = ("embedder", "pixels", "background")


class NeuralRecipe:
    fallback_hint = None

    def __init__(self, data: RecipeData, runtime: RuntimeOptions) -> None:
        self.data, provider = data, runtime.execution_provider
        self.matcher = Matcher.from_arrays(data.parts["matcher"])
        self._attempts = [AttemptConfig(**attempt) for attempt in data.settings["ladder"]]
        self._detector = Detector(data.parts["detector"]["graph"], provider)
        self._embedder = Embedder(data.parts["embedder"], InputFormat(data.settings["embedder"]), provider)
        self._aligner: Aligner = ArcFaceAligner()
        if "landmarks" in data.parts:
            from faceline.neural.legacy import RegressionAligner

            is_dlib = self._embedder.input_format is InputFormat.DLIB
            self._aligner = RegressionAligner(
                self._detector.session, data.parts["landmarks"], is_dlib=is_dlib
            )

    @classmethod
    def from_options(cls, options: Mapping[str, str], runtime: RuntimeOptions) -> Self:
        if unknown := sorted(set(options) - set(OPTIONS)):
            raise InvalidInputError(
                f"The {NAME} recipe has no option {unknown[0]!r}; choose from {', '.join(OPTIONS)}."
            )
        if "pixels" in options and "embedder" not in options:
            raise InvalidInputError("The option pixels describes your own embedder: add embedder=FILE.onnx.")
        matcher = _load_matcher(options)
        detector_graph = _create_detector_graph(runtime)
        embedder = _create_embedder(options, runtime)
        settings = {
            "ladder": [attempt.model_dump(mode="json", by_alias=True) for attempt in RETRY_SCHEDULE],
            "embedder": embedder.input_format.value,
        }
        parts = {
            "detector": {"graph": detector_graph},
            "embedder": embedder.arrays,
            "matcher": matcher.to_arrays(),
        }
        return cls(RecipeData(NAME, settings, parts), runtime)

    @classmethod
    def from_data(cls, data: RecipeData, runtime: RuntimeOptions) -> Self:
        return cls(data, runtime)

    @property
    def attempt_count(self) -> int:
        return len(self._attempts)

    @property
    def aligned_face_shape(self) -> tuple[int, ...]:
        return self._aligner.side, self._aligner.side, 3

    @property
    def feature_count(self) -> int:
        """Taken from the reference output if there is one, so that a client compiles no graph."""
        features = self._embedder.arrays.get("reference_output")
        if features is None:
            features = self.compute_features(np.zeros((1, *self.aligned_face_shape), np.uint8))
        return int(features.shape[1])

    def segment_pages(self, pages: Sequence[Page], attempt_index: int) -> list[Arrays]:
        attempt = self._attempts[attempt_index]
        return [extractor.segment_page(self._detector, self._aligner, page, attempt) for page in pages]

    def propose_candidates(self, regions: Sequence[Arrays], attempt_index: int) -> list[Arrays]:
        return [extractor.filter_candidates(arrays) for arrays in regions]

    def select_faces(
        self, candidates: Sequence[Arrays], attempt_index: int, pages: Sequence[Page]
    ) -> list[list[DetectedFace]]:
        return [extractor.select_faces(arrays, self._attempts[attempt_index]) for arrays in candidates]

    def compute_features(self, aligned_faces: Pixels) -> Floats:
        return self._embedder.compute_embeddings(aligned_faces)

    def assess_features(self, features: Floats) -> tuple[Floats, Array]:
        qualities = np.ones(len(features), np.float32)
        if (direction := self._embedder.arrays.get("unrecognizable_direction")) is not None:
            qualities = compute_embedding_quality(features, direction)
        return qualities, qualities >= MIN_QUALITY

    def fit_feature_space(self, gallery: AlignedFaceBatches) -> Self:
        raise InvalidInputError(f"The {NAME} recipe's features come from a network: there is nothing to fit.")

    def trace_attempt(self, page: Page, attempt_index: int) -> Trace:
        [regions] = self.segment_pages([page], attempt_index)
        return extractor.create_trace(regions, self._attempts[attempt_index])


def _load_matcher(options: Mapping[str, str]) -> Matcher:
    is_custom = "embedder" in options
    if is_custom and "background" not in options:  # The shipped impostor statistics hold for SFace alone.
        return Matcher(EMBEDDING_MATCHING)
    path = options.get("background", BACKGROUND_PATH)
    matcher = load_fitted_file(NAME, path, "background", Matcher.from_arrays)
    if not is_custom and not matcher.settings.is_angular:
        raise InvalidInputError(
            f"{path} was fitted for dlib's network, and would give SFace wrong thresholds. "
            "Fit it again with `faceline model fit-background --recipe neural`."
        )
    return matcher


def _create_detector_graph(runtime: RuntimeOptions) -> Pixels:
    content = weights.read_weights(weights.YUNET, runtime.models_directory, runtime.download_timeout_seconds)

    def build_graph() -> Pixels:
        from faceline.neural.yunet_graph import build_yunet_graph

        return build_yunet_graph(content)

    return get_or_build_graph(weights.YUNET, build_graph)


def _create_embedder(options: Mapping[str, str], runtime: RuntimeOptions) -> Embedder:
    if "embedder" in options:
        from faceline.neural.custom_embedder import load_custom_embedder

        path = Path(options["embedder"]).expanduser()
        return load_custom_embedder(path, options.get("pixels"), runtime.execution_provider)

    content = weights.read_weights(weights.SFACE, runtime.models_directory, runtime.download_timeout_seconds)
    with np.load(STATISTICS_PATH) as statistics:

        def build_graph() -> Pixels:
            from faceline.neural.sface_graph import build_sface_graph

            return build_sface_graph(content, statistics["sface_ranges"])

        arrays = {
            "graph": get_or_build_graph(weights.SFACE, build_graph),
            "weights": np.frombuffer(content, np.uint8),
            "reference_input": statistics["reference_input"],
            "reference_output": statistics["reference_output"],
            "unrecognizable_direction": statistics["unrecognizable_direction"],
        }
    return Embedder(arrays, InputFormat.SFACE, runtime.execution_provider)
