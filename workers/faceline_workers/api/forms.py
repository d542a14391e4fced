"""Multipart bodies with any number of files.

Starlette's parser keeps a temporary file open for each, and so exhausts file descriptors. Here all
parts share one anonymous spool file. A slow sender occupies no thread.
"""

import io
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, TypeVar, cast

from anyio import to_thread
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from faceline.endpoints import NamedBytes
from faceline.errors import InvalidInputError, OutageError
from faceline.media.limits import MAX_FILE_BYTES
from faceline.sources.input_files import InputFile, escape_filename, format_error
from faceline.sources.traversal import walk_stream
from faceline_workers.api.limits import apply_upload_limit
from faceline_workers.api.photo_limits import LIMIT_HINT, MAX_PHOTO_BYTES

MULTIPART = "multipart/form-data"
FILE_FIELDS = ("file", "files")
MAX_MEMORY_BYTES = 32 * 2**20
MAX_PARTS = 2_000_000
MAX_TEXT_BYTES = 2**16
FILENAME_ESCAPES = {"%22": '"', "%0D": "\r", "%0A": "\n"}
"""The only characters that browsers and curl escape in a file name."""


class RequestModel(BaseModel):
    """Rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


F = TypeVar("F", bound=BaseModel)


@dataclass(slots=True)
class FormPart:
    field: str
    filename: str | None
    spool: IO[bytes]
    position: int
    end: int

    def read(self, size: int = -1, /) -> bytes:
        remaining_bytes = self.end - self.spool.seek(self.position)
        data = self.spool.read(remaining_bytes if size < 0 else min(size, remaining_bytes))
        self.position += len(data)
        return data

    def read_text(self) -> str:
        return self._read_limited(MAX_TEXT_BYTES).decode(errors="backslashreplace")

    def read_file(self) -> tuple[bytes, str]:
        return self._read_limited(MAX_FILE_BYTES), escape_filename(self.filename or self.field)

    def iterate_files(self, archive_encoding: str | None) -> Iterator[InputFile]:
        return walk_stream(self.filename or self.field, cast(BinaryIO, self), archive_encoding)

    def _read_limited(self, limit: int) -> bytes:
        if self.end - self.position > limit:
            raise InvalidInputError(f"The field {self.field!r} exceeds the limit of {limit:,} bytes.")
        return replace(self).read()  # A copy, so that the part can be read again.


class Form:
    def __init__(self, request: Request, parts: list[FormPart]) -> None:
        self._query, self._parts = request.query_params, parts

    def pop_parts(self, *fields: str) -> list[FormPart]:
        matching = [part for part in self._parts if part.field in fields]
        self._parts = [part for part in self._parts if part.field not in fields]
        return matching

    def pop_files(self) -> list[FormPart]:
        files = self.pop_parts(*FILE_FIELDS)
        if not files or any(part.filename is None for part in files):
            raise InvalidInputError(
                "Send each file, with its name, in the field `file`: curl -F file=@photo.jpg"
            )
        return files

    def parse_fields(self, model: type[F]) -> F:
        """Validate the remaining parts as `model`. They override query parameters."""
        return validate_fields(
            model, {**self._query, **{part.field: part.read_text() for part in self._parts}}
        )


def validate_fields(model: type[F], fields: object) -> F:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def is_multipart(request: Request) -> bool:
    return request.headers.get("Content-Type", "").lower().startswith(MULTIPART)


@asynccontextmanager
async def read_form(request: Request, max_bytes: float = math.inf, hint: str = "") -> AsyncIterator[Form]:
    boundary = parse_options_header(request.headers.get("Content-Type"))[1].get(b"boundary")
    if not is_multipart(request) or not boundary:
        raise InvalidInputError(f"Send the files as {MULTIPART}: curl -F file=@photo.jpg")
    with SpooledTemporaryFile(MAX_MEMORY_BYTES) as spool:
        try:
            spooler = _MultipartSpooler(boundary, spool)
            await spool_body(request, spooler.parser.write, max_bytes, hint)
        except FormParserError as error:
            raise InvalidInputError(f"The body is not valid {MULTIPART}: {error}.") from None
        if not spooler.is_complete:
            raise InvalidInputError("The upload is truncated: its last boundary is missing.")
        yield Form(request, spooler.parts)


@asynccontextmanager
async def read_photo_form(
    request: Request, photo_count: int
) -> AsyncIterator[tuple[list[Callable[[], NamedBytes]], Form]]:
    """Yield a function that reads each photo, and the form with its other fields."""
    async with read_form(request, photo_count * MAX_PHOTO_BYTES + MAX_TEXT_BYTES, LIMIT_HINT) as form:
        if len(files := form.pop_files()) != photo_count:
            raise InvalidInputError(f"Expected {photo_count} in the field `file`, got {len(files)} files.")
        yield [file.read_file for file in files], form


async def spool_body(
    request: Request, write: Callable[[bytes], object], max_bytes: float = math.inf, hint: str = ""
) -> None:
    apply_upload_limit(request, max_bytes, hint)
    try:
        async for chunk in request.stream():
            await to_thread.run_sync(write, chunk)
    except OSError as error:
        raise OutageError(f"the server cannot spool the upload: {format_error(error)}") from None


def describe_form(fields: type[RequestModel], required: list[str], **parts: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI description of a form that `read_form` parses."""
    properties = parts | fields.model_json_schema()["properties"]
    schema = {"type": "object", "required": required, "properties": properties}
    return {"requestBody": {"required": True, "content": {MULTIPART: {"schema": schema}}}}


def describe_file(description: str, *, many: bool = False) -> dict[str, Any]:
    schema = {"type": "string", "format": "binary"}
    return {"description": description} | ({"type": "array", "items": schema} if many else schema)


class _MultipartSpooler:
    """Writes each part's content to the spool, and records its offsets."""

    def __init__(self, boundary: bytes, spool: IO[bytes]) -> None:
        self.parts: list[FormPart] = []
        self.is_complete = False
        self._spool, self._headers = spool, io.BytesIO()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_data,
                "on_header_value": self._on_header_data,
                "on_header_end": lambda: self._on_header_data(b"\n", 0, 1),
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_end": self._on_end,
            },
        )

    def _on_header_data(self, data: bytes, start: int, end: int) -> None:
        self._headers.write(data[start:end])
        if self._headers.tell() > MAX_TEXT_BYTES:
            raise InvalidInputError(f"The headers of a part exceed the limit of {MAX_TEXT_BYTES:,} bytes.")

    def _on_headers_finished(self) -> None:
        if len(self.parts) == MAX_PARTS:
            raise InvalidInputError(f"A request has at most {MAX_PARTS:,} parts; send a zip or a tar.")
        lines, self._headers = self._headers.getvalue().split(b"\n"), io.BytesIO()
        disposition = next((line for line in lines if line.lower().startswith(b"content-disposition")), b"")
        options = parse_options_header(disposition)[1]  # Ignores the text before the first semicolon.
        field, start = options.get(b"name", b"").decode(errors="replace"), self._spool.tell()
        self.parts.append(
            FormPart(field, _decode_filename(options.get(b"filename")), self._spool, start, start)
        )

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.parts[-1].end += self._spool.write(data[start:end])

    def _on_end(self) -> None:
        self.is_complete = True


def _decode_filename(raw_name: bytes | None) -> str | None:
    if raw_name is None:
        return None
    name = raw_name.decode(errors="surrogateescape")
    for escape, character in FILENAME_ESCAPES.items():
        name = name.replace(escape, character)
    return name
