"""`run` and `demo`: a whole job on an ephemeral stack."""

from pathlib import Path
from typing import Annotated

import typer

from faceline.fpir import DEFAULT_FPIR
from faceline_workers.cli import options as opt
from faceline_workers.cli.export_options import Embeddings, validate_embeddings_option
from faceline_workers.cli.sync import ImportNames

DEMO_PERSON_COUNT = 8
DEMO_IMPOSTOR_COUNT = 4


def run_job(
    photos: Annotated[
        list[str], typer.Argument(help="Files, directories, zip or tar archives, or s3://bucket/prefix.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The results: .jsonl, .csv or .parquet.")],
    gallery: opt.Gallery = None,
    names: opt.Names = None,
    recipe: opt.Recipe = None,
    set_: opt.RecipeOptions = None,
    workers: opt.Workers = None,
    shards: opt.Shards = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    unique_names: opt.UniqueNames = True,
    sample: opt.Sample = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a contact sheet of the faces.")
    ] = None,
    embeddings: Embeddings = False,
    import_names: ImportNames = False,
) -> None:
    """Name the people in some photos, start to finish. If interrupted, the same command resumes."""
    from faceline.services.submission import JobOptions
    from faceline_workers.cli.batch_run import BatchRun

    validate_embeddings_option(embeddings, out)
    job = JobOptions(
        strangers=strangers,
        unique_names=unique_names,
        sample=sample,
        keep_uploads=import_names,
        keep_sidecars=import_names,
        idempotency_key="run",
    )
    BatchRun(
        photos, out, job, gallery, names, recipe, opt.parse_recipe_options(set_), shards, sheet, embeddings
    ).execute(workers)


def run_demo(
    output_directory: Annotated[Path, typer.Option("--out", help="The output directory.")] = Path(
        "faceline-demo"
    ),
    recipe: opt.Recipe = None,
) -> None:
    """Run the whole pipeline on synthetic people, including impostors."""
    import csv
    from collections import Counter

    from faceline.schemas import Record
    from faceline.synthetic import write_set
    from faceline_workers.cli.display import out

    out.print(f"Generating {DEMO_PERSON_COUNT} people and {DEMO_IMPOSTOR_COUNT} impostors, all synthetic.")
    write_set(
        output_directory,
        people=DEMO_PERSON_COUNT,
        strangers=DEMO_IMPOSTOR_COUNT,
        gallery_shots=4,
        photo_shots=4,
    )
    results, sheet = output_directory / "results.jsonl", output_directory / "contact-sheet.png"
    run_job(
        [str(output_directory / "photos")],
        results,
        gallery=str(output_directory / "gallery"),
        recipe=recipe or "eigenface",
        sheet=sheet,
    )

    truth = {
        row["source"]: row["person"]
        for row in csv.DictReader((output_directory / "truth.csv").read_text().splitlines())
    }
    counts: Counter[tuple[bool, bool | None]] = Counter()
    for record in map(Record.model_validate_json, results.read_bytes().splitlines()):
        if (expected := truth.get(record.source)) is not None:
            predicted = {face.person for face in record.faces} - {None}
            counts[bool(expected), predicted == {expected} if predicted else None] += 1
    out.print(
        f"Enrolled people: {counts[True, True]} named correctly, {counts[True, False]} incorrectly, "
        f"{counts[True, None]} unknown.\nImpostors: {counts[False, None]} unknown, "
        f"{counts[False, False]} named."
    )
