"""Real stacks for tests: Redis, MinIO and worker processes."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest

from faceline.errors import OutageError
from faceline.repositories import Repositories
from faceline.settings import Settings
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.stack import start_persistent_stack

FACELINE = str(Path(sys.executable).with_name("faceline"))
TIMEOUT_SECONDS = 180


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` and return its first true value. The timeout ends a hang; it does not test speed."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except OutageError:
            pass
        time.sleep(0.05)
    raise AssertionError(f"The condition was still false after {timeout_seconds} seconds.")


@contextmanager
def start_stack(home, *, workers=1, roles=("reconciler",), **settings):
    """Start a persistent stack under this process. A test reaches its children through `supervisor`."""
    with start_persistent_stack(Settings(home=home, **settings)) as stack:
        stack.start_workers(workers)
        for role in roles:
            stack.start(role)
        yield stack


@contextmanager
def stop_children(stack, *names):
    """Kill the named child processes, and start them again on exit."""
    children = [stack.supervisor.stop(name) for name in names]
    try:
        yield
    finally:
        for child in children:
            stack.supervisor.start(child.name, child.command, child.environment)


@contextmanager
def hold_job_midway(stack, input_files):
    """Submit `input_files`, and keep `worker-1` suspended with some of them done and the rest pending.

    Yields the job's status. The worker keeps its caches and any batch in progress, and resumes on exit.
    """
    client, worker = stack.client, stack.supervisor.children["worker-1"].process
    half_count = len(input_files) // 2

    def generate_uploads():
        yield from input_files[:half_count]
        wait_until(lambda: client.jobs.list()[0].counts.done)
        worker.send_signal(signal.SIGSTOP)
        yield from input_files[half_count:]

    try:
        status = client.submit(uploads=generate_uploads())
        assert status.counts.done and status.counts.pending and not status.ended
        yield status
    finally:
        worker.send_signal(signal.SIGCONT)


def require_programs(*programs):
    """Skip the test if a program is not on PATH; fail it in CI, which installs them."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{missing[0]} is not on PATH")


def build_environment(home, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FACELINE_")}
    return {**inherited, "FACELINE_HOME": str(home), "FACELINE_RECIPE": "eigenface", **variables}


def run_cli(home, *arguments, check=True, **variables):
    """Run the command as a user would."""
    result = subprocess.run(
        [FACELINE, *map(str, arguments)],
        env=build_environment(home, **variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * TIMEOUT_SECONDS,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@contextmanager
def start_faceline_up(home, *arguments, **variables):
    """Run `faceline up`, and yield its base URL, its settings and its start-up output."""
    (port,) = find_free_ports(0)
    command = [FACELINE, "up", "--port", str(port), *map(str, arguments)]
    with subprocess.Popen(
        command, env=build_environment(home, **variables), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            output = ""
            while "Faceline is up" not in output:
                output += (line := process.stdout.readline())
                assert line, f"`faceline up` exited during start-up: {output}"
            yield f"http://127.0.0.1:{port}", Settings(_env_file=Path(home) / "stack.env"), output
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(TIMEOUT_SECONDS)
            finally:
                process.kill()


def get_repositories(client):
    return Repositories(client.settings).for_collection(client.settings.collection or "default")


def create_s3_client(settings):
    """Create a boto3 client, which shares no code with the product's S3 client."""
    return boto3.client(
        "s3",
        endpoint_url=settings.s3_endpoint,
        aws_access_key_id=settings.s3_access_key,
        aws_secret_access_key=settings.s3_secret_key.get_secret_value(),
        region_name=settings.s3_region,
    )


def wait_for_job(client, status):
    return client.jobs.wait(status.id, timeout=TIMEOUT_SECONDS)


def get_names_by_file(records):
    """Return the person of each face, by file name."""
    return {Path(record.source).name: [face.person for face in record.faces] for record in records}


def load_ground_truth(portraits):
    rows = csv.DictReader((portraits / "truth.csv").read_text().splitlines())
    return {row["source"]: row["person"] or None for row in rows}


def get_photo_path(portraits, person):
    return (
        portraits
        / "photos"
        / next(source for source, name in load_ground_truth(portraits).items() if name == person)
    )
