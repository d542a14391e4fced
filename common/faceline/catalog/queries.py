"""Selecting and counting photos by people, job, date and path."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import Connection, func, select

from faceline.arrays import Array
from faceline.catalog import tables
from faceline.catalog.database import Database
from faceline.catalog.photo_index import (
    BLOCK_SIZE,
    KIND_SHIFT,
    Block,
    TermKind,
    get_prefix_end,
    read_block_paths,
    read_blocks,
)

MAX_CHARACTER = "\U0010ffff"
Position = tuple[int, ...]
"""A photo's sort key and photo key."""


@dataclass
class PhotoQuery:
    terms: set[int] = field(default_factory=set)
    prefixes: list[str] = field(default_factory=list)
    """Alternatives."""
    sort_key_range: tuple[int, int] | None = None


def expand_prefix(connection: Connection, prefix: str) -> list[str]:
    """A relative `prefix` also matches below each synced root."""
    prefixes = {prefix}
    if not prefix.startswith(("/", "s3://")):
        prefixes |= {f"{root.rstrip('/')}/{prefix}" for root in connection.scalars(select(tables.sync_roots))}
    return list(prefixes)


def select_photos(
    database: Database, connection: Connection, query: PhotoQuery, after: Position | None, limit: int | None
) -> Array:
    """Return the positions of the first `limit` photos that follow `after`, with shape (n, 2)."""
    match_block, parts = _create_matcher(connection, query), [np.empty((0, 2), np.int64)]
    for block in sorted(read_blocks(database, connection), key=lambda block: block.min_sort_key):
        if len(parts[0]) == limit and parts[0][-1, 0] < block.min_sort_key:
            break
        if (after and block.max_sort_key < after[0]) or not (mask := match_block(block)).any():
            continue
        sort_keys, photo_keys = block.sort_keys, block.photo_keys
        if after:
            mask = mask & ((sort_keys > after[0]) | ((sort_keys == after[0]) & (photo_keys > after[1])))
        if len(parts[0]) == limit:
            mask = mask & (sort_keys <= parts[0][-1, 0])
        parts.append(np.column_stack([sort_keys[mask], photo_keys[mask]]))
        if limit:
            parts = [_sort_positions(parts)[:limit]]
    return _sort_positions(parts)


def count_photos(database: Database, connection: Connection, query: PhotoQuery) -> int:
    if query == PhotoQuery():
        return connection.scalar(select(func.sum(tables.index_blocks.c.photo_count))) or 0
    masks = map(_create_matcher(connection, query), read_blocks(database, connection))
    return int(sum(map(np.count_nonzero, masks)))


def count_terms(database: Database, connection: Connection, kind: TermKind) -> dict[int, tuple[int, int]]:
    """Return the number of photos and the number of faces for each id of this `kind`."""
    parts = [np.empty((3, 0), np.int64), *(block.term_counts for block in read_blocks(database, connection))]
    bounds = [kind, kind + (1 << KIND_SHIFT)]
    terms, *counts = np.hstack([part[:, slice(*part[0].searchsorted(bounds))] for part in parts])
    totals = np.array([np.bincount(terms - kind, weights) for weights in counts], np.int64)
    ids = np.flatnonzero(totals[0])
    return dict(zip(ids.tolist(), map(tuple, totals[:, ids].T.tolist()), strict=True))


def list_directories(connection: Connection, prefix: str, after: str, limit: int) -> list[str]:
    """Return the prefixes of the directories directly below `prefix`, skipping each one's subtree."""
    path, directories, start = (
        tables.directories.c.path,
        list[str](),
        max(prefix, after and after + MAX_CHARACTER),
    )
    in_directory = func.substr(path, len(prefix) + 2).contains("/")
    while len(directories) < limit and (
        found := connection.scalar(
            select(path)
            .where(path > start, path < prefix + MAX_CHARACTER, in_directory)
            .order_by(path)
            .limit(1)
        )
    ):
        end = found.index("/", len("s3://") if not prefix and found.startswith("s3://") else len(prefix) + 1)
        directories.append(found[: end + 1])
        start = directories[-1] + MAX_CHARACTER
    return directories


def _sort_positions(parts: list[Array]) -> Array:
    positions = np.concatenate(parts)
    return positions[np.lexsort(positions.T[::-1])]


def _create_matcher(connection: Connection, query: PhotoQuery) -> Callable[[Block], Array]:
    """Return a function that gives a mask of a block's matching slots."""
    table, prefixes = tables.index_paths, [prefix.encode() for prefix in query.prefixes]
    rows = connection.execute(select(table.c.id, table.c.first_path, table.c.last_path)) if prefixes else ()
    path_ranges = {block_id: (first, last) for block_id, first, last in rows}
    no_match = np.zeros(BLOCK_SIZE, bool)

    def match_block(block: Block) -> Array:
        mask: Array = block.is_listed
        dividing_prefixes = []
        if prefixes:
            first, last = path_ranges[block.id]
            if not any(first.startswith(prefix) and last.startswith(prefix) for prefix in prefixes):
                dividing_prefixes = [p for p in prefixes if p <= last and first < get_prefix_end(p)]
                if not dividing_prefixes:
                    return no_match
        if query.sort_key_range:
            start, end = query.sort_key_range
            if block.max_sort_key < start or end < block.min_sort_key:
                return no_match
            mask = mask & (block.sort_keys >= start) & (block.sort_keys <= end)
        for term in query.terms:
            mask = mask & block.match_term(term)
        if dividing_prefixes and mask.any():
            paths, has_prefix = read_block_paths(connection, block.id), no_match.copy()
            for prefix in dividing_prefixes:
                has_prefix[paths.find_offsets(prefix)] = True
            mask = mask & has_prefix
        return mask

    return match_block
