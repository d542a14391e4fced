"""Creating, finding and dropping the generations of a catalog, on SQLite or PostgreSQL."""

import fcntl
import secrets
import shutil
import sqlite3
from functools import cache
from pathlib import Path

from sqlalchemy import (
    Connection,
    Engine,
    QueuePool,
    create_engine,
    exc,
    inspect,
    make_url,
    select,
)
from sqlalchemy.schema import CreateSchema, DropSchema

from faceline.catalog import tables
from faceline.catalog.database import translate_errors
from faceline.errors import InvalidInputError

SQLITE_FILE = "catalog.sqlite3"
SQLITE_PRAGMAS = (
    "synchronous=NORMAL",
    "secure_delete=ON",
    "temp_store=MEMORY",
    "mmap_size=2000000000",
    "journal_size_limit=67108864",
)
SQLITE_BUSY_TIMEOUT_SECONDS = 30


class SqliteLocation:
    """Each generation has its own directory, so no connection to a deleted one can damage the next."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def find_generation(self) -> str | None:
        return next((path.parent.name for path in self.directory.glob(f"[0-9a-f]*/{SQLITE_FILE}")), None)

    def create_engine(self, generation: str) -> Engine:
        return _create_sqlite_engine(self.directory / generation / SQLITE_FILE, "rw")

    def create_generation(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.directory / "create.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if self.find_generation():
                return
            remove_generations(self.directory)
            draft, generation = self.directory / "new", secrets.token_hex(8)
            draft.mkdir()
            engine = _create_sqlite_engine(draft / SQLITE_FILE, "rwc")
            with engine.begin() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                _create_tables(connection, generation)
            engine.dispose()
            draft.rename(self.directory / generation)

    def drop_generation(self) -> None:
        for path in self.directory.glob(f"*/{SQLITE_FILE}"):
            path.unlink(missing_ok=True)
        remove_generations(self.directory)


class PostgresLocation:
    """One schema for each collection. `directory` holds this host's vector segments."""

    def __init__(self, directory: Path, url: str) -> None:
        self.directory, self._schema = directory, f"faceline_{directory.name}"
        self._engine = _create_postgres_engine(url).execution_options(
            schema_translate_map={None: self._schema}
        )

    def find_generation(self) -> str | None:
        with translate_errors(), self._engine.connect() as connection:
            try:
                return str(connection.scalar(select(tables.state.c.generation)))
            except exc.ProgrammingError:
                return None

    def create_engine(self, generation: str) -> Engine:
        remove_generations(self.directory, keep=generation)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.directory / generation).mkdir(exist_ok=True)
        return self._engine

    def create_generation(self) -> None:
        with translate_errors(), self._engine.begin() as connection:
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext(%s))", (self._schema,))
            if not inspect(connection).has_schema(self._schema):
                connection.execute(CreateSchema(self._schema))
                _create_tables(connection, secrets.token_hex(8))

    def drop_generation(self) -> None:
        with translate_errors(), self._engine.begin() as connection:
            connection.execute(DropSchema(self._schema, cascade=True, if_exists=True))
        remove_generations(self.directory)


def remove_generations(directory: Path, keep: str | None = None) -> None:
    for path in directory.glob("*/"):
        if path.name != keep:
            shutil.rmtree(path, ignore_errors=True)


def _create_tables(connection: Connection, generation: str) -> None:
    tables.metadata.create_all(connection, checkfirst=False)
    values = {"generation": generation, "schema_version": tables.SCHEMA_VERSION}
    connection.execute(tables.state.insert(), values)


def _create_sqlite_engine(path: Path, mode: str) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode={mode}",
            uri=True,
            timeout=SQLITE_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        for pragma in SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, pool_size=1, max_overflow=-1)


@cache
def _create_postgres_engine(url: str) -> Engine:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):  # Its message may contain the password.
        parsed = None
    if parsed is None or parsed.get_backend_name() not in ("postgres", "postgresql"):
        raise InvalidInputError("FACELINE_CATALOG_URL is written postgresql://user:password@host:port/name.")
    return create_engine(
        parsed.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        max_overflow=40,
        connect_args={"connect_timeout": 5, "prepare_threshold": None},
    )
