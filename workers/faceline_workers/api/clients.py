"""The API's clients, one for each collection."""

from datetime import datetime
from functools import lru_cache, partial

from faceline.client import Client
from faceline.collection_names import DEFAULT_COLLECTION
from faceline_workers.api.limits import THREAD_POOLS

MAX_CLIENT_COUNT = 1024


class ClientPool:
    def __init__(self, default_client: Client) -> None:
        self._default_client = default_client
        self._get_cached_client = lru_cache(MAX_CLIENT_COUNT)(self._create_client)

    async def get_client(self, collection: str | None) -> Client:
        """Raises NotFoundError unless the collection exists."""
        if collection is None or collection == DEFAULT_COLLECTION:
            return self._default_client
        return await THREAD_POOLS["default"].run(partial(self._find_client, collection))

    def _find_client(self, collection: str) -> Client:
        return self._get_cached_client(collection, self._default_client.collections.show(collection).created)

    def _create_client(self, collection: str, created: datetime | None) -> Client:
        """`created` is in the cache key, so a collection gets no caches of a deleted one with its name."""
        return self._default_client.for_collection(collection)
