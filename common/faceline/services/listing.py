"""The handler of photo jobs: listing sources in buckets, whose objects are then read in place."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from faceline.errors import InvalidInputError
from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.manifests import ListingCursor, ManifestEntry
from faceline.jobs.types import PhotoJob, Source
from faceline.media.file_types import ARCHIVE_SUFFIXES, RAW_SUFFIXES, get_base_name, get_suffix
from faceline.services.job_handlers import JobHandler
from faceline.services.submission import S3_SCHEME, split_uri
from faceline.sources.input_files import InputFile
from faceline.sources.raw_pairs import find_paired_raws, format_pair_message
from faceline.sources.system_files import SYSTEM_PATH_MESSAGE, is_system_path
from faceline.sources.traversal import walk_stream
from faceline.storage.object_store import ObjectInfo, ObjectStore
from faceline.storage.s3_errors import UnreadableObjectError

MAX_SIBLING_COUNT = 10
METADATA_READ_BYTES = 512 << 10
"""Cameras write the capture time within this many bytes of the start of a file."""


@dataclass
class PhotoJobHandler(JobHandler[PhotoJob]):
    _input_files: InputFileRepository
    _archive_encoding: str | None

    def add_files(self, job: PhotoJob, writer: BatchWriter) -> Iterator[bool]:
        if job.sample and writer.file_count >= job.sample:
            return
        for can_pause in self._add_source_files(job, writer):
            if writer.file_count == job.sample:
                return
            yield can_pause

    def download_source(self, source: Source) -> Iterator[InputFile]:
        """Yield a source's files with their bytes, named relative to the source."""
        bucket, prefix = split_uri(source.uri)
        store = self._input_files.get_store(bucket)
        for info in _list_source(store, source, ""):
            with store.open_stream(info.key) as body:
                if info.key == prefix:
                    yield from walk_stream(get_base_name(prefix), body, self._archive_encoding)
                else:  # An archive among other files is not the gallery itself.
                    name = info.key.removeprefix(_get_directory_prefix(prefix))
                    yield from (
                        replace(file, archive=None)
                        for file in walk_stream(name, body, self._archive_encoding)
                    )

    def _add_source_files(self, job: PhotoJob, writer: BatchWriter) -> Iterator[bool]:
        start = writer.cursor
        for index, source in enumerate(job.sources[start.source_index :], start.source_index):
            cursor = start if index == start.source_index else ListingCursor(source_index=index)
            bucket, prefix = split_uri(source.uri)
            store = self._input_files.get_store(bucket)
            for info in _list_source(store, source, cursor.last_key):
                uri = f"{S3_SCHEME}{bucket}/{info.key}"
                next_cursor = ListingCursor(source_index=index, last_key=info.key)
                if reason := _find_skip_reason(store, info.key, prefix):
                    writer.add_upload(InputFile(uri, None, reason, skipped=True, ref=source.ref), next_cursor)
                elif get_suffix(info.key) in ARCHIVE_SUFFIXES:
                    members = enumerate(_walk_archive_object(store, info.key, uri, self._archive_encoding), 1)
                    for count, file in islice(members, cursor.member_count, None):
                        member_cursor = cursor.model_copy(update={"member_count": count})
                        writer.add_upload(replace(file, ref=source.ref), member_cursor)
                        yield False  # Resuming inside an archive means streaming it again.
                    writer.cursor = next_cursor
                else:
                    entry = ManifestEntry(source=uri, ref=source.ref, bucket=bucket)
                    writer.add_object(entry, store, info, next_cursor)
                yield True
                cursor = next_cursor


def _find_skip_reason(store: ObjectStore, key: str, prefix: str) -> str | None:
    """Return why the object `key`, found under `prefix`, is not analyzed; None if it is."""
    if is_system_path(key.removeprefix(prefix)):
        return SYSTEM_PATH_MESSAGE
    if key == prefix or get_suffix(key) not in RAW_SUFFIXES:
        return None
    siblings = [
        info.key for info in islice(store.list_objects(key.rpartition(".")[0] + "."), MAX_SIBLING_COUNT)
    ]
    with suppress(UnreadableObjectError):
        pairs = find_paired_raws(
            siblings, lambda other: store.get_object(other, (0, METADATA_READ_BYTES)) or b""
        )
        return format_pair_message(pairs[key]) if key in pairs else None
    return None


def _walk_archive_object(store: ObjectStore, key: str, uri: str, encoding: str | None) -> Iterator[InputFile]:
    try:
        with store.open_stream(key) as body:
            yield from walk_stream(uri, body, encoding)
    except UnreadableObjectError as error:
        yield InputFile(uri, None, error=f"{error}; its files need a new submission")


def _list_source(store: ObjectStore, source: Source, last_key: str) -> Iterator[ObjectInfo]:
    """Yield the one object that `source` names, or those under it: `2019` does not include `2019-old/`."""
    _, prefix = split_uri(source.uri)
    with suppress(UnreadableObjectError):  # A policy for `2019/*` forbids asking for `2019`.
        if prefix and not prefix.endswith("/") and (info := store.stat_object(prefix)):
            yield from [] if last_key else [info]
            return
    is_empty = not last_key
    for info in store.list_objects(_get_directory_prefix(prefix), last_key):
        if not info.key.endswith("/"):
            is_empty = False
            yield info
    if is_empty:
        raise InvalidInputError(f"There is nothing at {source.uri}.")


def _get_directory_prefix(prefix: str) -> str:
    return prefix.removesuffix("/") + "/" if prefix else ""
