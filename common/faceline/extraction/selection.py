"""The select stage: the paper's subspace test, then the classifier, then alignment of each accepted face."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from faceline.arrays import Floats, Ids
from faceline.extraction.alignment import ALIGNED_EYE_DISTANCE, align_face
from faceline.extraction.candidates import suppress_non_maxima
from faceline.extraction.config import ExtractionSettings
from faceline.extraction.faces import DetectedFace
from faceline.extraction.landmarks import as_complex, compute_eye_distances
from faceline.extraction.pyramid import build_pyramid, rescale_points
from faceline.extraction.roi import ZERO_ORIGIN, Roi
from faceline.extraction.subspace import compute_distance_ratios, compute_gray_descriptors
from faceline.extraction.weights import DetectorWeights
from faceline.media.decoding import Page

MIN_FACE_DISTANCE = 1.2
"""In eye distances. Closer candidates cannot be two faces."""
# A face is aligned from the page itself if its eye distance in the working image and the scale of the
# working image are both below these values.
MIN_WORKING_EYE_DISTANCE = 30
MIN_WORKING_SCALE = 0.8
MIN_IDENTIFIABLE_EYE_DISTANCE = 16
"""In pixels of the page."""
BOX_SIZE = 2.3
"""In eye distances."""
FULL_QUALITY_RATIO = 0.72
"""The subspace distance ratio that maps to a quality of 1."""


class CandidateScores(NamedTuple):
    landmarks: Floats
    distances: Floats
    ratios: Floats
    scores: Floats
    """The logit, or -inf if the subspace test rejected the candidate. Without refinement, -distance."""
    accepted_indices: Ids


@dataclass(frozen=True)
class FaceSelector:
    settings: ExtractionSettings
    weights: DetectorWeights

    def select_faces(self, roi: Roi, min_logit: float, page: Page) -> list[DetectedFace]:
        if not len(roi.landmarks):
            return []
        scored = self.score_candidates(roi, min_logit)
        if not len(accepted := scored.accepted_indices):
            return []
        roi = _upsample_small_faces(roi._replace(landmarks=scored.landmarks[accepted]), page)
        return [
            self._create_face(roi.crop_to_landmarks(landmarks[None]), ratio, page.size)
            for landmarks, ratio in zip(roi.landmarks, scored.ratios[accepted].tolist(), strict=True)
        ]

    def score_candidates(self, roi: Roi, min_logit: float) -> CandidateScores:
        weights, settings = self.weights, self.settings
        pyramid, landmarks = build_pyramid(roi.gray), np.array(roi.landmarks)
        if settings.use_refinement:
            landmarks, _ = weights.fine.refine_landmarks(pyramid, landmarks)
        if settings.use_refinement or settings.subspace_descriptor == "gradients":
            descriptors = weights.classifier.compute_descriptors(pyramid, landmarks)
        if settings.subspace_descriptor == "gradients":
            distances = weights.hog_subspaces.compute_distances(descriptors)
        else:
            distances = weights.gray_subspaces.compute_distances(compute_gray_descriptors(pyramid, landmarks))
        ratios = compute_distance_ratios(distances)
        passed = ratios < (settings.max_distance_ratio or np.inf)
        if settings.use_refinement:
            scores = np.full(len(landmarks), -np.inf, np.float32)
            scores[passed] = weights.classifier.compute_outputs(descriptors[passed])[:, 6]
            passed, max_count = scores >= min_logit, len(landmarks)
        else:
            # The paper selects one face per image: its rule alone cannot separate further faces from clutter.
            scores, max_count = -distances[:, 0], 1
        accepted = suppress_non_maxima(
            landmarks, np.where(passed, scores, -np.inf), MIN_FACE_DISTANCE, max_count
        )
        return CandidateScores(landmarks, distances, ratios, scores, accepted)

    def _create_face(self, roi: Roi, distance_ratio: float, page_size: tuple[int, int]) -> DetectedFace:
        [landmarks] = roi.landmarks
        if self.settings.use_refinement:
            landmarks = self.weights.fine.average_jittered_predictions(build_pyramid(roi.gray), landmarks)
        points = roi.to_page_coordinates(landmarks)
        return DetectedFace(
            box=_compute_box(points, page_size),
            points=points,
            quality=min(max((1 - distance_ratio) / (1 - FULL_QUALITY_RATIO), 0.0), 1.0),
            nameable=bool(compute_eye_distances(points) >= MIN_IDENTIFIABLE_EYE_DISTANCE),
            aligned_face=align_face(roi.gray, landmarks),
        )


def _upsample_small_faces(roi: Roi, page: Page) -> Roi:
    """Return `roi`, or the page decoded at a higher resolution if a face in `roi` is too small to align."""
    eye_distance, scale = float(compute_eye_distances(roi.landmarks).min()), float(roi.scale.max())
    if eye_distance >= MIN_WORKING_EYE_DISTANCE or scale >= MIN_WORKING_SCALE:
        return roi
    gray = page.read_gray(min(1.0, scale * ALIGNED_EYE_DISTANCE / eye_distance))
    new_scale = np.divide(gray.shape[::-1], page.size)
    return Roi(
        gray, rescale_points(roi.landmarks + roi.origin, new_scale / roi.scale), ZERO_ORIGIN, new_scale
    )


def _compute_box(landmarks: Floats, page_size: tuple[int, int]) -> Floats:
    """Return x, y, width and height of a square from the brows to the chin, clipped to the page."""
    left_eye, right_eye, mouth = as_complex(landmarks).tolist()
    eye_midpoint = (left_eye + right_eye) / 2
    radius = BOX_SIZE / 2 * max(abs(right_eye - left_eye), 0.9 * abs(mouth - eye_midpoint))
    center = (eye_midpoint + mouth) / 2
    left, right = (min(max(center.real + offset, 0), page_size[0]) for offset in (-radius, radius))
    top, bottom = (min(max(center.imag + offset, 0), page_size[1]) for offset in (-radius, radius))
    return np.array([left, top, right - left, bottom - top], np.float32)
