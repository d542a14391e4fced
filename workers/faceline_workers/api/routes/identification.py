"""Synchronous identification, with the caller's `ref`. The services declare `verify` and `explain`."""

from functools import partial

from fastapi import Request

from faceline.access import Permission
from faceline.fpir import DEFAULT_FPIR
from faceline.schemas import Fpir, Record
from faceline_workers.api.forms import RequestModel, describe_file, describe_form, read_photo_form
from faceline_workers.api.photo_limits import process_photos
from faceline_workers.api.routing import CollectionClient, create_router, require

router = create_router("instant")


class IdentifyRequest(RequestModel):
    strangers: Fpir = DEFAULT_FPIR
    unique_names: bool = True
    """Repeat a name on a page only at a 100 times lower false match rate."""
    ref: str | None = None
    """Echoed in the record."""


@router.post(
    "/identify",
    openapi_extra=describe_form(IdentifyRequest, ["file"], file=describe_file("One photo.")),
    name="identify",
)
@require(Permission.ANY)
async def identify_faces(client: CollectionClient, request: Request) -> Record:
    """Name the people in one photo now, storing nothing."""
    async with read_photo_form(request, 1) as (readers, form):
        fields = form.parse_fields(IdentifyRequest)
        identify = partial(client.identify, strangers=fields.strangers, unique_names=fields.unique_names)
        record = await process_photos(readers, identify)
    return record.model_copy(update={"ref": fields.ref})
