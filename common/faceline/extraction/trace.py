"""The intermediate results of one extraction attempt, for `faceline explain`."""

from dataclasses import dataclass

from faceline.arrays import Floats


@dataclass(frozen=True)
class Trace:
    """Coordinates are pixels of the full-size page."""

    rung: str
    """The name of the attempt, such as "luminance only"."""
    eye_regions: Floats
    """(n, 3): x, y, radius."""
    mouth_regions: Floats
    """(m, 3): x, y, radius."""
    candidates: Floats
    """(c, 3, 2): the landmarks that reached the select stage, by descending score."""
    columns: tuple[str, ...]
    """The names of the select stage's metrics, such as the six class distances."""
    measures: Floats
    """(c, len(columns))."""
    accepted: tuple[bool, ...]
