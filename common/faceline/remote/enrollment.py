"""Enrollment over HTTP: all parts but the last are staged, and one request enrolls them together."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from faceline.base_model import DeferredModel
from faceline.endpoints import BINARY, Photo, read_photo
from faceline.errors import FacelineError, InvalidInputError, OutageError
from faceline.jobs.types import Source
from faceline.remote.transport import HttpTransport, create_error
from faceline.remote.uploads import MAX_PART_FILES, split_into_parts
from faceline.retry import retry_on_outage
from faceline.schemas import EnrollmentReport, JobStatus
from faceline.services.enrollment_parts import EnrollmentPartService, PartDigest
from faceline.services.jobs import ProgressCallback
from faceline.services.submission import partition_sources
from faceline.sources.frames import encode_frames
from faceline.sources.input_files import InputFile
from faceline.sources.names_table import NamesTable
from faceline.sources.traversal import walk_sources

ENROLLMENTS_PATH = "/enrollments"


class EnrollmentOptions(DeferredModel):
    """The first frame of an enrollment. The names table, if `has_names`, and the last photos follow."""

    sources: Sequence[Source]
    person: str | None
    has_names: bool
    keep_photos: bool
    parts: Sequence[PartDigest] = ()
    """The staged parts, which precede the photos in this request."""


def send_enrollment(
    transport: HttpTransport,
    staging: EnrollmentPartService,
    sources: Sequence[str | Path | Source],
    uploads: Iterable[InputFile],
    person: str | None,
    names: Photo | NamesTable | None,
    keep_photos: bool,
    watch: ProgressCallback | None,
    archive_encoding: str | None,
) -> EnrollmentReport:
    """After an outage or an interruption the staged parts stay, so that the same call resumes."""
    if isinstance(names, NamesTable):
        raise InvalidInputError("Over HTTP, `names` is the table's path or its bytes.")
    tables = [] if names is None else [read_photo(names)[0]]
    paths, buckets = partition_sources(sources)
    files = chain(*(walk_sources([path], archive_encoding) for path in paths), uploads)
    digests: list[str] = []
    last_part: list[InputFile] = []
    staging.has_part("0" * 64)  # Not retried, so that a wrong URL or role is reported at once.
    try:
        for part in split_into_parts(files, MAX_PART_FILES):
            if last_part:
                digests.append(_stage_part(staging, b"".join(encode_frames(last_part))))
            last_part = part
        options = EnrollmentOptions(
            sources=buckets, person=person, has_names=bool(tables), keep_photos=keep_photos, parts=digests
        )
        leading = [InputFile("", data) for data in (options.model_dump_json().encode(), *tables)]
        frames = b"".join(encode_frames([*leading, *last_part]))
        report = retry_on_outage(partial(_request_enrollment, transport, frames, watch))
    except FacelineError:
        _discard_parts(staging, digests)
        raise
    _discard_parts(staging, digests)
    return report


def _stage_part(staging: EnrollmentPartService, frames: bytes) -> str:
    digest = hashlib.sha256(frames).hexdigest()
    retry_on_outage(lambda: None if staging.has_part(digest) else staging.put_part(digest, frames))
    return digest


def _discard_parts(staging: EnrollmentPartService, digests: list[str]) -> None:
    with suppress(FacelineError, OutageError):  # They expire.
        staging.discard_parts(digests)


def _request_enrollment(
    transport: HttpTransport, frames: bytes, watch: ProgressCallback | None
) -> EnrollmentReport:
    """The server answers in JSON Lines: any number of `progress`, then a `report` or an `error`."""
    for line in transport.stream_lines(
        "POST", ENROLLMENTS_PATH, content=frames, headers={"Content-Type": BINARY}
    ):
        match json.loads(line):
            case {"report": report}:
                return EnrollmentReport.model_validate(report)
            case {"error": error}:
                raise create_error(error)
            case {"progress": status} if watch:
                watch(JobStatus.model_validate(status))
    raise OutageError(f"the server at {transport.url} closed the connection during the enrollment")
