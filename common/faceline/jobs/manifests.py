"""The manifest of a batch: the list of its input files."""

from pydantic import Field

from faceline.schemas import Status
from faceline.storage.documents import Document, StoredModel


class ListingCursor(StoredModel):
    """How far a job's sources have been listed."""

    source_index: int = Field(default=0, alias="source")
    last_key: str = Field(default="", alias="after")
    """The last key that was added completely."""
    member_count: int = Field(default=0, alias="taken")
    """Files added from the archive that follows `last_key`."""


class ManifestEntry(StoredModel):
    """One input file: a `span` of the batch's upload, an object `key`, a `path`, or only a `status`."""

    source: str
    ref: str | None = None
    span: tuple[int, int] | None = None
    upload_key: str | None = None
    """The object that `span` is in, if that is another batch's upload."""
    key: str | None = None
    bucket: str | None = None
    """None for Faceline's own store."""
    path: str | None = None
    """A file on the workers' own disk."""
    etag: str | None = None
    """For an upload, its CRC-32; for a `path`, its stamp."""
    photo_id: str | None = None
    """The hash of the file at `path`, if the client computed it."""
    status: Status | None = None
    error: str | None = None


class Manifest(Document):
    entries: list[ManifestEntry]
    cursor: ListingCursor = Field(default=ListingCursor(), alias="position")
