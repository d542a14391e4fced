"""The three extraction stages of the `eigenface` recipe: segment, propose candidates, select.

The stages search the working image, a downscaled grayscale copy of the page.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from faceline.arrays import Array, Arrays, Floats, Pixels
from faceline.extraction.candidates import propose_from_color, suppress_non_maxima
from faceline.extraction.config import AttemptConfig, ExtractionSettings
from faceline.extraction.faces import DetectedFace
from faceline.extraction.pyramid import (
    MIN_LEVEL_SIZE,
    Pyramid,
    build_pyramid,
    downscale_image,
    rescale_points,
)
from faceline.extraction.refinement.blobs import detect_dark_blobs, propose_from_blobs
from faceline.extraction.refinement.skin_filter import filter_blobs_by_skin
from faceline.extraction.roi import ZERO_ORIGIN, Roi
from faceline.extraction.segmentation import EMPTY_SEGMENTATION, NO_REGIONS, segment_by_color
from faceline.extraction.selection import FaceSelector
from faceline.extraction.subspace import CLASSES
from faceline.extraction.trace import Trace
from faceline.extraction.weights import DetectorWeights
from faceline.media.decoding import Page

MAX_ASPECT_RATIO = 16
"""A longer panorama is downscaled further, which bounds the cost of one page."""
MAX_CANDIDATE_COUNT = 2048
MIN_CANDIDATE_DISTANCE = 0.15
"""In eye distances. Closer candidates converge to the same landmarks."""
MIN_COARSE_LOGIT = -2.0
MIN_MIDDLE_LOGIT = -1.0


class PortraitExtractor:
    def __init__(self, settings: ExtractionSettings, weights: Arrays) -> None:
        self._settings = settings
        self._weights = DetectorWeights.from_arrays(weights)
        self._selector = FaceSelector(settings, self._weights)

    @property
    def attempt_count(self) -> int:
        return len(self._settings.retry_schedule)

    def segment_pages(self, pages: Sequence[Page], attempt_index: int) -> list[Arrays]:
        """Return each page's working image and the fields of its color `Segmentation`."""
        return [self._segment_page(page, self._settings.retry_schedule[attempt_index]) for page in pages]

    def propose_candidates(self, regions: Sequence[Arrays], attempt_index: int) -> list[Arrays]:
        """Return the fields of a `Roi` for each page."""
        attempt = self._settings.retry_schedule[attempt_index]
        return [self._combine_regions(arrays, attempt)._asdict() for arrays in regions]

    def select_faces(
        self, candidates: Sequence[Arrays], attempt_index: int, pages: Sequence[Page]
    ) -> list[list[DetectedFace]]:
        """Return each page's accepted faces, by descending score."""
        attempt = self._settings.retry_schedule[attempt_index]
        return [
            self._selector.select_faces(Roi(**arrays), attempt.min_logit, page)
            for arrays, page in zip(candidates, pages, strict=True)
        ]

    def trace_attempt(self, page: Page, attempt_index: int) -> Trace:
        attempt = self._settings.retry_schedule[attempt_index]
        regions = self._segment_page(page, attempt)
        roi = self._combine_regions(regions, attempt)
        blobs = _detect_blobs(build_pyramid(regions["gray"]), regions["skin_mask"], attempt)
        scored = self._selector.score_candidates(roi, attempt.min_logit)
        columns, metrics = [*CLASSES, "ratio"], [scored.distances, scored.ratios]
        if self._settings.use_refinement:
            columns, metrics = [*columns, "score"], [*metrics, scored.scores]
        order = np.argsort(-scored.scores, kind="stable")
        return Trace(
            rung=attempt.name,
            eye_regions=_rescale_regions(np.concatenate([regions["eyes"], blobs[:, :3]]), 1 / roi.scale),
            mouth_regions=_rescale_regions(regions["lips"], 1 / roi.scale),
            candidates=roi.to_page_coordinates(scored.landmarks[order]),
            columns=tuple(columns),
            measures=np.column_stack(metrics)[order],
            accepted=tuple(np.isin(order, scored.accepted_indices).tolist()),
        )

    def _segment_page(self, page: Page, attempt: AttemptConfig) -> Arrays:
        short_side = self._settings.short_side_pixels
        factor = min(1, short_side / min(page.size), short_side * MAX_ASPECT_RATIO / max(page.size))
        width, height = (max(1, round(length * factor)) for length in page.size)
        rgb = downscale_image(page.read_rgb(factor), width, height)
        gray = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)
        if attempt.blur_sigma:
            gray = np.asarray(cv2.GaussianBlur(gray, (0, 0), attempt.blur_sigma), np.uint8)
        segmentation = EMPTY_SEGMENTATION
        if attempt.color and min(width, height) >= MIN_LEVEL_SIZE:
            segmentation = segment_by_color(rgb, attempt.color)
        return {"gray": gray, "scale": np.divide((width, height), page.size), **segmentation._asdict()}

    def _combine_regions(self, regions: Arrays, attempt: AttemptConfig) -> Roi:
        # Copied, because Numba would compile each kernel again for read-only arrays.
        eyes, lips = np.array(regions["eyes"]), np.array(regions["lips"])
        pyramid = build_pyramid(regions["gray"])
        blobs = _detect_blobs(pyramid, regions["skin_mask"], attempt)
        landmarks = np.concatenate(
            [propose_from_color(eyes, lips, rotation) for rotation in attempt.rotations]
            + [propose_from_blobs(blobs, rotation) for rotation in attempt.rotations]
        )
        if self._settings.use_refinement and len(landmarks):
            landmarks = self._refine_candidates(pyramid, landmarks, attempt)
        roi = Roi(regions["gray"], landmarks, ZERO_ORIGIN, regions["scale"])
        return roi.crop_to_landmarks(landmarks[:MAX_CANDIDATE_COUNT])

    def _refine_candidates(self, pyramid: Pyramid, landmarks: Floats, attempt: AttemptConfig) -> Floats:
        weights = self._weights
        scores = weights.cascade.compute_scores(pyramid, landmarks, attempt.cascade_margin)
        landmarks = _filter_candidates(landmarks, scores, -np.inf)
        landmarks = _filter_candidates(*weights.coarse.refine_landmarks(pyramid, landmarks), MIN_COARSE_LOGIT)
        return _filter_candidates(*weights.middle.refine_landmarks(pyramid, landmarks), MIN_MIDDLE_LOGIT)


def _detect_blobs(pyramid: Pyramid, skin_mask: Pixels, attempt: AttemptConfig) -> Floats:
    if not attempt.min_blob_contrast or min(pyramid.layout[0, 1:]) < MIN_LEVEL_SIZE:
        return NO_REGIONS
    blobs = detect_dark_blobs(pyramid, attempt.min_blob_contrast)
    if attempt.color and attempt.min_non_skin_contrast:
        return filter_blobs_by_skin(
            blobs, skin_mask, attempt.color.subsampling, attempt.min_non_skin_contrast
        )
    return blobs


def _filter_candidates(landmarks: Floats, scores: Floats, min_score: float) -> Floats:
    """Keep the candidates that score above `min_score`, less near duplicates."""
    scores = np.where(scores > min_score, scores, -np.inf)
    return landmarks[suppress_non_maxima(landmarks, scores, MIN_CANDIDATE_DISTANCE, MAX_CANDIDATE_COUNT)]


def _rescale_regions(regions: Floats, factor: Array) -> Floats:
    return np.column_stack([rescale_points(regions[:, :2], factor), regions[:, 2] * float(factor[0])])
