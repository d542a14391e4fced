"""`photos` and `search`."""

from __future__ import annotations

import os
import sys
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError
from faceline_workers.cli import options as opt
from faceline_workers.cli.export_options import (
    Embeddings,
    Lightroom,
    Merge,
    print_sidecar_report,
    validate_embeddings_option,
)

if TYPE_CHECKING:
    from faceline.catalog.schemas import CatalogFace, PhotoFilter

MAX_TABLE_ROWS = 200
FULL_ID_DIGITS = 64
People = Annotated[
    list[str] | None,
    typer.Option("--person", metavar="NAME", help="Only photos of this person; repeat for people together."),
]
FromDate = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="DATE", help="Taken in or after this year, month or day: 2019, 2019-07, 2019-07-31."
    ),
]
ToDate = Annotated[
    str | None, typer.Option("--to", metavar="DATE", help="Taken in or before this year, month or day.")
]
Prefix = Annotated[
    str | None, typer.Option("--prefix", metavar="PATH", help="Only sources that start with this path.")
]
Job = Annotated[str | None, typer.Option("--job", metavar="JOB", help="Only photos of this job.")]
Unknown = Annotated[bool, typer.Option("--unknown", help="Only photos with an unknown face.")]
PhotoIds = Annotated[list[str], typer.Argument(metavar="PHOTO_ID...")]
Directory = Annotated[Path, typer.Argument(metavar="DIRECTORY")]


def list_photos(
    person: People = None,
    from_date: FromDate = None,
    to_date: ToDate = None,
    prefix: Prefix = None,
    job: Job = None,
    unknown: Unknown = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .jsonl, .csv or .parquet file.")
    ] = None,
    embeddings: Embeddings = False,
    as_json: opt.Json = False,
) -> None:
    """List the archive's photos, newest first."""
    from faceline.exports.records import write_record_chunks
    from faceline_workers.cli.catalog import open_catalog_client
    from faceline_workers.cli.display import format_count, print_table

    validate_embeddings_option(embeddings, out)
    filters, client = _create_filter(person, from_date, to_date, prefix, job, unknown), open_catalog_client()
    if out:
        count = write_record_chunks(
            client.photos.iterate_chunks(filters), out, client.exports.embeddings if embeddings else None
        )
        print(f"Wrote {format_count(count, 'record')} to {out}.", file=sys.stderr)
    if as_json:
        separator = b"["
        for record in client.photos.list(filters):
            sys.stdout.buffer.write(separator + record.model_dump_json().encode())
            separator = b","
        sys.stdout.buffer.write(b"]\n" if separator == b"," else b"[]\n")
    elif not out:
        from faceline.services.photos import SHORT_ID_DIGITS

        page = client.photos.page(filters, limit=MAX_TABLE_ROWS)
        rows = (
            (
                r.photo_id[:SHORT_ID_DIGITS],
                r.taken_at.date() if r.taken_at else "",
                r.source,
                ", ".join(map(_format_name, r.faces)) or r.status,
            )
            for r in page.items
        )
        print_table(("photo", "taken", "source", "people"), rows, "No photo matches.")
        if page.next:
            count = client.photos.count(filters).count
            print(
                f"The first {MAX_TABLE_ROWS} of {count:,} photos; --json and --out give all.", file=sys.stderr
            )


def show_photos(photo_ids: PhotoIds, as_json: opt.Json = False) -> None:
    """Show photos with their sources, faces and labels."""
    from faceline_workers.cli.display import out, print_json, print_table

    client = opt.create_client()
    records = [*map(client.photos.show, photo_ids)]
    if as_json:
        return print_json(records)
    for record in records:
        out.print(record.photo_id, style="bold")
        out.print("\n".join([*record.sources, *([f"Taken {record.taken_at}"] if record.taken_at else [])]))
        rows = (
            (
                face.id,
                _format_name(face),
                face.label or "",
                ", ".join(person.name for person in face.rejected),
            )
            for face in record.faces
        )
        print_table(("face", "person", "label", "is not"), rows, record.error or "No face was found.")
    return None


def delete_photos(photo_ids: PhotoIds, yes: opt.Yes = False, as_json: opt.Json = False) -> None:
    """Delete photos with their uploads, crops, features and labels. Source files are not touched."""
    from faceline_workers.cli.display import format_count, print_json

    client = opt.create_client()
    photo_ids = [id_ if len(id_) == FULL_ID_DIGITS else client.photos.show(id_).photo_id for id_ in photo_ids]
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete {format_count(len(photo_ids), 'photo')} permanently?", abort=True, err=True)
    report = client.photos.delete(photo_ids)
    if as_json:
        return print_json(report)
    return print(f"Deleted {format_count(report.photo_count, 'photo')}.", file=sys.stderr)


def export_photos(
    directory: Directory,
    person: People = None,
    from_date: FromDate = None,
    to_date: ToDate = None,
    prefix: Prefix = None,
    job: Job = None,
    unknown: Unknown = False,
    as_json: opt.Json = False,
) -> None:
    """Copy the originals into a directory. Exits 1 if any could not be copied."""
    from faceline_workers.cli.catalog import open_catalog_client
    from faceline_workers.cli.display import format_count, print_json

    filters = _create_filter(person, from_date, to_date, prefix, job, unknown)
    report = open_catalog_client().photos.export(directory, filters)
    if as_json:
        print_json(report)
    for issue in report.failed:
        print(f"{issue.source!r}: {issue.reason}", file=sys.stderr)
    print(f"Exported {format_count(report.exported, 'photo')} to {directory}.", file=sys.stderr)
    if report.failed:
        raise typer.Exit(1)


def write_sidecars(
    directory: Directory,
    person: People = None,
    from_date: FromDate = None,
    to_date: ToDate = None,
    prefix: Prefix = None,
    job: Job = None,
    unknown: Unknown = False,
    merge: Merge = False,
    lightroom: Lightroom = False,
) -> None:
    """Write XMP sidecars: beside the photos of a synced directory, or into any other directory."""
    from faceline_workers.cli.catalog import open_catalog_client

    filters = _create_filter(person, from_date, to_date, prefix, job, unknown)
    report = open_catalog_client().photos.xmp(directory, filters, merge=merge, lightroom=lightroom)
    print_sidecar_report(report, directory)
    if report.failed:
        raise typer.Exit(1)


def search_faces(
    photo: Annotated[Path, typer.Argument(metavar="PHOTO")],
    face: Annotated[
        int | None, typer.Option(metavar="N", help="Which face, counted from 1, the largest first.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="The most faces to print.")] = 100,
    as_json: opt.Json = False,
) -> None:
    """Find the other photos in which a face appears. Nobody needs to be enrolled."""
    from faceline_workers.cli.catalog import open_catalog_client
    from faceline_workers.cli.display import print_json, print_table

    result = open_catalog_client().faces.search(photo, face=face, limit=limit)
    if len(result.boxes) > 1:
        x, y, *_ = result.boxes[result.face - 1]
        print(
            f"Face {result.face} of {len(result.boxes)}, at x={x:.0f}, y={y:.0f}; --face selects another.",
            file=sys.stderr,
        )
    if as_json:
        return print_json(result.hits)
    rows = ((f"{hit.score:.3f}", hit.source, hit.face.id, _format_name(hit.face)) for hit in result.hits)
    return print_table(("score", "source", "face", "person"), rows, "The face appears in no other photo.")


def _create_filter(
    person: list[str] | None,
    from_date: str | None,
    to_date: str | None,
    prefix: str | None,
    job: str | None,
    unknown: bool,
) -> PhotoFilter:
    from faceline.catalog.schemas import create_filter

    first, last = from_date and _parse_period(from_date)[0], to_date and _parse_period(to_date)[1]
    fields = {
        "from_date": first or None,
        "to_date": last or None,
        "prefix": prefix and _resolve_prefix(prefix),
        "job": job,
        "unknown": unknown,
    }
    return create_filter(None, fields | {"person": person or []})


def _resolve_prefix(prefix: str) -> str:
    """Return the absolute form of a local path that lies in a synced directory, as its sources have it."""
    if not os.path.exists(prefix):  # noqa: PTH110  # Path.exists raises for an overlong name.
        return prefix
    path = Path(prefix).resolve()
    if not any(path.is_relative_to(source.root) for source in opt.create_client().sources.list()):
        return prefix
    return str(path).removesuffix("/") + "/" if path.is_dir() else str(path)


def _parse_period(text: str) -> tuple[date, date]:
    """Return the first and the last day of a year, a month or a day."""
    try:
        match [*map(int, text.strip().split("-"))]:
            case [year] if year >= 1000:
                return date(year, 1, 1), date(year, 12, 31)
            case [year, month] if year >= 1000:
                return date(year, month, 1), date(year + month // 12, month % 12 + 1, 1) - timedelta(days=1)
            case [year, month, day] if year >= 1000:
                return date(year, month, day), date(year, month, day)
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(f"{text!r} is not a date; write YYYY, YYYY-MM or YYYY-MM-DD.")


def _format_name(face: CatalogFace) -> str:
    return face.person or ("(ignored)" if face.ignored else "(unknown)")


COMMANDS: opt.CommandTable = {
    "list": list_photos,
    "show": show_photos,
    "delete": delete_photos,
    "export": export_photos,
    "xmp": write_sidecars,
}
