"""`doctor`."""

from __future__ import annotations

import socket
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import FacelineError
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline.services.health import Health


def run_doctor(
    here: Annotated[
        bool,
        typer.Option("--here", help="Check only this host's workers, as a liveness probe."),
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Check the servers, stages and shards, and print a hint for each problem. Exits 1 on a problem."""
    from faceline_workers.cli.display import out, print_json

    health = _check_health(here)
    if as_json:
        print_json(health)
    else:
        if health.redis or health.store:
            _print_components(health)
        for problem in health.problems:
            out.print(f"Problem: {problem}", style="red")
        if health.ok:
            out.print("All is well.", style="bold")
    raise typer.Exit(0 if health.ok else 1)


def _check_health(here: bool) -> Health:
    from faceline.client import Client
    from faceline.services.health import Health
    from faceline.settings import STACK_FILE, Settings

    try:
        settings = Settings.load()
        if not settings.url and bool(settings.redis_url) != bool(settings.s3_endpoint):
            unset = "FACELINE_S3_ENDPOINT" if settings.redis_url else "FACELINE_REDIS_URL"
            hint = "set it, or let `faceline up` start that server"
            return Health(problems=[f"Only one of the two servers has an address. {unset} is empty: {hint}."])
        client = Client(settings)
    except FacelineError as error:
        return Health(problems=[str(error)])
    health = client.health(thorough=not here)
    if (
        not (health.redis or health.store or settings.url or Settings().redis_url)
        and (settings.home / STACK_FILE).exists()
    ):
        health.problems = [f"The stack in {settings.home} has stopped: start it again with `faceline up`."]
    elif here and health.redis and health.store:
        host = socket.gethostname()
        alive = any(worker.id.rpartition(":")[0] == host for worker in health.workers)
        health.problems = (
            [] if alive else [f"No worker on {host} is alive: start `faceline worker`, or read its log."]
        )
    return health


def _print_components(health: Health) -> None:
    from faceline.coordination.messages import ShardGroup, Stage
    from faceline_workers.cli.display import format_count, out, print_table

    def format_stage_row(part: str, workers: int, queue: str, note: str = "") -> tuple[str, str, str]:
        waiting = format_count(health.queues[queue], "batch", "batches")
        return part, _format_state(workers > 0), f"{format_count(workers, 'worker')}, {waiting} waiting{note}"

    model = f"model {health.model}: {format_count(health.people, 'person', 'people')}" if health.model else ""
    rows = [("Redis", _format_state(health.redis), ""), ("object store", _format_state(health.store), model)]
    if health.redis:
        rows += [
            ("reconciler", _format_state(health.reconciler), ""),
            ("intake", _format_state(health.intake), ""),
        ]
        workers_by_stage = Counter(stage for worker in health.workers for stage in worker.stages)
        rows += [
            format_stage_row(stage, workers_by_stage[stage], stage)
            for stage in Stage
            if stage != Stage.RECOGNISE
        ]
        rows += [
            format_stage_row(
                f"recognise {group.group}",
                group.workers,
                ShardGroup.parse(group.group).queue_name,
                f", {len(group.shards)} of {format_count(health.shards, 'shard')}" if health.model else "",
            )
            for group in health.groups
        ]
    print_table(("Part", "State", ""), rows, "")
    out.print()


def _format_state(is_available: bool) -> str:
    return "ok" if is_available else "MISSING"
