"""The cost of serving a team: `python -m benchmarks.team`, on an otherwise idle Linux machine.

It measures the key check, `submit` over HTTP against the direct path, and many collections against one.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import anyio
import numpy as np

from benchmarks.speed.stacks import (
    format_table,
    get_cpu_seconds,
    measure_seconds,
    start_full_stack,
    wait_until_idle,
)
from benchmarks.workload import generate_distinct_photos, write_files
from faceline import Client, Settings
from faceline.synthetic import write_set
from faceline_workers import ONE_THREAD
from faceline_workers.api.keys import KeyAuthenticator

KEY_CHECK_SECONDS = 5
"""Spans several refreshes of the key cache, so that the mean includes them."""
REPEAT_COUNT = 3
LOADED_COLLECTION_INTERVAL = 20
"""One collection in this many has answered a query, so the workers and the API have loaded its model."""


def measure_key_check(stack, key: str) -> list:
    authenticator = KeyAuthenticator(stack.settings.api_key, stack.client.keys.read_stored_keys)

    async def check_keys() -> float:
        durations, deadline = [], time.monotonic() + KEY_CHECK_SECONDS
        while time.monotonic() < deadline:
            started = time.perf_counter()
            assert await authenticator.authenticate_token(key)
            durations.append(time.perf_counter() - started)
            await anyio.sleep(0.01)
        return 1000 * statistics.mean(durations)

    return [("key check at 100 requests/s, mean ms", "", anyio.run(check_keys), "", "under 1")]


def measure_submit(stack, remote: Client, directory: Path, photo_count: int) -> list:
    """Compare the transports' median rates, until `submit` returns and until the last result."""

    def measure_rates(client: Client) -> tuple[float, float]:
        wait_until_idle(stack)
        started = time.perf_counter()
        job = client.submit(directory)
        upload_seconds = time.perf_counter() - started
        assert client.jobs.wait(job.id).counts.done == photo_count
        total_seconds = time.perf_counter() - started
        stack.client.jobs.delete(job.id)
        return photo_count / upload_seconds, photo_count / total_seconds

    measure_rates(remote)  # Warms the workers and the page cache.
    rates = [(measure_rates(stack.client), measure_rates(remote)) for _ in range(REPEAT_COUNT)]
    labels = ("`submit`", "`submit --wait`")
    return [
        (f"{label}, photos/s: direct, HTTP", direct_rate, http_rate, http_rate / direct_rate, "at least 0.8")
        for label, direct_rate, http_rate in zip(labels, *np.median(rates, axis=0).tolist(), strict=True)
    ]


def create_small_collections(stack, remote: Client, faces: Path, photo: bytes, count: int) -> None:
    """Enroll two people in one collection, and copy its objects to the others, which is much quicker."""
    stack.client.collections.create("team-0")
    for directory in sorted((faces / "gallery").iterdir())[:2]:
        stack.client.for_collection("team-0").enroll(directory, person=directory.name)
    store = stack.repositories.for_collection("team-0").store
    keys = [info.key for prefix in ("models/", "gallery/") for info in store.list_objects(prefix)]
    objects = list(zip(keys, store.get_objects(keys), strict=True))
    for index in range(1, count):
        stack.client.collections.create(name := f"team-{index}")
        stack.repositories.for_collection(name).store.put_objects(objects)
        assert len(stack.client.for_collection(name).people.list()) == 2
        if index % LOADED_COLLECTION_INTERVAL == 1:
            assert remote.for_collection(name).identify(photo).faces[0].matches


def measure_collections(
    stack, remote: Client, faces: Path, collection_count: int, idle_seconds: float
) -> list:
    photo = next((faces / "photos").iterdir()).read_bytes()

    def measure_idle_percent() -> float:
        before = get_cpu_seconds(stack)
        time.sleep(idle_seconds)
        used = get_cpu_seconds(stack) - before
        return 100 * (used.total() - used["client"]) / idle_seconds

    def measure_costs() -> tuple[float, float]:
        wait_until_idle(stack)
        idle_percent = min(measure_idle_percent() for _ in range(2))  # Cleanup may trail into the first.
        latency = statistics.median(measure_seconds(lambda: remote.identify(photo)) for _ in range(50))
        return idle_percent, 1000 * latency

    one = measure_costs()
    create_small_collections(stack, remote, faces, photo, collection_count - 1)
    many = measure_costs()
    labels = ("idle CPU, % of a core", "`identify` over HTTP, median ms")
    return [
        (f"{label}: 1, {collection_count:,} collections", before, after, after / before, "at most 1.5")
        for label, before, after in zip(labels, one, many, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=2000)
    parser.add_argument("--collections", type=int, default=1000)
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument(
        "--recipe", default="eigenface", help="the faster recipe is the harder test of the transport"
    )
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD, FACELINE_RECIPE=arguments.recipe)
    with tempfile.TemporaryDirectory() as scratch, start_full_stack(arguments.recipe) as stack:
        faces, photos = Path(scratch, "faces"), Path(scratch, "photos")
        write_set(faces, people=6, strangers=2, gallery_shots=4, photo_shots=2)
        write_files(generate_distinct_photos(sorted((faces / "photos").iterdir()), arguments.photos), photos)
        stack.client.enroll(faces / "gallery")
        key = stack.client.keys.create("curate").key
        remote = Client(Settings(url=stack.url, api_key=key))
        stack.wait_until(lambda: remote.health().store, "the API")
        rows = [
            *measure_key_check(stack, key),
            *measure_submit(stack, remote, photos, arguments.photos),
            *measure_collections(stack, remote, faces, arguments.collections, arguments.idle_seconds),
        ]
    print(format_table("Serving a team", ["What", "Baseline", "Measured", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
