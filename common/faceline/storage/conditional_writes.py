"""Compare-and-swap on S3, with lost responses and stores that implement conditions differently.

Each conditional write stores a random id in the object's metadata, followed by the ids of the writes before
it. A writer whose response was lost finds its id there, even if others have written since.
"""

import secrets
import threading
from http import HTTPStatus

from faceline.errors import FacelineError
from faceline.storage.s3_connection import S3Connection
from faceline.storage.transport import CREATE_ONLY, Request

MAX_WRITE_IDS = 32
MAX_REMEMBERED_OBJECTS = 1024
MAX_SPURIOUS_CONFLICTS = 6


class ConditionalWriter:
    def __init__(self, connection: S3Connection) -> None:
        self._connection = connection
        self._quotes_etags = True
        self._write_ids: dict[tuple[str, str], str] = {}
        self._lock = threading.Lock()

    def remember_write_ids(self, key: str, etag: str, write_ids: str) -> None:
        """Record the ids of an object that was read, for the write that may replace it."""
        with self._lock:
            self._write_ids[key, etag] = write_ids
            if len(self._write_ids) > MAX_REMEMBERED_OBJECTS:
                del self._write_ids[next(iter(self._write_ids))]

    def put_if_unchanged(self, key: str, data: bytes, etag: str | None) -> bool:
        write_id = secrets.token_hex(6)
        previous_ids = self._write_ids.get((key, etag or ""), "").split()
        write_ids = " ".join([write_id, *previous_ids][:MAX_WRITE_IDS])
        quotes_etags = self._quotes_etags
        for _ in range(MAX_SPURIOUS_CONFLICTS):
            if_match = etag if quotes_etags or etag is None else etag.strip('"')
            request = Request("PUT", key, data, None, if_match, None if etag else CREATE_ONLY, write_ids)
            if self._connection.send_request(request).status == HTTPStatus.OK:
                self._quotes_etags = quotes_etags
                return True
            current = self._connection.send_request(Request("HEAD", key))
            if write_id in current.write_ids.split():
                return True
            if (current.etag or None) != etag:
                return False
            # The condition holds and was refused. Ceph does that to a quoted ETag.
            quotes_etags = not quotes_etags if etag else quotes_etags
        raise self._create_unsupported_error("refuses conditional writes whose condition holds")

    def probe_store(self, key: str) -> None:
        """Raise FacelineError unless the store enforces both conditions. Leaves an object at `key`."""
        if not self.put_if_unchanged(key, b"created", None):
            raise self._create_unsupported_error("refuses If-None-Match on a new key")
        if self.put_if_unchanged(key, b"created twice", None):
            raise self._create_unsupported_error("ignores If-None-Match on writes")
        etag = self._connection.send_request(Request("HEAD", key)).etag
        if not self.put_if_unchanged(key, b"updated", etag):
            raise self._create_unsupported_error("refuses If-Match with the current ETag")
        if self.put_if_unchanged(key, b"updated twice", etag):
            raise self._create_unsupported_error("ignores If-Match on writes")

    def _create_unsupported_error(self, behavior: str) -> FacelineError:
        return FacelineError(
            f"{self._connection.server_name} {behavior}, so results could be lost or duplicated; "
            "use a store that supports conditional writes"
        )
