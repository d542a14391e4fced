"""Which sidecar files belong to which photo, decided from file names alone."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from faceline.media.file_types import IMAGE_SUFFIXES, RAW_SUFFIXES, get_base_name, get_suffix
from faceline.media.metadata.takeout import get_takeout_names

PICASA_NAMES = (".picasa.ini", "picasa.ini")
PICASA_CONTACTS_NAME = "contacts.xml"
_TAKEOUT_SUFFIX = re.compile(r"(?<=\w\.)(.{3,4})\.s[uplemnta\-d]*(?=(\(\d+\))?\.json$)")
"""Any truncation of `.supplemental-metadata`, after the photo's extension."""


def is_sidecar(path: str) -> bool:
    name = get_base_name(path).lower()
    return name.endswith((".xmp", ".json")) or name in (*PICASA_NAMES, PICASA_CONTACTS_NAME)


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class SidecarIndex:
    """Indexes the `/`-separated paths of a directory or a whole tree: photos and sidecars alike."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._sidecars: dict[str, list[str]] = defaultdict(list)
        self._suffixes_by_stem: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            key = _normalize_path(path)
            if is_sidecar(path):
                self._sidecars[key].append(path)
                if (short_key := _TAKEOUT_SUFFIX.sub(r"\1", key)) != key:
                    self._sidecars[short_key].append(path)
            elif (suffix := get_suffix(key)) in IMAGE_SUFFIXES:
                self._suffixes_by_stem[key.removesuffix(suffix)].append(suffix)

    def find_sidecars(self, photo_path: str) -> list[str]:
        """Return the paths of the photo's sidecars, in order of precedence."""
        if not self._sidecars:
            return []
        key = _normalize_path(photo_path)
        stem, suffix = posixpath.splitext(key)
        name = get_base_name(key)
        directory = key.removesuffix(name)
        xmp_keys, json_keys = [f"{key}.xmp"], [directory + json_name for json_name in get_takeout_names(name)]
        if self._owns_stem(stem, suffix):
            xmp_keys.append(f"{stem}.xmp")
            json_keys.append(f"{stem}.json")
        json_keys = [json_key for json_key in json_keys if json_key in self._sidecars][:1]
        picasa_keys = [directory + ini for ini in PICASA_NAMES if directory + ini in self._sidecars]
        if picasa_keys:  # Picasa keeps one contacts file for all directories: use the nearest.
            parents = [
                directory[: index + 1] for index, character in enumerate(directory) if character == "/"
            ]
            contacts_keys = (parent + PICASA_CONTACTS_NAME for parent in [*reversed(parents), ""])
            picasa_keys += [contacts_key for contacts_key in contacts_keys if contacts_key in self._sidecars][
                :1
            ]
        return [
            max(self._sidecars[sidecar_key], key=lambda path: len(posixpath.commonprefix([path, photo_path])))
            for sidecar_key in (*xmp_keys, *picasa_keys, *json_keys)
            if sidecar_key in self._sidecars
        ]

    def _owns_stem(self, stem: str, suffix: str) -> bool:
        """`a.xmp` describes a RAW file and its JPEG, or the only photo called `a`."""
        others = [other for other in self._suffixes_by_stem.get(stem, []) if other != suffix]
        if suffix in RAW_SUFFIXES or not others:
            return True
        return suffix in (".jpg", ".jpeg", ".heic", ".hif") and all(other in RAW_SUFFIXES for other in others)
