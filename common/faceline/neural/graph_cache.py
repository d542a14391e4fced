"""Caches rebuilt and compiled graphs on disk, since making them would slow every one-off run."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from faceline.arrays import Pixels
from faceline.neural import STATISTICS_PATH
from faceline.neural.weights import Weights, get_cache_directory, write_atomically

BUILDER_FILES = ("graph_builder.py", "sface_graph.py", "yunet_graph.py", STATISTICS_PATH.name)


def get_or_build_graph(weights: Weights, build_graph: Callable[[], Pixels]) -> Pixels:
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in BUILDER_FILES)
    return get_or_build_cached(weights.sha256.encode() + sources, build_graph)


def get_or_build_cached(key: bytes, build_graph: Callable[[], Pixels]) -> Pixels:
    """`key` must cover everything that determines the graph. The file's CRC detects damage."""
    path = get_cache_directory("graphs") / f"{hashlib.sha256(key).hexdigest()}.npz"
    with suppress(OSError, BadZipFile, EOFError, KeyError, ValueError), path.open("rb") as file:
        return np.asarray(np.load(file)["graph"])
    graph, buffer = build_graph(), BytesIO()
    np.savez(buffer, graph=graph)
    with suppress(OSError):
        write_atomically(path, buffer.getvalue())
    return graph
