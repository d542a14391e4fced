"""A store written by a release opens completely in every later one, and its fields keep their names."""

import hashlib
import json
import os
import re
import struct
import subprocess
import sys
import zipfile

import pytest

from faceline import JobOptions
from faceline.errors import ConflictError
from tests.stacks import create_s3_client, get_names_by_file, start_stack, wait_for_job
from tests.storage.write_store import (
    EXPECTED_FILE,
    INPUTS,
    SOURCE_BUCKET,
    STORES,
    SUBMISSIONS,
    create_source_bucket,
    populate_store,
    read_objects,
    read_user_data,
)

RELEASE_COMMIT = "a1d99b8"


def read_fixture(path):
    with zipfile.ZipFile(path) as archive:
        objects = {key: archive.read(key) for key in archive.namelist()}
    return objects, json.loads(objects.pop(EXPECTED_FILE))


def build_released_networks(models, directory):
    """Return the artifacts that fixtures omit, by key, built from the public weights by release 0.1."""
    git = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "common"], cwd=STORES.parents[2], capture_output=True
    )
    if git.returncode:
        pytest.skip(f"the checkout's history lacks commit {RELEASE_COMMIT}")
    subprocess.run(["tar", "-x"], input=git.stdout, cwd=directory, check=True)
    variables = {"PYTHONPATH": "common", "FACELINE_MODELS": str(models), "ORT_DISABLE_TELEMETRY": "1"}
    variables["OPENBLAS_CORETYPE"] = "Haswell"  # As for the fixture: the bytes depend on the BLAS kernels.
    command = [sys.executable, STORES / "write_networks.py.txt"]
    subprocess.run(command, cwd=directory, env=os.environ | variables, check=True)
    artifacts = [path.read_bytes() for path in directory.glob("*.artifact")]
    return {f"models/parts/{hashlib.sha256(data).hexdigest()}": data for data in artifacts}


def assert_contains(actual, expected):
    """Compare recursively, allowing `actual` to have more fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def collect_field_paths(value, path):
    yield path
    if isinstance(value, dict):
        for name, child in value.items():
            yield from collect_field_paths(child, f"{path}.{'*' if name.isdigit() else name}")
    elif isinstance(value, list):
        for child in value:
            yield from collect_field_paths(child, f"{path}[]")


def collect_stored_names(objects):
    """Return every key pattern, JSON field path and result array name in `objects`."""
    names = set()
    for key, data in objects.items():
        names.add(pattern := re.sub(r"[0-9a-f]{8,}|[0-9]+", "*", key))
        if key.endswith(".json"):
            names.update(collect_field_paths(json.loads(data), pattern))
        elif "/results/" in key:
            header_size, table_size = struct.unpack_from("<QQ", data, 12)
            header, table = struct.unpack_from(f"{header_size}s{table_size}s", data, 28)
            names.update(collect_field_paths(json.loads(header), pattern))
            names.update(f"{pattern}:{name}" for name, *_ in json.loads(table))
    return names


@pytest.fixture(scope="module", params=sorted(STORES.glob("*.zip")), ids=lambda path: path.stem)
def released_store(request, tmp_path_factory):
    """Yield a client of a stack that serves the fixture, and what the release itself read from it."""
    objects, expected = read_fixture(request.param)
    if omitted_keys := {key for key, data in objects.items() if "parts" in key and not data}:
        networks = build_released_networks(request.getfixturevalue("models"), tmp_path_factory.mktemp("git"))
        assert networks.keys() >= omitted_keys
        objects |= networks
    home = tmp_path_factory.mktemp("home")
    with start_stack(home, workers=0, roles=(), source_s3_buckets=(SOURCE_BUCKET,)) as stack:
        s3 = create_s3_client(stack.settings)
        create_source_bucket(s3)
        for key, data in objects.items():
            s3.put_object(Bucket="faceline", Key=key, Body=data)
        stack.start_workers(1)
        stack.start("reconciler")
        yield stack.client, expected, expected.pop("job_ids")


def test_released_store_reads_the_same(released_store):
    client, expected, job_ids = released_store

    assert_contains(read_user_data(client), expected)
    assert len(client.review.groups(job_ids["upload"])) == 1


def test_released_idempotency_keys_match_only_their_original_requests(released_store):
    client, _, job_ids = released_store

    for name, (source, options) in SUBMISSIONS.items():
        assert client.submit(source, options).id == job_ids[name]
        with pytest.raises(ConflictError):
            client.submit(source, JobOptions(idempotency_key=name, strangers=0.25))


def test_released_corrections_survive_a_rematch_and_training(released_store):
    client, _, job_ids = released_store
    job_id, photo = job_ids["upload"], INPUTS / "photos" / "1-2.jpg"
    expected_names = get_names_by_file(client.results(job_id))
    corrected_names = [expected_names[source] for source in ("0-2.jpg", "2-2.jpg", "8-0.jpg")]
    assert corrected_names == [[None], [None], ["Synthetic 01"]]

    wait_for_job(client, client.jobs.rematch(job_id))

    assert get_names_by_file(client.results(job_id)) == expected_names
    assert client.identify(photo).faces[0].person == "Synthetic 02"
    assert client.models.show(wait_for_job(client, client.models.train()).model).photos == 8
    assert client.identify(photo).faces[0].person == "Synthetic 02"


def test_stored_keys_and_fields_keep_their_names(tmp_path):
    """A renamed field that has a default would silently read as that default."""
    released_objects, _ = read_fixture(max(STORES.glob("*-eigenface.zip")))
    with start_stack(tmp_path, roles=("reconciler", "intake"), source_s3_buckets=(SOURCE_BUCKET,)) as stack:
        s3 = create_s3_client(stack.settings)
        stack.client.models.ensure("eigenface")
        populate_store(stack.client, s3)
        stored_names = collect_stored_names(read_objects(s3))

    # Format 2 has `state` for the flags, and a job has only the fields of its kind.
    migrated_fields = {"cancelled", "uploading", "listing", "concluding", "shards", "fit"}
    missing_names = collect_stored_names(released_objects) - stored_names - {"open/inbox"}  # Gone when idle.
    assert {
        name.removeprefix("jobs/*.json.").removeprefix("jobs/inbox.json.") for name in missing_names
    } == migrated_fields
