"""The schema of an evaluation report. Its field names are public, through `report.json`."""

import math
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from faceline.base_model import DeferredModel
from faceline.evaluation.scoring import Comparison, FaceAssignment
from faceline.schemas import FileIssue, Record

Z_95 = 1.96
METRIC_DESCRIPTIONS = {
    "found": "true faces found",
    "extracted": "with eyes and mouth in place",
    "misplaced": "reported out of place",
    "rank1": "enrolled, best match right",
    "named_at_1pct": "and above 99% of strangers",
    "named": "enrolled, named rightly",
    "misnamed": "enrolled, named wrongly",
    "strangers_named": "strangers given a name",
    "extra_per_photo": "unlabelled faces a photo",
    "extra_named": "and given a name",
}
PER_PHOTO_METRICS = ("extra_per_photo", "extra_named")
MistakeKind = Literal["misnamed", "stranger named", "not found", "left unknown"]


class OperatingPoint(DeferredModel):
    """The metrics at one value of `--strangers`. A rate is null if its denominator is 0."""

    strangers: float
    threshold: float
    named: float | None
    misnamed: float | None
    strangers_named: float | None


class Mistake(DeferredModel):
    kind: MistakeKind
    source: str
    person: str | None
    """The ground truth label."""
    best_match: str | None
    score: float | None


class Scores(DeferredModel):
    """The top match score of each detected face, in descending order."""

    right: list[float]
    wrong: list[float]
    strangers: list[float]


class Evaluation(DeferredModel):
    recipe: str
    model: str
    people: int
    """The number of enrolled people."""
    photos: int
    strangers: float
    threshold: float
    figures: dict[str, float]
    counts: dict[str, tuple[int, int]]
    """The numerator and the denominator of each metric."""
    trade_off: list[OperatingPoint]
    scores: Scores
    mistakes: list[Mistake]
    """False identifications first."""
    left_out: list[str]
    """Photos excluded because the gallery contains them, which would inflate the metrics."""
    unread: list[FileIssue]
    """Photos that could not be decoded. Their faces count as not found."""
    records: list[Record] = Field(default=[], exclude=True, repr=False)

    def iter_metric_descriptions(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the description of each metric, in display order."""
        for kind, description in METRIC_DESCRIPTIONS.items():
            for name in self.figures:
                is_only_group = name != kind and self.counts[name] == self.counts.get(kind)
                if name.partition(".")[0] == kind and not is_only_group:
                    yield name, description


def compute_metrics(comparison: Comparison) -> dict[str, float]:
    return {name: round(count / total, 4) for name, (count, total) in comparison.count_outcomes().items()}


def compute_operating_point(comparison: Comparison, fpir: float, threshold: float) -> OperatingPoint:
    figures = compute_metrics(comparison)
    rates = {name: figures.get(name) for name in ("named", "misnamed", "strangers_named")}
    return OperatingPoint(strangers=fpir, threshold=threshold, **rates)


def collect_scores(comparison: Comparison) -> Scores:
    scores = Scores(right=[], wrong=[], strangers=[])
    for assignment in sorted(comparison.assignments, key=lambda assignment: -assignment.score):
        if assignment.best_person is not None:
            genuine_scores = (
                scores.right if assignment.best_person == assignment.ground_truth.person else scores.wrong
            )
            (genuine_scores if assignment.is_enrolled else scores.strangers).append(assignment.score)
    return scores


def collect_mistakes(comparison: Comparison) -> list[Mistake]:
    return [
        Mistake(
            kind=kind,
            source=assignment.ground_truth.source,
            person=assignment.ground_truth.person,
            best_match=assignment.best_person,
            score=assignment.score if assignment.best_person else None,
        )
        for assignment in sorted(
            comparison.assignments,
            key=lambda assignment: (assignment.predicted_person is None, -assignment.score),
        )
        if (kind := _classify_mistake(assignment))
    ]


def _classify_mistake(assignment: FaceAssignment) -> MistakeKind | None:
    if assignment.face is None:
        return "not found"
    if not assignment.is_enrolled:
        return "stranger named" if assignment.predicted_person else None
    if assignment.predicted_person is None:
        return "left unknown"
    return None if assignment.predicted_person == assignment.ground_truth.person else "misnamed"


def compute_wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval. It assumes independent photos, so it tends to be too narrow."""
    center = count + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    return max(0, (center - half_width) / (total + Z_95**2)), min(
        1, (center + half_width) / (total + Z_95**2)
    )
