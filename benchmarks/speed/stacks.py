"""Stacks for benchmarks, their CPU accounting, and table formatting."""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import psutil

from faceline import Settings
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.stack import Stack, start_persistent_stack

FACELINE = Path(sys.executable).with_name("faceline")
WORKERS = 2
SOURCE_BUCKET = "archive"


@contextmanager
def start_full_stack(recipe=None, shards=None, workers=WORKERS, **settings) -> Iterator[Stack]:
    """Start every process of `faceline up`. `stack.url` is the API's address."""
    with (
        tempfile.TemporaryDirectory() as home,
        start_persistent_stack(
            Settings(home=Path(home), source_s3_buckets=(SOURCE_BUCKET,), **settings)
        ) as stack,
    ):
        (port,) = find_free_ports(0)
        stack.url = f"http://127.0.0.1:{port}"
        stack.client.models.ensure(recipe, shards=shards)
        stack.start_workers(workers)
        for role in ("reconciler", "intake", "indexer"):
            stack.start(role)
        stack.start("api", "127.0.0.1", port)
        yield stack


def wait_until_idle(stack: Stack) -> None:
    """Wait until start-up, or the cleanup after a job, has stopped using CPU."""
    os.sync()
    while True:
        before = get_cpu_seconds(stack).total()
        time.sleep(0.5)
        if get_cpu_seconds(stack).total() - before < 0.05:
            return


def get_cpu_seconds(stack: Stack) -> Counter:
    """Return CPU seconds by process role; this process counts as `client`."""
    cpu_seconds = Counter(client=time.process_time())
    for name, child in stack.supervisor.children.items():
        cpu_seconds[name.partition("-")[0]] += sum(psutil.Process(child.process.pid).cpu_times()[:2])
    return cpu_seconds


def get_worker_processes(stack: Stack) -> list[psutil.Process]:
    children = stack.supervisor.children.items()
    return [psutil.Process(child.process.pid) for name, child in children if name.startswith("worker")]


def run_with_sampling(operation, sample, seconds: float) -> tuple:
    """Return the result of `operation`, and the values of `sample`, called every `seconds` meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        running, samples = pool.submit(operation), []
        while wait([running], seconds).not_done:
            samples.append(sample())
    return running.result(), samples


def measure_seconds(operation) -> float:
    started = time.perf_counter()
    operation()
    return time.perf_counter() - started


def run_job(stack: Stack, *sources, **uploads):
    """Return the finished job's status, and the seconds from submission to its last result."""
    started = time.perf_counter()
    status = stack.client.jobs.wait(stack.client.submit(*sources, **uploads).id)
    return status, time.perf_counter() - started


def format_table(title: str, columns: list[str], rows: list) -> str:
    lines = [columns, ["---"] * len(columns), *([_format_cell(value) for value in row] for row in rows)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_cell(value) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
