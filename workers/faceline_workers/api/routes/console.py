"""Routes that exist for the console. The CLI does the same work on local files."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import Path, Request
from fastapi.responses import StreamingResponse

from faceline.access import Permission
from faceline.client import Client
from faceline.endpoints import NamedBytes
from faceline.evaluation.explanations import Explanation
from faceline.media.decoding import open_pages
from faceline.services.enrollment_preview import EnrollmentPreview, preview_enrollment
from faceline.services.photo_archive import generate_zip
from faceline.services.photos import PhotoIds
from faceline_workers.api.authentication import reauthenticate_request
from faceline_workers.api.endpoint_routes import create_download_headers
from faceline_workers.api.forms import RequestModel
from faceline_workers.api.limits import THREAD_POOLS
from faceline_workers.api.photo_limits import process_photos
from faceline_workers.api.routes.results import PageSize
from faceline_workers.api.routing import CollectionClient, create_router, require

ZIP_MEDIA_TYPE = "application/zip"
CatalogPhotoId = Annotated[str, Path(description="A `photo_id`.")]
router = create_router("photos")


class ArchiveRequest(RequestModel):
    photos: PhotoIds


class EnrollmentPreviewRequest(RequestModel):
    paths: list[str]
    person: str | None = None


@router.post(
    "/photos/archive",
    response_class=StreamingResponse,
    responses={200: {"content": {ZIP_MEDIA_TYPE: {}}}},
    name="download_photos",
)
@require(Permission.READ)
def download_photos(request: Request, client: CollectionClient, body: ArchiveRequest) -> StreamingResponse:
    """The originals of these photos, as one zip."""
    client.photos.record_export(body.photos)
    chunks = generate_zip(client.photos, body.photos)

    async def stream_chunks() -> AsyncIterator[bytes]:
        while chunk := await THREAD_POOLS["exports"].run(lambda: next(chunks, b"")):
            yield chunk
            await reauthenticate_request(request)

    headers = create_download_headers("photos.zip")
    return StreamingResponse(stream_chunks(), headers=headers, media_type=ZIP_MEDIA_TYPE)


@router.get("/photos/{photo}/pages", name="list_photo_pages")
@require(Permission.READ)
async def list_photo_pages(client: CollectionClient, photo: CatalogPhotoId) -> list[PageSize]:
    """The upright size of each page."""
    sizes = await THREAD_POOLS["previews"].run(
        lambda: [page.size for page in open_pages(*_read_original(client, photo))]
    )
    return [PageSize(width=width, height=height) for width, height in sizes]


@router.get("/photos/{photo}/explanation", name="explain_catalog_photo")
@require(Permission.READ)
async def explain_photo(client: CollectionClient, photo: CatalogPhotoId) -> Explanation:
    """The photo analyzed again with the active version: each attempt, and each face's nearest line."""
    return await process_photos(
        [partial(_read_original, client, photo)],
        lambda original: client.explain(original, strangers=client.catalog.settings().strangers),
    )


@router.post("/enrollment-preview", name="preview_enrollment", tags=["people"])
@require(Permission.CURATE)
def get_enrollment_preview(client: CollectionClient, body: EnrollmentPreviewRequest) -> EnrollmentPreview:
    """The people that files with these paths would be enrolled as."""
    return preview_enrollment(body.paths, body.person)


def _read_original(client: Client, photo_id: str) -> NamedBytes:
    return client.photos.original(photo_id), client.photos.show(photo_id).source
