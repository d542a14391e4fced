"""Parser for the names table: CSV with file, name and optional id columns."""

import re

from faceline.errors import InvalidInputError
from faceline.media.file_types import IMAGE_SUFFIXES, get_suffix
from faceline.sources.names import clean_name
from faceline.sources.pairing import NamesTable, Row, Unpaired
from faceline.sources.tables import normalize_heading, read_table

__all__ = ["NamesTable", "read_names"]

COLUMN_PATTERNS = {
    "file": (r"file ?(name|path)?", r"(source|path|photo|image|picture) ?(file)? ?(name|path)?"),
    "name": (r"full ?name", r"(person ?)?name", r"person"),
    "id": (r"(person|external)? ?id", r"(?!file|photo|image|picture|row)[a-z ]+ id"),
}
"""Patterns for each column's normalized heading, in order of preference."""
_SURNAME_PATTERN = re.compile(r"(sur|last ?|family ?)name")
_ID_PATTERN = re.compile(r"|\S*\d\S*")
"""In a table with no header, a third cell of any other form may be the rest of a name."""


def read_names(data: bytes) -> NamesTable:
    """Read CSV, with or without a header. Raises InvalidInputError if the whole table is invalid."""
    if not (table := read_table(data, _is_header, _infer_header)):
        raise InvalidInputError("the table needs a header row with the columns file, name and optionally id")
    columns = _map_columns(table.header)
    rows, invalid_rows = [], []
    first_row_by_id: dict[str, Row] = {}
    for line, cells in table.iter_rows():
        file, name, external_id = (
            "".join(cells[columns[key] : columns[key] + 1]) if key in columns else ""
            for key in COLUMN_PATTERNS
        )
        try:
            if not file:
                raise InvalidInputError("the file cell is empty")
            table.validate_width(cells)
            row = Row(line, file, clean_name(name), external_id or None)
        except InvalidInputError as error:
            invalid_rows.append(Unpaired(file or name, f"line {line}: {error}"))
            continue
        if external_id and (first := first_row_by_id.setdefault(external_id, row)).name != row.name:
            raise InvalidInputError(
                f"the table gives id {external_id} to {first.name} on line {first.line} and to {row.name} "
                f"on line {line}; one id is one person"
            )
        rows.append(row)
    return NamesTable(tuple(rows), tuple(invalid_rows))


def _is_header(cells: list[str]) -> bool:
    return bool(_find_columns(cells, "file") and _find_columns(cells, "name"))


def _infer_header(rows: list[list[str]]) -> list[str] | None:
    starts_with_photo = rows and get_suffix(rows[0][0]) in IMAGE_SUFFIXES and len(rows[0]) > 1
    if starts_with_photo and all(_ID_PATTERN.fullmatch(" ".join(cells[2:]).strip()) for cells in rows):
        return list(COLUMN_PATTERNS)[: len(rows[0])]
    return None


def _map_columns(header: list[str]) -> dict[str, int]:
    candidates = {key: matches for key in COLUMN_PATTERNS if (matches := _find_columns(header, key))}
    for key, matches in candidates.items():
        if len(matches) > 1:
            raise InvalidInputError(
                f"more than one column of the table could be the {key}; rename the others"
            )
    if normalize_heading(header[candidates["name"][0]]) == "name" and any(
        _SURNAME_PATTERN.fullmatch(normalize_heading(cell)) for cell in header
    ):
        raise InvalidInputError('the table has a name and a surname; join them in one column, "full name"')
    return {key: matches[0] for key, matches in candidates.items()}


def _find_columns(cells: list[str], key: str) -> list[int]:
    for heading in COLUMN_PATTERNS[key]:
        if matches := [
            index for index, cell in enumerate(cells) if re.fullmatch(heading, normalize_heading(cell))
        ]:
            return matches
    return []
