"""RAW and JPEG files of one shot that arrive separately: in two parts of an upload, or in the inbox."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from posixpath import splitext

from faceline.errors import InvalidInputError
from faceline.media.file_types import get_suffix
from faceline.media.metadata.dates import read_taken_at
from faceline.sources.input_files import InputFile
from faceline.sources.raw_pairs import (
    JPEG_SUFFIXES,
    are_simultaneous,
    format_pair_message,
    get_stem,
    is_intact_jpeg,
    is_raw_name,
    is_same_shot,
)
from faceline.storage.object_store import ObjectInfo, ObjectStore
from faceline.storage.redis_client import RedisClient
from faceline.storage.s3_errors import UnreadableObjectError

MEMORY_SECONDS = 7 * 86_400
MAX_COMPARED_BYTES = 256 << 20


@dataclass
class PairMemory:
    """Remembers the first file of each stem in Redis. If Redis is wiped, a waiting half is analyzed twice."""

    _redis: RedisClient
    _scope: str
    """Identifies the job."""

    def skip_paired_uploads(self, files: Iterable[InputFile]) -> Iterator[InputFile]:
        """Mark a file as skipped if its partner came earlier. A repeated part gives the same answers."""
        for file in files:
            is_candidate = file.data and not file.skipped and (_is_readable_raw(file) or is_intact_jpeg(file))
            if is_candidate and (taken_at := read_taken_at(file.data or b"")):
                ((partner, time_text),) = self._remember([file.source], taken_at.isoformat())
                if is_raw_name(partner) != is_raw_name(file.source) and are_simultaneous(
                    taken_at, datetime.fromisoformat(time_text)
                ):
                    yield replace(file, data=None, error=format_pair_message(partner), skipped=True)
                    continue
            yield file

    def find_paired_objects(self, store: ObjectStore, objects: Iterable[ObjectInfo]) -> dict[str, str]:
        """Map each key to skip to the reason. Of a pair that arrives together, the RAW file is skipped."""
        small_keys = (info.key for info in objects if info.size <= MAX_COMPARED_BYTES)
        keys = sorted(
            (key for key in small_keys if is_raw_name(key) or get_suffix(key) in JPEG_SUFFIXES),
            key=is_raw_name,
        )
        return {
            key: format_pair_message(partner)
            for key, (partner, _) in zip(keys, self._remember(keys), strict=True)
            if is_raw_name(key) != is_raw_name(partner) and _is_stored_pair(store, key, partner)
        }

    def _remember(self, sources: list[str], note: str = "") -> list[tuple[str, str]]:
        """Return the first source with each one's stem, and its note. Redis gets no file name."""
        with self._redis.translate_errors() as redis, redis.pipeline(transaction=False) as pipeline:
            for source in sources:
                value = f"{note} {splitext(source)[1]}"
                digest = hashlib.sha256(get_stem(source).encode()).hexdigest()[:24]
                pipeline.set(
                    key := self._redis.get_key("pairs", self._scope, digest),
                    value,
                    nx=True,
                    ex=MEMORY_SECONDS,
                )
                pipeline.get(key)
            values = [value.decode().split(" ", 1) for value in pipeline.execute()[1::2]]
        return [(splitext(s)[0] + suffix, text) for s, (text, suffix) in zip(sources, values, strict=True)]


def _is_stored_pair(store: ObjectStore, skipped_key: str, analyzed_key: str) -> bool:
    keys = (skipped_key, analyzed_key)
    try:
        jpeg, raw = (InputFile(key, store.get_object(key)) for key in sorted(keys, key=is_raw_name))
    except UnreadableObjectError:
        return False
    is_usable = is_intact_jpeg(jpeg) and (raw.source == skipped_key or _is_readable_raw(raw))
    return bool(raw.data and jpeg.data and is_usable and is_same_shot(raw.data, jpeg.data))


def _is_readable_raw(file: InputFile) -> bool:
    """A RAW file from an unsupported camera must not hide its JPEG."""
    from faceline.media.decoding import open_pages

    try:
        return bool(file.data and is_raw_name(file.source) and open_pages(file.data, file.source)[0].size)
    except InvalidInputError:
        return False
