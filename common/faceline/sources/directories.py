"""Recursive directory traversal, sorted by name."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from faceline.sources.input_files import InputFile, escape_filename, format_error
from faceline.sources.system_files import SYSTEM_PATH_MESSAGE, is_system_path

MAX_IN_MEMORY_SORT_ENTRIES = 20_000
"""A directory with more entries is sorted on disk."""


def iter_files(root: Path, source: str, prefix: str) -> Iterator[tuple[Path, str] | InputFile]:
    """Yield (path, source) for each regular file, and a skipped or failed InputFile for other entries.

    `source` is the source of `root` itself; `prefix` is prepended to the sources of its descendants.
    """
    visited = {root.resolve()}
    pending: list[Iterator[tuple[Path, str]]] = [iter([(root, source)])]
    while pending:
        if not (entry := next(pending[-1], None)):
            pending.pop()
            continue
        path, source = entry
        try:
            mode = path.stat().st_mode
            if stat.S_ISREG(mode) and path is not root and is_system_path(source.removeprefix(prefix)):
                yield InputFile(source, None, SYSTEM_PATH_MESSAGE, skipped=True)
            elif stat.S_ISREG(mode):
                yield entry
            elif not stat.S_ISDIR(mode):
                yield InputFile(source, None, "not a regular file", skipped=True)
            elif path is root or visit_directory(path, visited):
                pending.append(_list_directory(path, prefix if path is root else f"{source}/"))
            else:
                yield InputFile(source, None, "a link to an already visited directory", skipped=True)
        except OSError as error:
            yield InputFile(source, None, f"it cannot be read: {format_error(error)}")


def visit_directory(directory: Path, visited: set[Path]) -> bool:
    """Return whether to descend. `visited` holds the root and followed symlink targets, and is updated."""
    target = directory.resolve()
    if not directory.is_symlink():
        return target not in visited
    if not visited.isdisjoint([target, *target.parents]) or directory.parent.resolve().is_relative_to(target):
        return False
    visited.add(target)
    return True


def _list_directory(directory: Path, prefix: str) -> Iterator[tuple[Path, str]]:
    with os.scandir(os.fsencode(directory)) as listing:
        names = (entry.name for entry in listing)
        first = sorted(islice(names, MAX_IN_MEMORY_SORT_ENTRIES))
        ordered = first if len(first) < MAX_IN_MEMORY_SORT_ENTRIES else _sort_on_disk(chain(first, names))
    return ((directory / os.fsdecode(name), prefix + escape_filename(os.fsdecode(name))) for name in ordered)


def _sort_on_disk(names: Iterator[bytes]) -> Iterator[bytes]:
    table = sqlite3.connect("", check_same_thread=False)
    table.execute("CREATE TABLE names (name BLOB)")
    table.executemany("INSERT INTO names VALUES (?)", zip(names))

    def iter_sorted_names() -> Iterator[bytes]:
        with closing(table):
            yield from (name for (name,) in table.execute("SELECT name FROM names ORDER BY name"))

    return iter_sorted_names()
