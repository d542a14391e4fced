"""`submit`, `results` and `jobs`."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from faceline.errors import InvalidInputError, OutageError
from faceline.fpir import DEFAULT_FPIR
from faceline_workers.cli import options as opt
from faceline_workers.cli.catalog import wait_for_catalog
from faceline_workers.cli.export_options import (
    Embeddings,
    Lightroom,
    Merge,
    print_sidecar_report,
    validate_embeddings_option,
)
from faceline_workers.cli.sync import ImportNames, print_import_report

DEFAULT_LIST_SIZE = 50

if TYPE_CHECKING:
    from faceline.client import Client
    from faceline.schemas import JobStatus


def submit_job(
    sources: Annotated[
        list[str], typer.Argument(help="Files, directories, zip or tar archives, or s3://bucket/prefix.")
    ],
    wait: opt.Wait = False,
    sample: opt.Sample = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    unique_names: opt.UniqueNames = True,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The same key gives the same job.")
    ] = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Called when the job ends.")] = None,
    import_names: ImportNames = False,
    as_json: opt.Json = False,
) -> None:
    """Start a job, and print its id."""
    from faceline.services.submission import JobOptions
    from faceline_workers.cli import display

    client = opt.create_client()
    job = JobOptions(
        strangers=strangers,
        unique_names=unique_names,
        sample=sample,
        idempotency_key=idempotency_key,
        webhook=webhook,
        keep_sidecars=import_names,
    )
    with display.progress_bar("Uploading") as watch:
        on_batch_stored = (lambda job: watch(client.jobs.status(job.id))) if display.err.is_terminal else None
        status = client.submit(sources, job, pace=on_batch_stored)
    if not as_json:
        print(status.id, flush=True)
    if wait or import_names:
        status = display.follow_job(client, status, "Naming")
        if import_names:
            print_import_report(client.names.import_job(status.id))
            wait_for_catalog(client)
            status = client.jobs.status(status.id)
        display.print_summary(client, status, display.err)
    if as_json:
        display.print_json(status)


def export_results(
    job: opt.JobId,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .jsonl, .csv or .parquet file.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the photos of this person.")
    ] = None,
    status: Annotated[str | None, typer.Option(help="Only done, no_face, skipped or failed.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Continue until the job ends.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    xmp: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Write XMP sidecars beside the photos there.")
    ] = None,
    merge: Merge = False,
    lightroom: Lightroom = False,
    embeddings: Embeddings = False,
    _: Annotated[bool, typer.Option("--json", help="Print JSON Lines, as by default.")] = False,
) -> None:
    """Print or save a job's records, also while it runs."""
    from faceline.exports.records import create_encoder
    from faceline.schemas import Status
    from faceline_workers.cli.display import err, format_count

    if status is not None and status not in list(Status):
        raise InvalidInputError(f"There is no status {status!r}; choose from {', '.join(Status)}.")
    if out and xmp:
        raise InvalidInputError("Give either --out or --xmp.")
    if (merge or lightroom) and not xmp:
        raise InvalidInputError("--merge and --lightroom apply to --xmp: give that too.")
    validate_embeddings_option(embeddings, out)
    client = opt.create_client()
    pending_count = client.jobs.status(job).counts.pending
    filters: dict[str, Any] = {"person": person, "status": status and Status(status), "follow": follow}
    if xmp:
        print_sidecar_report(client.exports.xmp(job, xmp, merge=merge, lightroom=lightroom, **filters), xmp)
    elif out:
        record_count = client.exports.records(job, out, embeddings=embeddings, **filters)
        err.print(f"Wrote {format_count(record_count, 'record')} to {out}.")
    else:
        client.jobs.record_export(job)
        encoder = create_encoder("csv" if as_csv else "jsonl")
        for records in client.exports.iterate_chunks(job, **filters):
            sys.stdout.buffer.write(encoder.encode_records(records))
            if follow:
                sys.stdout.flush()
        sys.stdout.buffer.write(encoder.finish())
    if pending_count and not follow:
        err.print(
            f"Job {job} had {format_count(pending_count, 'file')} pending; --follow waits for them.",
            style="yellow",
        )


def list_jobs(
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="List the newest N.",
            show_default=f"{DEFAULT_LIST_SIZE}; all with --json",
        ),
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """List the jobs, newest first."""
    from faceline_workers.cli.display import print_json, print_table

    jobs = opt.create_client().jobs.list(limit=limit or (None if as_json else DEFAULT_LIST_SIZE))
    if as_json:
        return print_json(jobs)
    rows = (
        (
            job.id,
            job.state,
            job.counts.total,
            job.counts.pending,
            job.counts.failed,
            f"{job.created.astimezone():%Y-%m-%d %H:%M}",
            job.title,
        )
        for job in jobs
    )
    print_table(("id", "state", "files", "pending", "failed", "created", "title"), rows, "There are no jobs.")
    if limit is None and len(jobs) == DEFAULT_LIST_SIZE:
        typer.echo(f"These are the newest {DEFAULT_LIST_SIZE}; --limit lists more.", err=True)
    return None


def show_job(job: opt.JobId, as_json: opt.Json = False) -> None:
    """Show a job's counts, rate and time left, and what blocks it."""
    client = opt.create_client()
    print_job(client, client.jobs.status(job), as_json=as_json)


def wait_for_job(job: opt.JobId, as_json: opt.Json = False) -> None:
    """Follow a job until it ends."""
    client = opt.create_client()
    print_job(client, client.jobs.status(job), as_json=as_json, wait=True)


def cancel_job(job: opt.JobId, as_json: opt.Json = False) -> None:
    """Stop a job, keeping the records it has."""
    client = opt.create_client()
    print_job(client, client.jobs.cancel(job), as_json=as_json)


def retry_job(job: opt.JobId, wait: opt.Wait = True, as_json: opt.Json = False) -> None:
    """Run a job's failed files again, and any that cancelling left undone."""
    client = opt.create_client()
    print_job(client, client.jobs.retry(job), as_json=as_json, wait=wait)


def rematch_job(
    job: opt.JobId,
    strangers: Annotated[
        float | None, typer.Option(metavar="RATE", help="The false positive identification rate.")
    ] = None,
    wait: opt.Wait = True,
    as_json: opt.Json = False,
) -> None:
    """Name a job's faces against the current gallery, without reading its photos again."""
    client = opt.create_client()
    print_job(client, client.jobs.rematch(job, strangers=strangers), as_json=as_json, wait=wait)


def delete_job(job: opt.JobId, _: opt.IgnoredYes = False) -> None:
    """Delete a job with its uploads, records, crops and features."""
    opt.create_client().jobs.delete(job)
    print(f"Deleted job {job}.", file=sys.stderr)


def print_job(client: Client, status: JobStatus, *, as_json: bool, wait: bool = False) -> None:
    from faceline_workers.cli import display

    if wait:
        status = display.follow_job(client, status, status.title or status.id)
    if as_json:
        return display.print_json(status)
    throughput = (
        "" if status.waiting_for or status.ended else display.format_throughput(status, status.counts.pending)
    )
    display.out.print(f"Job {status.id} is {status.state}. {throughput}".strip())
    for cause in status.waiting_for:
        display.out.print(f"  waiting: {cause}", style="yellow")
    with suppress(OutageError):  # `waiting_for` already reports it.
        display.print_summary(client, status)
    return None


COMMANDS: opt.CommandTable = {
    "list": list_jobs,
    "status": show_job,
    "wait": wait_for_job,
    "cancel": cancel_job,
    "retry": retry_job,
    "rematch": rematch_job,
    "delete": delete_job,
}
