"""The catalog's commands against `faceline up`, directly and over HTTP."""

import json
import os
import secrets

import pytest

from tests.api.service import start_service
from tests.catalog.archives import (
    ADA,
    BOB,
    compose_photo,
    enroll_people,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import read_jsonl, run_cli
from tests.sync.trees import write_files


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_service(tmp_path_factory.mktemp("home")) as service:
        yield service


@pytest.mark.parametrize("transport", ["direct", "http"])
def test_an_archivists_session(service, portraits, tmp_path, transport):
    collection = f"cli-{secrets.token_hex(4)}"
    service.create_remote_client().collections.create(collection)
    client = service.create_remote_client(collection=collection)
    home = tmp_path if transport == "http" else service.settings.home
    variables = {"FACELINE_URL": service.url, "FACELINE_API_KEY": service.key} if transport == "http" else {}

    def run_command(*arguments, **options):
        return run_cli(home, *arguments, FACELINE_COLLECTION=collection, **variables, **options)

    def run_json(*arguments):
        return json.loads(run_command(*arguments, "--json").stdout)

    ada, bob = read_photos(portraits, ADA), read_photos(portraits, BOB)
    (empty_version,) = client.models.list()
    files = {
        "both.jpg": compose_photo(ada[0], bob[0], taken_at="2019:07:31 10:00:00"),
        "ada.jpg": ada[1],
        "bob.jpg": bob[1],
    }
    submit_files(client, files)
    (tmp_path / "query.jpg").write_bytes(ada[2])

    hits = run_json("search", tmp_path / "query.jpg")
    assert {hit["source"] for hit in hits} == {"both.jpg", "ada.jpg"}
    assert sorted(len(group["faces"]) for group in run_json("people", "discover")) == [2, 2]
    event_id = run_json("faces", "name", "Ada", *(hit["face"]["id"] for hit in hits))["event_id"]
    enroll_people(client, portraits, BOB)
    assert run_json("catalog", "status", "--wait")["current"]

    (record,) = run_json(
        "photos", "list", "--person", "Ada", "--person", BOB, "--from", "2019", "--to", "2019-07"
    )
    assert (record["sources"], record["taken_at"]) == (["both.jpg"], "2019-07-31T10:00:00")
    assert "not a date" in run_command("photos", "list", "--from", "31/07/2019", check=False).stderr
    run_command("photos", "list", "--out", tmp_path / "all.jsonl")
    assert len({record["photo_id"] for record in read_jsonl(tmp_path / "all.jsonl")}) == 3
    run_command("photos", "export", tmp_path / "out", "--person", "Ada")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}.items() < files.items()

    run_command("events", "undo", event_id)
    assert "Named 2 faces Ada (undone)" in run_command("events", "list", COLUMNS="200").stdout
    assert f"{BOB}, who leaves the gallery" in run_command("model", "activate", empty_version.name).stderr
    assert "Would erase: 4 gallery photos" in run_command("people", "erase", BOB, "--dry-run").stdout
    rows = [line.split() for line in run_command("photos", "list", COLUMNS="20").stdout.splitlines()]
    assert len(rows) == 4 and rows[1][:3] == [record["photo_id"][:16], "2019-07-31", "both.jpg"]
    run_command("photos", "delete", rows[1][0])
    assert run_json("catalog", "rebuild")["photos"] == 2

    client.sync(write_files(tmp_path / "synced", {"a/1.jpg": ada[2], "ab/2.jpg": bob[2]}))
    wait_for_catalog(client)
    (tmp_path / "link").symlink_to(tmp_path / "synced")
    (record,) = run_json("photos", "list", "--prefix", os.path.relpath(tmp_path / "link" / "a"))
    assert record["source"].endswith("/synced/a/1.jpg")


def test_routes_take_repeated_people_and_refuse_unknown_parameters(service):
    assert service.send_request("GET", "/v1/photos?from=2019-01-01&unknown=true") == {
        "items": [],
        "next": None,
    }
    assert service.send_request("GET", "/v1/photos?person=a&person=b", 404)["code"] == "not_found"
    service.send_request("GET", "/v1/photos?people=a", 422)
    service.send_request("POST", "/v1/faces/label", 404, json={"ignore": ["no face"]})
