"""Assignment of detected faces to the ground truth, and the metrics that follow from it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from faceline.arrays import Array
from faceline.schemas import Face, Record
from faceline.sources.truth import TrueFace

LANDMARK_TOLERANCE = 0.25
"""The maximum point error of a correct extraction, in units of the true eye distance."""


@dataclass(frozen=True)
class FaceAssignment:
    ground_truth: TrueFace
    face: Face | None
    is_enrolled: bool
    photo_has_faces: bool

    @property
    def predicted_person(self) -> str | None:
        return self.face.person if self.face else None

    @property
    def best_person(self) -> str | None:
        return self.face.matches[0].person if self.face and self.face.matches else None

    @property
    def score(self) -> float:
        return self.face.matches[0].score if self.face and self.face.matches else -math.inf

    @property
    def has_correct_landmarks(self) -> bool:
        if not (self.face and self.ground_truth.points):
            return False
        *eyes, mouth = self.ground_truth.points
        errors = map(math.dist, [*sorted(self.face.eyes), self.face.mouth], [*sorted(eyes), mouth])
        return max(errors) / math.dist(*eyes) <= LANDMARK_TOLERANCE


@dataclass(frozen=True)
class Comparison:
    assignments: list[FaceAssignment]
    unlabeled_faces: dict[str, list[Face]]
    """For every photo, the detected faces that are assigned to no label."""

    def get_genuine_scores(self) -> Array:
        """Return a score for each face of an enrolled person; -inf unless its top match is correct."""
        enrolled_assignments = (assignment for assignment in self.assignments if assignment.is_enrolled)
        return np.array(
            [
                assignment.score if assignment.best_person == assignment.ground_truth.person else -math.inf
                for assignment in enrolled_assignments
            ]
        )

    def get_impostor_scores(self) -> Array:
        """Return the impostors' top match scores, in descending order."""
        scores = [assignment.score for assignment in self.assignments if not assignment.is_enrolled]
        return np.sort(scores)[::-1]

    def count_outcomes(self) -> dict[str, tuple[int, int]]:
        """Return the numerator and the denominator of each metric. docs/evaluating.md defines them."""
        outcomes: dict[str, list[int]] = defaultdict(list)
        for assignment in self.assignments:
            ground_truth = assignment.ground_truth
            outcomes[f"found.{ground_truth.group}"].append(assignment.face is not None)
            if ground_truth.points:
                outcomes[f"extracted.{ground_truth.group}"].append(assignment.has_correct_landmarks)
                outcomes["misplaced"].append(
                    assignment.photo_has_faces and not assignment.has_correct_landmarks
                )
            predicted, expected = assignment.predicted_person, ground_truth.person
            if assignment.is_enrolled:
                outcomes["misnamed"].append(predicted not in (None, expected))
            for suffix in ("", f".{ground_truth.group}"):
                if assignment.is_enrolled:
                    outcomes[f"rank1{suffix}"].append(assignment.best_person == expected)
                    outcomes[f"named{suffix}"].append(predicted == expected)
                else:
                    outcomes[f"strangers_named{suffix}"].append(predicted is not None)
        genuine_scores, impostor_scores = self.get_genuine_scores(), self.get_impostor_scores()
        if len(genuine_scores) and len(impostor_scores):
            outcomes["named_at_1pct"] = (
                genuine_scores > impostor_scores[len(impostor_scores) // 100]
            ).tolist()
        for faces in self.unlabeled_faces.values():
            outcomes["extra_per_photo"].append(len(faces))
            outcomes["extra_named"].append(sum(face.person is not None for face in faces))
        return {metric: (sum(values), len(values)) for metric, values in sorted(outcomes.items())}


def assign_faces(
    records: Iterable[Record], ground_truth: Sequence[TrueFace], enrolled_names: Collection[str]
) -> Comparison:
    """Assign faces to labels. A person not in `enrolled_names` is an impostor; a failed photo is a miss."""
    by_photo: dict[str, list[TrueFace]] = defaultdict(list)
    for true_face in ground_truth:
        by_photo[true_face.source].append(true_face)
    assignments, unlabeled_faces = [], {}
    for record in records:
        unassigned = unlabeled_faces[record.source] = list(record.faces)
        rows = by_photo[record.source]
        pairs = [(row, _assign_by_box(unassigned, row.box)) for row in rows if row.box]
        pairs += _assign_by_size(unassigned, [row for row in rows if not row.box])
        assignments += [
            FaceAssignment(row, face, row.person in enrolled_names, bool(record.faces)) for row, face in pairs
        ]
    return Comparison(assignments, unlabeled_faces)


def _assign_by_box(unassigned: list[Face], box: tuple[float, ...]) -> Face | None:
    """Pop from `unassigned` the face whose landmark centroid is in `box` and nearest to its center."""
    left, top, width, height = box
    distances = []
    for index, face in enumerate(unassigned):
        x, y = (math.fsum(axis) / 3 for axis in zip(*face.eyes, face.mouth, strict=True))
        if left <= x <= left + width and top <= y <= top + height:
            distances.append((math.dist((x, y), (left + width / 2, top + height / 2)), index))
    return unassigned.pop(min(distances)[1]) if distances else None


def _assign_by_size(unassigned: list[Face], rows: list[TrueFace]) -> list[tuple[TrueFace, Face | None]]:
    """Assign the largest faces to `rows`, which have no box. A face whose top match agrees has priority."""
    largest = sorted(unassigned, key=lambda face: face.box[2] * face.box[3], reverse=True)[: len(rows)]
    for face in largest:
        unassigned.remove(face)
    matched = []
    for row in rows:
        matching_faces = [face for face in largest if face.matches and face.matches[0].person == row.person]
        matched.append(best := max(matching_faces, key=lambda face: face.matches[0].score, default=None))
        if best:
            largest.remove(best)
    remaining = iter(largest)
    return [(row, face or next(remaining, None)) for row, face in zip(rows, matched, strict=True)]
