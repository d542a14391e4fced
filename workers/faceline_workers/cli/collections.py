"""`collections`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.collection_names import DEFAULT_COLLECTION
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.services.collections import CollectionInfo, CollectionService

Name = Annotated[str, typer.Argument(metavar="NAME")]
SourceBuckets = Annotated[
    list[str] | None,
    typer.Option(
        "--source-bucket", metavar="BUCKET", help="A bucket that its s3:// sources may name; repeatable."
    ),
]
IngestInbox = Annotated[
    bool, typer.Option("--ingest-inbox", help="Take in the objects that its inbox prefix already holds.")
]
DeleteInbox = Annotated[
    bool | None,
    typer.Option(
        "--delete-inbox/--keep-inbox",
        help="Whether the objects in its inbox prefix go too. By default it asks; --yes keeps them.",
        show_default=False,
    ),
]


def list_collections(as_json: opt.Json = False) -> None:
    """List the collections."""
    from faceline_workers.cli.display import print_json

    collections = _get_service().list()
    return print_json(collections) if as_json else _print_table(collections)


def create_collection(
    name: Name,
    recipe: opt.Recipe = None,
    buckets: SourceBuckets = None,
    ingest_inbox: IngestInbox = False,
    as_json: opt.Json = False,
) -> None:
    """Create a collection, with its own gallery, model versions, catalog, inbox and jobs."""
    from faceline_workers.cli.display import print_json

    collection = _get_service().create(
        name, recipe=recipe, source_buckets=buckets or [], ingest_inbox=ingest_inbox
    )
    return print_json(collection) if as_json else _print_table([collection])


def update_collection(name: Name, buckets: SourceBuckets = None, as_json: opt.Json = False) -> None:
    """Replace the list of buckets that a collection may read."""
    from faceline_workers.cli.display import print_json

    collection = _get_service().update(name, source_buckets=buckets or [])
    return print_json(collection) if as_json else _print_table([collection])


def delete_collection(name: Name, delete_inbox: DeleteInbox = None, yes: opt.Yes = False) -> None:
    """Delete a collection with its photos, people, labels, jobs and keys. It cannot be undone."""
    from faceline.errors import NotFoundError
    from faceline_workers.cli.display import err

    service = _get_service()
    try:
        info = service.show(name)
        inbox_prefix = info.inbox_prefix if info.has_inbox_objects else None
    except NotFoundError:  # An interrupted deletion can be repeated. `delete` reports an unknown name.
        inbox_prefix = None
    inbox_objects = f"the objects that producers put under {inbox_prefix}"
    if not yes and name != DEFAULT_COLLECTION:
        if inbox_prefix and delete_inbox is None:
            delete_inbox = typer.confirm(
                f"Also delete {inbox_objects}? They may be the only copies.", err=True
            )
        deleted = "its people, gallery photos, models, labels, catalog, uploads, results, event log and keys"
        kept = "your files in synced directories and source buckets, and exports"
        if inbox_prefix and delete_inbox:
            deleted += f"; {inbox_objects}"
        elif inbox_prefix:
            kept += f"; {inbox_objects}"
        question = f"Deleted: {deleted}.\nKept: {kept}.\nDelete the collection {name} permanently?"
        typer.confirm(question, abort=True, err=True)
    service.delete(name, delete_inbox=bool(delete_inbox))
    err.print(f"Deleted collection {name}.")
    if inbox_prefix and not delete_inbox:
        err.print(f"Kept {inbox_objects}; remove them with an S3 client if they are not needed.")


def _get_service() -> CollectionService:
    """FACELINE_COLLECTION may name a collection that does not exist yet, so it is ignored here."""
    from faceline import Client, Settings

    return Client(Settings.load().model_copy(update={"collection": None})).collections


def _print_table(collections: Sequence[CollectionInfo]) -> None:
    from faceline_workers.cli.display import print_table

    rows = ((info.name, info.inbox_prefix, ", ".join(info.source_buckets)) for info in collections)
    print_table(("name", "inbox prefix", "source buckets"), rows, "")


COMMANDS: opt.CommandTable = {
    "list": list_collections,
    "create": create_collection,
    "update": update_collection,
    "delete": delete_collection,
}
