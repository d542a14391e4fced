"""One bucket of an S3 service, through plain S3 calls."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from http import HTTPStatus
from io import BytesIO
from itertools import islice
from typing import BinaryIO, cast

import urllib3
from minio import Minio
from minio.datatypes import Object
from minio.deleteobjects import DeleteObject
from minio.error import S3Error
from pydantic import SecretStr

from faceline.errors import FacelineError
from faceline.media.limits import MAX_FILE_BYTES
from faceline.storage.conditional_writes import ConditionalWriter
from faceline.storage.s3_clients import Credentials, S3Clients
from faceline.storage.s3_connection import DEFAULT_CONCURRENCY, Result, S3Connection, map_concurrently
from faceline.storage.s3_errors import S3RequestError, UnreadableObjectError
from faceline.storage.transport import Request, Response

ObjectWithEtag = tuple[bytes | None, str | None]
"""Both are None if the object does not exist."""
MAX_KEYS_PER_REQUEST = 1000
PROBE_PREFIX = "probes/"
RESTORE_MARKER_KEY = "restore-in-progress"


@dataclass(frozen=True)
class ObjectInfo:
    key: str
    size: int
    etag: str
    modified: datetime | None = None


class ObjectStore:
    """Keys are relative to `prefix`. A server that stays unavailable, or is full, raises OutageError."""

    def __init__(
        self, endpoint: str, region: str, access_key: str, secret: SecretStr, bucket: str, prefix: str = ""
    ) -> None:
        self.bucket, self.prefix = bucket, prefix
        self._connection = S3Connection(
            endpoint, region, Credentials(access_key, secret.get_secret_value()), bucket
        )
        self._writer = ConditionalWriter(self._connection)
        self.before_write: Callable[[], None] = lambda: None
        """May block, which is how a backup pauses writers."""

    def create_bucket(self, *, is_restoring: bool = False) -> None:
        """Create the bucket if it is missing, and check that it supports conditional writes."""
        self._connection.call_with_retries(self._ensure_bucket)
        self.probe_conditional_writes()
        if not is_restoring and self.stat_object(RESTORE_MARKER_KEY):
            raise FacelineError("A restore into this store has not finished: run `faceline restore` again.")

    def call_minio(self, operation: Callable[[Minio], Result]) -> Result:
        """Make any other S3 call, with retries and error translation."""
        return self._connection.call_with_retries(lambda clients: operation(clients.minio))

    def probe_conditional_writes(self) -> None:
        key = PROBE_PREFIX + secrets.token_hex(8)
        try:
            self._writer.probe_store(self.prefix + key)
        finally:
            self.delete_objects([key])

    def get_object(self, key: str, span: tuple[int, int] | None = None) -> bytes | None:
        """Return the object, or its bytes from `span[0]` up to `span[1]`; None if it does not exist."""
        if span and span[0] == span[1]:
            return b""
        return _decode_content(self._connection.send_request(Request("GET", self.prefix + key, span=span)))

    def get_objects(
        self, keys: Iterable[str], *, ignore_forbidden: bool = False, concurrency: int = DEFAULT_CONCURRENCY
    ) -> Iterator[bytes | None]:
        """As `get_object`, with concurrent requests. `ignore_forbidden` gives None for unreadable ones."""

        def get_readable_object(key: str) -> bytes | None:
            with suppress(UnreadableObjectError):
                return self.get_object(key)
            return None

        return map_concurrently(
            get_readable_object if ignore_forbidden else self.get_object, keys, concurrency
        )

    def get_with_etag(
        self, key: str, if_none_match: str | None = None, span: tuple[int, int] | None = None
    ) -> ObjectWithEtag:
        """Return the object and its ETag. The data is None too while the ETag equals `if_none_match`."""
        response = self._connection.send_request(
            Request("GET", self.prefix + key, span=span, if_none_match=if_none_match)
        )
        if response.status == HTTPStatus.NOT_MODIFIED:
            return None, if_none_match
        if response.status == HTTPStatus.NOT_FOUND:
            return None, None
        self._writer.remember_write_ids(self.prefix + key, response.etag, response.write_ids)
        return response.data, response.etag

    def stat_object(self, key: str) -> ObjectInfo | None:
        response = self._connection.send_request(Request("HEAD", self.prefix + key))
        if response.status == HTTPStatus.NOT_FOUND:
            return None
        return ObjectInfo(key, response.size, response.etag.strip('"'))

    @contextmanager
    def open_stream(self, key: str) -> Iterator[BinaryIO]:
        def open_body(clients: S3Clients) -> urllib3.BaseHTTPResponse:
            return clients.minio.get_object(bucket_name=self.bucket, object_name=self.prefix + key)

        with (
            self._connection.translate_errors(key),
            self._connection.call_with_retries(open_body, key) as body,
        ):
            yield cast(BinaryIO, body)

    def put_object(self, key: str, data: bytes) -> None:
        self.before_write()
        self._connection.send_request(Request("PUT", self.prefix + key, data))

    def put_objects(self, objects: Iterable[tuple[str, bytes]]) -> None:
        for _ in map_concurrently(lambda pair: self.put_object(*pair), objects):
            pass

    def put_if_unchanged(self, key: str, data: bytes, etag: str | None) -> bool:
        """Write only over the object with `etag`, or with None only if there is none. False on a conflict."""
        self.before_write()
        return self._writer.put_if_unchanged(self.prefix + key, data, etag)

    def create_object(self, key: str, data: bytes) -> bool:
        """Return False if `key` exists with other content. Repeating a call is therefore safe."""
        return self.put_if_unchanged(key, data, None) or self.get_object(key) == data

    def update_object(
        self,
        key: str,
        transform: Callable[[bytes | None], bytes | None],
        cached_object: ObjectWithEtag | None = None,
    ) -> None:
        """Compare-and-swap. `transform` may run again, and returns None to write nothing.

        The first attempt uses `cached_object`, which saves a read unless the object has changed.
        """
        old, etag = cached_object or self.get_with_etag(key)
        while (
            (new := transform(old)) is not None and new != old and not self.put_if_unchanged(key, new, etag)
        ):
            old, etag = self.get_with_etag(key)

    def list_objects(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        listings: list[Iterator[Object]] = []

        def read_page(clients: S3Clients) -> list[Object]:
            # A listing that raises is not put back, so a retry starts a new one at `after`.
            listing = listings.pop() if listings else self._start_listing(clients, prefix, after)
            page = list(islice(listing, MAX_KEYS_PER_REQUEST))
            listings.append(listing)
            return page

        while page := self._connection.call_with_retries(read_page):
            for item in page:
                after = (item.object_name or "").removeprefix(self.prefix)
                yield ObjectInfo(after, item.size or 0, item.etag or "", item.last_modified)

    def read_prefix(self, prefix: str) -> Iterator[bytes]:
        return filter(None, self.get_objects(item.key for item in self.list_objects(prefix)))

    def delete_objects(self, keys: Iterable[str]) -> None:
        keys_to_delete = (DeleteObject(self.prefix + key) for key in keys)
        while chunk := list(islice(keys_to_delete, MAX_KEYS_PER_REQUEST)):
            self.before_write()
            self._connection.call_with_retries(partial(self._delete_chunk, chunk))

    def delete_prefix(self, prefix: str) -> None:
        self.delete_objects(item.key for item in self.list_objects(prefix))

    def _start_listing(self, clients: S3Clients, prefix: str, after: str = "") -> Iterator[Object]:
        listing: Iterator[Object] = clients.minio.list_objects(
            bucket_name=self.bucket,
            prefix=self.prefix + prefix,
            recursive=True,
            start_after=self.prefix + after if after else None,
        )
        return listing

    def _delete_chunk(self, chunk: list[DeleteObject], clients: S3Clients) -> None:
        for error in clients.minio.remove_objects(bucket_name=self.bucket, delete_object_list=chunk):
            is_denied = error.code == "AccessDenied"
            raise S3RequestError(
                HTTPStatus.FORBIDDEN if is_denied else HTTPStatus.SERVICE_UNAVAILABLE, error.code
            )

    def _ensure_bucket(self, clients: S3Clients) -> None:
        # A listing, unlike HEAD, names the cause of a refusal.
        with _ignore_error_code("BucketAlreadyOwnedByYou"):
            with _ignore_error_code("NoSuchBucket"):
                next(self._start_listing(clients, PROBE_PREFIX), None)
                return
            clients.minio.make_bucket(bucket_name=self.bucket)


@contextmanager
def _ignore_error_code(code: str) -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        if error.code != code:
            raise


def _decode_content(response: Response) -> bytes | None:
    """Producers may store a photo with a Content-Encoding, such as gzip."""
    if response.status == HTTPStatus.NOT_FOUND:
        return None
    if not (encoding := response.content_encoding):
        return response.data
    body = urllib3.HTTPResponse(BytesIO(response.data), {"Content-Encoding": encoding}, preload_content=False)
    try:
        data = body.read(MAX_FILE_BYTES + 1)
    except urllib3.exceptions.DecodeError:
        raise UnreadableObjectError(f"it is damaged, or its Content-Encoding is not {encoding!r}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableObjectError(f"it expands past the limit of {MAX_FILE_BYTES:,} bytes for one file")
    return data
