"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from faceline.errors import InvalidInputError
from faceline.sources.input_files import format_error

RECORD_SUFFIXES = (".jsonl", ".csv", ".parquet")


def check_output(path: Path, suffixes: Iterable[str] = RECORD_SUFFIXES) -> None:
    """Raise InvalidInputError if `path` is not writable or its suffix is not in `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise InvalidInputError(f"{path}: the name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise InvalidInputError(f"{path} is a directory; specify a file")
    with _create_temporary_file(path):
        pass


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, keeping its permissions, if the block succeeds."""
    target = path.resolve()
    with _create_temporary_file(target) as temporary_path:
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)


@contextmanager
def _create_temporary_file(path: Path) -> Iterator[Path]:
    temporary_path = path.with_name(f".faceline-{secrets.token_hex(8)}")
    try:
        temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise InvalidInputError(
            f"cannot write in the directory {path.parent}: {format_error(error)}"
        ) from error
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)
