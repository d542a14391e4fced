"""The `faceline explain` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError
from faceline.fpir import DEFAULT_FPIR
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.evaluation.explanations import Explanation

MAX_LISTED_CANDIDATES = 8


def explain(
    photo: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    gallery: opt.Gallery = None,
    recipe: opt.Recipe = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="The plot to write.",
            show_default="NAME-explained.png, or none with --json",
        ),
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Show how a photo's faces were detected and identified: regions, candidates and feature lines."""
    from faceline.evaluation.canvas import validate_plot_path
    from faceline.evaluation.explanation_plot import draw_explanation
    from faceline_workers.cli.display import err, print_json

    if out is None and not as_json:
        out = Path(f"{photo.stem}-explained.png")
    if out:
        validate_plot_path(out)
        if out.exists() and out.samefile(photo):
            raise InvalidInputError(f"{out} is the photo itself; pass a different --out.")
    with opt.open_client(gallery, recipe, needs_gallery=False, keep_photos=True) as client:
        explanation = client.explain(photo, strangers=strangers)
    if not explanation.pages:
        raise InvalidInputError(f"{explanation.record.source}: {explanation.record.error}.")
    if as_json:
        print_json(explanation)
    else:
        _print_attempts(explanation)
        _print_faces(explanation)
    if out:
        draw_explanation(explanation, photo.read_bytes(), out)
        err.print(f"Wrote {out}.")


def _print_attempts(explanation: Explanation) -> None:
    from faceline.evaluation.explanations import format_metric
    from faceline_workers.cli.display import out, print_table

    for page in explanation.pages:
        prefix = f"Page {page.page}, attempt" if len(explanation.pages) > 1 else "Attempt"
        for attempt_number, attempt in enumerate(page.attempts, 1):
            regions = f"{len(attempt.eye_regions)} eye and {len(attempt.mouth_regions)} mouth regions"
            out.print(
                f"{prefix} {attempt_number} ({attempt.rung}): {regions}; {attempt.outcome}", style="bold"
            )
            rows = [
                (rank, *map(format_metric, candidate.measures), "accepted" * candidate.accepted)
                for rank, candidate in attempt.get_top_candidates(MAX_LISTED_CANDIDATES)
            ]
            if rows:
                print_table(("", *attempt.columns, ""), rows, "")
                out.print()


def _print_faces(explanation: Explanation) -> None:
    from faceline_workers.cli.display import out, print_table

    record = explanation.record
    for face_number, (face, explained_face) in enumerate(
        zip(record.faces, explanation.faces, strict=True), 1
    ):
        decision = explanation.describe_decision(face, explained_face)
        out.print(f"Face {face_number}: {face.person or 'unknown'} ({decision})", style="bold")
        rows = [
            (match.person, f"{match.score:.4f}", f"{match.distance:.3f}", f"{match.mu:.2f}", *match.between)
            for match in face.matches
        ]
        if rows:
            print_table(("Person", "Score", "Distance", "mu", "From", "To"), rows, "")
            out.print()
    if record.error or not record.faces:
        out.print(record.error or "No face was found.")
