"""`up`, `worker` and `serve`: the commands that run until stopped."""

from __future__ import annotations

import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import InvalidInputError
from faceline_workers.cli import options as opt

if TYPE_CHECKING:
    from faceline_workers.local.stack import Stack

DEFAULT_PORT = 8787
COORDINATOR_ROLES = ("reconciler", "intake")
Host = Annotated[str, typer.Option(help="The address that the API listens on.")]
Port = Annotated[
    int, typer.Option(min=0, max=65535, help="The port of the API and the console; 0 selects a free one.")
]


def run_stack(
    port: Port = DEFAULT_PORT,
    host: Host = "127.0.0.1",
    recipe: opt.Recipe = None,
    workers: opt.Workers = None,
) -> None:
    """Run the persistent local stack: servers, workers, inbox, API and console."""
    from faceline.settings import STACK_FILE, Settings
    from faceline_workers.cli.display import follow_job, out
    from faceline_workers.local.stack import count_cores, start_persistent_stack

    port = _resolve_port(host, port)
    with suppress(KeyboardInterrupt), start_persistent_stack(Settings.load(files=())) as stack:
        client, settings = stack.client, stack.settings
        workers = workers or count_cores()
        stack.start_workers(workers)
        model = client.models.ensure(recipe)
        _start_api_and_coordinators(stack, host, port)
        stack.wait_until(lambda: stack.is_complete(), "the workers")
        if recipe not in (None, "auto", model.recipe):
            follow_job(client, client.models.train(recipe=recipe), f"Training {recipe}")
        _print_urls(stack, host, port, sign_in=True)
        out.print(f"Inbox     s3://{settings.s3_bucket}/{settings.namespace}inbox/ at {settings.s3_endpoint}")
        out.print(f"Secrets   {settings.home / STACK_FILE}\nLogs      {settings.home / 'logs'}")
        out.print("Faceline is up. Stop it with Ctrl-C; its data is kept.", style="bold")
        _block_forever()


def run_workers(
    stages: Annotated[
        list[str] | None,
        typer.Option(
            help="Any of segment, candidates, select, recognise, reconciler, intake.", show_default="all"
        ),
    ] = None,
    more_stages: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    shards: Annotated[
        str, typer.Option(metavar="i/n", help="Search the shards equal to i modulo n.")
    ] = "0/1",
    workers: opt.Workers = None,
) -> None:
    """Run stage workers against the servers that the FACELINE_* variables name."""
    from faceline.coordination.messages import ShardGroup, Stage
    from faceline.settings import Settings
    from faceline_workers.local.stack import Stack, count_cores
    from faceline_workers.local.supervisor import Supervisor

    known_roles = [*Stage, *COORDINATOR_ROLES]
    requested = ",".join([*(stages or []), *(more_stages or [])]).replace(",", " ").split() or known_roles
    if unknown := [name for name in requested if name not in known_roles]:
        raise InvalidInputError(f"There is no stage {unknown[0]!r}; choose from {', '.join(known_roles)}.")
    group = ShardGroup.parse(shards)
    with suppress(KeyboardInterrupt), Supervisor() as supervisor:
        stack = Stack(Settings.load(), supervisor)
        if worker_stages := [stage for stage in Stage if stage in requested]:
            stack.start_workers(workers or count_cores(), worker_stages, group)
        for role in set(COORDINATOR_ROLES).intersection(requested):
            stack.start(role)
        _block_forever(supervisor.check)


def run_api(port: Port = DEFAULT_PORT, host: Host = "127.0.0.1") -> None:
    """Run the API, the console, the inbox, the reconciler and the indexer on the FACELINE_* servers."""
    from faceline.settings import Settings
    from faceline_workers.local.home import ensure_secrets
    from faceline_workers.local.stack import Stack
    from faceline_workers.local.supervisor import Supervisor

    port = _resolve_port(host, port)
    with suppress(KeyboardInterrupt), Supervisor() as supervisor:
        stack = Stack(ensure_secrets(Settings.load()), supervisor)
        _start_api_and_coordinators(stack, host, port)
        _print_urls(stack, host, port, sign_in=sys.stdout.isatty())  # A container's output is a log.
        _block_forever(supervisor.check)


def _resolve_port(host: str, port: int) -> int:
    try:
        with socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port."
        ) from None


def _start_api_and_coordinators(stack: Stack, host: str, port: int) -> None:
    for role in COORDINATOR_ROLES:
        stack.start(role)
    stack.repositories.catalog.create_directory()
    stack.start("indexer")
    stack.start("api", host, port)


def _print_urls(stack: Stack, host: str, port: int, *, sign_in: bool) -> None:
    from faceline_workers.api.credentials import Credentials, TokenType
    from faceline_workers.cli.display import out

    connect_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)

    def is_listening() -> bool:
        with suppress(OSError), socket.create_connection((connect_host, port), timeout=1):
            return True
        return False

    stack.wait_until(is_listening, "the API")
    address = f"http://{f'[{connect_host}]' if ':' in connect_host else connect_host}:{port}"
    assert stack.settings.api_key
    link = f"{address}/#pass={Credentials(stack.settings.api_key).create_token(TokenType.LINK)}"
    out.print(
        f"Console   {link}  (signs in for {TokenType.LINK // 60} minutes)"
        if sign_in
        else f"Console   {address}/"
    )
    out.print(f"API       {address}/v1")


def _block_forever(check: Callable[[], None] = lambda: None) -> None:
    while True:
        time.sleep(1)
        check()
