"""Child processes that are restarted when they exit, and that cannot outlive their parent."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from faceline.errors import FacelineError
from faceline_workers.local.forking import ForkedProcess

# Leads the children's process group. Its stdin closes whenever the parent exits, even on SIGKILL.
REAPER_COMMAND = ["/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -s KILL 0"]
POLL_INTERVAL_SECONDS = 0.1
MAX_RESTART_DELAY_SECONDS = 2
STARTUP_SECONDS = 10
MAX_STARTUP_FAILURES = 5
MAX_LOG_BYTES = 16 << 20
GRACE_SECONDS = 9
Process = subprocess.Popen[bytes] | ForkedProcess


@dataclass
class Child:
    name: str
    command: list[str]
    environment: Mapping[str, str]
    process: Process | None = None
    start_time: float = 0
    startup_failure_count: int = 0
    """Consecutive exits with an error status within STARTUP_SECONDS of starting."""


class Supervisor:
    """Children log to files in `log_directory`, or if it is None to this process's standard error."""

    def __init__(self, log_directory: Path | None = None, *, grace: float = GRACE_SECONDS) -> None:
        self._log_directory, self._grace_seconds = log_directory, grace
        self.children: dict[str, Child] = {}
        self._server_names: set[str] = set()
        self._stopping, self._children_lock = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        if os.name != "posix":
            raise FacelineError(
                "Faceline's workers need Linux or macOS; on Windows, use WSL or Docker Compose."
            )
        self._reaper = subprocess.Popen(REAPER_COMMAND, stdin=subprocess.PIPE, process_group=0)
        self.run_periodically(self._restart_exited_children, POLL_INTERVAL_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        with self._children_lock:
            self._stopping.set()
        processes = {name: child.process for name, child in self.children.items() if child.process}
        with suppress(KeyboardInterrupt):
            for is_server in (False, True) if self._grace_seconds else ():
                self._terminate_processes(
                    [
                        process
                        for name, process in processes.items()
                        if (name in self._server_names) == is_server
                    ]
                )
        with suppress(ProcessLookupError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.communicate()
        for process in processes.values():
            process.wait()

    def start(
        self,
        name: str,
        command: list[str],
        environment: Mapping[str, str],
        *,
        is_server: bool = False,
        fork_target: Callable[[], None] | None = None,
    ) -> None:
        """Servers are stopped last, so that the other children can finish their work.

        The first start calls `fork_target`, if given, in a fork of this process. A restart runs `command`.
        """
        with self._children_lock:
            if is_server:
                self._server_names.add(name)
            self.children[name] = Child(name, command, environment)
            self._spawn_child(self.children[name], fork_target)

    def run_periodically(self, operation: Callable[[], None], interval_seconds: float) -> None:
        def run_loop() -> None:
            while not self._stopping.wait(interval_seconds):
                operation()

        threading.Thread(target=run_loop, daemon=True).start()

    def stop(self, name: str) -> Child:
        """Kill a child without restarting it, and return its command and environment."""
        with self._children_lock:
            child = self.children.pop(name)
        if child.process:
            child.process.send_signal(signal.SIGKILL)
            child.process.wait()
        return child

    def check(self) -> None:
        """Raise FacelineError if a child has failed at start-up MAX_STARTUP_FAILURES times in a row."""
        for child in list(self.children.values()):
            if child.startup_failure_count >= MAX_STARTUP_FAILURES:
                log_tail = (
                    self._get_log_path(child).read_text(errors="replace")[-1500:]
                    if self._log_directory
                    else ""
                )
                raise FacelineError(f"The {child.name} process keeps stopping.\n{log_tail}".strip())

    def _terminate_processes(self, processes: list[Process]) -> None:
        deadline = time.monotonic() + self._grace_seconds
        for process in processes:
            process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(max(deadline - time.monotonic(), 0))

    def _get_log_path(self, child: Child) -> Path:
        return (self._log_directory or Path()) / f"{child.name}.log"

    def _spawn_child(self, child: Child, fork_target: Callable[[], None] | None = None) -> None:
        with ExitStack() as files:
            log_file = None
            if self._log_directory:
                path = self._get_log_path(child)
                log_file = files.enter_context(
                    path.open("wb" if path.exists() and path.stat().st_size > MAX_LOG_BYTES else "ab")
                )
            if fork_target and log_file:
                child.process = ForkedProcess(fork_target, child.environment, log_file, self._reaper.pid)
            else:
                child.process = subprocess.Popen(
                    child.command,
                    env=child.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    process_group=self._reaper.pid,
                    umask=0o077,
                )
        child.start_time = time.monotonic()

    def _restart_exited_children(self) -> None:
        with self._children_lock:
            for child in [] if self._stopping.is_set() else self.children.values():
                uptime = time.monotonic() - child.start_time
                if child.process and (exit_code := child.process.poll()) is not None:
                    child.startup_failure_count = (
                        child.startup_failure_count + 1 if exit_code > 0 and uptime < STARTUP_SECONDS else 0
                    )
                    child.process = None
                if child.process is None and uptime > min(
                    0.25 * child.startup_failure_count, MAX_RESTART_DELAY_SECONDS
                ):
                    with suppress(OSError):  # For example a full disk: retry at the next poll.
                        self._spawn_child(child)
