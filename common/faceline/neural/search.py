"""Where to run the detector on a page: at which scales and rotations, and on which decoded pixels."""

import math

import numpy as np
from pydantic import ConfigDict, Field

from faceline.arrays import Array
from faceline.base_model import DeferredModel
from faceline.errors import UnreadableImageError
from faceline.media.decoding import Page
from faceline.neural.detections import (
    Detections,
    concatenate_detections,
    suppress_nested,
    suppress_non_maxima,
)
from faceline.neural.detector import CROP_FACE_SIZE, Detector, get_crop_transforms
from faceline.neural.transforms import ImagePyramid, SimilarityTransforms

MAX_FACES = 2000
MAX_CANDIDATES = 5 * MAX_FACES
TRACE_MARGIN = 0.06
"""Detections this far under the threshold still reach selection, where `faceline explain` shows them."""
MAX_CROP_SCORE = 0.95
SINGLE_PASS_PENALTY = 0.1
SMALL_INPUT_WIDTH = 20
"""A narrower face in the network's input scores low in the first pass, so the second may decide alone."""
MIN_SMALL_FACE_WIDTH = 20
LARGE_INPUT_WIDTH = 64
"""A wider profile can score low in the second pass, which shrinks it, so the first may decide alone."""
MAX_SIZE_BONUS = 0.06
BONUS_WIDTHS = (48, 192)
"""The bonus grows over these page widths: texture produces small false detections, rarely large ones."""
NEIGHBOR_BONUS = 0.06
"""For a face that may be half hidden behind a clear one of about its size. At most TRACE_MARGIN."""
MIN_NEIGHBOR_SCORE, MAX_NEIGHBOR_DISTANCE, MAX_NEIGHBOR_RATIO = 0.85, 1.5, 2.8
"""Of the clear face: its score, its distance in face widths, and the ratio of the two widths."""
MIN_HIDDEN_WIDTH, MIN_HIDDEN_CROP_SCORE = 64, 0.4
MIN_DECODED_WIDTH = 44
"""A narrower face in a reduced decode needs the luminance at a higher resolution."""
CROWD_INPUT_WIDTH = 22
"""A face this close to the detection limit suggests smaller ones near it."""
CROWD_RADIUS = 6
"""In face widths."""
MAX_CROWD_SCALE = 0.5
# YuNet also responds to sideways and inverted faces, with wrong landmarks and a lower score.
MIN_UPRIGHT_SCORE = 0.905
MIN_ROTATED_SCORE = 0.88
MAX_ROTATION_CHECKS = 3


class AttemptConfig(DeferredModel):
    """One attempt of the retry schedule. The aliases are the stored names."""

    model_config = ConfigDict(frozen=True, populate_by_name=True)

    name: str
    rotations: tuple[int, ...] = Field(alias="turns")
    """Counterclockwise quarter turns of the page."""
    pixel_count: int = Field(alias="pixels")
    """A larger page is reduced to this area, but not below `min_scale`."""
    min_scale: float = Field(alias="least_scale")
    max_pixel_count: int | None = None
    """Overrides `min_scale` on a large page."""
    threshold: float

    def get_scale(self, page_size: tuple[int, int]) -> float:
        area = math.prod(page_size)
        pixel_count = min(max(self.pixel_count, area * self.min_scale**2), self.max_pixel_count or area)
        return min(1, math.sqrt(pixel_count / area))


RETRY_SCHEDULE = (
    AttemptConfig(
        name="upright",
        rotations=(0,),
        pixel_count=384 * 288,
        min_scale=0.6,
        max_pixel_count=1344 * 1008,
        threshold=0.72,
    ),
    AttemptConfig(
        name="quarter turns",
        rotations=(1, 2, 3),
        pixel_count=320 * 240,
        min_scale=0.25,
        max_pixel_count=512 * 384,
        threshold=0.86,
    ),
)


class PageSearch:
    """One attempt on one page. `pyramid` holds the page decoded at the smallest sufficient scale."""

    def __init__(self, detector: Detector, page: Page, attempt: AttemptConfig) -> None:
        self._detector, self._page, self._attempt = detector, page, attempt
        self._scale = attempt.get_scale(page.size)
        pixels = page.read_rgb(self._scale)
        self.pyramid = ImagePyramid(pixels, page.size[0] / pixels.shape[1])

    def find_faces(self) -> Detections:
        """Return distinct faces by descending score, down to TRACE_MARGIN under the threshold."""
        region, rotations = np.array([0, 0, *self._page.size]), self._attempt.rotations
        faces = self._search_region(region, self._scale, rotations)
        if other_rotations := self._suggest_rotations(faces):
            faces = concatenate_detections(faces, self._search_region(region, self._scale, other_rotations))
            faces, rotations = suppress_non_maxima(faces), tuple({*rotations, *other_rotations})
        self._decode_luminance(faces)
        faces = suppress_nested(self._search_crowd(faces, rotations))
        _check_face_count(len(faces.scores), MAX_FACES)
        return _add_neighbor_bonus(faces, self._attempt.threshold)

    def _search_region(self, region: Array, scale: float, rotations: tuple[int, ...]) -> Detections:
        """Run both passes, and combine their scores and landmarks."""
        min_score = self._attempt.threshold - TRACE_MARGIN
        faces = self._detector.detect_faces(self.pyramid, region, scale, rotations)
        is_small = (faces.widths >= MIN_SMALL_FACE_WIDTH) & (faces.widths * faces.scales < SMALL_INPUT_WIDTH)
        bonuses = np.interp(np.log2(faces.widths), np.log2(BONUS_WIDTHS), (0, MAX_SIZE_BONUS))
        can_pass = is_small | (faces.scores > 2 * (min_score - bonuses) - MAX_CROP_SCORE)
        faces, is_small, bonuses = faces.select_rows(can_pass), is_small[can_pass], bonuses[can_pass]
        _check_face_count(len(faces.scores), MAX_CANDIDATES)

        crop_scores, crop_landmarks = self._detector.rescore_crops(self.pyramid, get_crop_transforms(faces))
        is_large = faces.widths * faces.scales > LARGE_INPUT_WIDTH
        single_scores = np.maximum(is_small * crop_scores, is_large * faces.scores) - SINGLE_PASS_PENALTY
        scores = np.maximum((faces.scores + crop_scores) / 2, single_scores)
        scores += bonuses * np.minimum(1, 3 * (1 - scores))  # Stays under 1.
        # Each pass's landmarks count in proportion to the face's area in its input, and to its score.
        first_weights = faces.sizes.prod(axis=1) * faces.scales**2 * faces.scores**8
        crop_weights = CROP_FACE_SIZE**2 * crop_scores**8
        fractions = (crop_weights / (first_weights + crop_weights))[:, None]
        landmarks = faces.landmarks + fractions * (crop_landmarks - faces.landmarks)
        faces = faces._replace(scores=scores, crop_scores=crop_scores, landmarks=landmarks)
        return faces.select_rows(scores > min_score)

    def _suggest_rotations(self, faces: Detections) -> tuple[int, ...]:
        """Return the quarter turns of the page at which a low-scoring detection is clearly a better face."""
        is_doubtful = faces.crop_scores < MIN_UPRIGHT_SCORE
        if not is_doubtful.all():  # An upright face leaves only a turned print on an album page to find.
            is_doubtful &= faces.widths * faces.scales > CROP_FACE_SIZE / 2
        if not is_doubtful.any():
            return ()
        faces = faces.select_rows(np.flatnonzero(is_doubtful)[:MAX_ROTATION_CHECKS])
        centers, steps = get_crop_transforms(faces)
        rotated = SimilarityTransforms(centers.repeat(3), np.outer(steps, [1j, -1, -1j]).ravel())
        scores, _ = self._detector.rescore_crops(self.pyramid, rotated)
        angles = np.angle(rotated.steps[scores > np.maximum(faces.crop_scores, MIN_ROTATED_SCORE).repeat(3)])
        return tuple(sorted({round(angle / (np.pi / 2)) % 4 for angle in angles.tolist()}))

    def _decode_luminance(self, faces: Detections) -> None:
        """If a face is too small in the reduced decode, add gray pixels, which decode in half the time."""
        min_width = faces.widths[faces.scores > self._attempt.threshold].min(initial=np.inf)
        if self.pyramid.reduction > 1 and min_width / self.pyramid.reduction < MIN_DECODED_WIDTH:
            pixels = self._page.read_gray(min(1, MIN_DECODED_WIDTH / min_width))
            self.pyramid.luminance = ImagePyramid(pixels, self._page.size[0] / pixels.shape[1])

    def _search_crowd(self, faces: Detections, rotations: tuple[int, ...]) -> Detections:
        """Add the faces found at a larger scale in the region around the smallest of `faces`."""
        scale = min(2 * self._scale, MAX_CROWD_SCALE)
        is_small = (faces.widths * self._scale < CROWD_INPUT_WIDTH) & (faces.scores > self._attempt.threshold)
        if scale < 1.2 * self._scale or not is_small.any():
            return faces
        boxes, margin = faces.boxes[is_small], CROWD_RADIUS * faces.widths[is_small].max()
        low = (boxes[:, :2].min(axis=0) - margin).clip(0)
        high = np.minimum((boxes[:, :2] + boxes[:, 2:]).max(axis=0) + margin, self._page.size)
        closer_faces = self._search_region(np.concatenate([low, high - low]), scale, rotations)
        return concatenate_detections(faces, closer_faces)


def _add_neighbor_bonus(faces: Detections, threshold: float) -> Detections:
    is_doubtful = (faces.scores <= threshold) & (faces.crop_scores > MIN_HIDDEN_CROP_SCORE)
    if not (is_doubtful := is_doubtful & (faces.widths > MIN_HIDDEN_WIDTH)).any():
        return faces
    clear, widths = faces.select_rows(faces.scores > MIN_NEIGHBOR_SCORE), faces.widths[:, None]
    larger, smaller = np.maximum(widths, clear.widths), np.minimum(widths, clear.widths)
    is_near = np.abs(faces.centers[:, None] - clear.centers) < MAX_NEIGHBOR_DISTANCE * larger
    has_neighbor = (is_near & (larger < MAX_NEIGHBOR_RATIO * smaller)).any(axis=1)
    scores = faces.scores + NEIGHBOR_BONUS * (is_doubtful & has_neighbor)
    return faces._replace(scores=scores).select_rows(np.argsort(-scores, kind="stable"))


def _check_face_count(count: int, limit: int) -> None:
    if count > limit:
        raise UnreadableImageError(f"a page has more than {MAX_FACES:,} faces; cut it into parts")
