"""A collection's catalog: finding its database, and keeping it level with the event log."""

import secrets
import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, select

from faceline.catalog import replay, tables
from faceline.catalog.database import Database
from faceline.catalog.events import Event, EventLog
from faceline.catalog.files import PersonIds
from faceline.catalog.locations import PostgresLocation, SqliteLocation
from faceline.coordination.indexer_hints import IndexerHints
from faceline.errors import FacelineError, OutageError
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.people import PeopleRepository
from faceline.storage.documents import Document, VersionedDocument
from faceline.storage.object_store import ObjectStore

CATALOG_ID_KEY = "catalog/id"
"""Names the collection's directory and schema, so that no catalog is ever read for another store."""
SETTINGS_KEY = "catalog/settings.json"


class StoredSettings(Document):
    fpir: float = DEFAULT_FPIR
    """Replaces the rate of each job that has the default one."""


class CatalogRepository:
    def __init__(
        self,
        store: ObjectStore,
        events: EventLog,
        hints: IndexerHints,
        people: PeopleRepository,
        directory: Path,
        collection: str,
        url: str | None,
    ) -> None:
        self._store, self._events, self._people, self._url = store, events, people, url
        self._hints, self.directory = hints, directory
        self._own_directory = directory / collection
        self.settings = VersionedDocument(store, SETTINGS_KEY, StoredSettings)
        self._location: SqliteLocation | PostgresLocation | None = None
        self._database: Database | None = None
        self._temporary = threading.local()
        self._lock = threading.Lock()

    @property
    def is_reachable(self) -> bool:
        """A host has the directory once it has run an indexer."""
        return bool(self._url) or self.directory.is_dir() or self.is_indexer_running

    @property
    def is_indexer_running(self) -> bool:
        return not getattr(self._temporary, "database", None) and self._hints.is_indexer_running(
            self.indexer_lock_name
        )

    @property
    def indexer_lock_name(self) -> str:
        """Hosts that share a PostgreSQL database share an indexer; each SQLite catalog has its own."""
        return "indexer" if self._url else f"indexer:{socket.gethostname()}:{self.directory.resolve()}"

    def create_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def open_database(self) -> Database:
        """Return the current generation, which is created empty if there is none."""
        if temporary := getattr(self._temporary, "database", None):
            return temporary  # type: ignore[no-any-return]
        with self._lock:
            if not (self._location and (generation := self._location.find_generation())):
                if not (self._location or self.is_reachable):
                    raise FacelineError(
                        f"There is no catalog in {self.directory}. Set FACELINE_URL to the HTTP API or "
                        "FACELINE_CATALOG_URL to its PostgreSQL database, or run `faceline catalog rebuild`."
                    )
                self._location = self._find_location()
                if not self._location.find_generation():
                    self.create_directory()
                    self._location.create_generation()
                    self._hints.publish_hint()
                generation = self._location.find_generation()
            if not generation:
                raise OutageError("the catalog is being rebuilt")
            if (
                not self._database
                or self._database.generation != generation
                or not self._database.directory.exists()
            ):
                self.close_database()
                database = Database(
                    self._location.create_engine(generation), self._location.directory / generation
                )
                with database.read() as connection:
                    schema_version = connection.scalar(select(tables.state.c.schema_version))
                if schema_version != tables.SCHEMA_VERSION:
                    self._location.drop_generation()
                    raise OutageError("the catalog is being rebuilt")
                self._database = database
            return self._database

    @contextmanager
    def open_any_database(self) -> Iterator[Database]:
        """For operations that need no catalog setting: without one, this thread gets a temporary catalog."""
        if self.is_reachable or getattr(self._temporary, "database", None):
            yield self.open_database()
            return
        with TemporaryDirectory(prefix="faceline-catalog-") as directory:
            location = SqliteLocation(Path(directory))
            location.create_generation()
            generation = location.find_generation() or ""
            database = Database(location.create_engine(generation), location.directory / generation)
            self._temporary.database = database
            try:
                yield database
            finally:
                self._temporary.database = None
                database.engine.dispose()

    def close_database(self) -> None:
        if self._database and self._database.is_sqlite:
            self._database.engine.dispose()
        self._database = None

    def drop_database(self) -> None:
        """Delete all that is derived. The indexer builds it again, unless the collection is deleted too."""
        stored_id = (self._store.get_object(CATALOG_ID_KEY) or b"").decode()
        for catalog_id in {stored_id, *(path.name for path in self._own_directory.glob("*/"))} - {""}:
            self._create_location(catalog_id).drop_generation()
        shutil.rmtree(self._own_directory, ignore_errors=True)

    def read(self) -> AbstractContextManager[Connection]:
        return self.open_database().read()

    def apply_events(self, database: Database) -> int:
        """Apply the events, merges and erasures that `database` lacks, and return the last event's id."""
        with database.read() as connection:
            last_id = connection.scalar(select(tables.state.c.last_event)) or 0
            applied_ids = PersonIds.read(connection)
        if applied_ids != self._read_person_ids():
            with database.write() as connection:
                replay.apply_person_ids(connection, self._read_person_ids())
        for events in self._events.read_events(last_id):
            with database.write() as connection:
                replay.apply_events(connection, events)
            last_id = events[-1].id
        return last_id

    def append_event(
        self, event: Event, validate: Callable[[Connection], None] | None = None, *, wake: bool = True
    ) -> int:
        """Store `event`, apply it, and return its id. `validate` sees every event that precedes it."""
        database = self.open_database()
        while True:
            last_id = self.apply_events(database)
            if validate:
                with database.read() as connection:
                    validate(connection)
            if self._events.append_after(event, last_id):
                break
        if wake:
            self._hints.publish_hint()
        try:
            with database.write() as connection:
                replay.apply_events(connection, [event])
        except OutageError:
            pass  # The event is stored, so the request has succeeded; the indexer applies it.
        return event.id

    def _read_person_ids(self) -> PersonIds:
        return PersonIds(self._people.get_registry().merged, frozenset(self._people.get_tombstones().erased))

    def _find_location(self) -> SqliteLocation | PostgresLocation:
        while not (catalog_id := self._store.get_object(CATALOG_ID_KEY)):
            self._store.create_object(CATALOG_ID_KEY, secrets.token_hex(8).encode())
        return self._create_location(catalog_id.decode())

    def _create_location(self, catalog_id: str) -> SqliteLocation | PostgresLocation:
        directory = self._own_directory / bytes.fromhex(catalog_id).hex()
        return PostgresLocation(directory, self._url) if self._url else SqliteLocation(directory)
