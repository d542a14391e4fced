"""The console in Chromium: page load times and memory on a large catalog, or naming clusters back to back.

`--home` is a directory that `python -m benchmarks.catalog --home` has filled. Its photos have no originals,
so the times cover the page and its data, not its thumbnails. FACELINE_MODELS names the neural weights.
"""

import argparse
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.speed.stacks import format_table, start_full_stack, wait_until_idle
from faceline import Client, Settings
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.stack import start_persistent_stack

REPETITIONS = 3
SCROLL_SCREEN_COUNT = 300
SAVE_TIMEOUT_MILLISECONDS = 600_000
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
CARD = ".review-card:not([hidden])"
IS_CARD_READY = f"""() => {{
    const images = [...document.querySelectorAll("{CARD} [data-face] img")];
    return images.length > 0 && images.every((image) => image.naturalWidth);
}}"""


@contextmanager
def open_console(stack) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        page = browser.new_page(base_url=stack.url)
        page.goto("/")
        page.get_by_label("API key").fill(stack.settings.api_key.get_secret_value())
        page.keyboard.press("Enter")
        page.wait_for_selector(".sidebar")
        yield page


def list_pages(client: Client) -> dict[str, tuple[str, str]]:
    """Return each page's route, and a selector that matches once its data is on screen."""
    pages = {
        "Photos": ("photos", ".photo-tile"),
        "A photo": (f"photos?photo={client.photos.page(limit=1).items[0].photo_id}", ".picture"),
        "People": ("people", ".person-tile, .empty-state"),
        "Review": ("review", f"{CARD}, .empty-state"),
        "Activity": ("activity", ".event, .empty-state"),
        "Imports": ("imports", ".job-row"),
        "Settings": ("settings", ".setting .badge"),
    }
    for person in client.people.summaries(limit=1).items:
        pages["A person"] = (f"people/{person.id}", ".face-tile, .empty-state")
        pages["A person's photos"] = (f"photos?person={person.id}", ".photo-tile, .empty-state")
    return pages


def measure_pages(stack) -> str:
    """Time each page as a new document, then sample the JavaScript heap while scrolling."""
    stack.client.catalog.wait(clusters=True)
    wait_until_idle(stack)
    load_rows, memory_rows = [], []
    with open_console(stack) as page:
        for name, (route, selector) in list_pages(stack.client).items():
            durations = []
            for _ in range(REPETITIONS):
                page.goto("about:blank")
                started = time.perf_counter()
                page.goto(f"/#/{route}", wait_until="commit")
                page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)
                durations.append(time.perf_counter() - started)
            load_rows.append((name, statistics.median(durations)))
        page.goto("/#/photos")
        devtools = page.context.new_cdp_session(page)
        for screen in range(1, SCROLL_SCREEN_COUNT + 1):
            page.evaluate("() => new Promise((done) => (scrollBy(0, innerHeight), setTimeout(done, 50)))")
            if screen % (SCROLL_SCREEN_COUNT // 3) == 0:
                devtools.send("HeapProfiler.collectGarbage")
                heap_megabytes = devtools.send("Runtime.getHeapUsage")["usedSize"] / 1e6
                node_count = devtools.send("Memory.getDOMCounters")["nodes"]
                memory_rows.append((int(page.evaluate("scrollY")), heap_megabytes, node_count))
    return "\n".join(
        [
            format_table("The console", ["Page", "Load, s"], load_rows),
            format_table("Scrolling Photos", ["Pixels scrolled", "Heap, MB", "DOM nodes"], memory_rows),
        ]
    )


def measure_naming(photos: Path, cluster_count: int, pause_seconds: float) -> str:
    """From an empty gallery, type a name and Enter on each of the largest clusters.

    A wait lasts from Enter until every face of the next card has loaded.
    """
    with start_full_stack("neural") as stack:
        client, waits = stack.client, []
        client.jobs.wait(client.submit(photos).id)
        client.catalog.wait(clusters=True)
        with open_console(stack) as page:
            page.goto("/#/review?kind=cluster")
            page.wait_for_function(IS_CARD_READY)
            for index in range(cluster_count):
                time.sleep(pause_seconds)
                page.keyboard.type(f"Person {index}")
                started = time.perf_counter()
                page.keyboard.press("Enter")
                page.wait_for_function(IS_CARD_READY)
                waits.append(1000 * (time.perf_counter() - started))
            page.get_by_text(f"Person {cluster_count - 1}.").wait_for(timeout=SAVE_TIMEOUT_MILLISECONDS)
            save_seconds = time.perf_counter() - started
        person_count = len(client.people.summaries(limit=1000).items)
    row = (cluster_count, person_count, statistics.median(waits), max(waits), save_seconds)
    columns = [
        "Clusters",
        "People created",
        "Median wait, ms",
        "Longest wait, ms",
        "Last name saved after, s",
    ]
    return format_table("Naming", columns, [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--home", type=Path, help="Measure the pages on this archive.")
    source.add_argument("--photos", type=Path, help="Measure naming on these photos, such as lfw/photos.")
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0.5, help="Seconds that typing a name takes.")
    arguments = parser.parse_args()
    if arguments.photos:
        print(measure_naming(arguments.photos, arguments.clusters, arguments.pause))
        return
    with start_persistent_stack(Settings(home=arguments.home)) as stack:
        (port,) = find_free_ports(0)
        stack.url = f"http://127.0.0.1:{port}"
        stack.repositories.catalog.create_directory()
        stack.start_workers(1)
        for role in ("reconciler", "indexer"):
            stack.start(role)
        stack.start("api", "127.0.0.1", port)
        remote_client = Client(Settings(url=stack.url, api_key=stack.settings.api_key))
        stack.wait_until(lambda: remote_client.catalog.status().indexer_running, "the API and the indexer")
        print(measure_pages(stack))


if __name__ == "__main__":
    main()
