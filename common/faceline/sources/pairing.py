"""Matching of names table rows to photos."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Unpaired:
    """An unusable gallery photo, or a table row that matches no photo."""

    source: str
    reason: str


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    name: str
    external_id: str | None


@dataclass(frozen=True)
class NamesTable:
    rows: tuple[Row, ...]
    invalid_rows: tuple[Unpaired, ...] = ()
    """Rows that lack a file or a usable name."""

    def match_rows(self, sources: Sequence[str]) -> tuple[dict[str, Row], list[Unpaired]]:
        """Return the row of each unambiguously matched source, and the unmatched rows and sources."""
        index = SourceIndex(sources)
        rows_by_source: dict[str, list[Row]] = defaultdict(list)
        issues = list(self.invalid_rows)
        for row in self.rows:
            matches = index.find_sources(row.file)
            if len(matches) == 1:
                rows_by_source[matches[0]].append(row)
            else:
                ambiguity = (
                    f"matches {len(matches)} photos, such as {' and '.join(matches[:2])}; add its directory"
                )
                issues.append(
                    Unpaired(row.file, f"line {row.line} {ambiguity if matches else 'matches no photo'}")
                )
        paired = {}
        for source in sources:
            rows = rows_by_source[source]
            if len({(row.name, row.external_id) for row in rows}) == 1:
                paired[source] = rows[0]
            else:
                conflict = f"lines {', '.join(str(row.line) for row in rows)} assign it to different people"
                issues.append(Unpaired(source, conflict if rows else "no row of the table names it"))
        return paired, issues


class SourceIndex:
    """Looks up sources by path, ignoring case, leading directories and a missing extension."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = set(sources)
        self._by_full_path: dict[str, list[str]] = defaultdict(list)
        self._by_path_suffix: dict[str, list[str]] = defaultdict(list)
        for source in sources:
            suffixes = _get_path_suffixes(source)
            self._by_full_path[suffixes[0]].append(source)
            for suffix in {*suffixes, *(posixpath.splitext(suffix)[0] for suffix in suffixes)}:
                self._by_path_suffix[suffix].append(source)

    def find_sources(self, file: str) -> list[str]:
        if file in self._sources:
            return [file]
        suffixes = _get_path_suffixes(file)
        matches = self._by_full_path.get(suffixes[0]) or self._by_path_suffix.get(suffixes[0])
        return matches or next(
            (self._by_full_path[suffix] for suffix in suffixes if suffix in self._by_full_path), []
        )


def _get_path_suffixes(path: str) -> list[str]:
    """Return [`a/b.jpg`, `b.jpg`] for `A/b.jpg`."""
    parts = re.split(r"[/\\]+", unicodedata.normalize("NFC", path).casefold().removeprefix("./"))
    return ["/".join(parts[start:]) for start in range(len(parts))]
