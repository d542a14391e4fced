"""Helpers that write a directory tree and sync it."""

from tests.catalog.archives import wait_for_catalog

COUNT_NAMES = ("added", "changed", "moved", "removed", "unchanged", "skipped", "failed", "submitted")


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def sync_source(client, source, **options):
    """Sync, wait for the catalog, and return the counts that are not zero."""
    report = client.sync(source, **options)
    wait_for_catalog(client)
    return {name: count for name in COUNT_NAMES if (count := getattr(report, name))}


def get_records(client, root):
    """Return the record of each source, by its path relative to `root`."""
    records = client.photos.list()
    return {source.removeprefix(f"{root}/"): record for record in records for source in record.sources}
