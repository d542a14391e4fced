"""The public data types of `sync` and of the name import."""

from faceline.base_model import DeferredModel
from faceline.schemas import FileIssue

MAX_LISTED_ISSUES = 1000


class NameImportReport(DeferredModel):
    event_id: int | None = None
    """Undoing this event removes the whole import. None if it changed nothing."""
    new_labels: int = 0
    """Of the faces counted below, those that had neither this label nor a user's."""
    regions: int = 0
    """Faces named by a region."""
    inferred: int = 0
    """Faces named by inference from names without regions."""
    doubtful: int = 0
    """Faces whose inferred name is offered for review."""
    stale: int = 0
    """Regions that are malformed, were drawn on another version of the image, or overlap no detected face."""
    unassigned: int = 0
    """Names without a region that were given to no face."""
    warnings: list[FileIssue] = []
    """The first 1,000 stale regions and unreadable metadata blocks."""


class SyncReport(DeferredModel):
    """The first five counts are of photo files, including the members of archives."""

    root: str
    added: int = 0
    changed: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    skipped: int = 0
    """New or changed files that are not images, or are the RAW file of a pair."""
    failed: int = 0
    failures: list[FileIssue] = []
    """The first 1,000 files that are unreadable or in an unsupported format."""
    submitted: int = 0
    """Files whose bytes had no analysis."""
    job: str | None = None
    """The job that analyzes them."""
    names: NameImportReport | None = None


class SourceInfo(DeferredModel):
    root: str
    file_count: int
    """Photo files."""
    can_resync: bool
    """The server can sync it again: it is in a bucket, or was last synced in place with direct access."""
