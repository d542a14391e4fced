"""`enroll` and `people`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.schemas import PersonInfo


def enroll_photos(
    sources: Annotated[
        list[str],
        typer.Argument(help="A gallery with one subdirectory per person, or with --person, photos."),
    ],
    person: Annotated[
        str | None, typer.Option(metavar="NAME", help="Enroll all the photos as this person.")
    ] = None,
    names: opt.Names = None,
    as_json: opt.Json = False,
) -> None:
    """Add photos of people to the gallery. Exits 1 if none could be used."""
    from faceline_workers.cli.display import enroll_with_progress, print_json

    report = enroll_with_progress(opt.create_client(), sources, person=person, names=names)
    if as_json:
        print_json(report)
    if not report.enrolled + report.unchanged:
        raise typer.Exit(1)


def list_people(as_json: opt.Json = False) -> None:
    """List the people in the gallery."""
    from faceline_workers.cli.display import print_json, print_table

    people = opt.create_client().people.list()
    if as_json:
        return print_json(people)
    rows = ((person.id, person.name, len(person.photos), person.external_id or "") for person in people)
    return print_table(
        ("id", "name", "photos", "external id"), rows, "Nobody is enrolled; see `faceline enroll --help`."
    )


def show_person(person: opt.Person, as_json: opt.Json = False) -> None:
    """Show a person's gallery photos."""
    _print_person(opt.create_client().people.show(person), as_json)


def rename_person(person: opt.Person, name: str, as_json: opt.Json = False) -> None:
    """Change a name, in the gallery and in all results."""
    _print_person(opt.create_client().people.rename(person, name), as_json)


def merge_people(
    person: opt.Person,
    into: Annotated[str, typer.Argument(help="The person who remains.")],
    _: opt.IgnoredYes = False,
    as_json: opt.Json = False,
) -> None:
    """Merge two people: PERSON's photos and appearances go to INTO."""
    _print_person(opt.create_client().people.merge(person, into), as_json)


def remove_photo(
    person: opt.Person,
    photo: Annotated[str, typer.Argument(help="Its id or its source.")],
    as_json: opt.Json = False,
) -> None:
    """Remove one photo from the gallery."""
    _print_person(opt.create_client().people.remove_photo(person, photo), as_json)


def erase_person(
    person: opt.Person,
    yes: opt.Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    block_future: Annotated[
        bool,
        typer.Option("--block-future", help="Keep their embeddings, to drop their faces from later photos."),
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Erase a person from the gallery, every model version, all results and the catalog, permanently."""
    from faceline_workers.cli.display import format_count, out, print_json

    client = opt.create_client()
    if not (yes or dry_run):
        typer.confirm(f"Erase {person} permanently?", abort=True, err=True)
    receipt = client.people.erase(person, dry_run=dry_run, block_future=block_future)
    if as_json:
        return print_json(receipt)
    counts = {
        "gallery photo": receipt.gallery_photos,
        "named face": receipt.named_faces,
        "unnamed face": receipt.unnamed_faces,
        "label": receipt.labels,
    }
    listing = ", ".join(format_count(count, noun) for noun, count in counts.items())
    out.print(f"{'Would erase' if dry_run else 'Erased'}: {listing}.")
    return out.print("\n- ".join(["What remains:", *receipt.remaining]))


def discover_people(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="Only this job's faces.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Cluster the unknown faces of the archive or of one job, largest cluster first."""
    from faceline.endpoints import iterate_pages
    from faceline.schemas import FaceGroup
    from faceline_workers.cli.catalog import wait_for_catalog
    from faceline_workers.cli.display import follow_job, print_json, print_table

    client = opt.create_client()
    if job is None:
        wait_for_catalog(client, clusters=True)
        items = iterate_pages(partial(client.review.queue, kind="cluster", limit=500))
        groups = [FaceGroup(faces=item.faces) for item in items]
    else:
        follow_job(client, client.review.discover(job), "Clustering")
        groups = client.review.groups(job)
    if as_json:
        return print_json(groups)
    rows = ((number, len(group.faces), group.faces[0]) for number, group in enumerate(groups, 1))
    return print_table(("group", "faces", "most typical face"), rows, "No two unknown faces look alike.")


def _print_person(person: PersonInfo, as_json: bool) -> None:
    from faceline_workers.cli.display import out, print_json, print_table

    if as_json:
        return print_json(person)
    out.print(f"{person.name} ({person.id})", style="bold")
    rows = (
        (photo.id, photo.source + ("" if photo.usable else "  (no face for this recipe)"))
        for photo in person.photos
    )
    return print_table(("photo", "source"), rows, "No photo in the active version.")


COMMANDS: opt.CommandTable = {
    "list": list_people,
    "show": show_person,
    "rename": rename_person,
    "merge": merge_people,
    "remove-photo": remove_photo,
    "erase": erase_person,
    "discover": discover_people,
}
