"""Face embeddings in memory-mapped files: a cache, on each host, of the features in the batch results.

A row holds an embedding followed by a marker: positive, or negative for a face without one, or 0 where
nothing is written. Rows are numbered across feature spaces, and a row changes only by being zeroed.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from faceline.arrays import Array, Floats, Ids

SEGMENT_ROWS = 1 << 16
MARKER = 1e-30
"""Its square is 0 in float32, so that a scan can read whole rows, which are contiguous, and no mask."""
VALUE_BYTES = 4


class VectorSegments:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._maps: dict[tuple[str, int], Floats] = {}

    def list_spaces(self) -> list[str]:
        return [path.name for path in self.directory.glob("*/")]

    def list_segments(self, space: str) -> list[int]:
        return sorted(int(path.stem) for path in (self.directory / space).glob("*.f32"))

    def find_segment(self, space: str, number: int) -> Floats | None:
        """Return a read-only map of shape (SEGMENT_ROWS, dimensions + 1)."""
        if (space, number) not in self._maps:
            path = self._get_path(space, number)
            if not path.exists() or not path.stat().st_size:
                return None
            self._maps[space, number] = np.asarray(np.memmap(path, np.float32, "r")).reshape(SEGMENT_ROWS, -1)
        return self._maps[space, number]

    def write_rows(self, space: str, first_row: int, features: Floats, is_present: Array) -> None:
        rows = np.empty((len(features), features.shape[1] + 1), np.float32)
        rows[:, :-1], rows[:, -1] = features, np.where(is_present, MARKER, -MARKER)
        rows[~is_present, :-1] = 0
        for number, start, end in split_range(first_row, first_row + len(rows)):
            offset = number * SEGMENT_ROWS + start - first_row
            self._write_block(space, number, start, rows[offset : offset + end - start])

    def has_rows(self, space: str, first_row: int, end_row: int) -> bool:
        return all(
            (segment := self.find_segment(space, number)) is not None and segment[start:end, -1].all()
            for number, start, end in split_range(first_row, end_row)
        )

    def zero_rows(self, space: str, first_row: int, end_row: int) -> None:
        for number, start, end in split_range(first_row, end_row):
            if (segment := self.find_segment(space, number)) is not None and segment[start:end, -1].any():
                self._write_block(space, number, start, np.zeros_like(segment[start:end]))

    def flush_files(self) -> None:
        for path in self.directory.glob("*/*.f32"):
            with path.open("rb") as file:
                os.fsync(file.fileno())

    def read_rows(self, space: str, rows: Ids) -> Floats:
        """Return the embeddings of `rows`, which must have been written."""
        embeddings, (numbers, offsets) = np.empty((len(rows), 0), np.float32), np.divmod(rows, SEGMENT_ROWS)
        for number in np.unique(numbers).tolist():
            if (segment := self.find_segment(space, number)) is None:
                raise FileNotFoundError(self._get_path(space, number))
            if not embeddings.shape[1]:
                embeddings = np.empty((len(rows), segment.shape[1] - 1), np.float32)
            is_inside = numbers == number
            embeddings[is_inside] = segment[offsets[is_inside], :-1]
        return embeddings

    def iterate_blocks(self, space: str, end_row: int) -> Iterator[tuple[int, Floats]]:
        """Yield each segment's first row, and its rows with their markers."""
        for number, _, end in split_range(0, end_row):
            if (segment := self.find_segment(space, number)) is not None:
                yield number * SEGMENT_ROWS, segment[:end]

    def _write_block(self, space: str, number: int, start: int, rows: Floats) -> None:
        row_bytes = rows.shape[1] * VALUE_BYTES
        path = self._get_path(space, number)
        if not path.exists() or not path.stat().st_size:
            self.directory.mkdir(exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            path.touch(0o600)
            os.truncate(path, SEGMENT_ROWS * row_bytes)  # A sparse file: its size never changes under a map.
        with path.open("r+b") as file:
            file.seek(start * row_bytes)
            file.write(np.ascontiguousarray(rows).data)

    def _get_path(self, space: str, number: int) -> Path:
        return self.directory / space / f"{number}.f32"


def split_range(first_row: int, end_row: int) -> Iterator[tuple[int, int, int]]:
    """Yield the number of each segment that the rows touch, and their start and end within it."""
    while first_row < end_row:
        number, start = divmod(first_row, SEGMENT_ROWS)
        end = min(SEGMENT_ROWS, start + end_row - first_row)
        yield number, start, end
        first_row += end - start
