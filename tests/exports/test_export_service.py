"""Exports through the client, the CLI and HTTP, on a real stack."""

import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from faceline import Client
from tests.api.service import start_service
from tests.media.document_files import build_raw, build_scanned_pdf
from tests.media.exiftool import read_tags
from tests.media.image_files import encode_image
from tests.sources.builders import write_tree
from tests.sources.test_photo_metadata import build_xmp
from tests.stacks import run_cli


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_service(tmp_path_factory.mktemp("home")) as service:
        yield service


@pytest.fixture(scope="module")
def client(service):
    return Client(service.settings)


@pytest.fixture(scope="module")
def photos(tmp_path_factory, portraits):
    directory = shutil.copytree(portraits / "photos", tmp_path_factory.mktemp("archive") / "photos")
    images = [Image.open(min(path.iterdir())) for path in sorted((portraits / "gallery").iterdir())[:3]]
    first, second, third = (encode_image(image, "JPEG", quality=95) for image in images)
    files = {
        "z.pdf": build_scanned_pdf([first, second], images[0].size),
        "z.nef": build_raw(images[2], third),
    }
    return write_tree(directory, files | {"empty.jpg": b"", "=notes\u2028.txt": b"text"})


@pytest.fixture(scope="module")
def job(client, portraits, photos):
    client.enroll(portraits / "gallery")
    return client.jobs.wait(client.submit(photos).id).id


def test_pdf_pages_and_raw_files_are_named(client, job, portraits):
    people = sorted(path.name for path in (portraits / "gallery").iterdir())
    faces = {
        record.source: [(face.page, face.person) for face in record.faces] for record in client.results(job)
    }
    assert (faces["z.pdf"], faces["z.nef"]) == ([(1, people[0]), (2, people[1])], [(1, people[2])])


def test_parquet_has_one_row_per_face_and_embeddings_only_on_request(service, client, job, tmp_path):
    faces = [(record.source, face.id, face.person) for record in client.results(job) for face in record.faces]
    table = pq.read_table(io.BytesIO(service.http.get(f"/v1/jobs/{job}/results?format=parquet").content))
    assert (
        list(zip(*(table[name].to_pylist() for name in ("source", "face_id", "person")), strict=True))
        == faces
    )
    assert "embedding" not in table.column_names

    service.create_remote_client().exports.records(job, tmp_path / "remote.parquet", embeddings=True)
    run_cli(service.settings.home, "photos", "list", "--out", tmp_path / "catalog.parquet", "--embeddings")
    remote, catalog = (
        pq.read_table(tmp_path / f"{name}.parquet").sort_by("face_id") for name in ("remote", "catalog")
    )
    assert (catalog["embedding"], catalog["photo_id"].null_count) == (remote["embedding"], 0)
    embeddings, people = np.array(remote["embedding"].to_pylist()), remote["person"].to_pylist()
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=2) + np.diag([np.inf] * len(people))
    assert all(
        people[nearest] == person
        for nearest, person in zip(distances.argmin(1), people, strict=True)
        if person
    )


def test_cli_merges_sidecars_and_follows_a_correction(service, client, job, photos):
    record = next(record for record in client.results(job) if record.faces and record.faces[0].person)
    sidecar = (photos / record.source).with_suffix(".xmp")
    sidecar.write_bytes(build_xmp({"xmp:Rating": 5}))
    assert "--merge" in run_cli(service.settings.home, "results", job, "--xmp", photos, "--lightroom").stderr
    for name in (record.faces[0].person, "Corrected"):
        client.faces.name(name, [record.faces[0].id])
        run_cli(service.settings.home, "photos", "xmp", photos, "--lightroom", "--merge", check=False)
        (tags,) = read_tags(sidecar)
        assert (tags["Rating"], tags["PersonInImage"]) == (5, [name])


def test_bulk_export_equals_paged_records_also_after_a_merge_and_an_erasure(service, client, job, tmp_path):
    first, second, third = (
        person.id
        for person in client.people.list()
        if person.name.startswith("Synthetic 0") and person.name[-1] in "456"
    )
    for change in (
        lambda: None,
        lambda: client.people.merge(first, second),
        lambda: client.people.erase(third),
    ):
        change()
        client.catalog.wait()
        expected = [record.model_dump(mode="json") for record in client.results(job)]
        assert client.exports.records(job, tmp_path / "a.jsonl") == len(expected)
        assert [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()] == expected
        client.exports.records(job, tmp_path / "bulk.csv")
        service.create_remote_client().exports.records(job, tmp_path / "paged.csv")
        assert (tmp_path / "bulk.csv").read_bytes() == (tmp_path / "paged.csv").read_bytes()
