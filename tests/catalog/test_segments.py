"""Vector segments, shrunk so that a small catalog takes the code paths of a large one."""

import shutil

import pytest

from faceline import Client
from tests.catalog.archives import (
    ADA,
    BOB,
    CY,
    enroll_people,
    get_names,
    list_sources,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import get_repositories, start_stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Without an indexer, `catalog.wait` does its work in this process."""
    with start_stack(tmp_path_factory.mktemp("home")) as stack:
        stack.repositories.catalog.create_directory()
        yield stack


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    for module in ("segments", "segment_sync", "match_cache", "naming"):
        monkeypatch.setattr(f"faceline.catalog.{module}.SEGMENT_ROWS", 4)


@pytest.fixture
def files(portraits):
    return {
        f"{person}/{n}.jpg": data
        for person in (ADA, BOB, CY)
        for n, data in enumerate(read_photos(portraits, person))
    }


def test_names_converge_across_segments_and_a_new_person_comes_first(client, files, portraits):
    for person in (ADA, BOB, CY):
        submit_files(client, {source: data for source, data in files.items() if source.startswith(person)})
    submit_files(client, {"last.jpg": read_photos(portraits, None)[0]})
    enroll_people(client, portraits, BOB)
    wait_for_catalog(client)
    indexer = client.get_service("catalog_services").indexer

    enroll_people(client, portraits, CY)
    while not list_sources(client, person=CY):
        assert indexer.run_step(indexer.open_database())
    assert len(list_sources(client, person=CY)) == 3
    assert client.catalog.status().unchecked_batches

    enroll_people(client, portraits, ADA)
    client.people.merge(BOB, ADA)
    wait_for_catalog(client)
    assert get_names(client) == {source: [CY if source.startswith(CY) else ADA] for source in files} | {
        "last.jpg": [None]
    }


def test_a_host_without_segments_fills_them_from_the_store(client, files):
    submit_files(client, files)
    expected = client.search(files[f"{BOB}/0.jpg"])
    catalog = get_repositories(client).catalog
    shutil.rmtree(catalog.open_database().segments.directory)

    other_client = Client(client.settings)

    assert other_client.search(files[f"{BOB}/0.jpg"]) == expected != []
