"""`faces` and `events`."""

from __future__ import annotations

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.catalog.schemas import LabelResult

FaceIds = Annotated[
    list[str], typer.Argument(metavar="FACE_ID...", help="From `photos show`, `search` or any record.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A name, or an id such as id:12.")]


def name_faces(name: Name, face_ids: FaceIds, as_json: opt.Json = False) -> None:
    """Say who these faces are. A new name adds a person."""
    _print_result(opt.create_client().faces.name(name, face_ids), as_json)


def reject_faces(name: Name, face_ids: FaceIds, as_json: opt.Json = False) -> None:
    """Say who these faces are not."""
    _print_result(opt.create_client().faces.reject(name, face_ids), as_json)


def ignore_faces(face_ids: FaceIds, as_json: opt.Json = False) -> None:
    """Keep these faces unnamed, and out of review and clustering."""
    _print_result(opt.create_client().faces.ignore(face_ids), as_json)


def clear_labels(face_ids: FaceIds, as_json: opt.Json = False) -> None:
    """Remove the labels of these faces, so that recognition names them again."""
    _print_result(opt.create_client().faces.clear(face_ids), as_json)


def list_events(
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most events to print.", show_default="50; all with --json")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """List the changes, searches and exports, newest first."""
    from faceline_workers.cli.display import print_json, print_table

    events = list(islice(opt.create_client().events.list(), limit or (None if as_json else 50)))
    if as_json:
        return print_json(events)
    rows = (
        (
            event.id,
            f"{event.time.astimezone():%Y-%m-%d %H:%M}",
            event.key,
            event.summary + " (undone)" * event.undone,
        )
        for event in events
    )
    return print_table(("event", "time", "key", "action"), rows, "There are no events.")


def undo_event(
    event_id: Annotated[int, typer.Argument(metavar="EVENT_ID")], as_json: opt.Json = False
) -> None:
    """Revert a label, import, enrollment, rename, merge or gallery removal."""
    from faceline_workers.cli.display import print_json

    event = opt.create_client().events.undo(event_id)
    if as_json:
        return print_json(event)
    return print(f"{event.summary}.", file=sys.stderr)


def _print_result(result: LabelResult, as_json: bool) -> None:
    from faceline_workers.cli.display import format_count, print_json

    if as_json:
        return print_json(result)
    count = format_count(result.face_count, "face")
    return print(f"Labeled {count}; `faceline events undo {result.event_id}` reverts it.", file=sys.stderr)


COMMANDS: opt.CommandTable = {
    "name": name_faces,
    "reject": reject_faces,
    "ignore": ignore_faces,
    "clear": clear_labels,
}
EVENT_COMMANDS: opt.CommandTable = {"list": list_events, "undo": undo_event}
