"""The InputFile type, and escaping of file names and error messages."""

import re
from dataclasses import dataclass

_NEEDS_ESCAPE = re.compile(r"[\ud800-\udfff]|\\(?=x[0-9a-f]{2})")
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")


@dataclass(frozen=True)
class InputFile:
    source: str
    """The path relative to what was submitted, with `/` between its parts."""
    data: bytes | None
    """None if the file is skipped or failed at submission; `error` then gives the reason."""
    error: str | None = None
    skipped: bool = False
    """True for a non-image file, False for a failed one."""
    ref: str | None = None
    archive: str | None = None
    """The name of the containing archive, if that archive was the only source."""


@dataclass(frozen=True, kw_only=True)
class SidecarFile(InputFile):
    """A skipped file that may hold names. Only a job with `keep_sidecars` stores its `contents`."""

    contents: bytes


def attach_sidecar_data(file: InputFile) -> InputFile:
    """Return a sidecar as a skipped file that has `data`, and any other file unchanged."""
    if isinstance(file, SidecarFile):
        return InputFile(file.source, file.contents, file.error, skipped=True, ref=file.ref)
    return file


def escape_filename(name: str) -> str:
    r"""Escape non-UTF-8 bytes as `\xe9`. The mapping is injective."""
    return _NEEDS_ESCAPE.sub(lambda matches: f"\\x{ord(matches[0]) & 0xFF:02x}", name)


def unescape_filename(name: str) -> str:
    return _ESCAPE.sub(lambda matches: bytes.fromhex(matches[1]).decode(errors="surrogateescape"), name)


def format_error(error: Exception) -> str:
    """Return the error's message, without the local path that an OSError includes."""
    return escape_filename(getattr(error, "strerror", None) or str(error) or type(error).__name__)
