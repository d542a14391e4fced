"""The schema of an explanation. Class and field names are public, through the OpenAPI document."""

from faceline.base_model import DeferredModel
from faceline.schemas import Face, Point, Record

Disc = tuple[float, float, float]
"""x, y, radius."""


class Candidate(DeferredModel):
    points: tuple[Point, Point, Point]
    """Eye, eye, mouth."""
    measures: list[float | None]
    """One for each of the attempt's `columns`; null where it is not a finite number."""
    accepted: bool


class Attempt(DeferredModel):
    """One attempt of the retry schedule. Coordinates are pixels of the full-size page."""

    rung: str
    eye_regions: list[Disc]
    mouth_regions: list[Disc]
    columns: list[str]
    """The names of the select stage's metrics, such as the distance to each of the six subspaces."""
    candidates: list[Candidate]
    """The candidates that reached the select stage, by descending score."""

    @property
    def outcome(self) -> str:
        accepted = sum(candidate.accepted for candidate in self.candidates)
        return f"{accepted} of {len(self.candidates)} accepted" if self.candidates else "no candidate"

    def get_top_candidates(self, max_count: int) -> list[tuple[int, Candidate]]:
        """Return (rank, candidate) for at most `max_count` candidates, preferring the accepted ones."""
        ranked = list(enumerate(self.candidates, 1))
        return sorted(
            sorted(ranked, key=lambda pair: not pair[1].accepted)[:max_count], key=lambda pair: pair[0]
        )


class PageAttempts(DeferredModel):
    page: int
    width: int
    height: int
    attempts: list[Attempt]


class LineEnd(DeferredModel):
    id: str
    """The gallery photo's id."""
    source: str
    crop: str | None
    """Its aligned face, as base64 JPEG; null if the photo was not kept."""


class BestLine(DeferredModel):
    person: str
    person_id: str
    score: float
    distance: float
    mu: float
    """The position of the face's projection on the line: 0 at the first end, 1 at the second."""
    ends: tuple[LineEnd, LineEnd]


class ExplainedFace(DeferredModel):
    id: str
    crop: str
    """The aligned face, as base64 JPEG."""
    nameable: bool
    """False if size, blur or yaw makes identification unreliable."""
    line: BestLine | None
    """Null when the gallery is empty."""


class Explanation(DeferredModel):
    record: Record
    recipe: str
    threshold: float
    """The score that a match must exceed for the face to be identified."""
    pages: list[PageAttempts]
    """The pages that were decoded."""
    faces: list[ExplainedFace]
    """In the order of the record's faces."""

    def describe_decision(self, face: Face, explained_face: ExplainedFace) -> str:
        """Return the reason why `face` was or was not identified."""
        if explained_face.line is None:
            return "the gallery is empty"
        if not explained_face.nameable:
            return "too small, blurred or turned away to be named"
        is_above_threshold = explained_face.line.score > self.threshold
        relation = "above" if is_above_threshold else "below"
        comparison = f"score {explained_face.line.score:.4f} is {relation} the threshold"
        conflict = (
            ", but a better face on the page has that name" if is_above_threshold and not face.person else ""
        )
        return f"{comparison} {self.threshold:.4f}{conflict}"


def format_metric(value: float | None) -> str:
    """Format `value` for a table cell."""
    return "-" if value is None else f"{value:.{3 if abs(value) < 10 else 1}f}"
