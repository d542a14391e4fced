"""YuNet's two passes: over tiles of the page at several scales, then over a crop around each detection."""

import math
from contextlib import suppress
from functools import cached_property
from itertools import product

import numpy as np

from faceline.arrays import Array, Ids, Pixels
from faceline.neural.detections import (
    LANDMARK_COUNT,
    Detections,
    concatenate_detections,
    suppress_non_maxima,
)
from faceline.neural.session import (
    CPU_PROVIDER,
    InferenceSession,
    OnnxRuntimeSession,
    OpenVinoSession,
    has_native_bfloat16,
)
from faceline.neural.transforms import ImagePyramid, SimilarityTransforms, to_complex, to_pairs

STRIDES = (8, 16, 32)
CLASS, OFFSET, LOG_SIZE, OBJECTNESS, LANDMARKS = 0, slice(1, 3), slice(3, 5), 5, slice(6, 16)
"""The channels of an output map."""

MIN_SCORE = 0.15
MIN_FACE_WIDTH = 14
"""In page pixels."""
LEVEL_RATIO = 3
MAX_DETECTABLE_SIDE = 300
"""YuNet detects faces of 10 to 300 px, so a level of this size needs no coarser one."""
MAX_TILE_SIDE = 704
"""A larger tile is slower per pixel, because its activations miss the CPU cache."""
TILE_OVERLAP = 64
TILE_MARGIN = 2
FUSION_SHARPNESS = 10
"""Cells that report the same face are averaged with weights exp(FUSION_SHARPNESS * score)."""
MAX_FUSION_OFFSET = 0.25
"""In face widths."""

CROP_SIDE = 96
CROP_FACE_SIZE = 52
"""The geometric mean of a face's sides in its crop."""
CROP_BATCH_SIZE = 8
MAX_CROP_OFFSET = CROP_SIDE / 5
MIN_CROP_SCORE = 0.3


class Detector:
    def __init__(self, graph: Pixels, provider: str = CPU_PROVIDER) -> None:
        self.session, self._provider = OnnxRuntimeSession(graph, provider), provider

    @cached_property
    def _tile_session(self) -> InferenceSession:
        """Large tiles are limited by memory bandwidth, so bfloat16 is faster where the CPU has it."""
        if self._provider == CPU_PROVIDER and has_native_bfloat16():
            # Compilation fails if ONEDNN_MAX_CPU_ISA hides the instructions.
            with suppress(RuntimeError):
                session = OpenVinoSession(self.session.graph, precision="bf16")
                session.run(np.zeros((1, CROP_SIDE, CROP_SIDE, 3), np.uint8))
                return session
        return self.session

    def detect_faces(
        self, pyramid: ImagePyramid, region: Array, scale: float, rotations: tuple[int, ...] = (0,)
    ) -> Detections:
        """Return candidates at least 10 / `scale` px wide in `region`, a box (x, y, width, height).

        `rotations` are counterclockwise quarter turns of the page.
        """
        tables, size, min_width = [Detections.create_empty()], region[2:], float(MIN_FACE_WIDTH)
        center = complex(*(region[:2] + size / 2 - 0.5))
        while size.min() >= MIN_FACE_WIDTH:
            for rotation in rotations:
                level_size = size[:: -1 if rotation % 2 else 1] * scale
                for cells in self._detect_in_tiles(pyramid, center, 1j**rotation / scale, level_size):
                    tables.append(cells.select_rows(cells.widths >= min_width))
            is_single_tile = size.max() * scale <= MAX_TILE_SIDE
            if size.min() * scale <= (MAX_DETECTABLE_SIDE if is_single_tile else TILE_OVERLAP / 2):
                break
            scale /= LEVEL_RATIO
            min_width = MIN_FACE_WIDTH / scale  # The finer level locates narrower faces better.
        return _fuse_cells(concatenate_detections(*tables))

    def rescore_crops(self, pyramid: ImagePyramid, transforms: SimilarityTransforms) -> tuple[Array, Array]:
        """Return the score and the (n, 5) landmarks of the face at each crop's center, or zeros."""
        count = len(transforms.centers)
        scores, landmarks = np.zeros(count), np.zeros((count, LANDMARK_COUNT), complex)
        for start in range(0, count, CROP_BATCH_SIZE):
            batch = SimilarityTransforms(*(column[start : start + CROP_BATCH_SIZE] for column in transforms))
            maps = self.session.run(pyramid.sample_crops(batch, (CROP_SIDE, CROP_SIDE)))
            crop_indices, cells = _decode_maps(maps, MIN_CROP_SCORE)
            is_centered = np.abs(cells.centers) < MAX_CROP_OFFSET
            weights = (crop_indices == np.arange(len(batch.centers))[:, None]) & is_centered
            rows = slice(start, start + len(weights))
            scores[rows] = (weights * cells.scores).max(axis=1, initial=0)
            landmarks[rows] = _average_landmarks(weights, cells)
        return scores, transforms.to_image_coordinates(landmarks)

    def _detect_in_tiles(
        self, pyramid: ImagePyramid, center: complex, step: complex, level_size: Array
    ) -> list[Detections]:
        (width, x_offsets), (height, y_offsets) = map(_split_into_tiles, level_size.tolist())
        session = self._tile_session if len(x_offsets) * len(y_offsets) > 1 else self.session
        tables = []
        for y, x in product(y_offsets, x_offsets):
            tile_center = center + step * complex(x, y)
            tile = pyramid.sample_tile(tile_center, step, (width, height))
            _, cells = _decode_maps(session.run(tile[None]), MIN_SCORE)
            # A face cut by an edge between tiles is whole in the adjacent tile or on the next level.
            limits = np.array([width, height]) / 2 - TILE_MARGIN - cells.sizes / 2
            is_cut = (to_pairs(cells.centers) < -limits) & (x > x_offsets[0], y > y_offsets[0])
            is_cut |= (to_pairs(cells.centers) > limits) & (x < x_offsets[-1], y < y_offsets[-1])
            cells = cells._replace(
                centers=tile_center + step * cells.centers,
                sizes=cells.sizes[:, :: -1 if abs(step.imag) > abs(step.real) else 1] * abs(step),
                landmarks=tile_center + step * cells.landmarks,
                scales=cells.scales / abs(step),
            )
            tables.append(cells.select_rows(~is_cut.any(axis=1)))
        return tables


def get_crop_transforms(detections: Detections) -> SimilarityTransforms:
    """Return the upright crops of the second pass."""
    face_sizes = np.sqrt(detections.sizes.prod(axis=1))
    return SimilarityTransforms(detections.centers, detections.rolls * face_sizes / CROP_FACE_SIZE)


def _split_into_tiles(length: float) -> tuple[int, list[float]]:
    """Return the side of the fewest equal tiles that cover `length`, and their offsets from its middle."""
    count = max(1, math.ceil((length - TILE_OVERLAP) / (MAX_TILE_SIDE - TILE_OVERLAP)))
    side = math.ceil((length + (count - 1) * TILE_OVERLAP) / count / STRIDES[-1] - 1e-6) * STRIDES[-1]
    return side, [(side - length) / 2 + index * (side - TILE_OVERLAP) for index in range(count)]


def _decode_maps(maps: list[Array], min_score: float) -> tuple[Ids, Detections]:
    """Return the image index and, in crop coordinates, the detection of each cell above `min_score`."""
    # A score is the geometric mean of two probabilities, so objectness is at least its square.
    min_logit = -math.log(1 / min_score**2 - 1)
    columns = []
    for output, stride in zip(maps, STRIDES, strict=False):
        is_object = output[:, OBJECTNESS] > min_logit
        images, y, x = np.unravel_index(np.flatnonzero(is_object), is_object.shape)
        positions = x + 1j * y - complex(*output.shape[:1:-1]) / 2
        columns.append((images, positions, np.full(len(x), stride), output[images, :, y, x]))
    images, positions, strides, values = map(np.concatenate, zip(*columns, strict=True))
    scores = ((1 + np.exp(-values[:, CLASS])) * (1 + np.exp(-values[:, OBJECTNESS]))) ** -0.5
    landmarks = to_complex(values[:, LANDMARKS].reshape(-1, LANDMARK_COUNT, 2))
    cells = Detections(
        scores=scores,
        crop_scores=np.zeros(len(scores)),
        centers=(positions + to_complex(values[:, OFFSET])) * strides,
        sizes=np.exp(values[:, LOG_SIZE]) * strides[:, None],
        landmarks=(positions[:, None] + landmarks) * strides[:, None],
        scales=np.ones(len(scores)),
    )
    return images[scores > min_score], cells.select_rows(scores > min_score)


def _fuse_cells(cells: Detections) -> Detections:
    """Keep the best cell of each face, with the landmarks averaged over the cells that agree with it."""
    faces = suppress_non_maxima(cells)
    landmarks, face_rolls, cell_rolls = faces.landmarks.copy(), faces.rolls, cells.rolls
    for start in range(0, len(landmarks), 64):  # Bounds the memory of the (faces, cells) matrices.
        rows = slice(start, start + 64)
        agrees = (
            np.abs(cells.centers - faces.centers[rows, None]) < MAX_FUSION_OFFSET * faces.widths[rows, None]
        )
        agrees &= (cells.scales == faces.scales[rows, None]) & (
            abs(cell_rolls - face_rolls[rows, None]) < 0.5
        )
        landmarks[rows] = _average_landmarks(agrees, cells)
    return faces._replace(landmarks=landmarks)


def _average_landmarks(is_member: Array, cells: Detections) -> Array:
    """Return one weighted mean for each row of `is_member`, (n, cell_count); zeros for an empty row."""
    weights = is_member * np.exp(FUSION_SHARPNESS * cells.scores.astype(float))
    return np.asarray(weights @ cells.landmarks / weights.sum(axis=1, keepdims=True).clip(1))
