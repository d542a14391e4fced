import os
import sys
from pathlib import Path

from faceline.sources.traversal import InputFile
from tests.catalog.archives import add_comment
from tests.stacks import get_photo_path, start_stack, wait_for_job


def test_file_that_crashes_or_hangs_a_worker_fails_without_affecting_its_batch(tmp_path, portraits):
    photo = get_photo_path(portraits, None).read_bytes()
    with start_stack(tmp_path) as stack:
        client = stack.client
        # Compile the kernels before the short timeout applies.
        wait_for_job(client, client.submit(uploads=[InputFile("compile.jpg", photo)]))
        stack.supervisor.stop("worker-1")
        environment = {**os.environ, **stack.settings.to_environment(), "FACELINE_PHOTO_TIMEOUT": "5"}
        for name in ("faulty-1", "faulty-2"):
            stack.supervisor.start(
                name, [sys.executable, Path(__file__).with_name("fault_injection_worker.py")], environment
            )

        jobs = [
            client.submit(
                uploads=[
                    InputFile(name, add_comment(photo, name)) for name in ("before.jpg", poison, "after.jpg")
                ]
            )
            for poison in ("crash.jpg", "hang.jpg")
        ]

        for job in jobs:
            before, poison, after = client.results(wait_for_job(client, job).id)
            assert (before.status, poison.status, after.status) == ("done", "failed", "done")
            assert "crashed or hung a worker 3 times" in poison.error
            assert before.attempts == after.attempts == 1
