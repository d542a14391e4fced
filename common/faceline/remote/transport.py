"""HTTP requests to a Faceline server, and the translation of its errors."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from faceline import errors
from faceline.endpoints import GLOBAL_PATHS
from faceline.errors import AuthenticationError, FacelineError, InvalidInputError, OutageError
from faceline.settings import Settings

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 3600
"""An erasure or a large enrollment answers only when it has finished."""
MAX_RETRY_SECONDS = 30
DEFAULT_RETRY_AFTER_SECONDS = 1
ERROR_TYPES: dict[str, type[Exception]] = {
    **{error_type.code: error_type for error_type in vars(errors).values() if hasattr(error_type, "code")},
    "validation_failed": InvalidInputError,
}


class HttpTransport:
    def __init__(self, settings: Settings, collection: str | None) -> None:
        key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
        if not (key and key.isascii() and key.isprintable()):
            raise AuthenticationError(
                "FACELINE_URL is set, so FACELINE_API_KEY must hold a key of that server."
            )
        self.url = str(settings.url).rstrip("/").removesuffix("/v1")
        self._collection_path = f"/collections/{quote_segment(collection)}" if collection else ""
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
            follow_redirects=False,  # A redirect could send the key and the photos to another host.
        )

    def send_request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Return the response, retrying a 503 by its Retry-After for up to MAX_RETRY_SECONDS."""
        deadline = time.monotonic() + MAX_RETRY_SECONDS
        while True:
            with self._translate_errors():
                response = self._http.request(method, self._get_url(path), **options)
            retry_after = response.headers.get("Retry-After", "")
            delay = int(retry_after) if retry_after.isdecimal() else DEFAULT_RETRY_AFTER_SECONDS
            if response.status_code != 503 or time.monotonic() + delay > deadline:
                self._raise_for_status(response)
                return response
            time.sleep(delay)

    def stream_lines(self, method: str, path: str, **options: Any) -> Iterator[str]:
        """Yield the lines of the response. The request is sent once, so its content may be an iterator."""
        request = self._http.build_request(method, self._get_url(path), **options)
        with self._translate_errors(), closing(self._http.send(request, stream=True)) as response:
            self._raise_for_status(response)
            yield from response.iter_lines()

    def _get_url(self, path: str) -> str:
        return f"{self.url}/v1{'' if path.startswith(GLOBAL_PATHS) else self._collection_path}{path}"

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise OutageError(f"the server at {self.url} does not answer ({error})") from None

    def _raise_for_status(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        if 300 <= response.status_code < 400:
            raise FacelineError(
                f"{self.url} redirects to {response.headers.get('Location')}. "
                "Redirects are not followed: set FACELINE_URL to the server's own address."
            )
        response.read()
        try:
            raise create_error(response.json())
        except (ValueError, LookupError, TypeError):  # A proxy answered.
            error_type = OutageError if response.status_code in (502, 503, 504) else FacelineError
            raise error_type(f"{self.url} answered {response.status_code} {response.reason_phrase}") from None


def create_error(body: dict[str, str]) -> Exception:
    if body["code"] == errors.IdempotencyConflictError.code:
        return errors.IdempotencyConflictError(body["job"])
    return ERROR_TYPES.get(body["code"], FacelineError)(body["detail"])


def quote_segment(value: object) -> str:
    """Percent-encode a path segment. Dots are encoded too, or URL normalization would resolve `..`."""
    if value == "":
        raise InvalidInputError("A name or id must not be empty.")
    return quote(str(value), safe="", errors="backslashreplace").replace(".", "%2E")
