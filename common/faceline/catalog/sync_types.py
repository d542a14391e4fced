"""What a sync records in the event log. HTTP callers send these too, so every field is validated."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, NaiveDatetime, model_validator

from faceline.storage.documents import StoredModel

MAX_CHANGES_PER_EVENT = 10_000
DEPENDENCY_SEPARATOR = "|"
"""In a stamp, it precedes the digest of the file's sidecars."""
MAX_PATH_BYTES = 1300
"""A PostgreSQL index entry holds 2,700 bytes; an S3 key has at most 1,024."""


def is_valid_path(path: str) -> bool:
    return path.startswith(("/", "s3://")) and "\0" not in path and len(path.encode()) <= MAX_PATH_BYTES


def _validate_path(path: str) -> str:
    if not is_valid_path(path):
        raise ValueError(f"a path starts with / or s3://, has at most {MAX_PATH_BYTES:,} bytes and no NUL")
    return path


SourcePath = Annotated[str, AfterValidator(_validate_path)]
PhotoId = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Stamp = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class SyncedFile(StoredModel):
    path: SourcePath
    directory: SourcePath
    """Ends with a slash. For a member of an archive, it is the archive's directory."""
    photo_id: PhotoId | None = None
    """None for a file that is not a photo, or whose photo was deleted."""
    stamp: Stamp
    """Any text that changes when the file does."""
    needs_analysis: bool | None = None
    """Only in responses: True if its job was cancelled or deleted, or could not read it."""

    @property
    def container_path(self) -> str:
        """The path of the file on disk: its own, or its archive's."""
        return self.directory + self.path[len(self.directory) :].partition("/")[0]


class SyncedDirectory(StoredModel):
    path: SourcePath
    digest: Stamp
    """Of its files' names and stamps. Empty if the next sync must compare the files."""
    photo_count: int = Field(ge=0, lt=1 << 31)
    is_mount: bool = False


class SourceChanges(StoredModel):
    root: SourcePath
    is_local: bool = False
    """The servers may read these paths from their own disk. It is ignored over HTTP."""
    updated: list[SyncedFile] = Field(default=[], max_length=MAX_CHANGES_PER_EVENT)
    removed: list[SourcePath] = Field(default=[], max_length=MAX_CHANGES_PER_EVENT)
    directories: list[SyncedDirectory] = Field(default=[], max_length=MAX_CHANGES_PER_EVENT)
    removed_directories: list[SourcePath] = Field(default=[], max_length=MAX_CHANGES_PER_EVENT)
    dates: dict[PhotoId, NaiveDatetime | None] = Field(default={}, max_length=MAX_CHANGES_PER_EVENT)
    """Capture times that take sidecars into account. None restores the embedded one."""

    @model_validator(mode="after")
    def _validate_directories(self) -> Self:
        prefix = self.root.removesuffix("/") + "/"
        for file in self.updated:
            if not (file.path.startswith(file.directory) and file.directory.startswith(prefix)):
                raise ValueError(f"{file.path!r} must be in its directory, and that in the root {prefix!r}")
        return self
