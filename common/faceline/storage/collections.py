"""The registry of collections."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import Field

from faceline.collection_names import DEFAULT_COLLECTION
from faceline.errors import NotFoundError
from faceline.storage.documents import Document, StoredModel, VersionedDocument
from faceline.storage.object_keys import COLLECTIONS_KEY
from faceline.storage.object_store import ObjectStore

REGISTRY_TTL_SECONDS = 2


class CollectionSettings(StoredModel):
    created: datetime | None = Field(default_factory=lambda: datetime.now(UTC))
    source_buckets: list[str] | None = []
    """The buckets of FACELINE_SOURCE_S3_BUCKETS that the collection may read; None means all of them."""
    is_deleting: bool = False


class CollectionRegistry(Document):
    collections: dict[str, CollectionSettings] = {
        DEFAULT_COLLECTION: CollectionSettings(created=None, source_buckets=None)
    }

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()  # None is a value here, not an omitted default.


class CollectionNotFoundError(NotFoundError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"There is no collection {name!r}; `faceline collections list` shows those there are."
        )


class CollectionRepository:
    def __init__(self, root_store: ObjectStore) -> None:
        self._document = VersionedDocument(root_store, COLLECTIONS_KEY, CollectionRegistry)
        self._cached: tuple[float, dict[str, CollectionSettings]] = (0.0, {})

    def read_collections(self) -> dict[str, CollectionSettings]:
        """Every collection by name, those being deleted included."""
        self._cached = (time.monotonic(), self._document.read_document().collections)
        return self._cached[1]

    def list_names(self) -> list[str]:
        return sorted(name for name, settings in self.read_collections().items() if not settings.is_deleting)

    def get_settings(self, name: str) -> CollectionSettings:
        """A change by another process shows within REGISTRY_TTL_SECONDS, and a new collection at once."""
        read_at, collections = self._cached
        if (
            name not in collections
            or collections[name].is_deleting
            or time.monotonic() > read_at + REGISTRY_TTL_SECONDS
        ):
            collections = self.read_collections()
        if name not in collections or collections[name].is_deleting:
            raise CollectionNotFoundError(name)
        return collections[name]

    def update_collections(self, mutate: Callable[[dict[str, CollectionSettings]], object]) -> None:
        self._document.update_document(lambda registry: mutate(registry.collections))
        self._cached = (0.0, {})
