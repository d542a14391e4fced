"""The SQL schema. Every row is derived from the object store; people appear only as ids."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from faceline.media.identity import get_photo_key as get_photo_key

SCHEMA_VERSION = 4
"""A catalog with another version is dropped and built again."""
INT64 = BigInteger().with_variant(Integer, "sqlite")  # Only an INTEGER primary key is SQLite's row id.
PATH = Text().with_variant(Text(collation="C"), "postgresql")  # Prefix ranges need byte order.
FILE_INDEX_BITS = 16

metadata = MetaData()


def get_file_id(batch_id: int, file_index: int) -> int:
    return batch_id << FILE_INDEX_BITS | file_index


def _create_key(name: str, column_type: Any = INT64) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False)


def _create_partial_index(name: str, condition: Any, *columns: Any) -> Index:
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


state = Table(
    "state",
    metadata,
    Column("generation", Text),  # Random; it changes when the catalog is rebuilt.
    Column("schema_version", Integer),
    Column("last_event", INT64, default=0),
    Column("last_label_event", INT64, default=0),
    Column("gallery_stamp", Text),  # The version and labels for which the gallery was last reconciled.
    Column("next_row", INT64, default=0),  # The next free row of the vector segments.
    Column("next_slot", INT64, default=0),  # The next free slot of the photo index.
    Column("release_count", INT64, default=0),  # How often vector rows were released.
    Column("merged_ids", Text, default="{}"),
    Column("erased_ids", Text, default="[]"),
    Column("purged_epoch", INT64, default=0),  # The last erasure that was removed from the files.
    Column("is_scanned", Boolean, default=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", INT64, primary_key=True),
    Column("id", Text, unique=True),
    Column("etag", Text),
    Column("created", INT64),  # Microseconds since 1970.
    Column("has_photos", Boolean),  # False for enrollment, training and discovery.
    Column("is_source", Boolean),
    Column("is_open", Boolean),
    Column("fpir", Double),
    Column("unique_names", Boolean),
    sqlite_autoincrement=True,
)

pending_batches = Table(
    "pending_batches",
    metadata,
    Column("id", INT64, primary_key=True),
    Column("job_id", Text),
    Column("batch_index", Integer),
    Column("error", Text),  # Why it could not be indexed; the next scan retries it.
    sqlite_autoincrement=True,
)

batches = Table(
    "batches",
    metadata,
    Column("id", INT64, primary_key=True),
    Column("job_number", INT64),
    Column("batch_index", Integer),
    Column("etag", Text),
    Column("revision", Integer),
    Column("space", Text),
    Column("views", Text),
    Column("first_row", INT64),
    Column("row_count", Integer),
    Column("vector_checksum", INT64),
    Column("checked_stamp", Text),  # The gallery that its names agree with, or a random token.
    Column("dirty_count", Integer),  # Changes that the stored result does not show yet.
    Column("needs_conversion", Boolean, default=False),  # To the active feature space.
    Index("batches_by_job", "job_number", "batch_index", unique=True),
    Index("batches_by_row", "first_row"),
    sqlite_autoincrement=True,
)

# For each vector row of a batch, as int32 arrays: see `files.encode_decisions`, and its file's index.
decisions = Table(
    "decisions",
    metadata,
    _create_key("batch_id"),
    Column("decisions", LargeBinary),
    Column("file_indices", LargeBinary),
    Column("person_ids", LargeBinary),  # Everyone whom the stored result mentions.
)

# One analysis of a photo: a file of a batch result.
files = Table(
    "files",
    metadata,
    _create_key("id"),
    Column("batch_id", INT64),
    Column("photo_key", INT64, index=True),
    Column("picture_key", INT64, index=True),
    Column("first_row", INT64),
    Column("is_failed", Boolean),
    Column("model", Text),
    Column("pages", Text),  # The JSON of its PageResults.
)

synced_files = Table(
    "synced_files",
    metadata,
    _create_key("path", PATH),
    Column("directory", PATH),
    Column("photo_key", INT64, index=True),
    Column("photo_id", Text),
    Column("stamp", Text),
    Column("is_local", Boolean),
    Index("synced_files_by_directory", "directory", "path"),
    sqlite_with_rowid=False,
)
synced_directories = Table(
    "synced_directories",
    metadata,
    _create_key("path", PATH),
    Column("digest", Text),
    Column("photo_count", Integer),
    Column("is_mount", Boolean),
    sqlite_with_rowid=False,
)
# Capture times from sidecars, in ISO 8601. They replace the embedded ones.
photo_dates = Table("photo_dates", metadata, _create_key("photo_key"), Column("taken_at", Text))
# Derived: the photos that have a synced file and no analysis.
unanalyzed_photos = Table("unanalyzed_photos", metadata, _create_key("photo_key"))
sync_roots = Table("sync_roots", metadata, _create_key("root", PATH))

events = Table(
    "events",
    metadata,
    _create_key("id"),
    Column("undoes", INT64, index=True),
    Column("is_undone", Boolean),
    Column("document", Text),  # Without its labels and sources.
)

labels = Table(
    "labels",
    metadata,
    _create_key("event_id"),
    _create_key("position"),
    Column("picture_key", INT64, index=True),
    Column("page_number", Integer),
    *(Column(edge, Double) for edge in ("box_left", "box_top", "box_right", "box_bottom")),
    Column("action", Text),
    Column("origin", Text),
    Column("person_id", INT64, index=True),
    Column("gallery_photo", INT64),
    Column("is_undone", Boolean),
)
_create_partial_index("labels_in_gallery", labels.c.gallery_photo.is_not(None), labels.c.gallery_photo)

# Photos whose cached previews must be deleted from the store.
stale_previews = Table("stale_previews", metadata, Column("photo_key", INT64))

# `refresh_photos` derives the remaining tables from those above. They describe listed photos only.
photos = Table(
    "photos",
    metadata,
    _create_key("photo_key"),
    Column("file_id", INT64),  # The analysis that is shown.
    Column("slot", INT64),  # In the photo index.
)

# See `photo_index`.
index_blocks = Table(
    "index_blocks",
    metadata,
    _create_key("id"),
    Column("version", INT64),  # Random; it changes with every write.
    Column("photo_count", Integer),
    Column("positions", LargeBinary),
    Column("postings", LargeBinary),
)
index_paths = Table(
    "index_paths",
    metadata,
    _create_key("id"),
    *(Column(name, LargeBinary) for name in ("first_path", "last_path", "paths", "entries")),
)
directories = Table(
    "directories", metadata, _create_key("path", PATH), Column("path_count", INT64), sqlite_with_rowid=False
)

faces = Table(
    "faces",
    metadata,
    _create_key("row"),  # Its vector row; negative for a drawn face.
    Column("file_id", INT64, index=True),
    Column("face_index", Integer),
    Column("page_number", Integer),
    Column("person_id", INT64),
    Column("suggested_id", INT64),
    Column("certainty", Double),  # The best match's score, plus 1 if a user set the name.
    Column("cluster_id", INT64),  # NULL unless the face is unknown; UNCLUSTERED until it has a cluster.
)
UNCLUSTERED = -1
for _column in (faces.c.person_id, faces.c.suggested_id):
    _create_partial_index(f"faces_by_{_column.name}", _column.is_not(None), _column, faces.c.certainty)
_create_partial_index("faces_by_cluster", faces.c.cluster_id.is_not(None), faces.c.cluster_id)

# Clusters of at least two faces.
clusters = Table("clusters", metadata, _create_key("id"), Column("face_count", INT64, index=True))
