"""The stored table of API keys, which holds only the digests of their secrets."""

from faceline.access import KeyInfo
from faceline.storage.documents import Document, StoredModel

KEYS_OBJECT = "keys.json"


class StoredKey(StoredModel):
    digest: str
    info: KeyInfo


class KeyTable(Document):
    keys: dict[str, StoredKey] = {}

    def remove_collection_keys(self, collection: str) -> None:
        self.keys = {key_id: key for key_id, key in self.keys.items() if key.info.collection != collection}
