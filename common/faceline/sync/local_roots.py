"""The directories that the servers may list again on request.

An HTTP caller can record any path as a synced root, so the catalog's roots are no evidence of that.
"""

import hashlib
from dataclasses import dataclass

from faceline.storage.object_store import ObjectStore

LOCAL_ROOTS_PREFIX = "catalog/local-roots/"


@dataclass
class LocalRootRepository:
    """An empty marker object for each root that a client with direct access last synced in place."""

    _store: ObjectStore
    _read_in_place: bool

    def is_local(self, root: str) -> bool:
        return self._read_in_place and self._store.stat_object(_get_marker_key(root)) is not None

    def set_local(self, root: str, is_local: bool) -> None:
        if is_local:
            self._store.put_object(_get_marker_key(root), b"")
        else:
            self._store.delete_objects([_get_marker_key(root)])


def _get_marker_key(root: str) -> str:
    return LOCAL_ROOTS_PREFIX + hashlib.sha256(root.encode()).hexdigest()
