"""Terminal output: data on standard output, progress and warnings on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from faceline.errors import FacelineError, InvalidInputError
from faceline.schemas import Status

if TYPE_CHECKING:
    from faceline.client import Client
    from faceline.schemas import EnrollmentReport, JobStatus
    from faceline.services.jobs import ProgressCallback

MAX_LISTED_FAILURES = 20
PROGRESS_LOG_INTERVAL_SECONDS = 10
# Without markup, a name such as "[red]" stays text.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
_printed_advice = set[tuple[str, str]]()


def print_json(data: object) -> None:
    sys.stdout.buffer.write(to_json(data) + b"\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if table.row_count:
        # In a pipe each row stays on one line. `print` would limit its `width` to the console's.
        console = (
            out if out.is_terminal else Console(markup=False, emoji=False, highlight=False, width=10_000)
        )
        console.print(table, soft_wrap=False)
    else:
        err.print(empty)


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


@contextmanager
def progress_bar(
    title: str, expected: int | None = None, check: ProgressCallback = lambda _: None
) -> Iterator[ProgressCallback]:
    """Yield a callback that updates the bar or, without a terminal, prints a line periodically."""
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[throughput]}", markup=False),
    )
    with Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, refresh_per_second=5
    ) as bar:
        task = bar.add_task(title, total=expected, throughput="")
        printed_at = 0.0

        def update_progress(status: JobStatus) -> None:
            nonlocal printed_at
            check(status)
            total, finished_count = (
                max(status.counts.total, expected or 0),
                status.counts.total - status.counts.pending,
            )
            throughput = format_throughput(status, total - finished_count)
            bar.update(task, total=total, completed=finished_count, throughput=throughput)
            elapsed = bar.tasks[0].elapsed or 0
            if not err.is_terminal and elapsed > printed_at + PROGRESS_LOG_INTERVAL_SECONDS:
                printed_at = elapsed
                err.print(f"{title}: {finished_count:,}/{total:,}  {throughput}")
            if not status.ended:
                print_advice(status, err)

        yield update_progress


def print_advice(status: JobStatus, console: Console) -> None:
    """Print each piece of advice once per job. Its first sentence gives figures that change meanwhile."""
    for advice in status.advice:
        if (key := (status.id, advice.split(". ", 1)[-1])) not in _printed_advice:
            _printed_advice.add(key)
            console.print(advice, style="yellow")


def format_throughput(status: JobStatus, remaining_count: int) -> str:
    if status.waiting_for:
        return f"waiting: {status.waiting_for[0]}"
    return (
        f"{status.rate:,.0f}/s, {timedelta(seconds=round(remaining_count / status.rate))} left"
        if status.rate
        else ""
    )


def follow_job(client: Client, status: JobStatus, title: str) -> JobStatus:
    with progress_bar(title) as watch:
        status = client.jobs.wait(status.id, watch=watch)
    if status.error:
        raise FacelineError(f"Job {status.id} stopped: {status.error}")
    return status


def print_summary(client: Client, status: JobStatus, console: Console = out) -> None:
    counts = status.counts
    by_status = ", ".join(
        f"{getattr(counts, name):,} {name}" for name in (*Status, "pending") if getattr(counts, name)
    )
    console.print(
        f"{format_count(counts.total - counts.superseded, 'file')}: {by_status or 'none'}.", style="bold"
    )
    error_estimate = (
        f", of which about {status.expected_wrong:.1f} are expected to be wrong" if counts.named else ""
    )
    if status.kind == "photos":
        by_name = f"{counts.faces - counts.named:,} unknown, {counts.named:,} named{error_estimate}"
        console.print(f"{format_count(counts.faces, 'face')}: {by_name}.")
    if counts.failed and status.kind == "photos":
        for record in client.results.page(status.id, status=Status.FAILED, limit=MAX_LISTED_FAILURES).records:
            console.print(f"  failed  {record.source}: {record.error}", style="red")
        if counts.failed > MAX_LISTED_FAILURES:
            console.print(
                f"  and {counts.failed - MAX_LISTED_FAILURES:,} more, each with its cause in its record."
            )
    print_advice(status, console)
    if status.error:
        console.print(status.error, style="yellow")


def enroll_with_progress(
    client: Client,
    sources: list[str],
    *,
    check: ProgressCallback = lambda _: None,
    require: bool = False,
    keep_photos: bool = False,
    **options: Any,
) -> EnrollmentReport:
    """With `require`, raise if nothing was enrolled, and store the photos only if `keep_photos`."""
    with progress_bar("Enrolling", check=check) as watch:
        report = client.enroll(sources, watch=watch, keep_photos=keep_photos or not require, **options)
    for label, issues in (("not used", report.refused), ("check", report.flagged)):
        for issue in issues:
            err.print(f"  {label}  {issue.source}: {issue.reason}", style="yellow")
    if require and not report.enrolled + report.unchanged:
        raise InvalidInputError(f"{' '.join(['The gallery', *sources])} has no photo with a usable face.")
    unchanged = f"; {report.unchanged:,} enrolled before" if report.unchanged else ""
    people = format_count(report.people, "person", "people")
    err.print(f"Enrolled {format_count(report.enrolled, 'photo')} of {people}{unchanged}.")
    return report
