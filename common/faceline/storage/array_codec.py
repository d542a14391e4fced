"""Named arrays and one JSON header in one object, readable without a copy and without pickle.

The layout is a fixed preamble, the header, a JSON table of (name, dtype, shape) and the arrays' raw bytes.
Unlike `.npz`, it costs microseconds per array and can be shared between processes as a memory map.
"""

import json
import math
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from faceline.arrays import Arrays
from faceline.errors import FacelineError
from faceline.storage.documents import Document

MAGIC = b"FACELINE"
FORMAT = 1
PREAMBLE = struct.Struct("<8sIQQ")
ALIGNMENT = 64
Buffer = bytes | mmap.mmap


def serialize_arrays(arrays: Arrays, header: bytes = b"") -> bytes:
    table = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()]).encode()
    chunks: list[bytes | memoryview] = [PREAMBLE.pack(MAGIC, FORMAT, len(header), len(table)), header, table]
    offset = PREAMBLE.size + len(header) + len(table)
    for array in arrays.values():
        padding = -offset % ALIGNMENT
        chunks += [bytes(padding), array.ravel().view(np.uint8).data]
        offset += padding + array.nbytes
    return b"".join(chunks)


def read_header(data: Buffer) -> bytes:
    return data[PREAMBLE.size : get_table_span(data)[0]]


def read_arrays(data: Buffer, last_name: str | None = None) -> Arrays:
    """Return read-only views of `data`, which may end after the array `last_name`."""
    start, offset = get_table_span(data)
    arrays = {}
    with raise_on_corruption():
        for name, dtype, shape in json.loads(data[start:offset]):
            offset += -offset % ALIGNMENT
            arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            if name == last_name:
                break
            offset += arrays[name].nbytes
    return arrays


@contextmanager
def raise_on_corruption() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError) as error:
        raise FacelineError(f"A stored object is damaged: {error!r}") from None


def get_table_span(data: Buffer) -> tuple[int, int]:
    if len(data) < PREAMBLE.size or data[: len(MAGIC)] != MAGIC:
        raise FacelineError(f"A stored object is damaged: it does not start with {MAGIC!r}.")
    _, stored_format, header_size, table_size = PREAMBLE.unpack_from(data)
    Document(format=stored_format)  # Raises for a newer format.
    return PREAMBLE.size + header_size, PREAMBLE.size + header_size + table_size


def flatten_groups(groups: dict[str, Arrays]) -> Arrays:
    return {f"{group}|{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def unflatten_groups(arrays: Arrays) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    for full_name, array in arrays.items():
        group, _, name = full_name.partition("|")
        groups.setdefault(group, {})[name] = array
    return groups
