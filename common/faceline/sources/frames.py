"""The wire format of an uploaded file: a 4-byte big-endian length, that much JSON, and the file's data."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

from pydantic import Field, ValidationError

from faceline.base_model import DeferredModel
from faceline.errors import InvalidInputError
from faceline.media.limits import MAX_FILE_BYTES
from faceline.sources.input_files import InputFile

LENGTH_BYTES = 4
MAX_HEADER_BYTES = 2**20


class FrameHeader(DeferredModel):
    file: InputFile
    """Without its data."""
    size: int | None = Field(ge=0, le=MAX_FILE_BYTES)


def encode_frames(files: Iterable[InputFile]) -> Iterator[bytes]:
    for file in files:
        size = None if file.data is None else len(file.data)
        header = (
            FrameHeader.model_construct(file=replace(file, data=None), size=size).model_dump_json().encode()
        )
        yield len(header).to_bytes(LENGTH_BYTES) + header
        if file.data:
            yield file.data


def decode_frames(stream: IO[bytes]) -> Iterator[InputFile]:
    while prefix := stream.read(LENGTH_BYTES):
        try:
            header = FrameHeader.model_validate_json(
                stream.read(min(int.from_bytes(prefix), MAX_HEADER_BYTES))
            )
        except ValidationError as error:
            raise InvalidInputError(f"A file's frame header is invalid: {error.errors()[0]['msg']}") from None
        data = None if header.size is None else stream.read(header.size)
        if data is not None and len(data) != header.size:
            raise InvalidInputError(f"The upload is truncated inside {header.file.source!r}.")
        yield replace(header.file, data=data)
