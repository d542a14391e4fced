"""The parts of resumable uploads that need their own parsing. `UploadService` declares the others."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Annotated

from fastapi import Query, Request
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from pydantic_core import to_json

from faceline.access import Permission
from faceline.client import Client
from faceline.errors import FacelineError, InvalidInputError, OutageError
from faceline.remote.enrollment import ENROLLMENTS_PATH, EnrollmentOptions
from faceline.schemas import EnrollmentReport
from faceline.services.jobs import ProgressCallback
from faceline.services.uploads import Index, Upload
from faceline.sources.frames import decode_frames
from faceline.sources.raw_pairs import skip_paired_files
from faceline_workers.api.errors import describe_error
from faceline_workers.api.forms import RequestModel, describe_file, describe_form, read_form, spool_body
from faceline_workers.api.limits import THREAD_POOLS
from faceline_workers.api.parameters import JobId
from faceline_workers.api.routing import CollectionClient, create_router, require

PROGRESS_INTERVAL_SECONDS = 0.2
router = create_router("uploads")
PART_FILES = describe_file("Photos, and zip or tar archives of them.", many=True)
Offset = Annotated[Index, Query(description="The `offset` that the previous part returned; 0 at first.")]


class PartRequest(RequestModel):
    offset: Index
    """The `offset` that the previous part returned; 0 at first."""


@router.post(
    "/uploads/{job}/files",
    openapi_extra=describe_form(PartRequest, ["file"], file=PART_FILES),
    name="upload_files",
)
@require(Permission.SUBMIT)
async def upload_files(client: CollectionClient, request: Request, job: JobId) -> Upload:
    """Add a part. Sending it again with the same `offset` adds nothing."""
    async with read_form(request) as form:
        files = (
            file for part in form.pop_files() for file in part.iterate_files(client.settings.archive_encoding)
        )
        append = partial(
            client.uploads.append_unpacked_files,
            job,
            skip_paired_files(files),
            form.parse_fields(PartRequest).offset,
        )
        return await THREAD_POOLS["uploads"].run(append)


@router.post("/uploads/{job}/assemble", name="assemble_chunks")
@require(Permission.SUBMIT)
async def assemble_chunks(client: CollectionClient, job: JobId, offset: Offset, name: str) -> Upload:
    """Add the staged chunks as one file called `name`, unpacking it if it is an archive."""
    return await THREAD_POOLS["uploads"].run(partial(client.uploads.assemble_chunks, job, name, offset))


@router.post(ENROLLMENTS_PATH, include_in_schema=False, name="stream_enrollment")
@require(Permission.CURATE)
async def stream_enrollment(client: CollectionClient, request: Request) -> StreamingResponse:
    """The Python client's `enroll`, with progress reports. See `faceline.remote.enrollment`."""
    with ExitStack() as stack:
        spool = stack.enter_context(TemporaryFile())
        await spool_body(request, spool.write)
        stack.pop_all()  # `_enroll_frames` closes it, even if the caller disconnects.
    latest: dict[str, object] = {}
    enroll = partial(_enroll_frames, client, spool, lambda status: latest.update(progress=status))
    task = asyncio.ensure_future(THREAD_POOLS["gallery"].run(enroll))

    async def stream_lines() -> AsyncIterator[bytes]:
        while not (await asyncio.wait([task], timeout=PROGRESS_INTERVAL_SECONDS))[0]:
            yield to_json(latest) + b"\n"
        try:
            yield to_json(latest) + b"\n" + to_json({"report": task.result()}) + b"\n"
        except (FacelineError, OutageError) as error:
            yield to_json({"error": describe_error(error)}) + b"\n"

    return StreamingResponse(stream_lines(), media_type="application/x-ndjson")


def _enroll_frames(client: Client, spool: IO[bytes], watch: ProgressCallback) -> EnrollmentReport:
    with spool:
        spool.seek(0)
        files = decode_frames(spool)
        try:
            options = EnrollmentOptions.model_validate_json(next(files).data or b"")
            names = next(files).data if options.has_names else None
        except (StopIteration, ValidationError):
            raise InvalidInputError("An enrollment starts with a frame of options.") from None
        return client.enroll(
            options.sources,
            person=options.person,
            names=names,
            uploads=chain(client.get_service("enrollment_parts").iterate_files(options.parts), files),
            keep_photos=options.keep_photos,
            watch=watch,
        )
