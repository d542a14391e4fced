"""The index that photo filters read: arrays in SQL rows, one block for each 4,096 photos.

Intersecting wide filters through B-trees costs a microsecond a photo; in arrays it costs nanoseconds. A photo
keeps its slot while it is listed, and new photos take the next ones, so a change rewrites few blocks.
"""

import secrets
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from faceline.arrays import Array, Ids
from faceline.catalog import tables
from faceline.catalog.database import Database, execute_in, insert_rows

OFFSET_BITS = 12
BLOCK_SIZE = 1 << OFFSET_BITS
KIND_SHIFT = 40
NO_PHOTO = -1
MAX_DIRECTORY_LENGTH = 600
"""A PostgreSQL index entry holds 2,700 bytes."""


class TermKind(IntEnum):
    """A term is its kind plus an id. A photo repeats a term for each face that has it."""

    PERSON = 0
    SUGGESTION = 1 << KIND_SHIFT
    JOB = 2 << KIND_SHIFT
    UNKNOWN_FACE = 3 << KIND_SHIFT


class IndexEntry(NamedTuple):
    sort_key: int
    photo_key: int
    terms: Sequence[int]
    paths: Sequence[str]


class Block:
    def __init__(self, block_id: int, version: int, positions: bytes, postings: bytes) -> None:
        self.id, self.version = block_id, version
        self.sort_keys, self.photo_keys = np.frombuffer(positions, np.int64).reshape(2, -1)
        self.postings = np.frombuffer(postings, np.int64)
        """Sorted values of `term << OFFSET_BITS | offset`."""
        self.is_listed = self.photo_keys != NO_PHOTO
        listed_keys = self.sort_keys[self.is_listed]
        self.min_sort_key, self.max_sort_key = int(listed_keys.min()), int(listed_keys.max())

    def match_term(self, term: int) -> Array:
        start, end = self.postings.searchsorted([term << OFFSET_BITS, term + 1 << OFFSET_BITS])
        mask = np.zeros(BLOCK_SIZE, bool)
        mask[self.postings[start:end] % BLOCK_SIZE] = True
        return mask

    @cached_property
    def term_counts(self) -> Array:
        """Three rows: each term, its number of photos and its number of faces."""
        terms, starts, face_counts = np.unique(
            self.postings >> OFFSET_BITS, return_index=True, return_counts=True
        )
        is_distinct = np.diff(self.postings, prepend=-1) != 0
        return np.stack([terms, np.add.reduceat(is_distinct, starts, dtype=np.int64), face_counts])


class BlockPaths:
    """A block's paths in byte order. They are not cached: a prefix divides few blocks."""

    def __init__(self, text: bytes = b"", entries: bytes = b"") -> None:
        self._text = text
        self.offsets, self._starts, self._ends = np.frombuffer(entries, np.int32).reshape(3, -1)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> bytes:
        return self._text[self._starts[index] : self._ends[index]]

    def find_offsets(self, prefix: bytes) -> Array:
        return self.offsets[bisect_left(self, prefix) : bisect_left(self, get_prefix_end(prefix))]

    def list_entries(self, indices: Ids) -> list[tuple[bytes, int]]:
        columns = (column[indices].tolist() for column in (self._starts, self._ends, self.offsets))
        return [(self._text[start:end], offset) for start, end, offset in zip(*columns, strict=True)]


def get_prefix_end(prefix: bytes) -> bytes:
    return prefix + b"\xff"  # UTF-8 never has this byte.


def read_blocks(database: Database, connection: Connection) -> list[Block]:
    """Return the blocks of this connection's snapshot. Only those that have changed are read again."""
    table, cached = tables.index_blocks, database.index_blocks
    versions = connection.execute(select(table.c.id, table.c.version)).all()
    blocks = {version: cached[version] for _, version in versions if version in cached}
    statement = select(table.c.id, table.c.version, table.c.positions, table.c.postings)
    stale_ids = [block_id for block_id, version in versions if version not in blocks]
    blocks |= {row.version: Block(*row) for row in execute_in(connection, statement, table.c.id, stale_ids)}
    database.index_blocks = blocks
    return list(blocks.values())


def read_block_paths(connection: Connection, block_id: int) -> BlockPaths:
    table = tables.index_paths
    statement = select(table.c.paths, table.c.entries).where(table.c.id == block_id)
    return BlockPaths(*connection.execute(statement).first() or ())


def update_index(connection: Connection, entries: Mapping[int, IndexEntry | None]) -> None:
    """Replace the entries of these slots. None empties a slot."""
    entries_by_block: dict[int, dict[int, IndexEntry]] = defaultdict(dict)
    empty_entry, directory_changes = IndexEntry(0, NO_PHOTO, (), ()), Counter[bytes]()
    for slot, entry in entries.items():
        entries_by_block[slot // BLOCK_SIZE][slot % BLOCK_SIZE] = entry or empty_entry
    for block_id, block_entries in entries_by_block.items():
        is_replaced = np.zeros(BLOCK_SIZE, bool)
        is_replaced[list(block_entries)] = True
        _update_postings(connection, block_id, block_entries, is_replaced)
        _update_paths(connection, block_id, block_entries, is_replaced, directory_changes)
    _update_directories(connection, directory_changes)


def _update_postings(
    connection: Connection, block_id: int, entries: dict[int, IndexEntry], is_replaced: Array
) -> None:
    table = tables.index_blocks
    statement = table.delete().where(table.c.id == block_id).returning(table.c.positions, table.c.postings)
    positions, postings = np.full((2, BLOCK_SIZE), NO_PHOTO, np.int64), np.empty(0, np.int64)
    if old := connection.execute(statement).first():
        positions[:] = np.frombuffer(old.positions, np.int64).reshape(2, -1)
        postings = np.frombuffer(old.postings, np.int64)
    sort_keys, photo_keys, terms, _ = zip(*entries.values(), strict=True)
    positions[:, list(entries)] = sort_keys, photo_keys
    added = np.fromiter(chain.from_iterable(terms), np.int64) << OFFSET_BITS
    added |= np.repeat(list(entries), list(map(len, terms)))
    postings = np.sort(np.concatenate([postings[~is_replaced[postings % BLOCK_SIZE]], added]))
    if photo_count := int(np.count_nonzero(positions[1] != NO_PHOTO)):
        row = (block_id, secrets.randbits(63), photo_count, positions.tobytes(), postings.tobytes())
        insert_rows(connection, table, [row])


def _update_paths(
    connection: Connection,
    block_id: int,
    entries: dict[int, IndexEntry],
    is_replaced: Array,
    directory_changes: Counter[bytes],
) -> None:
    table, old = tables.index_paths, read_block_paths(connection, block_id)
    removed = old.list_entries(np.flatnonzero(is_replaced[old.offsets]))
    added = sorted((path.encode(), offset) for offset, entry in entries.items() for path in entry.paths)
    if added == removed:
        return
    directory_changes.update(_list_directories(added))
    directory_changes.subtract(_list_directories(removed))
    connection.execute(table.delete().where(table.c.id == block_id))
    if current := sorted(old.list_entries(np.flatnonzero(~is_replaced[old.offsets])) + added):
        paths, offsets = zip(*current, strict=True)
        bounds = np.cumsum([0, *map(len, paths)])
        columns = np.array([offsets, bounds[:-1], bounds[1:]], np.int32)
        insert_rows(connection, table, [(block_id, paths[0], paths[-1], b"".join(paths), columns.tobytes())])


def _list_directories(entries: Iterable[tuple[bytes, int]]) -> list[bytes]:
    return [path[: path.rfind(b"/") + 1] for path, _ in entries]


def _update_directories(connection: Connection, changes: Counter[bytes]) -> None:
    table, counts = tables.directories, Counter[str]()
    for path, change in changes.items():
        if change:
            counts[path.decode()[:MAX_DIRECTORY_LENGTH].replace("\0", "")] += change
    for directory, count in execute_in(connection, table.delete().returning(table), table.c.path, counts):
        counts[directory] += count
    insert_rows(connection, table, [item for item in counts.items() if item[1]])
