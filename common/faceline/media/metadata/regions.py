"""Named face regions, and their assignment to detected faces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from faceline.media.orientations import Box

MIN_IOU = 0.25
"""Programs draw anything from the inner face to the whole head with a margin."""
MIN_IOU_RATIO = 1.5
"""The best face of a region must overlap it this many times more than the second best."""
MIN_CONTAINMENT = 0.8
MAX_ASPECT_RATIO_CHANGE = 0.02
"""A resize keeps regions valid. A larger change in aspect ratio means a crop or a rotation."""

RegionFormat = Literal["mwg", "microsoft", "iptc", "picasa"]


@dataclass(frozen=True)
class NamedRegion:
    name: str
    box: Box
    """On the upright first page."""
    format: RegionFormat
    is_drawn: bool = False


def has_same_aspect_ratio(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=MAX_ASPECT_RATIO_CHANGE)


def _compute_intersection(first: Box, second: Box) -> float:
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    return max(width, 0) * max(height, 0)


def compute_iou(first: Box, second: Box) -> float:
    intersection = _compute_intersection(first, second)
    return intersection and intersection / (first[2] * first[3] + second[2] * second[3] - intersection)


def _contains_center(outer: Box, inner: Box) -> bool:
    return all(0 <= inner[axis] + inner[axis + 2] / 2 - outer[axis] <= outer[axis + 2] for axis in (0, 1))


def match_regions(regions: Sequence[NamedRegion], face_boxes: Sequence[Box]) -> list[int | None]:
    """Return the index of each region's face; None if no face fits, or if the fit is ambiguous.

    `face_boxes` are normalized and upright. A region never falls back to its second-best face.
    """
    indices = [_find_face(region, face_boxes) for region in regions]
    ious_by_face: dict[int, list[tuple[float, int]]] = {}
    for region_index, (region, index) in enumerate(zip(regions, indices, strict=True)):
        if index is not None:
            ious_by_face.setdefault(index, []).append(
                (compute_iou(region.box, face_boxes[index]), region_index)
            )
    face_by_region = {_get_clear_best(ious): index for index, ious in ious_by_face.items()}
    return [face_by_region.get(region_index) for region_index in range(len(regions))]


def _get_clear_best(ious: list[tuple[float, int]]) -> int | None:
    ious = sorted(ious, reverse=True)
    if not ious or (len(ious) > 1 and ious[0][0] < MIN_IOU_RATIO * ious[1][0]):
        return None
    return ious[0][1]


def _find_face(region: NamedRegion, face_boxes: Sequence[Box]) -> int | None:
    box = region.box
    ious = [(iou, index) for index, face in enumerate(face_boxes) if (iou := compute_iou(box, face))]
    if (best := _get_clear_best(ious)) is not None:
        face = face_boxes[best]
        if max(ious)[0] >= MIN_IOU and _contains_center(box, face) and _contains_center(face, box):
            return best
    enclosed = [
        index
        for _, index in ious
        if _compute_intersection(box, face_boxes[index])
        >= MIN_CONTAINMENT * face_boxes[index][2] * face_boxes[index][3]
    ]
    # An IPTC region may outline the whole person. Any other wide region must be centered on the face.
    if len(enclosed) == 1 and (region.format == "iptc" or _contains_center(face_boxes[enclosed[0]], box)):
        return enclosed[0]
    return None
