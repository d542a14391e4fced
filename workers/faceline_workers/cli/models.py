"""`model`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.schemas import ModelInfo

COLUMNS = (
    "version",
    "recipe",
    "people",
    "photos",
    "shards",
    "held-out accuracy",
    "threshold",
    "created",
    "change",
)


def train_model(
    recipe: opt.Recipe = None,
    set_: opt.RecipeOptions = None,
    shards: Annotated[int | None, typer.Option(help="The number of gallery shards.")] = None,
    fit: Annotated[bool | None, typer.Option(help="Fit the eigenfaces on the gallery's own photos.")] = None,
    wait: opt.Wait = True,
    as_json: opt.Json = False,
) -> None:
    """Rebuild the model from the stored gallery photos, and activate it.

    Omitted options keep their values, but --recipe and --set start from the recipe's defaults.
    """
    from faceline_workers.cli.display import err, follow_job, format_count
    from faceline_workers.cli.jobs import print_job

    client = opt.create_client()
    status = client.models.train(
        recipe=recipe, options=opt.parse_recipe_options(set_), shards=shards, fit=fit
    )
    if not wait:
        return print_job(client, status, as_json=as_json)
    status = follow_job(client, status, "Training")
    if unusable_count := sum(not photo.usable for person in client.people.list() for photo in person.photos):
        photos = format_count(unusable_count, "gallery photo")
        err.print(f"This recipe finds no face in {photos}; see `faceline people show`.")
    return _print_model(client.models.show(status.model), as_json)


def list_models(as_json: opt.Json = False) -> None:
    """List the model versions, newest first."""
    from faceline_workers.cli.display import print_json, print_table

    versions = opt.create_client().models.list()
    return print_json(versions) if as_json else print_table(COLUMNS, map(_format_row, versions), "")


def show_model(
    version: Annotated[str | None, typer.Argument(show_default="the active one")] = None,
    as_json: opt.Json = False,
) -> None:
    """Show a version's held-out accuracy and threshold."""
    _print_model(opt.create_client().models.show(version), as_json)


def activate_model(version: str, yes: opt.Yes = False, as_json: opt.Json = False) -> None:
    """Make a version the active one, with its gallery. Says what that drops, and on a terminal asks."""
    from faceline_workers.cli.display import format_count

    client = opt.create_client()
    if (preview := client.catalog.preview_rollback(version)).people:
        print(
            f"Activating {version} drops {format_count(preview.photo_count, 'gallery photo')}:",
            file=sys.stderr,
        )
        for person in preview.people:
            photos = ", ".join(map(repr, person.photos))
            print(f"  {person.name}{', who leaves the gallery' * person.removed}: {photos}", file=sys.stderr)
        if not yes and sys.stdin.isatty():
            typer.confirm("Continue?", abort=True, err=True)
    _print_model(client.models.activate(version), as_json)


def prune_models(
    keep: Annotated[int, typer.Option(help="The number of newest versions to keep.")] = 3,
    _: opt.IgnoredYes = False,
    as_json: opt.Json = False,
) -> None:
    """Remove old versions, never the active one or one in use."""
    from faceline_workers.cli.display import out, print_json

    removed = opt.create_client().models.prune(keep)
    return print_json(removed) if as_json else out.print(f"Removed {', '.join(removed) or 'nothing'}.")


def _format_row(model: ModelInfo) -> tuple[object, ...]:
    accuracy = "unmeasured" if model.held_out_accuracy is None else f"{model.held_out_accuracy:.1%}"
    return (
        model.name + " (active)" * model.active,
        model.recipe + " (fitted)" * model.fitted,
        *(model.people, model.photos, model.shards, accuracy, f"{model.threshold:.4f}"),
        f"{model.created.astimezone():%Y-%m-%d %H:%M}",
        model.note,
    )


def _print_model(model: ModelInfo, as_json: bool) -> None:
    from faceline_workers.cli.display import out, print_json

    if as_json:
        return print_json(model)
    for column, cell in zip(COLUMNS, _format_row(model), strict=True):
        out.print(f"{column:<19}{cell}")
    return out.print(
        f"The data supports a false positive identification rate down to {model.lowest_supported_rate:.2g}."
    )


COMMANDS: opt.CommandTable = {
    "train": train_model,
    "list": list_models,
    "show": show_model,
    "activate": activate_model,
    "prune": prune_models,
}
