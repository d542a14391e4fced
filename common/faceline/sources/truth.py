"""Parser for `truth.csv`, which has one row per ground-truth face."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from faceline.errors import InvalidInputError
from faceline.schemas import Point
from faceline.sources.names import clean_name
from faceline.sources.pairing import SourceIndex
from faceline.sources.tables import NumberParser, normalize_heading, read_table

BOX = ("x", "y", "w", "h")
POINTS = ("eye1_x", "eye1_y", "eye2_x", "eye2_y", "mouth_x", "mouth_y")
DEFAULT_GROUP = "all"


@dataclass(frozen=True)
class TrueFace:
    source: str
    person: str | None
    """None for an impostor."""
    group: str = DEFAULT_GROUP
    box: tuple[float, ...] | None = None
    """x, y, width, height."""
    points: tuple[Point, ...] | None = None
    """Eye, eye, mouth."""


def read_set(directory: Path, columns: tuple[str, ...]) -> dict[Path, list[TrueFace]]:
    """Return the faces that `truth.csv` annotates for each photo in `photos/`."""
    photos, table = directory / "photos", directory / "truth.csv"
    sources = [path.relative_to(photos).as_posix() for path in photos.rglob("*") if path.is_file()]
    try:
        faces = read_truth(table.read_bytes(), sources, columns)
    except (OSError, InvalidInputError) as error:
        raise InvalidInputError(f"Cannot read {table}: {error}") from None
    faces_by_photo = defaultdict(list)
    for face in faces:
        faces_by_photo[photos / face.source].append(face)
    return faces_by_photo


def read_truth(
    data: bytes, sources: Collection[str], columns: tuple[str, ...] = ("person",)
) -> list[TrueFace]:
    """Each row must name one of `sources`: by its path, or by a file name that no other has."""
    table = read_table(data, lambda cells: {"source", *columns} <= set(_get_column_names(cells)))
    if not table:
        raise InvalidInputError(f"it needs a header row with the columns source and {', '.join(columns)}")
    header, rows = _get_column_names(table.header), list(table.iter_rows())
    numeric_cells = (
        cell for _, cells in rows for name, cell in zip(header, cells, strict=False) if name in BOX + POINTS
    )
    parser, index = NumberParser(numeric_cells, table.delimiter), SourceIndex(sorted(sources))
    faces = []
    for line, cells in rows:
        row = defaultdict(str, zip(header, cells, strict=False))
        try:
            table.validate_width(cells)
            matches = index.find_sources(row["source"])
            if len(matches) != 1:
                raise InvalidInputError(f"{len(matches) or 'no'} photos are called {row['source']!r}")
            faces.append(_parse_face(matches[0], row, parser))
        except InvalidInputError as error:
            raise InvalidInputError(f"line {line}: {error}") from None
    return faces


def _get_column_names(cells: list[str]) -> list[str]:
    return [normalize_heading(cell).replace(" ", "_") for cell in cells]


def _parse_face(source: str, row: dict[str, str], parser: NumberParser) -> TrueFace:
    box, coordinates = _parse_numbers(row, BOX, parser), _parse_numbers(row, POINTS, parser)
    points = tuple(zip(coordinates[::2], coordinates[1::2], strict=True)) if coordinates else None
    if box and min(box[2:]) <= 0:
        raise InvalidInputError("w and h must be above 0")
    if points and points[0] == points[1]:
        raise InvalidInputError("both eyes are at one point")
    person = clean_name(row["person"]) if row["person"] else None
    return TrueFace(source, person, row["group"] or DEFAULT_GROUP, box, points)


def _parse_numbers(
    row: dict[str, str], columns: tuple[str, ...], parser: NumberParser
) -> tuple[float, ...] | None:
    if not any(row[column] for column in columns):
        return None
    numbers = tuple(number for column in columns if (number := parser.parse_number(row[column])) is not None)
    if len(numbers) < len(columns) or not all(map(math.isfinite, numbers)):
        raise InvalidInputError(f"{', '.join(columns)} must all be numbers, or all be empty")
    return numbers
