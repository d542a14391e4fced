"""Consistent copies of a store that is in use.

S3 has no snapshots. If two successive listings are equal, the store was in that state between them, and
Faceline recovers from any such state as it does from a crash. So objects are copied until a listing shows no
change. Pausing writers only makes that happen soon; consistency does not depend on it.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from minio import Minio
from pydantic import Field, StringConstraints, ValidationError

from faceline.base_model import DeferredModel
from faceline.errors import ConflictError, FacelineError, InvalidInputError
from faceline.storage.object_store import RESTORE_MARKER_KEY, ObjectInfo, ObjectStore
from faceline.storage.s3_connection import map_concurrently
from faceline.storage.s3_errors import UnreadableObjectError

MANIFEST_FILE = "faceline-backup.json"
OBJECTS_DIRECTORY = "objects"
MAX_BUFFERED_BYTES = 4 << 20
"""Larger objects are streamed."""
MAX_PAUSED_PASSES = 20
TRANSIENT_KEY = re.compile(r"(collections/[^/]+/)?(scratch/|probes/|previews/|catalog/id$)")
"""A store without its catalog id makes every catalog rebuild itself."""
NESTED_NAMESPACE_KEY = re.compile(
    r"(?!collections/|inbox(?:es)?/)((?:[\w-]+/)+)(models/active|jobs/inbox)\.json"
)
INBOX_KEY = re.compile(r"inbox(es)?/")
"""Producers cannot be paused, and nothing refers to an inbox object before it exists."""


class BackupEntry(DeferredModel):
    version: str
    """The ETag and modification time with which the object was listed."""
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    size: int


class BackupManifest(DeferredModel):
    format: int = Field(default=1, le=1)
    created: datetime | None = None
    """None until the first backup into the directory is complete."""
    objects: dict[str, BackupEntry] = {}
    unreadable_keys: set[str] = set()
    """Inbox objects that are archived or forbidden."""


class Backup:
    """A directory with a manifest and content-addressed files. An interrupted update leaves it valid."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._objects_directory = directory, directory / OBJECTS_DIRECTORY

    def read_manifest(self) -> BackupManifest:
        try:
            return BackupManifest.model_validate_json((self._directory / MANIFEST_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise InvalidInputError(
                f"{self._directory} is not a backup: it has no {MANIFEST_FILE}."
            ) from None
        except ValidationError:
            raise InvalidInputError(
                f"{self._directory / MANIFEST_FILE} is damaged, or from a newer Faceline."
            ) from None

    def initialize_directory(self) -> None:
        """Make a new or empty directory a backup, and refuse one that holds anything else."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(self._directory.iterdir()):
            self._write_manifest(BackupManifest())
        self.read_manifest()
        self._objects_directory.mkdir(mode=0o700, exist_ok=True)

    def update_from(
        self, store: ObjectStore, pause_writers: Callable[[], AbstractContextManager[object]]
    ) -> BackupManifest:
        """Copy what has changed since the last backup, and drop what the store no longer holds."""
        manifest = BackupManifest(objects=dict(self._list_intact_entries()))
        for _ in range(2):  # The second pass catches up with the first, which keeps the pause short.
            self._copy_changes(store, manifest, _list_durable_objects(store))
        with pause_writers():
            for _ in range(MAX_PAUSED_PASSES):
                listing = _list_durable_objects(store)
                if not self._copy_changes(store, manifest, listing, skip_inbox=True):
                    break
                time.sleep(0.1)
            else:
                raise ConflictError("The store kept changing while its writers were paused; try again.")
        manifest.created = datetime.now(UTC)
        self._copy_changes(store, manifest, listing)
        self._write_manifest(manifest)
        digests = {entry.sha256 for entry in manifest.objects.values()}
        for path in self._objects_directory.iterdir():
            if path.name not in digests:
                path.unlink()
        return manifest

    def restore_to(self, store: ObjectStore, *, replace: bool) -> BackupManifest:
        """Nothing is written or deleted unless every file of the backup matches its digest."""
        manifest = self.read_manifest()
        if manifest.created is None:
            raise InvalidInputError(f"The backup in {self._directory} was never completed.")
        existing_keys = set(_list_own_objects(store))
        if existing_keys and not replace and RESTORE_MARKER_KEY not in existing_keys:
            raise ConflictError("The store is not empty. To discard what it holds, add --replace.")
        for key, entry in manifest.objects.items():
            if not self._is_intact(entry):
                raise InvalidInputError(f"The backup is damaged: the file of {key!r} is missing or altered.")
        store.put_object(RESTORE_MARKER_KEY, b"")
        # A producer's files are never deleted or overwritten.
        inbox_keys = set(filter(INBOX_KEY.match, existing_keys))
        store.delete_objects(existing_keys - inbox_keys - {RESTORE_MARKER_KEY})
        for _ in map_concurrently(
            lambda key: self._upload_object(store, key, manifest.objects[key]),
            manifest.objects.keys() - inbox_keys,
        ):
            pass
        store.delete_objects([RESTORE_MARKER_KEY])
        return manifest

    def _list_intact_entries(self) -> Iterator[tuple[str, BackupEntry]]:
        for key, entry in self.read_manifest().objects.items():
            if self._is_intact(entry):
                yield key, entry

    def _is_intact(self, entry: BackupEntry) -> bool:
        path = self._objects_directory / entry.sha256
        return path.is_file() and _compute_digest(path) == entry.sha256

    def _copy_changes(
        self,
        store: ObjectStore,
        manifest: BackupManifest,
        listing: dict[str, ObjectInfo],
        *,
        skip_inbox: bool = False,
    ) -> bool:
        """Make `manifest` match `listing`, and return whether they differed."""
        versions = {key: _format_version(info) for key, info in listing.items()}
        changed_keys = [
            key
            for key in listing.keys() | manifest.objects.keys()
            if versions.get(key) != (manifest.objects[key].version if key in manifest.objects else None)
            and not (skip_inbox and INBOX_KEY.match(key))
        ]

        def copy_object(key: str) -> None:
            manifest.objects.pop(key, None)
            try:
                if key in listing and (entry := self._download_object(store, listing[key])):
                    manifest.objects[key] = entry
            except UnreadableObjectError:
                if not INBOX_KEY.match(key):
                    raise
                manifest.unreadable_keys.add(key)

        return bool(list(map_concurrently(copy_object, changed_keys)))

    def _download_object(self, store: ObjectStore, info: ObjectInfo) -> BackupEntry | None:
        """Return None if the object was deleted after it was listed."""
        with tempfile.NamedTemporaryFile(dir=self._objects_directory, delete=False) as file:
            if info.size <= MAX_BUFFERED_BYTES:
                if (data := store.get_object(info.key)) is None:
                    return None
                file.write(data)
            else:
                try:
                    with store.open_stream(info.key) as body:
                        shutil.copyfileobj(body, file)
                except FacelineError:
                    if store.stat_object(info.key):
                        raise
                    return None
            size = file.tell()
        digest = _compute_digest(Path(file.name))
        Path(file.name).replace(self._objects_directory / digest)
        return BackupEntry(version=_format_version(info), sha256=digest, size=size)

    def _upload_object(self, store: ObjectStore, key: str, entry: BackupEntry) -> None:
        path = self._objects_directory / entry.sha256
        if entry.size <= MAX_BUFFERED_BYTES:
            store.put_object(key, path.read_bytes())
        else:
            store.call_minio(partial(_upload_file, store, key, path))

    def _write_manifest(self, manifest: BackupManifest) -> None:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self._directory, delete=False) as file:
            file.write(manifest.model_dump_json())
        os.sync()  # The objects reach the disk before the manifest that names them.
        Path(file.name).replace(self._directory / MANIFEST_FILE)
        os.sync()


def _list_durable_objects(store: ObjectStore) -> dict[str, ObjectInfo]:
    return {key: info for key, info in _list_own_objects(store).items() if not TRANSIENT_KEY.match(key)}


def _list_own_objects(store: ObjectStore) -> dict[str, ObjectInfo]:
    """Leave out other deployments, whose namespaces may lie inside this one's."""
    objects = {info.key: info for info in store.list_objects("")}
    other_namespaces = tuple(match[1] for match in map(NESTED_NAMESPACE_KEY.fullmatch, objects) if match)
    return {key: info for key, info in objects.items() if not key.startswith(other_namespaces)}


def _upload_file(store: ObjectStore, key: str, path: Path, s3: Minio) -> None:
    # The parts are those of boto3 and the AWS CLI, so that a large inbox object usually keeps its ETag.
    s3.fput_object(
        bucket_name=store.bucket,
        object_name=store.prefix + key,
        file_path=str(path),
        part_size=8 << 20,
        num_parallel_uploads=1,
    )


def _format_version(info: ObjectInfo) -> str:
    return f"{info.etag} {info.modified}"


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
