"""Recognizing one person outside the gallery: for erasure, and for `people erase --block-future`."""

import secrets
from dataclasses import dataclass, field

import numpy as np

from faceline.arrays import Array, Arrays, Floats
from faceline.errors import FacelineError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.recognition.match_state import create_match_state, decide_matches
from faceline.recognition.matcher import Matcher
from faceline.storage import array_codec
from faceline.storage.object_store import ObjectStore

BLOCKLIST_PREFIX = "gallery/blocked/"
BLOCK_FPIR = 1e-4


class PersonMatcher:
    """A gallery of one person."""

    def __init__(self, matcher: Matcher, features: Floats) -> None:
        self._matcher = matcher
        self._shards = [
            matcher.build_shard(np.ones(len(features), np.int64), np.arange(len(features)), features)
        ]
        self._calibration = matcher.fit_calibration(self._shards)

    def match_faces(self, features: Floats, fpir: float) -> Array:
        """Return a mask of the (n, d) `features` that show the person. Zeros are an erased face."""
        state = create_match_state(self._matcher, self._shards, features)
        return decide_matches(self._calibration, state, fpir).is_accepted & features.any(axis=1)


def find_matcher(gallery: GalleryRepository, space: str) -> Matcher | None:
    """Return None if every version of this feature space has been pruned."""
    try:
        return gallery.models.get_recipe(space).matcher
    except FacelineError:
        return None


@dataclass
class Blocklist:
    """Each entry holds one person's embeddings by feature space, with no name, id or photo."""

    _store: ObjectStore
    _gallery: GalleryRepository
    _people: PeopleRepository
    _cached: tuple[int, list[Arrays], dict[str, list[PersonMatcher]]] | None = field(default=None, init=False)

    def add_entry(self, features_by_space: Arrays) -> None:
        """The caller must then increment the erasure epoch."""
        self._store.put_object(
            BLOCKLIST_PREFIX + secrets.token_hex(8), array_codec.serialize_arrays(features_by_space)
        )

    def get_entries(self) -> list[Arrays]:
        epoch = self._people.get_tombstones().epoch
        if not self._cached or self._cached[0] != epoch:
            objects = self._store.read_prefix(BLOCKLIST_PREFIX) if epoch else ()
            self._cached = (epoch, [*map(array_codec.read_arrays, objects)], {})
        return self._cached[1]

    def find_blocked_faces(self, space: str, features: Floats) -> Array:
        """Return a mask of `features`, by the entries as of the last `get_entries`."""
        is_blocked = np.zeros(len(features), bool)
        if self._cached and self._cached[1] and len(features):
            _, entries, matchers = self._cached
            if space not in matchers:
                matcher = find_matcher(self._gallery, space)
                matchers[space] = [
                    PersonMatcher(matcher, entry[space]) for entry in entries if matcher and space in entry
                ]
            for person in matchers[space]:
                is_blocked |= person.match_faces(features, BLOCK_FPIR)
        return is_blocked
