"""The command tree. Command names are public, so they are literals and never derive from function names."""

import os
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import Annotated

import typer

from faceline_workers.cli import (
    backup,
    catalog,
    collections,
    faces,
    identification,
    jobs,
    keys,
    models,
    people,
    photos,
    run,
    servers,
    sync,
)
from faceline_workers.cli import options as opt
from faceline_workers.cli.doctor import run_doctor
from faceline_workers.cli.download import download_weights
from faceline_workers.cli.evaluate import evaluate
from faceline_workers.cli.explain import explain
from faceline_workers.cli.fit_background import fit_background
from faceline_workers.cli.fit_selector import fit_selector

COMMANDS_WITHOUT_COLLECTION = {
    "run",
    "demo",
    "up",
    "worker",
    "serve",
    "backup",
    "restore",
    "fit-selector",
    "fit-background",
}


def _select_collection(collection: str | None) -> None:
    if collection == "":  # An unset shell variable must not select the default collection.
        raise typer.BadParameter("the name is empty", param_hint="--collection")
    if collection:
        os.environ["FACELINE_COLLECTION"] = collection


def _add_collection_option(function: Callable[..., None]) -> Callable[..., None]:
    def run_in_collection(*, collection: str | None, **arguments: object) -> None:
        _select_collection(collection)
        function(**arguments)

    option = Parameter("collection", Parameter.KEYWORD_ONLY, default=None, annotation=opt.Collection)
    parameters = [*signature(function, eval_str=True).parameters.values(), option]
    vars(run_in_collection)["__signature__"] = Signature(parameters)
    run_in_collection.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_in_collection.__doc__ = function.__doc__
    return run_in_collection


def _create_group(help_text: str, commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    # Typer's pretty tracebacks print local variables, which include secrets.
    group = typer.Typer(
        help=help_text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name, function in commands.items():
        group.command(name)(
            function if name in COMMANDS_WITHOUT_COLLECTION else _add_collection_option(function)
        )
    return group


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"faceline {version('faceline')}")
        raise typer.Exit


app = _create_group(
    "Name the people in image archives.",
    {
        "run": run.run_job,
        "demo": run.run_demo,
        "up": servers.run_stack,
        "worker": servers.run_workers,
        "serve": servers.run_api,
        "doctor": run_doctor,
        "backup": backup.back_up_store,
        "restore": backup.restore_store,
        "enroll": people.enroll_photos,
        "sync": sync.sync_source,
        "submit": jobs.submit_job,
        "results": jobs.export_results,
        "search": photos.search_faces,
        "identify": identification.identify_faces,
        "verify": identification.verify_faces,
        "explain": explain,
        "evaluate": evaluate,
    },
)
app.add_typer(_create_group("Monitor and control jobs.", jobs.COMMANDS), name="jobs")
app.add_typer(_create_group("Find, export and delete the archive's photos.", photos.COMMANDS), name="photos")
app.add_typer(_create_group("Label faces.", faces.COMMANDS), name="faces")
app.add_typer(_create_group("List and undo changes.", faces.EVENT_COMMANDS), name="events")
app.add_typer(_create_group("Monitor and rebuild the catalog.", catalog.COMMANDS), name="catalog")
app.add_typer(_create_group("Manage the gallery.", people.COMMANDS), name="people")
app.add_typer(
    _create_group(
        "Manage model versions.",
        {
            **models.COMMANDS,
            "download": download_weights,
            "fit-selector": fit_selector,
            "fit-background": fit_background,
        },
    ),
    name="model",
)
app.add_typer(_create_group("Manage collections.", collections.COMMANDS), name="collections")
app.add_typer(_create_group("Manage API keys.", keys.COMMANDS), name="keys")


@app.callback()
def apply_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    collection: opt.Collection = None,
) -> None:
    _select_collection(collection)
