"""Requests to one bucket, each retried on transient failures and sent to the bucket's actual region."""

import os
import random
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from http import HTTPStatus
from itertools import count
from typing import TypeVar

import urllib3
from minio.error import InvalidResponseError, S3Error, ServerError

from faceline.errors import InvalidInputError
from faceline.storage.s3_clients import MAX_IDLE_CONNECTIONS, Credentials, S3Clients, get_aws_credentials
from faceline.storage.s3_errors import NO_RESPONSE, S3RequestError
from faceline.storage.transport import (
    Request,
    Response,
    can_use_obstore,
    send_with_minio,
    send_with_obstore,
)

ENDPOINT = re.compile(r"https?://((?:[\w.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
AWS_HOST = re.compile(r"(?<=//)s3(?:[.-]([a-z]{2}(?:-[a-z]+)+-[0-9]+))?(?=\.amazonaws\.com)")
MAX_ATTEMPTS = 10
MAX_RETRY_SECONDS = 20
INITIAL_BACKOFF_SECONDS = 0.02
MAX_BACKOFF_SECONDS = 1
DEFAULT_CONCURRENCY = 32
LARGE_BODY_BYTES = 256 << 10

Argument = TypeVar("Argument")
Result = TypeVar("Result")


class S3Connection:
    """Thread-safe and fork-safe. Without an access key in `credentials`, it uses AWS's standard chain."""

    def __init__(self, endpoint: str, region: str, credentials: Credentials, bucket: str) -> None:
        if not (address := ENDPOINT.fullmatch(endpoint)):
            raise InvalidInputError("An S3 endpoint is written http://host:port or https://host.")
        aws_host = AWS_HOST.search(endpoint)
        self.bucket, self.server_name = bucket, f"the object store at {address[1]}"
        self._location = endpoint.rstrip("/"), (aws_host and aws_host[1]) or region
        self._credentials = credentials
        self._clients: S3Clients | None = None

    def send_request(self, request: Request) -> Response:
        """Return 404 and conflicts as responses, and raise on every other failure."""
        return self.call_with_retries(lambda clients: self.send_once(clients, request), request.key)

    def send_once(self, clients: S3Clients, request: Request) -> Response:
        try:
            if not can_use_obstore(request.key):
                return send_with_minio(clients.minio, clients.http, self.bucket, request)
            is_large = len(request.body) > LARGE_BODY_BYTES
            return send_with_obstore(clients.upload_obstore if is_large else clients.obstore, request)
        except S3RequestError as error:
            is_missing = error.status == HTTPStatus.NOT_FOUND and (
                request.method != "PUT" or request.if_match
            )
            if is_missing or error.status == HTTPStatus.PRECONDITION_FAILED:
                return Response(error.status)
            if request.method == "HEAD" and error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
                self.send_once(clients, Request("GET", request.key, span=(0, 1)))  # Its body names the cause.
            raise

    def call_with_retries(self, operation: Callable[[S3Clients], Result], key: str | None = None) -> Result:
        """Call `operation` until it succeeds or fails permanently, with jittered exponential backoff."""
        deadline = time.monotonic() + MAX_RETRY_SECONDS
        with self.translate_errors(key):
            for attempt_number in count(1):
                clients = self._get_clients()
                try:
                    with _wrap_minio_errors():
                        return operation(clients)
                except S3RequestError as error:
                    can_retry = error.is_transient or self._switch_region(clients, error)
                    if not can_retry or attempt_number == MAX_ATTEMPTS or time.monotonic() > deadline:
                        raise
                backoff_seconds = min(
                    INITIAL_BACKOFF_SECONDS * 2 ** (attempt_number - 1), MAX_BACKOFF_SECONDS
                )
                time.sleep(random.uniform(0, backoff_seconds))
        raise AssertionError("unreachable")

    @contextmanager
    def translate_errors(self, key: str | None) -> Iterator[None]:
        try:
            with _wrap_minio_errors():
                yield
        except S3RequestError as error:
            raise error.to_user_error(self.server_name, self.bucket, self._location[1], key) from None

    def _get_clients(self) -> S3Clients:
        credentials = self._credentials if self._credentials.access_key else get_aws_credentials()
        clients = S3Clients(*self._location, self.bucket, credentials)
        if self._clients is None or self._clients != clients:
            self._clients = clients
        return self._clients

    def _switch_region(self, clients: S3Clients, error: S3RequestError) -> bool:
        """If `error` reports a wrong region and the store names another, use that one from now on."""
        if not error.is_wrong_region:
            return False
        region = error.bucket_region
        if not region:
            with suppress(urllib3.exceptions.HTTPError):
                response = clients.http.urlopen("HEAD", f"{clients.endpoint}/{self.bucket}", redirect=False)
                region = response.headers.get("x-amz-bucket-region")
        if not region or region == clients.region or not re.fullmatch(r"[\w-]+", region):
            return False
        self._location = AWS_HOST.sub(f"s3.{region}", clients.endpoint), region
        return True


@contextmanager
def _wrap_minio_errors() -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        parsed = S3RequestError.parse(error.response.status, error.response.data.decode(errors="replace"))
        raise S3RequestError(parsed.status, error.code or "", parsed.bucket_region) from None
    except ServerError as error:
        raise S3RequestError(error.status_code) from None
    except InvalidResponseError as error:  # A body that is not XML, as from a load balancer.
        raise S3RequestError(error._code) from None
    except urllib3.exceptions.HTTPError as error:
        raise S3RequestError.parse(NO_RESPONSE, str(error)) from None


@cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    """One pool for each process: a fork inherits no threads."""
    return ThreadPoolExecutor(MAX_IDLE_CONNECTIONS + DEFAULT_CONCURRENCY, thread_name_prefix="s3")


def start_request(request: Callable[[], Result]) -> Future[Result]:
    """Run a store call in the background, so that its round trip overlaps with others."""
    return _get_thread_pool(os.getpid()).submit(request)


def map_concurrently(
    function: Callable[[Argument], Result],
    arguments: Iterable[Argument],
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Iterator[Result]:
    """Like `map`, with at most `concurrency` results in progress or waiting to be consumed."""
    futures: deque[Future[Result]] = deque()
    try:
        for argument in arguments:
            futures.append(start_request(partial(function, argument)))
            if len(futures) == concurrency:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()
