"""Time `sync`: with nothing changed against `find`, and on new photos against `faceline run`.

python -m benchmarks.sync [--files 1000000] [--tree DIRECTORY] [--photos DIRECTORY]
"""

import argparse
import hashlib
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.stacks import FACELINE, format_table, measure_seconds, start_full_stack, wait_until_idle
from faceline.catalog.sync_types import MAX_CHANGES_PER_EVENT, SourceChanges, SyncedDirectory
from faceline.sync.trees import LocalTree

FILES_PER_DIRECTORY = 200
REPEAT_COUNT = 3


def run_command(*arguments, home=None):
    environment = os.environ | ({"FACELINE_HOME": str(home)} if home else {})
    subprocess.run(list(map(str, arguments)), env=environment, check=True, stdout=subprocess.DEVNULL)


def create_tree(root: Path, file_count: int) -> None:
    """Create empty files. The last one marks a complete tree, which is kept."""
    directories = {
        start: root / hashlib.sha256(str(start).encode()).hexdigest()[:2] / str(start)
        for start in range(0, file_count, FILES_PER_DIRECTORY)
    }
    if (directories[max(directories)] / f"IMG_{file_count - 1:07}.jpg").exists():
        return
    for start, directory in directories.items():
        directory.mkdir(parents=True, exist_ok=True)
        for index in range(start, min(start + FILES_PER_DIRECTORY, file_count)):
            os.close(os.open(f"{directory}/IMG_{index:07}.jpg", os.O_CREAT | os.O_WRONLY))


def record_synced_tree(client, root: Path) -> None:
    """Record only the directories: a sync with no change reads no other row."""
    tree = LocalTree(root, None, is_local=True)
    directories = [
        SyncedDirectory(path=listing.path, digest=listing.digest, photo_count=len(listing.entries))
        for listing in tree.scan_directories()
    ]
    for start in range(0, len(directories), MAX_CHANGES_PER_EVENT):
        chunk = directories[start : start + MAX_CHANGES_PER_EVENT]
        client.sources.record_changes(SourceChanges(root=tree.root, directories=chunk))


def measure_idle_sync(directory: Path, file_count: int) -> str:
    create_tree(directory, file_count)
    with start_full_stack("eigenface", workers=1) as stack:
        stack.repositories.catalog.create_directory()
        record_synced_tree(stack.client, directory)
        assert stack.client.sync(directory).unchanged == file_count
        wait_until_idle(stack)
        operations = {
            "`find` with `stat`": partial(run_command, "find", directory, "-printf", "%p %s %T@\n"),
            "`client.sync`": partial(stack.client.sync, directory),
            "`faceline sync`": partial(run_command, FACELINE, "sync", directory, home=stack.settings.home),
        }
        seconds = {
            name: min(measure_seconds(operation) for _ in range(REPEAT_COUNT))
            for name, operation in operations.items()
        }
    rows = [[name, value, value / seconds["`find` with `stat`"]] for name, value in seconds.items()]
    return format_table(f"{file_count:,} files, nothing changed", ["", "Seconds", "Times `find`"], rows)


def measure_first_sync(photos: Path, recipe: str) -> str:
    """Both are whole commands. `run` also starts its servers, so use enough photos to outweigh that."""
    with tempfile.TemporaryDirectory() as home:
        arguments = (
            FACELINE,
            "run",
            photos,
            "--out",
            f"{home}/out.jsonl",
            "--recipe",
            recipe,
            "--workers",
            2,
        )
        seconds = {"`faceline run`": measure_seconds(partial(run_command, *arguments, home=home))}
    with start_full_stack(recipe) as stack:
        wait_until_idle(stack)
        sync = partial(run_command, FACELINE, "sync", photos, "--wait", home=stack.settings.home)
        seconds["`faceline sync --wait`"] = measure_seconds(sync)
        photo_count = stack.client.catalog.status().photos
        seconds["Then `--import-names`"] = measure_seconds(partial(sync, "--import-names"))
    rows = [[name, value, photo_count / value] for name, value in seconds.items()]
    return format_table(f"{photo_count:,} new photos, {recipe}", ["", "Seconds", "Photos/s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000, help="0 skips the sync with no change.")
    parser.add_argument("--tree", type=Path, help="A directory that keeps the empty files of this count.")
    parser.add_argument("--photos", type=Path, help="A directory of distinct photos, for the first sync.")
    parser.add_argument("--recipe", default="neural")
    arguments = parser.parse_args()
    if arguments.files:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_idle_sync(arguments.tree or Path(directory), arguments.files), flush=True)
    if arguments.photos:
        print(measure_first_sync(arguments.photos, arguments.recipe))


if __name__ == "__main__":
    main()
