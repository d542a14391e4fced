"""The console sessions that were signed out. The list is in the store, so it outlives Redis."""

import time
from collections.abc import Container

from faceline.storage.documents import Document, VersionedDocument
from faceline.storage.object_store import ObjectStore

REVOKED_SESSIONS_KEY = "revoked-sessions.json"


class RevokedSessions(Document):
    expiries: dict[str, int] = {}
    """The Unix time at which each session would have expired, by session id."""


class SessionService:
    def __init__(self, store: ObjectStore) -> None:
        self._document = VersionedDocument(store, REVOKED_SESSIONS_KEY, RevokedSessions)

    def revoke_session(self, session_id: str, expiry: int) -> None:
        def add_session(revoked: RevokedSessions) -> None:
            now = time.time()
            unexpired = {other_id: end for other_id, end in revoked.expiries.items() if end > now}
            revoked.expiries = {**unexpired, session_id: expiry}

        self._document.update_document(add_session)

    def read_revoked_ids(self) -> Container[str]:
        return self._document.read_document().expiries
