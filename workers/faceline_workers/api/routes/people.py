"""Listing and enrolling people. `PeopleService` declares the other routes."""

import unicodedata
from itertools import chain
from typing import Annotated

from fastapi import Query, Request, Response

from faceline.access import Permission
from faceline.errors import InvalidInputError
from faceline.schemas import EnrollmentReport, PersonInfo
from faceline_workers.api.forms import RequestModel, describe_file, describe_form, read_form
from faceline_workers.api.limits import THREAD_POOLS
from faceline_workers.api.paging import PAGED_RESPONSES, PagingQuery, select_page
from faceline_workers.api.routing import CollectionClient, create_router, require

router = create_router("people")
ENROLLMENT_FILES = {
    "file": describe_file(
        "Photos named `person/photo.jpg`, or archives with a directory for each.", many=True
    ),
    "names": describe_file("A table of file, name and optional id, in place of directories."),
}


class EnrollRequest(RequestModel):
    person: str | None = None
    """Who is in all of the photos, in place of directories."""


class PeopleQuery(PagingQuery, use_attribute_docstrings=True):
    search: str = ""
    """Part of a name, in any case."""


@router.get("/people", responses=PAGED_RESPONSES, name="list_people")
@require(Permission.READ)
def list_people(
    client: CollectionClient, query: Annotated[PeopleQuery, Query()], request: Request, response: Response
) -> list[PersonInfo]:
    """List everyone in the gallery, by name."""
    substring = unicodedata.normalize("NFC", query.search).strip().casefold()
    people = (person for person in client.people.list() if substring in person.name.casefold())
    return select_page(people, lambda person: (person.name.casefold(), person.id), query, request, response)


@router.post(
    "/people", openapi_extra=describe_form(EnrollRequest, ["file"], **ENROLLMENT_FILES), name="enroll"
)
@require(Permission.CURATE)
async def enroll_photos(client: CollectionClient, request: Request) -> EnrollmentReport:
    """Add photos to the gallery. It responds once their people can be recognized."""
    async with read_form(request) as form:
        files, tables = form.pop_files(), form.pop_parts("names")
        person = form.parse_fields(EnrollRequest).person
        if len(tables) > 1:
            raise InvalidInputError(f"Send one table of names, not {len(tables)}.")
        names = tables[0].read_file()[0] if tables else None
        uploads = chain.from_iterable(file.iterate_files(client.settings.archive_encoding) for file in files)
        return await THREAD_POOLS["gallery"].run(
            lambda: client.enroll(person=person, names=names, uploads=uploads)
        )
