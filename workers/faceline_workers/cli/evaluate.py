"""The `faceline evaluate` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError
from faceline.fpir import DEFAULT_FPIR, validate_fpir
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.evaluation.report import Evaluation
    from faceline.evaluation.sets import LabeledSet

DEFAULT_OUTPUT_DIRECTORY = Path("faceline-evaluation")
REPORT_FILE, RESULTS_FILE, PLOTS_FILE = "report.json", "results.jsonl", "plots.png"
MAX_LISTED_MISTAKES = 10


def evaluate(
    directory: Annotated[
        Path,
        typer.Argument(metavar="SET", help="One subdirectory for each person, or photos/ and truth.csv."),
    ],
    gallery: opt.Gallery = None,
    recipe: opt.Recipe = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    split: Annotated[
        bool, typer.Option("--split", help="Enroll a part of the set, even if there is a gallery.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The random seed of the split.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY",
            help="Where to write the report and the plots.",
            show_default=f"{DEFAULT_OUTPUT_DIRECTORY}, or none with --json",
        ),
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Measure accuracy on labeled photos, at several thresholds."""
    from faceline.evaluation.sets import LabeledSet
    from faceline_workers.cli.display import err, print_json

    validate_fpir(strangers)
    if split and gallery:
        raise InvalidInputError("Pass either --gallery or --split, not both.")
    labeled_set = LabeledSet.read(directory, excluded_directory=out or DEFAULT_OUTPUT_DIRECTORY)
    if out := out or (None if as_json else DEFAULT_OUTPUT_DIRECTORY):
        _create_output_directory(out, labeled_set)
    if labeled_set.gallery and not (gallery or split):
        gallery = str(labeled_set.gallery)
    if gallery or recipe or split or not _stack_has_people():
        evaluation = _evaluate_on_ephemeral_stack(labeled_set, gallery, recipe, strangers, seed)
    else:
        evaluation = _evaluate_on_running_stack(labeled_set, strangers)
    _print_warnings(evaluation)
    if as_json:
        print_json(evaluation)
    else:
        _print_tables(evaluation)
    if out:
        _write_outputs(evaluation, directory, out)
        err.print(f"Wrote {PLOTS_FILE}, {REPORT_FILE} and {RESULTS_FILE} in {out}.")


def _stack_has_people() -> bool:
    from faceline.settings import Settings
    from faceline_workers.local.home import stack_is_running

    return bool(stack_is_running(Settings.load(files=())) and opt.create_client().models.show().people)


def _evaluate_on_running_stack(labeled_set: LabeledSet, strangers: float) -> Evaluation:
    from faceline_workers.cli.display import err, progress_bar

    err.print("Using the gallery of the running stack.")
    with progress_bar("Naming", len(labeled_set.sources)) as watch:
        return opt.create_client().evaluate(labeled_set, strangers=strangers, watch=watch)


def _evaluate_on_ephemeral_stack(
    labeled_set: LabeledSet, gallery: str | None, recipe: str | None, strangers: float, seed: int
) -> Evaluation:
    from faceline.settings import Settings
    from faceline_workers.cli.display import enroll_with_progress, err, progress_bar
    from faceline_workers.local.stack import count_cores, start_ephemeral_stack

    gallery_split = None
    if not gallery and any(face.person for face in labeled_set.faces):
        gallery_split, labeled_set = labeled_set.split(seed)
        err.print(f"Enrolling a part of the set (seed {seed}), and identifying the rest.")
    with start_ephemeral_stack(Settings.load(files=()), workers=count_cores()) as stack:
        client, check = stack.client, stack.check
        client.models.ensure(recipe)
        if gallery:
            enroll_with_progress(client, [gallery], check=check, require=True)
        elif gallery_split:
            enroll_with_progress(
                client,
                [],
                check=check,
                require=True,
                uploads=gallery_split.iter_files(),
                names=gallery_split.to_names_table(),
            )
        with progress_bar("Naming", len(labeled_set.sources), check) as watch:
            return client.evaluate(labeled_set, strangers=strangers, watch=watch)


def _print_warnings(evaluation: Evaluation) -> None:
    from faceline_workers.cli.display import MAX_LISTED_FAILURES, err, format_count

    warnings = [
        f"  not read  {photo.source}: {photo.reason}" for photo in evaluation.unread[:MAX_LISTED_FAILURES]
    ]
    if evaluation.unread:
        warnings.append(
            f"{format_count(len(evaluation.unread), 'photo')} not read; their faces count as not found."
        )
    if evaluation.left_out:
        warnings.append(
            f"Left out {format_count(len(evaluation.left_out), 'photo')} that the gallery holds too."
        )
    if evaluation.people and "named" not in evaluation.figures:
        warnings.append("No label is the name of an enrolled person, so everyone counts as a stranger.")
    for warning in warnings:
        err.print(warning, style="yellow")


def _print_tables(evaluation: Evaluation) -> None:
    from faceline.evaluation.report import PER_PHOTO_METRICS, compute_wilson_interval
    from faceline_workers.cli.display import format_count, out, print_table

    def format_percentage(value: float | None) -> str:
        return "-" if value is None else f"{value:.2%}"

    def format_metric_row(name: str, description: str) -> tuple[str, ...]:
        count, total = evaluation.counts[name]
        if name in PER_PHOTO_METRICS:
            return name, f"{count / total:.3f}", "", f"{count:,}/{total:,}", description
        low, high = compute_wilson_interval(count, total)
        return (
            name,
            format_percentage(count / total),
            f"{100 * low:.1f}-{high:.1%}",
            f"{count:,}/{total:,}",
            description,
        )

    people = format_count(evaluation.people, "person", "people")
    out.print(
        f"{format_count(evaluation.photos, 'photo')}, {people} enrolled, {evaluation.recipe} recipe\n",
        style="bold",
    )
    rows = [format_metric_row(*entry) for entry in evaluation.iter_metric_descriptions()]
    print_table(("Metric", "Value", "95% interval", "Count", ""), rows, "")
    if evaluation.trade_off:
        out.print()
        rows = [
            (
                f"{s.strangers:g}",
                f"{s.threshold:.4f}",
                *map(format_percentage, (s.named, s.misnamed, s.strangers_named)),
            )
            for s in evaluation.trade_off
        ]
        print_table(("--strangers", "Threshold", "named", "misnamed", "strangers_named"), rows, "")
    if false_matches := [m for m in evaluation.mistakes if m.kind in ("misnamed", "stranger named")]:
        out.print(f"\n{format_count(len(false_matches), 'wrong name')}, by descending score:", style="bold")
        mistake_rows = [
            (m.source, m.person or "-", m.best_match, f"{m.score:.4f}")
            for m in false_matches[:MAX_LISTED_MISTAKES]
        ]
        print_table(("Photo", "Label", "Named as", "Score"), mistake_rows, "")


def _create_output_directory(out: Path, labeled_set: LabeledSet) -> None:
    from faceline.evaluation.canvas import validate_plot_path

    if out.resolve() == labeled_set.directory.resolve():
        raise InvalidInputError(f"--out {out} is the set's photo directory; pass another directory.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"Cannot create the directory {out}: {error.strerror}.") from None
    validate_plot_path(out / PLOTS_FILE)


def _write_outputs(evaluation: Evaluation, directory: Path, out: Path) -> None:
    from faceline.evaluation.plots import draw_evaluation
    from faceline.exports.records import open_atomically, write_records
    from faceline.sources.input_files import escape_filename

    write_records(evaluation.records, out / RESULTS_FILE)
    with open_atomically(out / REPORT_FILE) as file:
        file.write(evaluation.model_dump_json(indent=1).encode())
    draw_evaluation(evaluation, escape_filename(directory.resolve().name), out / PLOTS_FILE)
