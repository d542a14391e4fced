import pytest

from faceline.sources.input_files import InputFile
from tests.catalog.archives import ADA, BOB, enroll_people, read_photos, wait_for_catalog
from tests.stacks import start_stack, wait_for_job
from tests.sync.trees import get_records, sync_source, write_files


@pytest.fixture
def stack(tmp_path_factory, models):
    with start_stack(
        tmp_path_factory.mktemp("home"), roles=("reconciler", "indexer"), models=models
    ) as stack:
        yield stack


def test_reprocess_moves_every_source_to_the_new_recipe(stack, portraits, tmp_path):
    client = stack.client
    ada, bob = read_photos(portraits, ADA), read_photos(portraits, BOB)
    enroll_people(client, portraits, ADA)
    sync_source(client, write_files(tmp_path, {"a.jpg": ada[0], "b.jpg": bob[0], "lost.jpg": bob[1]}))
    wait_for_job(client, client.submit(uploads=[InputFile("x.jpg", bob[2]), InputFile("y.jpg", ada[1])]))
    (tmp_path / "a.jpg").rename(tmp_path / "moved.jpg")
    sync_source(client, tmp_path)
    before = get_records(client, tmp_path)
    client.faces.name("Bob", [before["b.jpg"].faces[0].id])
    wait_for_catalog(client)
    (tmp_path / "lost.jpg").unlink()

    assert client.catalog.reprocess(recipe="neural").pending
    assert len(list(client.photos.list())) == 5
    status = wait_for_catalog(client)
    job = client.jobs.status(client.catalog.reprocess_status().job)
    assert (status.photos, status.outdated_photos, job.counts.done, job.counts.failed) == (5, 1, 4, 1)
    after = get_records(client, tmp_path)
    assert {source for source, r in after.items() if r.faces[0].id.startswith(job.id)} == {*before} - {
        "lost.jpg"
    }
    assert (after["b.jpg"].faces[0].person, after["b.jpg"].faces[0].label) == ("Bob", "user")
    assert after["y.jpg"].faces[0].person == ADA
    assert client.photos.original(after["y.jpg"].photo_id) == ada[1]

    write_files(tmp_path, {"lost.jpg": bob[1]})
    client.catalog.reprocess()
    assert wait_for_catalog(client).outdated_photos == 0
    assert client.jobs.status(client.catalog.reprocess_status().job).counts.total == 1
