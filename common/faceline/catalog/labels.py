"""From the labels of a picture, in the order of their events, to the state of each face. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import truediv
from typing import NamedTuple, cast

from faceline.catalog.events import LabelAction, LabelOrigin, Region
from faceline.catalog.schemas import Box
from faceline.media.orientations import to_stored_box, to_upright_box
from faceline.pipeline.page_results import PageResult, StoredFace, collect_page_faces

ORIGIN_RANKS = {None: 0, "inferred": 1, "imported": 2, "user": 3}
DRAWN_LANDMARKS = ((0.3, 0.4), (0.7, 0.4), (0.5, 0.78))
"""The usual positions of the eyes and the mouth within a box."""


class LabelRow(NamedTuple):
    page_number: int
    region: Region
    action: LabelAction
    origin: LabelOrigin
    person_id: int | None
    gallery_photo: int | None = None
    is_undone: bool = False
    event_id: int = 0


@dataclass
class LabelState:
    """What the labels on one face amount to."""

    page_number: int
    region: Region
    labels: list[LabelRow] = field(default_factory=list)
    person_id: int | None = None
    origin: LabelOrigin | None = None
    """Set if a label decides who the face is, which may be nobody."""
    is_ignored: bool = False
    suggested_id: int | None = None
    rejected_ids: set[int] = field(default_factory=set)

    def add_label(self, label: LabelRow, person_id: int | None) -> None:
        """`person_id` is the label's person after merges."""
        self.labels.append(label)
        if label.is_undone:
            return
        if label.action == "clear":
            self.person_id = self.origin = self.suggested_id = None
            self.is_ignored, self.rejected_ids = False, set()
        elif label.action == "suggest":
            self.suggested_id = person_id
        elif label.action == "reject":
            self.rejected_ids.add(person_id or 0)
            if self.person_id == person_id:
                self.person_id = self.origin = None
        elif label.origin == "user" or (
            ORIGIN_RANKS[label.origin] >= ORIGIN_RANKS[self.origin] and person_id not in self.rejected_ids
        ):
            self.person_id, self.origin, self.is_ignored = person_id, label.origin, label.action == "ignore"
            self.rejected_ids.discard(person_id or 0)


class LabeledFace(NamedTuple):
    face_index: int
    """The last component of its face id."""
    page: PageResult
    face: StoredFace
    state: LabelState | None
    is_drawn: bool = False

    @property
    def is_enrollable(self) -> bool:
        return self.is_drawn or self.face.is_identifiable


def get_region(page: PageResult, box: Box) -> Region:
    """Convert a box in upright pixels, so that a label survives an edit of the EXIF orientation."""
    scales = (page.size or (1, 1)) * 2
    x, y, width, height = to_stored_box(cast(Box, tuple(map(truediv, box, scales))), page.orientation)
    return x, y, x + width, y + height


def get_box(page: PageResult, region: Region) -> Box:
    (left, top, right, bottom), scales = region, (page.size or (1, 1)) * 2
    upright = to_upright_box((left, top, right - left, bottom - top), page.orientation)
    return cast(Box, tuple(round(value * scale, 2) for value, scale in zip(upright, scales, strict=True)))


def compute_overlap(first: Region, second: Region) -> float:
    """Return the intersection over union, or 0 unless each region contains the other's center."""
    for (left, top, right, bottom), other in ((first, second), (second, first)):
        if not (left < (other[0] + other[2]) / 2 < right and top < (other[1] + other[3]) / 2 < bottom):
            return 0
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    areas = sum((right - left) * (bottom - top) for left, top, right, bottom in (first, second))
    return width * height / (areas - width * height)


def fold_labels(
    labels: Sequence[LabelRow], resolve_id: Callable[[int], int], states: Sequence[LabelState] = ()
) -> list[LabelState]:
    """Add each label to the state that it overlaps most, or else to a new state after `states`."""
    states = list(states)
    for label in labels:
        overlaps = [
            compute_overlap(state.region, label.region) if state.page_number == label.page_number else 0
            for state in states
        ]
        if not any(overlaps):
            states.append(LabelState(label.page_number, label.region))
            overlaps.append(1)
        states[overlaps.index(max(overlaps))].add_label(
            label, label.person_id and resolve_id(label.person_id)
        )
    return states


def apply_labels(
    pages: list[PageResult], labels: Sequence[LabelRow], merged_ids: Mapping[int, int]
) -> tuple[list[LabeledFace], bool]:
    """Make the faces on one file's `pages` show `labels` and no others.

    Return those faces, then one for each name that matches no detected face; and whether `pages` changed.
    """
    detected = collect_page_faces(pages)
    if not labels:
        is_changed = False
        for _, face in detected:
            if face.corrected or face.rejected_ids:
                is_changed |= _apply_state(face, LabelState(0, (0, 0, 0, 0)))
        return [LabeledFace(i, page, face, None) for i, (page, face) in enumerate(detected)], is_changed
    initial = [LabelState(page.page_number, get_region(page, face.box)) for page, face in detected]
    states = fold_labels(labels, lambda id_: merged_ids.get(id_, id_), initial)
    for state in states:
        if state.rejected_ids:  # A version from before a merge names the person by a former id.
            state.rejected_ids |= {
                former for former, current in merged_ids.items() if current in state.rejected_ids
            }
    faces = [LabeledFace(i, page, face, states[i]) for i, (page, face) in enumerate(detected)]
    is_changed = (
        sum(_apply_state(face, state) for (_, face), state in zip(detected, states, strict=False)) > 0
    )
    decoded_pages = {page.page_number: page for page in pages if page.size}
    for index, state in enumerate(states[len(detected) :], len(detected)):
        if state.person_id and state.origin != "inferred" and (page := decoded_pages.get(state.page_number)):
            x, y, width, height = box = get_box(page, state.region)
            landmarks = [(round(x + u * width, 2), round(y + v * height, 2)) for u, v in DRAWN_LANDMARKS]
            face = StoredFace(box=box, landmarks=landmarks, quality=0, is_identifiable=False)
            _apply_state(face, state)
            faces.append(LabeledFace(index, page, face, state, is_drawn=True))
    return faces, is_changed


def _apply_state(face: StoredFace, state: LabelState) -> bool:
    before = (face.person_id, face.corrected, face.ignored, face.rejected_ids)
    if state.origin:
        face.set_manual_label(state.person_id)
    elif face.corrected:
        face.person_id, face.corrected = None, False
    face.ignored, face.rejected_ids = state.is_ignored or None, ()
    if state.rejected_ids:
        face.reject_people(state.rejected_ids)
    return before != (face.person_id, face.corrected, face.ignored, face.rejected_ids)
