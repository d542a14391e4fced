"""The two local stacks: the persistent one of `faceline up`, and the ephemeral one of `faceline run`."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from faceline.client import Client
from faceline.coordination.messages import ALL_SHARDS, ShardGroup, Stage
from faceline.errors import FacelineError, InvalidInputError, OutageError
from faceline.jobs.types import create_job_id
from faceline.repositories import Repositories, create_own_store
from faceline.retry import poll_until
from faceline.schemas import JobStatus
from faceline.settings import STACK_FILE, Settings
from faceline.storage.redis_client import RedisClient
from faceline_workers import ONE_THREAD, process
from faceline_workers.local.home import (
    create_private_directory,
    ensure_secrets,
    lock_directory,
    write_variables,
)
from faceline_workers.local.servers import start_servers
from faceline_workers.local.supervisor import Supervisor

STARTUP_TIMEOUT_SECONDS = 90
PERMANENT_ERROR_TIMEOUT_SECONDS = 15


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class Stack:
    settings: Settings
    supervisor: Supervisor
    forks_children: bool = False

    def __post_init__(self) -> None:
        self.settings = self.settings.without_client_options()
        self.client, self.repositories = Client(self.settings), Repositories(self.settings)
        self._error_free_at = time.monotonic()

    def check(self, status: JobStatus) -> None:
        """Raise if the job cannot continue. On an ephemeral stack, no operator will fix a permanent error."""
        self.supervisor.check()
        error = None
        with suppress(OutageError):
            error = self.repositories.progress.get_progress(status.id)[1] if status.waiting_for else None
        if error is None or error.retryable:
            self._error_free_at = time.monotonic()
        elif time.monotonic() > self._error_free_at + PERMANENT_ERROR_TIMEOUT_SECONDS:
            raise FacelineError(f"Stopped by {error.message}")

    def is_complete(self) -> bool:
        """Whether the intake, the reconciler and workers for every stage are running."""
        cluster = self.repositories.heartbeats.get_cluster_state()
        return cluster.has_intake and not cluster.list_missing_components()

    def start(self, role: str, *arguments: object, name: str | None = None) -> None:
        environment = {**os.environ, **ONE_THREAD, **self.settings.to_environment()}
        command = process.build_command(role, *arguments)
        target = process.prepare_role(role, *arguments) if self.forks_children else None
        self.supervisor.start(name or role, command, environment, fork_target=target)

    def start_workers(
        self, count: int, stages: Sequence[Stage] = tuple(Stage), group: ShardGroup = ALL_SHARDS
    ) -> None:
        first = sum(name.startswith("worker") for name in self.supervisor.children) + 1
        for number in range(first, first + count):
            self.start("worker", ",".join(stages), group, name=f"worker-{number}")

    def wait_for_servers(self) -> None:
        def are_servers_ready() -> bool:
            self.repositories.store.create_bucket()
            return bool(self.repositories.heartbeats.get_cluster_state())

        self.wait_until(are_servers_ready, "the servers")

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        def check_condition() -> object:
            self.supervisor.check()
            return condition()

        try:
            poll_until(check_condition, STARTUP_TIMEOUT_SECONDS)
        except OutageError as error:
            raise FacelineError(
                f"Waited {STARTUP_TIMEOUT_SECONDS} seconds for {description}: {error}."
            ) from None


@dataclass(frozen=True)
class ResumeKey:
    key: str
    """The same for a run and its repetition."""
    state: str
    """A fingerprint of the inputs whose change invalidates the finished work."""


@contextmanager
def start_persistent_stack(settings: Settings) -> Iterator[Stack]:
    """The servers, with their data and their addresses kept in Faceline's home."""
    home = settings.home
    with (
        lock_directory(home, f"Faceline is already up in {home}."),
        Supervisor(create_private_directory(home / "logs")) as supervisor,
    ):
        stack = Stack(start_servers(supervisor, ensure_secrets(settings), inbox=True), supervisor)
        write_variables(home / STACK_FILE, stack.settings.to_environment())
        try:
            stack.wait_for_servers()
            yield stack
        finally:
            (home / STACK_FILE).unlink(missing_ok=True)


@contextmanager
def start_ephemeral_stack(
    settings: Settings, *, workers: int, resume: ResumeKey | None = None, fork: bool = False
) -> Iterator[Stack]:
    """Servers and workers that share nothing with the persistent stack, and leave nothing behind.

    With `resume`, an interrupted stack keeps its data for the next one. With `fork`, workers start sooner;
    see ForkedProcess for its condition.
    """
    name = create_job_id(resume.key if resume else None)
    home = create_private_directory(create_private_directory(settings.home) / "runs") / name
    run_settings = settings.model_copy(
        update={
            "home": home,
            "catalog_url": None,
            "hash_photos": False,
            "read_in_place": True,
            "namespace": f"{settings.namespace}runs/{name}/",
        }
    )
    is_resumable = False
    with lock_directory(home, "The same command is running already."):
        if resume:
            _reset_if_inputs_changed(run_settings, create_job_id(resume.state))
        try:
            with Supervisor(create_private_directory(home / "logs"), grace=0) as supervisor:
                # A fork breaks macOS's system libraries, and the client of an external store that was reset.
                can_fork = fork and sys.platform == "linux" and not run_settings.s3_endpoint
                stack = Stack(start_servers(supervisor, run_settings, inbox=False), supervisor, can_fork)
                stack.start_workers(workers)
                stack.start("reconciler")
                stack.wait_for_servers()
                try:
                    yield stack
                except BaseException as error:
                    is_resumable = resume is not None and not isinstance(error, InvalidInputError)
                    raise
        finally:
            if not is_resumable:
                _clear_external_servers(run_settings)
                shutil.rmtree(home, ignore_errors=True)
                with suppress(OSError):
                    home.parent.rmdir()


def _reset_if_inputs_changed(run_settings: Settings, state: str) -> None:
    state_path = run_settings.home / "state"
    if state_path.exists() and state_path.read_text() != state:
        _clear_external_servers(run_settings)
        shutil.rmtree(run_settings.home / "servers", ignore_errors=True)
    state_path.write_text(state)


def _clear_external_servers(run_settings: Settings) -> None:
    with suppress(OutageError):
        if run_settings.s3_endpoint:
            create_own_store(run_settings).delete_prefix("")
        if run_settings.redis_url:
            RedisClient(run_settings.redis_url.get_secret_value(), run_settings.namespace).clear_namespace()
