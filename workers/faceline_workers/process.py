"""The long-running processes, as the supervisor starts them: `python -m faceline_workers.process ROLE`."""

import gc
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

from faceline.settings import Settings
from faceline_workers import GC_THRESHOLD, logs

ENTRY_POINTS = {
    "worker": "faceline_workers.tasks.worker:run_worker",
    "reconciler": "faceline_workers.scheduler.reconciler:run_reconciler",
    "intake": "faceline_workers.inbox.watcher:run_intake",
    "indexer": "faceline_workers.indexer:run_indexer",
    "api": "faceline_workers.api:serve",
}


def build_command(role: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", "faceline_workers.process", role, *map(str, arguments)]


def prepare_role(role: str, *arguments: object) -> Callable[[], None]:
    """Import the role's modules here, once for all the forks that call the returned function."""
    resolve_name(ENTRY_POINTS[role])
    gc.freeze()  # A collection in a fork would copy every page that holds an object.
    return partial(run_role, role, *map(str, arguments))


def run_role(role: str, *arguments: str) -> None:
    logs.configure_logging()
    gc.set_threshold(GC_THRESHOLD)
    resolve_name(ENTRY_POINTS[role])(Settings(), *arguments)


if __name__ == "__main__":
    run_role(*sys.argv[1:])
