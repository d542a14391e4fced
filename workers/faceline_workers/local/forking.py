"""Starting a child by `fork` alone, so that it shares the parent's imports and need not repeat them."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, NoReturn


class ForkedProcess:
    """The part of Popen that the supervisor uses.

    The parent must not have run inference or used a connection yet: the child inherits none of their threads.
    """

    def __init__(
        self, run: Callable[[], None], environment: Mapping[str, str], log_file: IO[bytes], group_id: int
    ) -> None:
        sys.stdout.flush()
        self._exit_code: int | None = None
        self.pid = os.fork()
        with suppress(OSError):  # In both processes, since either may run first.
            os.setpgid(self.pid, group_id)
        if not self.pid:
            _run_child(run, environment, log_file)

    def poll(self) -> int | None:
        return self._reap_child(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> int | None:
        """Only stacks without a grace period fork, so no caller has a `timeout`."""
        return self._reap_child(0)

    def send_signal(self, signal_number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def _reap_child(self, options: int) -> int | None:
        if self._exit_code is None:
            pid, status = os.waitpid(self.pid, options)
            self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code


def _run_child(run: Callable[[], None], environment: Mapping[str, str], log_file: IO[bytes]) -> NoReturn:
    """It never returns, so the parent's clean-up does not run in the child."""
    try:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)
        os.umask(0o077)
        os.environ.update(environment)
        os.dup2(log_file.fileno(), 1)
        os.dup2(log_file.fileno(), 2)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # The reaper's pipe and the home's lock.
        run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
