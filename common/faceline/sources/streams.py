"""Stream wrappers for archive traversal."""

import io
from collections.abc import Callable
from typing import Protocol

from faceline.media.file_types import HEAD_BYTES

CHUNK_BYTES = 4 * 2**20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class ForwardReader(io.RawIOBase):
    """Exposes the `head` of a stream without consuming it, and supports forward seeks.

    `on_read` is called with the size of each chunk read from `stream`.
    """

    def __init__(self, stream: Readable, on_read: Callable[[int], None] = lambda size: None) -> None:
        self._stream, self._on_read = stream, on_read
        self._position, self._buffer = 0, b""
        self.head = self._buffer = self._read_fully(HEAD_BYTES)

    def _read_fully(self, size: int) -> bytes:
        chunks = []
        while size > 0 and (chunk := self._stream.read(size)):
            self._on_read(len(chunk))
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def replace_prefix(self, size: int, replacement: bytes) -> None:
        self._buffer = replacement + self._buffer[size:]

    def read(self, size: int = -1, /) -> bytes:
        # Contents are read in chunks, so a larger `size` can come only from a corrupt header.
        if not 0 <= size <= 2 * CHUNK_BYTES:
            raise ValueError(f"a header declares an invalid length of {size} bytes")
        first, self._buffer = self._buffer[:size], self._buffer[size:]
        data = first + self._read_fully(size - len(first))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        if whence != io.SEEK_SET or position < self._position:
            raise ValueError(f"a header points backward, to offset {position}")
        skip_bytes = position - self._position - len(self._buffer)
        if skip_bytes > 0 and isinstance(self._stream, io.BufferedReader) and self._stream.seekable():
            self._stream.seek(skip_bytes, io.SEEK_CUR)
            self._position, self._buffer = position, b""
        while self.read(min(position - self._position, CHUNK_BYTES)):
            pass
        return self._position

    def seekable(self) -> bool:
        return False
