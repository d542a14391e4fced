"""`catalog`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.catalog.schemas import CatalogStatus
    from faceline.client import Client


def show_status(
    wait: Annotated[
        bool, typer.Option("--wait", help="Return when the catalog and all names are current.")
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Show how far indexing and the spreading of names have come."""
    client = opt.create_client()
    _print_status(wait_for_catalog(client) if wait else client.catalog.status(), as_json)


def rebuild_catalog(as_json: opt.Json = False) -> None:
    """Delete the catalog, and build it again from the object store."""
    client = opt.create_client()
    client.catalog.rebuild()
    _print_status(wait_for_catalog(client), as_json)


def reprocess_catalog(
    recipe: Annotated[
        str | None, typer.Option(help="Switch to this recipe first: neural or eigenface.")
    ] = None,
    set_: opt.RecipeOptions = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return when every photo is done.")] = False,
    as_json: opt.Json = False,
) -> None:
    """Analyze the photos of other recipes again, from their originals, in the background."""
    from faceline_workers.cli import display

    client = opt.create_client()
    request = client.catalog.reprocess(recipe=recipe, options=opt.parse_recipe_options(set_))
    if not wait:
        display.err.print("Reprocessing continues in the background; `faceline catalog status` follows it.")
        return display.print_json(request) if as_json else None
    if request.training_job:
        display.follow_job(client, client.jobs.status(request.training_job), "Training")
    status = wait_for_catalog(client)
    if job_id := client.catalog.reprocess_status().job:
        display.print_summary(client, client.jobs.status(job_id), display.err)
    return _print_status(status, as_json)


def open_catalog_client() -> Client:
    """Return a client for a query, after saying on stderr if the answer may be incomplete."""
    client = opt.create_client()
    if not (status := client.catalog.status()).current:
        print(f"The catalog is catching up: {describe_backlog(status)}.", file=sys.stderr)
    return client


def wait_for_catalog(client: Client, *, clusters: bool = False) -> CatalogStatus:
    """Show the backlog on a terminal, and each problem once."""
    from rich.console import Console
    from rich.text import Text

    reported: set[str] = set()
    console = Console(stderr=True, markup=False, highlight=False)
    with console.status("Checking the catalog") as spinner:

        def show_backlog(status: CatalogStatus) -> None:
            spinner.update(Text(f"{status.photos:,} photos; {describe_backlog(status)}"))
            for problem in set(status.problems) - reported:
                console.print(problem)
            reported.update(status.problems)

        return client.catalog.wait(watch=show_backlog, clusters=clusters)


def describe_backlog(status: CatalogStatus) -> str:
    counts = {
        "files to analyze": status.pending_files,
        "batches to index": status.unindexed_batches,
        "batches to compare with the gallery": status.unchecked_batches,
        "batches of job records to update": status.unwritten_batches,
        "faces to cluster": status.unclustered_faces,
    }
    parts = [f"{count:,} {noun}" for noun, count in counts.items() if count] or [
        "the latest changes to apply"
    ]
    if not status.indexer_running:
        parts.append("no indexer is running, but `faceline catalog status --wait` does its work")
    return ", ".join(parts)


def _print_status(status: CatalogStatus, as_json: bool) -> None:
    from faceline_workers.cli.display import format_count, out, print_json

    if as_json:
        return print_json(status)
    state = "All names are current" if status.current else f"Catching up: {describe_backlog(status)}"
    out.print(f"{format_count(status.photos, 'photo')}. {state}.")
    if status.outdated_photos:
        count = format_count(status.outdated_photos, "photo")
        out.print(
            f"Another recipe analyzed {count}; `faceline catalog reprocess` brings their names up to date."
        )
    for problem in status.problems:
        out.print(problem)
    return None


COMMANDS: opt.CommandTable = {
    "status": show_status,
    "rebuild": rebuild_catalog,
    "reprocess": reprocess_catalog,
}
