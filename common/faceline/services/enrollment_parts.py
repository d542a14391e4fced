"""The parts of a remote enrollment, staged by content so that a repeated call sends only the missing ones."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import Annotated

from pydantic import Field

from faceline.access import Permission
from faceline.endpoints import endpoint
from faceline.errors import ConflictError, InvalidInputError
from faceline.sources.frames import decode_frames
from faceline.sources.input_files import InputFile
from faceline.storage.object_keys import ENROLLMENT_PARTS_PREFIX
from faceline.storage.object_store import ObjectStore

MAX_PART_AGE = timedelta(days=1)
PartDigest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""The SHA-256 of a part, in hexadecimal."""


@dataclass
class EnrollmentPartService:
    _store: ObjectStore

    @endpoint("GET", "/enrollments/parts/{digest}", Permission.CURATE, "has_enrollment_part")
    def has_part(self, digest: PartDigest) -> bool:
        """Whether a part of the Python client's `enroll` is staged."""
        return self._store.stat_object(ENROLLMENT_PARTS_PREFIX + digest) is not None

    @endpoint(
        "PUT", "/enrollments/parts/{digest}", Permission.CURATE, "put_enrollment_part", thread_pool="uploads"
    )
    def put_part(self, digest: PartDigest, frames: bytes) -> None:
        """Stage a part under its SHA-256."""
        if hashlib.sha256(frames).hexdigest() != digest:
            raise InvalidInputError(f"The SHA-256 of the part is not {digest}.")
        self._store.put_object(ENROLLMENT_PARTS_PREFIX + digest, frames)

    @endpoint(
        "POST", "/enrollments/discard", Permission.CURATE, "discard_enrollment_parts", thread_pool="uploads"
    )
    def discard_parts(self, digests: Sequence[PartDigest]) -> None:
        """Remove these staged parts, and any that are over a day old."""
        keys, cutoff = {ENROLLMENT_PARTS_PREFIX + d for d in digests}, datetime.now(UTC) - MAX_PART_AGE
        self._store.delete_objects(
            info.key
            for info in self._store.list_objects(ENROLLMENT_PARTS_PREFIX)
            if info.key in keys or (info.modified and info.modified < cutoff)
        )

    def iterate_files(self, digests: Sequence[str]) -> Iterator[InputFile]:
        for digest in digests:
            if (frames := self._store.get_object(ENROLLMENT_PARTS_PREFIX + digest)) is None:
                raise ConflictError(f"The part {digest} is no longer staged: repeat the enrollment.")
            yield from decode_frames(BytesIO(frames))
