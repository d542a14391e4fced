"""The tests that cover the SQL of `sync`, again with the catalog in PostgreSQL."""

import secrets

import pytest
from pydantic import SecretStr

from tests.catalog.postgres import start_postgres
from tests.stacks import get_repositories
from tests.sync import test_sync
from tests.sync.conftest import start_service
from tests.sync.trees import get_records, sync_source, write_files


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with (
        start_postgres() as catalog_url,
        start_service(tmp_path_factory.mktemp("home"), FACELINE_CATALOG_URL=catalog_url) as (url, settings),
    ):
        yield url, settings.model_copy(update={"catalog_url": SecretStr(catalog_url)})


@pytest.fixture
def any_client(client):
    """The transport does not change the SQL."""
    return client


opened_paths = test_sync.opened_paths
test_sync_finds_each_kind_of_change = test_sync.test_sync_finds_each_kind_of_change
test_missing_disk_removes_nothing = test_sync.test_missing_disk_removes_nothing
test_deletions = test_sync.test_deleted_job_is_repeated_and_deleted_photo_is_not
test_archive_members_are_synced = test_sync.test_archive_members_are_synced
test_sidecar_date_reaches_the_catalog = test_sync.test_sidecar_date_reaches_the_catalog
test_bucket_prefix_is_synced = test_sync.test_bucket_prefix_is_synced


def test_paths_compare_as_bytes_and_long_ones_fit_the_indexes(client, jpegs, tmp_path):
    long_directory = "/".join(secrets.token_hex(110) for _ in range(5))  # An index cannot compress it.
    names = ["a/B.jpg", "a/a.jpg", "a b/é.jpg", "a-b/_%.jpg", "Z/😀.jpg", f"{long_directory}/x.jpg"]
    write_files(tmp_path, dict(zip(names, jpegs, strict=False)))

    assert sync_source(client, tmp_path) == {"added": len(names), "submitted": len(names)}

    assert not get_repositories(client).catalog.open_database().is_sqlite
    assert get_records(client, tmp_path).keys() == set(names)
    assert sync_source(client, tmp_path) == {"unchanged": len(names)}
    assert len(list(client.photos.list(prefix=f"{tmp_path}/a/"))) == 2
