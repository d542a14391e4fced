"""The `faceline` command: a thin layer over `faceline.Client`.

Its modules import the library inside their functions, so that `faceline --help` is instant.
"""

import gc
import os
import signal
import sys
import time

from faceline.errors import FacelineError, OutageError
from faceline_workers import GC_THRESHOLD, ONE_THREAD

START_TIME = time.monotonic()


def main() -> None:
    os.environ.update(ONE_THREAD | os.environ)
    gc.set_threshold(10 * GC_THRESHOLD)  # Above what the imports allocate.
    # A script's background job starts with SIGINT ignored, and could not be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for signal_number in set(signal.Signals) & {signal.SIGTERM, getattr(signal, "SIGHUP", None)}:
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(signal_number, signal.default_int_handler)  # Clean up as for Ctrl-C.
    from faceline_workers.cli.commands import app

    try:
        app(prog_name="faceline")
    except (FacelineError, OSError) as error:
        sys.exit(f"Error: {error}")
    except OutageError as error:
        sys.exit(f"Error: {error}. `faceline doctor` shows what is missing.")
    finally:
        gc.freeze()  # The interpreter's last collections would take a tenth of a second.
