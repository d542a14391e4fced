"""Options that several commands share, and client construction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError

if TYPE_CHECKING:
    from faceline.client import Client

CommandTable = dict[str, Callable[..., None]]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation.")]
IgnoredYes = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
"""For a command that does not ask, so that scripts can pass --yes to every destructive command."""
Collection = Annotated[
    str | None, typer.Option(metavar="NAME", help="The collection; also FACELINE_COLLECTION.")
]
Wait = Annotated[bool, typer.Option(help="Follow the job until it ends.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or `inbox`.")]
Person = Annotated[str, typer.Argument(metavar="PERSON", help="A name, or an id such as id:12.")]
Gallery = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="The people to name: one subdirectory each.")
]
Names = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="A table of file, name and optional id.")
]
Recipe = Annotated[
    str | None, typer.Option(metavar="NAME", help="neural for any photo, eigenface for portraits, or auto.")
]
RecipeOptions = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An option of the recipe.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Worker processes.", show_default="one per core")
]
Shards = Annotated[int | None, typer.Option(help="The number of gallery shards.", show_default="8")]
Strangers = Annotated[
    float,
    typer.Option(metavar="RATE", help="The false positive identification rate: impostors that may be named."),
]
UniqueNames = Annotated[
    bool, typer.Option(help="Repeat a name on a page only at a 100 times lower false match rate.")
]
Sample = Annotated[int | None, typer.Option(metavar="N", help="Process only the first N files.")]


def create_client() -> Client:
    from faceline.client import Client

    return Client()


def parse_recipe_options(pairs: list[str] | None) -> dict[str, str]:
    if malformed := [pair for pair in pairs or [] if "=" not in pair]:
        raise InvalidInputError(f"--set takes KEY=VALUE, not {malformed[0]!r}.")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs or [])}


@contextmanager
def open_client(
    gallery: str | None, recipe: str | None, *, needs_gallery: bool = True, keep_photos: bool = False
) -> Iterator[Client]:
    """Yield the running stack's client. With `gallery`, `recipe` or no stack, start an ephemeral one."""
    from faceline.settings import Settings
    from faceline_workers.cli.display import enroll_with_progress
    from faceline_workers.local.home import stack_is_running
    from faceline_workers.local.stack import count_cores, start_ephemeral_stack

    if gallery is None and recipe is None and stack_is_running(Settings.load(files=())):
        yield create_client()
        return
    if gallery is None and needs_gallery:
        raise InvalidInputError("Give --gallery, or start a stack that has one with `faceline up`.")
    with start_ephemeral_stack(Settings.load(files=()), workers=count_cores() if gallery else 0) as stack:
        stack.client.models.ensure(recipe)
        if gallery:
            enroll_with_progress(
                stack.client, [gallery], check=stack.check, require=True, keep_photos=keep_photos
            )
        yield stack.client
