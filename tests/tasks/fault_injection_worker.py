"""A real worker whose decoder crashes on `crash.jpg` and hangs on `hang.jpg`.

On `gated.jpg`, it creates the file GATE_PATH, and waits until the test removes it.
"""

import os
import signal
import time
from pathlib import Path

from faceline.pipeline import stages as pipeline
from faceline_workers import process

open_pages = pipeline.open_pages


def open_pages_with_faults(data, name):
    if name == "crash.jpg":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "hang.jpg":
        time.sleep(3600)
    if name == "gated.jpg":
        (gate_path := Path(os.environ["GATE_PATH"])).touch()
        while gate_path.exists():
            time.sleep(0.05)
    return open_pages(data, name)


pipeline.open_pages = open_pages_with_faults
process.run_role("worker", "segment,candidates,select,recognise", "0/1")
