"""A store of release 0.1 is indexed on first start, and its corrections become labels."""

import hashlib

from tests.catalog.archives import get_names, get_photo, read_answers, submit_files, wait_for_catalog
from tests.stacks import create_s3_client, get_names_by_file, start_stack, wait_until
from tests.storage.test_released_stores import read_fixture
from tests.storage.write_store import INPUTS, SOURCE_BUCKET, STORES, create_source_bucket


def test_released_store_is_indexed_with_its_corrections_as_labels(tmp_path):
    objects, expected = read_fixture(min(STORES.glob("*-eigenface.zip")))
    job_id, photos = expected["job_ids"]["upload"], INPUTS / "photos"
    with start_stack(tmp_path, workers=0, roles=(), source_s3_buckets=(SOURCE_BUCKET,)) as stack:
        client, s3 = stack.client, create_s3_client(stack.settings)
        create_source_bucket(s3)
        for key, data in objects.items():
            s3.put_object(Bucket="faceline", Key=key, Body=data)
        names = get_names_by_file(client.results(job_id))
        stack.start("indexer")
        wait_until(lambda: stack.repositories.catalog.is_indexer_running and client.catalog.status().current)

        assert get_names_by_file(client.results(job_id)) == names
        assert (
            get_names(client).items() >= {source: names[source] for source in names if names[source]}.items()
        )
        record = get_photo(client, "0-2.jpg")
        assert record.photo_id == hashlib.sha256((photos / "0-2.jpg").read_bytes()).hexdigest()
        assert record.sources == ["0-2.jpg", f"s3://{SOURCE_BUCKET}/photos/0-2.jpg"]
        assert [person.name for person in get_photo(client, "2-2.jpg").faces[0].rejected] == ["Synthetic 03"]
        assert [(event.key, event.count) for event in client.events.list()] == [
            ("migration", 4)
        ]  # One merged id too.

        stack.start_workers(1)
        stack.start("reconciler")
        corrected = {"0-2.jpg": [None], "2-2.jpg": [None], "8-0.jpg": ["Synthetic 01"]}
        job = submit_files(client, {source: (photos / source).read_bytes() for source in corrected})
        assert get_names_by_file(client.results(job.id)) == corrected

        client.faces.clear([get_photo(client, "0-2.jpg").faces[0].id])
        wait_for_catalog(client)
        answers = read_answers(client)
        client.catalog.rebuild()
        wait_for_catalog(client)
        assert read_answers(client) == answers
        assert get_names(client)["0-2.jpg"] == ["Synthetic 01"]
