"""`sync`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import FacelineError
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.schemas import FileIssue
    from faceline.sync.schemas import NameImportReport

COUNT_NAMES = ("added", "changed", "moved", "removed", "unchanged")
ImportNames = Annotated[
    bool,
    typer.Option(
        "--import-names",
        help="Wait for the analysis, then label faces from XMP, Picasa and Takeout metadata.",
    ),
]


def sync_source(
    source: Annotated[str, typer.Argument(help="A directory, or s3://bucket/prefix.")],
    wait: Annotated[
        bool, typer.Option("--wait", help="Return when the photos are analyzed and in the catalog.")
    ] = False,
    import_names: ImportNames = False,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Accept that a source or a disk has lost all its photos.")
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Bring the catalog up to date with a directory or a bucket prefix. Only changes are processed."""
    from faceline_workers.cli import display
    from faceline_workers.cli.catalog import wait_for_catalog

    client = opt.create_client()
    with _show_progress() as show_progress:
        report = client.sync(
            source,
            import_names=import_names,
            allow_empty=allow_empty,
            watch=partial(show_progress, "Reading"),
            watch_job=lambda job: show_progress(
                "Naming", job.counts.total - job.counts.pending, job.counts.total
            ),
        )
    wait = wait or import_names
    if not as_json:
        counts = [f"{getattr(report, name):,} {name}" for name in COUNT_NAMES]
        counts += [f"{count:,} {name}" for name in ("skipped", "failed") if (count := getattr(report, name))]
        display.out.print(f"{report.root}: {', '.join(counts)}.")
    print_issues(report.failures, report.failed)
    if wait and report.job:
        status = display.follow_job(client, client.jobs.status(report.job), "Naming")
        if status.state == "cancelled":
            raise FacelineError(f"Job {status.id} was cancelled; the next sync submits its files again.")
        display.print_summary(client, status, display.err)
    elif report.job:
        display.err.print(f"Job {report.job} analyzes {display.format_count(report.submitted, 'file')}.")
    if report.names:
        print_import_report(report.names)
    if wait:
        wait_for_catalog(client)
    if as_json:
        display.print_json(report)


def print_import_report(report: NameImportReport) -> None:
    from faceline_workers.cli.display import err

    err.print(
        f"Names: {report.regions:,} from regions, {report.inferred:,} inferred, "
        f"{report.doubtful:,} for review; {report.stale:,} stale regions, "
        f"{report.unassigned:,} names without a face."
    )
    print_issues(report.warnings, len(report.warnings))
    if report.event_id:
        err.print(f"New labels: {report.new_labels:,}, as event {report.event_id}.")
    else:
        err.print("No new labels.")


def print_issues(issues: list[FileIssue], total_count: int) -> None:
    from faceline_workers.cli.display import MAX_LISTED_FAILURES, err

    for issue in issues[:MAX_LISTED_FAILURES]:
        err.print(f"  {issue.source}: {issue.reason}")
    if total_count > MAX_LISTED_FAILURES:
        err.print(f"  and {total_count - MAX_LISTED_FAILURES:,} more")


@contextmanager
def _show_progress() -> Iterator[Callable[[str, int, int], None]]:
    from faceline_workers.cli.display import PROGRESS_LOG_INTERVAL_SECONDS, err

    interval = 0.1 if err.is_terminal else PROGRESS_LOG_INTERVAL_SECONDS
    shown_at = monotonic()
    with err.status("Comparing files with the catalog") as spinner:

        def show_progress(title: str, count: int, total_count: int) -> None:
            nonlocal shown_at
            if monotonic() > shown_at + interval:
                shown_at = monotonic()
                (spinner.update if err.is_terminal else err.print)(f"{title}: {count:,}/{total_count:,}")

        yield show_progress
