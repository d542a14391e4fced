"""The options and the report that the commands which export files share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError

if TYPE_CHECKING:
    from faceline.exports.xmp import SidecarReport

Merge = Annotated[
    bool, typer.Option("--merge", help="Add the names to other programs' sidecars, keeping a backup.")
]
Lightroom = Annotated[bool, typer.Option("--lightroom", help="Name sidecars photo.xmp, not photo.jpg.xmp.")]
Embeddings = Annotated[
    bool, typer.Option("--embeddings", help="Add each face's embedding to a .parquet file.")
]


def validate_embeddings_option(embeddings: bool, out: Path | None) -> None:
    if embeddings and not (out and out.suffix.lower() == ".parquet"):
        raise InvalidInputError("--embeddings needs --out with a .parquet file.")


def print_sidecar_report(report: SidecarReport, directory: Path) -> None:
    from faceline_workers.cli.display import err, format_count

    for path in report.kept:
        err.print(
            f"  kept  {path}: another program wrote or edited it; --merge adds the names", style="yellow"
        )
    for path, name in report.conflicts:
        err.print(
            f"  conflict  {path}: {name} is left out, as the face has another name there", style="yellow"
        )
    for path in report.orphans:
        err.print(f"  orphan  {path}: its photo is gone", style="yellow")
    for source, cause in report.failed:
        err.print(f"  failed  {source}: {cause}", style="red")
    merged = f", {report.merged:,} of them merged" if report.merged else ""
    removed = (
        f" Removed {format_count(report.removed, 'sidecar')} with no face left." if report.removed else ""
    )
    err.print(f"Wrote {format_count(report.written, 'sidecar')} under {directory}{merged}.{removed}")
    if report.refreshed:
        err.print(f"Updated the names in {format_count(report.refreshed, 'earlier sidecar')}.")
