"""A job's records, and the photos behind them."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

import anyio
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from faceline.access import Permission
from faceline.evaluation.explanations import Explanation
from faceline.exports.records import RecordEncoder, create_encoder
from faceline.exports.rows import AnyRecord
from faceline.media.decoding import open_pages, render_preview
from faceline.retry import retry_on_outage
from faceline.schemas import ResultsPage, Status
from faceline.services.results import FOLLOW_INTERVAL_SECONDS, MAX_PAGE_SIZE
from faceline_workers.api.authentication import reauthenticate_request
from faceline_workers.api.endpoint_routes import create_download_headers
from faceline_workers.api.limits import THREAD_POOLS
from faceline_workers.api.parameters import JobId, JpegResponse, PhotoId
from faceline_workers.api.photo_limits import process_photos
from faceline_workers.api.routing import CollectionClient, create_router, require

MAX_PREVIEW_SIZE = 4096
MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
router = create_router("results", "/v1/jobs/{job}")


class PageSize(BaseModel):
    width: int
    height: int


@router.get(
    "/results",
    response_model=ResultsPage,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
    name="results",
)
@require(Permission.READ_JOB)
def get_results(
    request: Request,
    client: CollectionClient,
    job: JobId,
    after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="Records in a page.")] = MAX_PAGE_SIZE,
    person: Annotated[str | None, Query(description="Only photos of this name or id.")] = None,
    status: Status | None = None,
    unknown: Annotated[bool, Query(description="Only photos with a face that has no name.")] = False,
    format: Annotated[
        Literal["page", "jsonl", "csv", "parquet"], Query(description="One page, or all records as a stream.")
    ] = "page",
    follow: Annotated[bool, Query(description="Keep a stream open until the job ends.")] = False,
    current: Annotated[
        bool, Query(description="Stop before records that a rematch or retry will replace.")
    ] = False,
) -> ResultsPage | Response:
    """Records in the order of submission. Following `next` misses and repeats none while the job runs."""
    read = partial(
        client.results.page, job, limit=limit, person=person, status=status, unknown=unknown, current=current
    )
    page = read(after=after)  # Also for a stream: a wrong job or name must be an error, not an empty file.
    if format == "page":
        return page
    client.jobs.record_export(job)
    is_filtered = after or person is not None or status or unknown
    chunks = None if is_filtered else client.exports.iterate_finished_job(job, is_table=format != "jsonl")
    chunks = chunks or _iterate_pages(page, lambda cursor: read(after=cursor), follow)
    lines = _stream_records(request, chunks, create_encoder(format))
    return StreamingResponse(
        lines, headers=create_download_headers(f"{job}.{format}"), media_type=MEDIA_TYPES[format]
    )


def _iterate_pages(
    page: ResultsPage, read: Callable[[str], ResultsPage], follow: bool
) -> Iterator[Sequence[AnyRecord]]:
    yield page.records
    while not page.complete and (page.records or follow):
        page = retry_on_outage(partial(read, page.next))
        yield page.records


async def _stream_records(
    request: Request, chunks: Iterator[Sequence[AnyRecord]], encoder: RecordEncoder
) -> AsyncIterator[bytes]:
    """A chunk at a time, so that a slow reader holds no thread."""
    pool = THREAD_POOLS["exports"]
    while (records := await pool.run(lambda: next(chunks, None))) is not None:
        yield await pool.run(partial(encoder.encode_records, records))
        if not records:
            await anyio.sleep(FOLLOW_INTERVAL_SECONDS)
        await reauthenticate_request(request)
    yield await pool.run(encoder.finish)


@router.get("/photos/{photo}/preview", response_class=JpegResponse, name="photo_preview")
@require(Permission.READ_JOB)
async def get_preview(
    client: CollectionClient,
    job: JobId,
    photo: PhotoId,
    page: Annotated[int, Query(ge=1)] = 1,
    size: Annotated[int, Query(ge=16, le=MAX_PREVIEW_SIZE, description="The longer side, at most.")] = 1024,
) -> JpegResponse:
    """The photo upright, as a JPEG without metadata."""
    return JpegResponse(
        await THREAD_POOLS["previews"].run(
            lambda: render_preview(*client.results.original(job, photo), page, size)
        )
    )


@router.get("/photos/{photo}/pages", name="page_sizes")
@require(Permission.READ_JOB)
async def list_page_sizes(client: CollectionClient, job: JobId, photo: PhotoId) -> list[PageSize]:
    """The upright size of each page. A record gives only the first."""
    sizes = await THREAD_POOLS["previews"].run(
        lambda: [page.size for page in open_pages(*client.results.original(job, photo))]
    )
    return [PageSize(width=width, height=height) for width, height in sizes]


@router.get("/photos/{photo}/explanation", name="explanation")
@require(Permission.READ)
async def get_explanation(client: CollectionClient, job: JobId, photo: PhotoId) -> Explanation:
    """The photo run again with the active version: what each attempt saw, and each face's nearest line."""
    read_original = partial(client.results.original, job, photo)
    return await process_photos(
        [read_original],
        lambda original: client.explain(original, strangers=client.jobs.status(job).strangers),
    )
