"""`backup` and `restore`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceline.errors import ConflictError, InvalidInputError

if TYPE_CHECKING:
    from faceline.repositories import Repositories
    from faceline.storage.backup import BackupManifest

Directory = Annotated[Path, typer.Argument(metavar="DIRECTORY", help="The backup's directory.")]


def back_up_store(directory: Directory) -> None:
    """Copy every collection, consistently, even while the stack runs. A repeat copies only the changes."""
    from faceline.coordination.write_barrier import WriteBarrier
    from faceline.storage.backup import Backup
    from faceline_workers.local.home import lock_directory

    backup = Backup(directory)
    with _open_repositories(is_restoring=False) as repositories:
        if not next(repositories.store.list_objects(""), None):
            raise InvalidInputError("The store is empty, so there is nothing to back up.")
        backup.initialize_directory()
        with lock_directory(directory, f"Another backup or restore is using {directory}."):
            manifest = backup.update_from(repositories.store, WriteBarrier(repositories.redis).pause_writers)
    print(f"Backed up {_describe_manifest(manifest)} to {directory}")
    for key in sorted(manifest.unreadable_keys - manifest.objects.keys()):
        print(f"Left out, because it is archived or forbidden: {key!r}")


def restore_store(
    directory: Directory,
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the store holds now.")] = False,
) -> None:
    """Fill an empty store from a backup. Stop the stack, or its workers and API, first."""
    from faceline.storage.backup import Backup

    backup = Backup(directory)
    backup.read_manifest()
    with _open_repositories(is_restoring=True) as repositories:
        cluster = repositories.heartbeats.get_cluster_state()
        if cluster.workers or cluster.has_reconciler or cluster.has_intake:
            raise ConflictError("Faceline is running on this store: stop it, then restore.")
        manifest = backup.restore_to(repositories.store, replace=replace)
        repositories.redis.clear_namespace()
    print(f"Restored {_describe_manifest(manifest)}, as of {manifest.created:%Y-%m-%d %H:%M:%S} UTC")


@contextmanager
def _open_repositories(*, is_restoring: bool) -> Iterator[Repositories]:
    """Use the running servers, or else start the local ones, and nothing that would write to them."""
    from faceline.repositories import Repositories
    from faceline.retry import poll_until
    from faceline.settings import Settings
    from faceline_workers.local.home import create_private_directory, lock_directory, stack_is_running
    from faceline_workers.local.servers import start_servers
    from faceline_workers.local.stack import STARTUP_TIMEOUT_SECONDS
    from faceline_workers.local.supervisor import Supervisor

    settings = Settings.load(files=())
    if settings.url:
        raise InvalidInputError(
            "This command needs the store itself: run it on the server, without FACELINE_URL."
        )
    with ExitStack() as servers:
        if stack_is_running(settings):
            settings = Settings.load()
        else:
            servers.enter_context(lock_directory(settings.home, f"Faceline is starting in {settings.home}."))
            supervisor = servers.enter_context(Supervisor(create_private_directory(settings.home / "logs")))
            settings = start_servers(supervisor, settings, inbox=True)
        repositories = Repositories(settings.without_client_options())

        def are_servers_ready() -> bool:
            repositories.store.create_bucket(is_restoring=is_restoring)
            return bool(repositories.heartbeats.get_cluster_state())

        poll_until(are_servers_ready, STARTUP_TIMEOUT_SECONDS)
        yield repositories


def _describe_manifest(manifest: BackupManifest) -> str:
    megabytes = sum(entry.size for entry in manifest.objects.values()) / 1e6
    return f"{len(manifest.objects):,} objects ({megabytes:,.1f} MB)"
