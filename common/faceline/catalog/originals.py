"""Reading a photo's original file from any of its sources."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.database import SqlRow
from faceline.catalog.files import CatalogFile, read_files
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.sync_types import DEPENDENCY_SEPARATOR
from faceline.errors import FacelineError, NotFoundError
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.manifests import ManifestEntry
from faceline.jobs.repository import JobRepository
from faceline.media.identity import compute_photo_id


def create_synced_entry(row: SqlRow) -> ManifestEntry | None:
    """Return where to read a row of `synced_files` in place; None if it was uploaded."""
    stamp = row.stamp.partition(DEPENDENCY_SEPARATOR)[0]
    if "/" in row.path[len(row.directory) :]:  # A member of an archive.
        return None
    if row.path.startswith("s3://"):
        bucket, _, key = row.path.removeprefix("s3://").partition("/")
        return ManifestEntry(source=row.path, bucket=bucket, key=key, etag=stamp)
    entry = ManifestEntry(source=row.path, path=row.path, etag=stamp, photo_id=row.photo_id)
    return entry if row.is_local else None


@dataclass
class OriginalReader:
    _catalog: CatalogRepository
    _jobs: JobRepository
    _input_files: InputFileRepository

    def read_original(self, photo_id: str) -> bytes:
        """Return bytes whose hash is `photo_id`, so a replaced file is never shown under the old boxes."""
        for data in self._read_candidates(photo_id):
            if compute_photo_id(data) == photo_id:
                return data
        raise NotFoundError(
            f"The original of photo {photo_id} was replaced or removed, or is not readable now."
        )

    def _read_candidates(self, photo_id: str) -> Iterator[bytes]:
        key = tables.get_photo_key(photo_id)
        with self._catalog.read() as connection:
            files = read_files(connection, tables.files.c.photo_key, [key])
            synced = tables.synced_files
            copies = connection.execute(select(synced).where(synced.c.photo_key == key)).all()
        for copy in copies:
            if entry := create_synced_entry(copy):
                with suppress(FacelineError):
                    yield self._input_files.read_input_file("", 0, entry)
        for file in sorted(files, key=lambda file: file.precedence, reverse=True):
            with suppress(FacelineError):
                yield self._read_input_file(file)

    def _read_input_file(self, file: CatalogFile) -> bytes:
        if not (manifest := self._jobs.find_manifest(file.job_id, file.batch_index)):
            raise NotFoundError(f"Job {file.job_id} was deleted.")
        entry = manifest.entries[file.pages[0].file_index]
        return self._input_files.read_input_file(file.job_id, file.batch_index, entry)
