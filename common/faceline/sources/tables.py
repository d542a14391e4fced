"""CSV tables as spreadsheets save them: any common delimiter, with title rows and empty rows."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from faceline.errors import InvalidInputError
from faceline.media.limits import MAX_TABLE_BYTES

DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 50
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group} \xa0\u202f'’]\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    text: str
    delimiter: str
    header: list[str]
    header_line: int
    """0 if the file has no header."""

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield (line number, cells) for each row below the header, but not empty or header rows."""
        for line, cells in _iter_rows(self.text, self.delimiter):
            if line > self.header_line and any(cells) and cells != self.header:
                yield line, cells

    def validate_width(self, cells: list[str]) -> None:
        if any(cells[len(self.header) :]):
            raise InvalidInputError(f"it has too many cells; quote a name that contains {self.delimiter!r}")


def read_table(
    data: bytes,
    is_header: Callable[[list[str]], bool],
    infer_header: Callable[[list[list[str]]], list[str] | None] = lambda rows: None,
) -> Table | None:
    """Return None if no row satisfies `is_header`, and `infer_header` makes nothing of the first rows."""
    text = _decode_table(data)
    first_rows = {
        delimiter: list(islice(_iter_rows(text, delimiter), MAX_HEADER_SEARCH_ROWS))
        for delimiter in DELIMITERS
    }
    for delimiter, rows in first_rows.items():
        for line, cells in rows:
            if is_header(cells):
                return Table(text, delimiter, cells, line)
    for delimiter, rows in first_rows.items():
        if header := infer_header([cells for _, cells in rows if any(cells)]):
            return Table(text, delimiter, header, 0)
    return None


def normalize_heading(heading: str) -> str:
    """Return the words of `heading` in lower case, without punctuation or a parenthesized note."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", heading[:100]).lower()))


def _decode_table(data: bytes) -> str:
    if len(data) > MAX_TABLE_BYTES:
        raise InvalidInputError(f"the table is larger than {MAX_TABLE_BYTES // 2**20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInputError('the table is a workbook; save it as "CSV UTF-8"')
    try:
        return data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f'line {line} of the table is not UTF-8; save it as "CSV UTF-8"') from error


def _iter_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"line {line} of the table: {error}; is a quote left open?") from error


def _parse_readings(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal separator for which it is a valid number."""
    text = text.replace("\u2212", "-")
    return {
        decimal: float(re.sub(rf"[^\deE+\-{decimal}]", "", text).replace(",", "."))
        for decimal, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text) and re.match(r"[-+]?[.,]?\d", text)
    }


class NumberParser:
    """Reads `1,126` and `1.126` with the decimal separator that the table's other numbers use."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        separators = {next(iter(readings)) for cell in cells if len(readings := _parse_readings(cell)) == 1}
        if not separators and delimiter == ",":  # Locales with a decimal comma use another delimiter.
            separators = {"."}
        self._decimal = separators.pop() if len(separators) == 1 else None

    def parse_number(self, text: str) -> float | None:
        """Return None if `text` is not a number. Raises InvalidInputError if it is ambiguous."""
        readings = _parse_readings(text)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        if self._decimal is None:
            values = " or ".join(f"{value:g}" for value in readings.values())
            raise InvalidInputError(f"{text} could be {values}; save the table without thousands separators")
        return readings[self._decimal]
