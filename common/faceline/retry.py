"""Every loop that retries after a failure."""

import logging
import time
from collections.abc import Callable
from typing import NoReturn, TypeVar

from faceline.errors import FacelineError, OutageError

log = logging.getLogger(__name__)
RETRY_TIMEOUT_SECONDS = 120
RETRY_INTERVAL_SECONDS = 0.25
POLL_INTERVAL_SECONDS = 0.02
LOG_REPEAT_INTERVAL_SECONDS = 30
T = TypeVar("T")


def retry_on_outage(
    operation: Callable[[], T],
    timeout_seconds: float = RETRY_TIMEOUT_SECONDS,
    interval_seconds: float = RETRY_INTERVAL_SECONDS,
) -> T:
    """Call the idempotent `operation`, retrying on OutageError; re-raise after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return operation()
        except OutageError:
            if time.monotonic() > deadline:
                raise
            time.sleep(interval_seconds)


def poll_until(condition: Callable[[], object], timeout_seconds: float) -> None:
    """Wait until `condition` returns a true value; raise OutageError after `timeout_seconds`."""

    def require_condition() -> None:
        if not condition():
            raise OutageError("it did not become ready")

    retry_on_outage(require_condition, timeout_seconds, POLL_INTERVAL_SECONDS)


def run_forever(operation: Callable[[], object]) -> NoReturn:
    """Repeat `operation`, whatever it raises. A repeated error is logged at a limited rate."""
    last_message, logged_at = "", 0.0
    while True:
        try:
            operation()
        except Exception as error:
            if str(error) != last_message or time.monotonic() > logged_at + LOG_REPEAT_INTERVAL_SECONDS:
                log.warning("%s", error, exc_info=not isinstance(error, OutageError | FacelineError))
                last_message, logged_at = str(error), time.monotonic()
            time.sleep(RETRY_INTERVAL_SECONDS)
