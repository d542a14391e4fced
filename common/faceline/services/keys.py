"""`client.keys`: API keys. The store holds only their SHA-256 digests."""

import builtins
import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from faceline.access import KeyInfo, Permission, Role, acting_key, parse_role
from faceline.catalog.events import Event, EventLog
from faceline.collection_names import DEFAULT_COLLECTION
from faceline.endpoints import endpoint
from faceline.errors import InvalidInputError, NotFoundError, PermissionDeniedError
from faceline.storage.api_keys import KeyTable, StoredKey
from faceline.storage.collections import CollectionRepository
from faceline.storage.documents import VersionedDocument

KEY_PREFIX = "fl"
MAX_KEY_COUNT = 10_000


class CreatedKey(KeyInfo):
    key: str
    """The secret. It is shown only once."""


def compute_key_digest(key: str) -> str:
    """A key has 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()


def parse_key_id(key: str) -> str | None:
    """Return the id in a key of the form `fl_ID_SECRET`."""
    parts = key.split("_")
    return parts[1] if len(parts) == 3 and parts[0] == KEY_PREFIX else None


@dataclass
class KeyService:
    """A key that is limited to a collection manages only that collection's keys."""

    _table: VersionedDocument[KeyTable]
    _collections: CollectionRepository
    _get_event_log: Callable[[str], EventLog]

    @endpoint("POST", "/keys", Permission.ADMIN, "create_key", status_code=201)
    def create(
        self,
        role: Role,
        *,
        collection: str | None = None,
        expires: datetime | None = None,
        description: Annotated[str, Field(max_length=200)] = "",
    ) -> CreatedKey:
        """Create a key. It never outlives the key that creates it, nor uses more collections."""
        creator, now = acting_key.get(), datetime.now(UTC)
        collection = creator.collection if collection is None else collection
        if not creator.can_use_collection(collection):
            raise PermissionDeniedError(f"This key is limited to the collection {creator.collection!r}.")
        if collection is not None:
            self._collections.get_settings(collection)  # Raises unless it exists.
        if expires and (expires := expires if expires.tzinfo else expires.replace(tzinfo=UTC)) <= now:
            raise InvalidInputError(f"The expiry {expires:%Y-%m-%d %H:%M %Z} is in the past.")
        info = KeyInfo(
            id=secrets.token_hex(6),
            role=parse_role(role),
            collection=collection,
            description=description,
            created=now,
            expires=min(filter(None, (expires, creator.expires)), default=None),
        )
        key = f"{KEY_PREFIX}_{info.id}_{secrets.token_hex(32)}"

        def add_key(table: KeyTable) -> None:
            if len(table.keys) >= MAX_KEY_COUNT:
                raise InvalidInputError(f"There are {MAX_KEY_COUNT:,} keys, which is the limit: revoke some.")
            table.keys[info.id] = StoredKey(digest=compute_key_digest(key), info=info)

        self._table.update_document(add_key)
        self._record_event("create_key", info)
        return CreatedKey(**dict(info), key=key)

    @endpoint(
        "GET", "/keys", Permission.ADMIN, "list_keys", sort_key=lambda key: (key.created.timestamp(), key.id)
    )
    def list(self) -> builtins.list[KeyInfo]:
        """List the keys, oldest first, without their secrets."""
        keys = (stored.info for stored in self._table.read_document().keys.values())
        return [key for key in keys if acting_key.get().can_use_collection(key.collection)]

    @endpoint("GET", "/keys/current", Permission.ANY, "get_current_key")
    def current(self) -> KeyInfo:
        """Describe the key that makes this call."""
        return acting_key.get()

    @endpoint("DELETE", "/keys/{key}", Permission.ADMIN, "revoke_key")
    def revoke(self, key_id: str) -> None:
        """Revoke a key, and its console sessions, on every API host within 5 seconds."""

        def remove_key(table: KeyTable) -> KeyInfo:
            stored = table.keys.pop(key_id, None)
            if not stored or not acting_key.get().can_use_collection(stored.info.collection):
                raise NotFoundError("There is no key with that id; `faceline keys list` shows the ids.")
            return stored.info

        self._record_event("revoke_key", self._table.update_document(remove_key))

    def read_stored_keys(self) -> dict[str, StoredKey]:
        return self._table.read_document().keys

    def _record_event(self, action: Literal["create_key", "revoke_key"], key: KeyInfo) -> None:
        self._get_event_log(key.collection or DEFAULT_COLLECTION).append_event(
            Event(action=action, subject=key.id)
        )
