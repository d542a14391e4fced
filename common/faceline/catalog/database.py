"""Connections to one generation of a catalog, on SQLite or PostgreSQL."""

import fcntl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import (
    ARRAY,
    Connection,
    Engine,
    Table,
    any_,
    exc,
    func,
    literal,
    select,
)

from faceline.catalog import tables
from faceline.catalog.segments import VectorSegments
from faceline.errors import OutageError

SqlRow = Any
"""A result row. Its columns are known only at run time."""
MAX_BOUND_VALUES = 5000
ROWS_PER_INSERT = 200
BULK_CACHE_KIB = 200_000
CACHE_KIB = 8000


class Database:
    """A transaction raises OutageError if the server is unavailable or this generation was dropped."""

    def __init__(self, engine: Engine, directory: Path) -> None:
        self.engine, self.directory, self.generation = engine, directory, directory.name
        self.segments = VectorSegments(directory / "vectors")
        self.is_sqlite = engine.dialect.name == "sqlite"
        self.synchronized = (0, -1)
        """The `next_row` and `release_count` that this process has brought the segments up to."""
        self.index_blocks: dict[int, Any] = {}
        """The cache of `photo_index.read_blocks`, by version."""

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection that reads one snapshot."""
        with translate_errors(), self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, *, is_bulk: bool = False) -> Iterator[Connection]:
        """Yield a transaction that excludes all other writers."""
        with translate_errors(), self._lock_file(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                connection.exec_driver_sql(f"PRAGMA cache_size=-{BULK_CACHE_KIB if is_bulk else CACHE_KIB}")
            generation = connection.scalar(select(tables.state.c.generation).with_for_update())
            if generation != self.generation:
                raise OutageError("the catalog is being rebuilt")
            yield connection

    def purge_deleted_rows(self) -> None:
        """Remove deleted rows from the database's files."""
        with translate_errors(), self._lock_file(), self.engine.connect() as connection:
            if self.is_sqlite:  # secure_delete has zeroed the pages; the log holds their former content.
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                    raise OutageError("a long query keeps the catalog's write-ahead log in use")
                return
            connection.execution_options(isolation_level="AUTOCOMMIT")
            schema = connection.get_execution_options()["schema_translate_map"][None]
            for table in tables.metadata.sorted_tables:
                connection.exec_driver_sql(f"VACUUM FULL {schema}.{table.name}")

    @contextmanager
    def _lock_file(self) -> Iterator[None]:
        """SQLite's own lock is polled, so a busy indexer would starve a label."""
        with (self.directory / "write.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (exc.OperationalError, exc.InterfaceError) as error:
        raise OutageError(f"the catalog is unavailable ({str(error.orig).splitlines()[0]})") from None
    except exc.ProgrammingError as error:
        if getattr(error.orig, "sqlstate", None) not in ("42P01", "3F000"):  # Undefined table or schema.
            raise
        raise OutageError("the catalog is being rebuilt") from None
    except FileNotFoundError:
        raise OutageError("the catalog is being rebuilt") from None


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert tuples that have a value for every column. On SQLite, multi-row statements halve the time."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        placeholders = f"({','.join('?' * len(table.columns))})"
        # OR ROLLBACK spares each statement its own journal; a failure ends the transaction in any case.
        insert, end = f"INSERT OR ROLLBACK INTO {table.name} VALUES ", len(rows) - len(rows) % ROWS_PER_INSERT
        if end:
            groups = [
                tuple(chain.from_iterable(chunk)) for chunk in split_chunks(rows[:end], ROWS_PER_INSERT)
            ]
            connection.exec_driver_sql(insert + ",".join([placeholders] * ROWS_PER_INSERT), groups)
        if end < len(rows):
            connection.exec_driver_sql(insert + placeholders, list(rows[end:]))
    else:
        names = table.columns.keys()
        connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def split_chunks(values: Iterable[Any], size: int = MAX_BOUND_VALUES) -> Iterator[list[Any]]:
    iterator = iter(values)
    while chunk := list(islice(iterator, size)):
        yield chunk


def select_values(connection: Connection, values: list[Any], column: Any) -> Any:
    """Return a SELECT of `values`, which have the type of `column`, bound as one parameter."""
    if connection.dialect.name == "sqlite":
        return select(func.json_each(msgspec.json.encode(values).decode()).table_valued("value").c.value)
    return select(func.unnest(literal(values, ARRAY(column.type))))


def execute_in(connection: Connection, statement: Any, column: Any, values: Iterable[Any]) -> list[SqlRow]:
    """Run `statement` where `column` is in `values`, bound as one parameter, and return its rows."""
    if not (values := list(values)):
        return []
    if connection.dialect.name == "sqlite":
        condition = column.in_(select_values(connection, values, column))
    else:
        condition = column == any_(literal(values, ARRAY(column.type)))
    result = connection.execute(statement.where(condition))
    return list(result) if result.returns_rows else []
