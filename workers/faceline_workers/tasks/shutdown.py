"""SIGTERM: a worker finishes its current batch, or hands it back if that takes too long."""

import os
import signal
import threading
from contextlib import suppress

from celery import signals
from celery.platforms import EX_OK
from celery.worker import state

from faceline.errors import OutageError
from faceline_workers.tasks.base import LeasedTask

SHUTDOWN_TIMEOUT_SECONDS = 8
"""Below the 10 seconds after which Docker sends SIGKILL."""

_shutdown_timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, lambda: _hand_back_batch())
_shutdown_timer.daemon = True


@signals.worker_init.connect
@signals.worker_ready.connect  # Again, since `celery worker` installs its own in between.
def install_signal_handler(**_: object) -> None:
    """Celery's own handler would stop between two stages, and lose the input that is held in memory."""
    signal.signal(signal.SIGTERM, _begin_shutdown)


@signals.task_postrun.connect
def stop_if_idle(**_: object) -> None:
    runtime = LeasedTask.runtime
    if _shutdown_timer.is_alive() and runtime.context is None and runtime.state.current_dispatch_key is None:
        state.should_stop = EX_OK  # type: ignore[assignment]


def _begin_shutdown(*_: object) -> None:
    if not _shutdown_timer.is_alive():
        _shutdown_timer.start()
    stop_if_idle()


def _hand_back_batch() -> None:
    """Without a heartbeat, the reconciler redelivers the batch and need not wait for one to expire."""
    with suppress(OutageError):
        LeasedTask.runtime.repositories.heartbeats.deregister_worker(LeasedTask.runtime.state)
    os._exit(EX_OK)
