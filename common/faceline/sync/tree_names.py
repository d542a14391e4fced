"""Collecting the names in a tree's metadata, reading only the files that changed since the last import."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from importlib.metadata import version

from pydantic import TypeAdapter, ValidationError

from faceline.catalog.sync_types import DEPENDENCY_SEPARATOR, SyncedFile
from faceline.media.file_types import get_base_name
from faceline.media.identity import compute_photo_id
from faceline.sources.input_files import SidecarFile, format_error
from faceline.sources.sidecars import PICASA_CONTACTS_NAME, SidecarIndex
from faceline.sources.traversal import walk_stream
from faceline.storage.s3_connection import map_concurrently
from faceline.sync.photo_names import SIDECAR_CACHE_SIZE, PhotoNames, create_sidecar_reader, read_photo_names
from faceline.sync.reading import read_sidecars
from faceline.sync.trees import READ_ERRORS, FileTree

_CACHE_ADAPTER = TypeAdapter(dict[str, list[PhotoNames]])


class TreeNameReader:
    """Its cache maps a digest of the stamps of a file and its sidecars to what they said."""

    def __init__(self, tree: FileTree, cache: bytes) -> None:
        self._tree, self._entries = tree, dict[str, list[PhotoNames]]()
        self._key_prefix = f"{version('faceline')} {tree.archive_encoding}"
        self._read_sidecar = lru_cache(SIDECAR_CACHE_SIZE)(lambda path: read_sidecars(tree, [path]).get(path))
        try:
            self._old_entries = _CACHE_ADAPTER.validate_json(cache)
        except ValidationError:  # There is none yet.
            self._old_entries = {}

    def iterate_names(self, read_files: Callable[[list[str]], Iterable[SyncedFile]]) -> Iterator[PhotoNames]:
        """Yield the metadata of every synced photo whose file still has its recorded stamp."""
        tree = self._tree
        listings = [listing for listing in tree.scan_directories() if listing.entries]
        contacts = {
            file.path: file.stamp
            for listing in listings
            if any(entry[0].lower() == PICASA_CONTACTS_NAME for entry in listing.entries)
            for file in tree.list_files(listing)
            if get_base_name(file.path).lower() == PICASA_CONTACTS_NAME
        }
        for listing in listings:
            stamps = {file.path: file.stamp for file in tree.list_files(listing)}
            rows_by_container = defaultdict(list)
            for row in read_files([listing.path]):
                stamp = row.stamp.partition(DEPENDENCY_SEPARATOR)[0]
                if row.photo_id and stamps.get(row.container_path) == stamp:
                    rows_by_container[row.container_path].append(row)
            for path, stamp in contacts.items():
                if listing.path.startswith(path.removesuffix(get_base_name(path))):
                    stamps[path] = stamp
            read = partial(self._get_names, SidecarIndex(sorted(stamps)), stamps)
            groups, count = rows_by_container.values(), tree.read_concurrency
            for names in map_concurrently(read, groups, count) if count > 1 else map(read, groups):
                yield from names

    def serialize_cache(self) -> bytes | None:
        """Return the entries that `iterate_names` used, or None if the stored cache has the same."""
        if self._entries.keys() == self._old_entries.keys():
            return None
        return _CACHE_ADAPTER.dump_json(self._entries, exclude_defaults=True)

    def _get_names(
        self, index: SidecarIndex, stamps: dict[str, str], rows: list[SyncedFile]
    ) -> list[PhotoNames]:
        path, photo_id = rows[0].container_path, rows[0].photo_id or ""
        is_archive = rows[-1].path != path
        sidecar_paths = [] if is_archive else index.find_sidecars(path)
        dependencies = (f"{name} {stamps[name]}" for name in (path, *sidecar_paths))
        key = hashlib.sha256("\0".join([self._key_prefix, *dependencies]).encode()).hexdigest()[:24]
        if key in self._old_entries:
            return self._entries.setdefault(key, self._old_entries[key])
        contents = {name: self._read_sidecar(name) for name in sidecar_paths}
        sidecars = {name: data for name, data in contents.items() if data}
        try:
            results = (
                _read_archive(self._tree, path)
                if is_archive
                else [read_photo_names(path, photo_id, self._tree.map_file(path), sidecars)]
            )
        except READ_ERRORS as error:
            warning = f"it cannot be read: {format_error(error)}"
            return [PhotoNames(source=path, photo_id=photo_id, warnings=[warning])]
        names = [result for result in results if result]
        if None not in contents.values():  # An unreadable sidecar is tried again.
            self._entries[key] = names
        return names


def _read_archive(tree: FileTree, path: str) -> list[PhotoNames | None]:
    """Two passes, because a sidecar may follow its photo."""
    with tree.open_file(path) as stream:
        contents = {
            file.source: file.contents if isinstance(file, SidecarFile) else None
            for file in walk_stream(path, stream, tree.archive_encoding)
        }
    sidecars = create_sidecar_reader(contents, contents.get)
    with tree.open_file(path) as stream:
        return [
            read_photo_names(file.source, compute_photo_id(file.data), file.data, sidecars(file.source))
            for file in walk_stream(path, stream, tree.archive_encoding)
            if file.data
        ]
