"""Job submission in one request, and long polling. `JobService` declares the other routes."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import anyio
from fastapi import Header, Query, Request, Response
from pydantic import Field

from faceline.access import Permission
from faceline.client import Client
from faceline.errors import InvalidInputError
from faceline.fpir import DEFAULT_FPIR
from faceline.jobs.types import Source
from faceline.schemas import JobStatus
from faceline.services.jobs import MAX_POLL_INTERVAL_SECONDS
from faceline.services.submission import JobOptions
from faceline.sources.input_files import InputFile, escape_filename
from faceline.sources.raw_pairs import skip_paired_files
from faceline_workers.api.authentication import reauthenticate_request
from faceline_workers.api.forms import (
    Form,
    FormPart,
    RequestModel,
    describe_file,
    describe_form,
    is_multipart,
    read_form,
    validate_fields,
)
from faceline_workers.api.limits import THREAD_POOLS
from faceline_workers.api.parameters import Fpir, JobId
from faceline_workers.api.routing import CollectionClient, create_router, require

MAX_WAIT_SECONDS = 60
router = create_router("jobs", "/v1/jobs")
Text = Annotated[str, Field(max_length=4096)]


class JobRequest(RequestModel):
    strangers: Fpir = DEFAULT_FPIR
    unique_names: bool = True
    """Repeat a name on a page only at a 100 times lower false match rate."""
    sample: int | None = Field(default=None, ge=1, lt=2**63)
    """Process only this many files."""
    webhook: Text | None = None
    """Called when the job ends. The operator must have listed its host."""
    title: Text = ""
    keep_sidecars: bool = False
    """Also store uploaded XMP, Picasa and Takeout sidecars, for `import-names`."""

    def to_options(self, key: str | None) -> JobOptions:
        return JobOptions(
            **self.model_dump(include=set(JobRequest.model_fields)), idempotency_key=key or None
        )


class BucketSource(RequestModel):
    uri: Text
    """s3://bucket/prefix"""
    ref: Text | None = None
    """Echoed in the records."""


class BucketJobRequest(JobRequest):
    sources: list[Text | BucketSource] = Field(min_length=1)


def _describe_submission() -> dict[str, Any]:
    description = describe_form(
        JobRequest,
        ["file"],
        file=describe_file("Photos, and zip or tar archives of them.", many=True),
        ref={"type": "array", "items": {"type": "string"}, "description": "None, or one for each file."},
    )
    remote = BucketJobRequest.model_json_schema()
    remote["properties"]["sources"]["items"]["anyOf"][1] = remote.pop("$defs")["BucketSource"]
    description["requestBody"]["content"]["application/json"] = {"schema": remote}
    return description


@router.post("", status_code=202, openapi_extra=_describe_submission(), name="submit")
@require(Permission.SUBMIT)
async def submit_job(
    client: CollectionClient,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="The same key gives the same job.")] = None,
) -> JobStatus:
    """Start a job on uploaded files or on `s3://` prefixes. Uploads are stored before the response."""
    if is_multipart(request):
        async with read_form(request) as form:
            job = await THREAD_POOLS["uploads"].run(lambda: _submit_uploads(client, form, idempotency_key))
    else:
        try:
            body = validate_fields(
                BucketJobRequest, {**request.query_params, **json.loads(await request.body())}
            )
        except (ValueError, TypeError, RecursionError):
            raise InvalidInputError(
                'Send multipart files, or JSON: {"sources": ["s3://bucket/prefix"]}'
            ) from None
        # A Source is resolved only in a bucket; a plain string could be a path on this machine.
        sources = [Source(uri=s) if isinstance(s, str) else Source(**s.model_dump()) for s in body.sources]
        job = await THREAD_POOLS["uploads"].run(
            lambda: client.submit(sources, body.to_options(idempotency_key))
        )
    response.headers["Location"] = f"{request.scope['raw_path'].decode()}/{job.id}"
    return job


def _submit_uploads(client: Client, form: Form, key: str | None) -> JobStatus:
    files, refs = form.pop_files(), [part.read_text() for part in form.pop_parts("ref")]
    if refs and len(refs) != len(files):
        raise InvalidInputError(
            f"There are {len(files)} files and {len(refs)} refs; send one for each file, empty for none."
        )
    title = escape_filename(files[0].filename or "") + (f" and {len(files) - 1:,} more" if files[1:] else "")
    options = form.parse_fields(JobRequest).to_options(key).with_default_title(title)
    uploads = _iterate_files(files, refs or [""] * len(files), client.settings.archive_encoding)
    return client.submit((), options, uploads=skip_paired_files(uploads))


def _iterate_files(files: list[FormPart], refs: list[str], encoding: str | None) -> Iterator[InputFile]:
    for file, ref in zip(files, refs, strict=True):
        yield from (replace(item, ref=ref or None) for item in file.iterate_files(encoding))


@router.get("/{job}", name="job_status")
@require(Permission.READ_JOB)
async def get_job_status(
    request: Request,
    client: CollectionClient,
    job: JobId,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")
    ] = 0,
) -> JobStatus:
    """Return the job's state, counts, rate and time left."""
    started = anyio.current_time()
    while True:
        status = await anyio.to_thread.run_sync(client.jobs.status, job)
        if status.ended or (waited := anyio.current_time() - started) >= wait:
            return status
        await anyio.sleep(min(waited, MAX_POLL_INTERVAL_SECONDS))
        await reauthenticate_request(request)
