"""The HTTP routes, on a real stack."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from urllib.parse import quote

import boto3
import pytest
from PIL import Image

from faceline import Client
from faceline.repositories import Repositories
from tests.api.service import read_uploads
from tests.stacks import require_programs

SPECIAL_NAMES = ["AC/DC", "100% a%2Fb", "#1? a+b", 'Zoë "Z" O\'Neil', "김민준", "<b>x</b>/photos/1/crop"]


def read_photo(portraits, name, filename=None, field="file"):
    return field, (filename or name, (portraits / "photos" / name).read_bytes())


def get_names(records):
    return {record["source"]: [face["person"] for face in record["faces"]] for record in records}


def build_raw_form(*parts):
    body = b"".join(b"--x\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % part for part in parts)
    return {"content": body + b"--x--\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}


def test_job_names_enrolled_people_and_not_impostors(service, job, portraits):
    with (portraits / "truth.csv").open() as table:
        truth = {row["source"]: [row["person"] or None] for row in csv.DictReader(table)}
    assert job["state"] == "done"
    assert get_names(service.get_records(job)) == truth
    assert job["id"] in [listed["id"] for listed in service.send_request("GET", "/v1/jobs")]


def test_pages_and_streams_match_client_results(service, job):
    path = f"/v1/jobs/{job['id']}/results"
    expected = [record.model_dump(mode="json") for record in Client(service.settings).results(job["id"])]
    paged, page = [], {"next": "", "complete": False}
    while not page["complete"]:
        page = service.send_request("GET", path, params={"after": page["next"], "limit": 5})
        paged += page["records"]
    lines = service.http.get(path, params={"format": "jsonl", "limit": 5}).content.splitlines()
    table = service.http.get(path, params={"format": "csv", "limit": 5}).content.decode("utf-8-sig")
    assert paged == [json.loads(line) for line in lines] == expected
    assert [row["source"] for row in csv.DictReader(io.StringIO(table))] == list(get_names(expected))


def test_results_are_filtered(service, job):
    assert list(get_names(service.get_records(job, person="Synthetic 02"))) == [
        "02-1.jpg",
        "02-2.jpg",
        "02-3.jpg",
    ]
    assert len(service.get_records(job, unknown=True)) == 9
    assert service.get_records(job, status="failed") == []
    service.send_request("GET", f"/v1/jobs/{job['id']}/results?format=csv&person=Nobody", 404)


def test_follow_stream_returns_every_record(service, job, portraits):
    started = service.send_request("POST", "/v1/jobs", 202, files=read_uploads(portraits / "photos"))
    lines = service.http.get(f"/v1/jobs/{started['id']}/results?format=jsonl&follow=true").text.splitlines()
    assert get_names(map(json.loads, lines)) == get_names(service.get_records(job))


def test_refs_are_echoed_in_any_part_order(service, job, portraits):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.write(portraits / "photos/03-1.jpg", "in/3.jpg")
    files = [read_photo(portraits, "01-1.jpg"), read_photo(portraits, "02-1.jpg", field="files")]
    files.append(("file", ("a.zip", archive.getvalue())))
    refs = [("ref", (None, ref)) for ref in ("é", "", "z")]
    for parts in (refs + files, [part for pair in zip(files, refs, strict=True) for part in pair]):
        found = [(record["source"], record["ref"]) for record in service.get_records(service.run_job(parts))]
        assert found == [("01-1.jpg", "é"), ("02-1.jpg", None), ("a.zip/in/3.jpg", "z")]
    assert (
        "one for each file" in service.send_request("POST", "/v1/jobs", 400, files=files + refs[:1])["detail"]
    )


def test_request_accepts_thousands_of_files(service):
    job = service.run_job([("file", (f"{number}.txt", b"words")) for number in range(2500)])
    assert job["counts"]["total"] == job["counts"]["skipped"] == 2500


def test_file_names_round_trip(service, portraits):
    sent = ['a "b".jpg', "a+b #1 100%.jpg", "é/김; c=d.jpg", "back\\slash.jpg", "two\nlines.jpg"]
    job = service.run_job([read_photo(portraits, "01-1.jpg", name) for name in sent])
    assert list(get_names(service.get_records(job))) == sent
    latin = service.send_request(
        "POST", "/v1/jobs", 202, **build_raw_form((b'name="file"; filename="caf\xe9.txt"', b"x"))
    )
    assert list(get_names(service.get_records(service.wait_for_job(latin)))) == ["caf\\xe9.txt"]


def test_idempotency_key_returns_same_job(service, portraits):
    request = {"files": [read_photo(portraits, "01-1.jpg")], "headers": {"Idempotency-Key": "once"}}
    first, second = service.run_job(**request), service.run_job(**request)
    assert (second["id"], second["counts"]["total"]) == (first["id"], 1)
    service.send_request("POST", "/v1/jobs", 409, data={"strangers": "0.2"}, **request)


def test_bucket_source_is_read_in_place(service, job, portraits):
    settings = service.settings
    keys = settings.s3_access_key, settings.s3_secret_key.get_secret_value()
    s3 = boto3.Session(*keys).client("s3", endpoint_url=settings.s3_endpoint)
    s3.create_bucket(Bucket="archive")
    for key, name in {"a/1.jpg": "01-1.jpg", "b/2.jpg": "02-1.jpg"}.items():
        s3.upload_file(str(portraits / "photos" / name), "archive", key)
    sources = ["s3://archive/a/", {"uri": "s3://archive/b/", "ref": "second"}]
    records = service.get_records(
        service.wait_for_job(service.send_request("POST", "/v1/jobs", 202, json={"sources": sources}))
    )
    assert get_names(records) == {
        "s3://archive/a/1.jpg": ["Synthetic 01"],
        "s3://archive/b/2.jpg": ["Synthetic 02"],
    }
    assert [record["ref"] for record in records] == [None, "second"]


def test_source_rejects_server_paths_and_unlisted_buckets(service, portraits):
    path = str(portraits / "photos")
    for source in (path, {"uri": path}, f"file://{path}", "s3://faceline/gallery/", "s3://unlisted/"):
        service.send_request("POST", "/v1/jobs", 400, json={"sources": [source]})


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b"photo"}, 400, "multipart files, or JSON"),
        ({"json": {"sources": ["s3://archive"], "stranger": 0.1}}, 422, "stranger"),
        (build_raw_form((b'name="file"', b"photo.jpg")), 400, "file=@photo.jpg"),
        (build_raw_form((b'name="file"; filename="a"', b""), (b'name="strangers"', b"5")), 422, "strangers"),
        (
            build_raw_form() | {"content": b'--x\r\nContent-Disposition: a; name="file"\r\n\r\nab'},
            400,
            "truncated",
        ),
        (build_raw_form() | {"content": b"--x\r\nno header\r\n\r\n"}, 400, "not valid"),
    ],
)
def test_invalid_submission_reports_cause_and_creates_no_job(service, request_, status, cause):
    before = len(service.send_request("GET", "/v1/jobs"))
    assert cause in service.send_request("POST", "/v1/jobs", status, **request_)["detail"]
    assert len(service.send_request("GET", "/v1/jobs")) == before


def test_job_retry_rematch_and_delete(service, job, portraits):
    result = service.run_job([read_photo(portraits, "01-1.jpg"), ("file", ("empty.jpg", b""))])
    path = f"/v1/jobs/{result['id']}"
    assert service.send_request("POST", f"{path}/cancel")["state"] == "done"
    assert service.wait_for_job(service.send_request("POST", f"{path}/retry", 202))["counts"]["failed"] == 1
    rematched = service.wait_for_job(
        service.send_request("POST", f"{path}/rematch", 202, json={"strangers": 0.05})
    )
    assert (rematched["strangers"], rematched["counts"]["named"]) == (0.05, 1)
    service.send_request("DELETE", path, 204)
    service.send_request("GET", path, 404)


def test_photo_has_original_preview_crop_and_explanation(service, job, portraits):
    path = f"/v1/jobs/{job['id']}/photos/0.0"
    (face,) = service.send_request("GET", path)["faces"]
    assert service.http.get(f"{path}/original").content == (portraits / "photos/01-1.jpg").read_bytes()
    assert Image.open(io.BytesIO(service.http.get(f"{path}/preview?size=64").content)).size == (48, 64)
    assert Image.open(io.BytesIO(service.http.get(f"/v1/faces/{face['id']}/crop").content)).format == "JPEG"
    assert service.send_request("GET", f"{path}/explanation")["faces"][0]["line"]["person"] == "Synthetic 01"


def test_identify_and_verify_store_nothing(service, job, portraits):
    store = Repositories(service.settings).store
    before = {found.key for found in store.list_objects("")}
    ada, again, other = (read_photo(portraits, name) for name in ("01-1.jpg", "01-2.jpg", "02-1.jpg"))
    record = service.send_request("POST", "/v1/identify", files=[ada], data={"ref": "door"})
    assert (get_names([record]), record["ref"]) == ({"01-1.jpg": ["Synthetic 01"]}, "door")
    assert service.send_request("POST", "/v1/verify", files=[ada, again])["same"]
    assert not service.send_request("POST", "/v1/verify", files=[ada, other])["same"]
    service.send_request("POST", "/v1/verify", 400, files=[ada])
    service.send_request("POST", "/v1/verify", 400, files=[ada, again], data={"second_face": 2})
    chosen = service.send_request("POST", "/v1/verify", files=[ada, again], data={"second_face": 1})
    assert chosen["second_face"]["box"]
    assert {found.key for found in store.list_objects("")} <= before


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_special_names_work_in_paths_and_queries(service, job, name):
    service.send_request("PATCH", "/v1/people/Synthetic 06", json={"name": name})
    path = f"/v1/people/{quote(name, safe='')}"
    try:
        person = service.send_request("GET", path)
        assert person["name"] == name
        assert service.send_request("GET", "/v1/people", params={"search": name.upper()}) == [person]
        assert list(get_names(service.get_records(job, person=name)).values()) == [[name]] * 3
        assert service.http.get(
            f"{path}/photos/{quote(person['photos'][0]['source'], safe='')}/crop"
        ).is_success
    finally:
        service.send_request("PATCH", path, json={"name": "Synthetic 06"})


def test_enroll_by_name_or_table_then_merge_and_erase(service, job, portraits):
    service.send_request(
        "POST", "/v1/people", files=[read_photo(portraits, "09-1.jpg")], data={"person": "Zoe\u0308/1"}
    )
    table = ("names", ("names.csv", "file;name\n09-2.jpg;Other\n09-3.jpg;Other\n".encode("utf-16")))
    service.send_request(
        "POST",
        "/v1/people",
        files=[read_photo(portraits, "09-2.jpg"), read_photo(portraits, "09-3.jpg"), table],
    )
    merged = service.send_request("POST", "/v1/people/Other/merge", json={"into": "Zoë/1"})
    assert [entry["source"] for entry in merged["photos"]] == ["09-1.jpg", "09-2.jpg", "09-3.jpg"]
    assert len(service.send_request("DELETE", "/v1/people/Zoë%2F1/photos/09-3.jpg")["photos"]) == 2
    service.send_request("DELETE", "/v1/people/Zoë%2F1", 204)
    service.send_request("GET", f"/v1/people/{merged['id']}", 404)


def test_unknown_faces_are_clustered_named_and_corrected(service, job, portraits):
    cluster_job = service.run_job([read_photo(portraits, f"07-{shot}.jpg") for shot in (1, 2, 3)])
    service.wait_for_job(service.send_request("POST", f"/v1/jobs/{cluster_job['id']}/discover", 202))
    (group,) = service.send_request("GET", f"/v1/jobs/{cluster_job['id']}/groups")
    service.send_request("POST", "/v1/faces/name", json={"faces": group["faces"], "person": "Synthetic 07"})
    assert service.wait_for_job(cluster_job)["counts"]["named"] == 3
    first, second, _ = group["faces"]
    assert service.send_request("POST", f"/v1/faces/{first}/correct", json={"person": None})["person"] is None
    assert (
        service.send_request("POST", f"/v1/faces/{second}/reject", json={"person": "Synthetic 07"})["person"]
        is None
    )
    service.send_request("DELETE", "/v1/people/Synthetic 07", 204)


def test_model_train_rollback_and_prune(service, job):
    (old,) = [model for model in service.send_request("GET", "/v1/models") if model["active"]]
    new = service.wait_for_job(service.send_request("POST", "/v1/models/train", 202, json={"shards": 2}))[
        "model"
    ]
    assert service.send_request("GET", f"/v1/models/{new}").items() >= {"active": True, "shards": 2}.items()
    assert service.send_request("POST", f"/v1/models/{old['name']}/activate")["active"]
    assert new in service.send_request("POST", "/v1/models/prune", json={"keep": 0})


def test_documented_examples_run(service, job, portraits, tmp_path):
    require_programs("bash", "curl")
    document = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    for name, source in {"ada-1": "08-1", "ada-2": "08-2", "party": "08-3"}.items():
        shutil.copy(portraits / f"photos/{source}.jpg", tmp_path / f"{name}.jpg")
    shutil.make_archive(tmp_path / "1998", "zip", portraits / "photos")
    script = "".join(re.findall(r"```sh\n(.*?)```", document, re.DOTALL))
    result = subprocess.run(
        ["bash", "-euc", script.replace("http://127.0.0.1:8787", service.url)],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "FACELINE_API_KEY": service.key},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert '"same":true' in result.stdout
    assert "Ada Lovelace" in (tmp_path / "results.csv").read_text(encoding="utf-8-sig")


def test_health_and_metrics_report_work(service, job):
    assert len(service.send_request("GET", "/v1/health")["workers"]) == 1
    assert 'faceline_photos_total{status="done"}' in service.http.get("/metrics").text


def test_logs_contain_no_key_or_name(service, job):
    service.send_request("GET", "/v1/people/Synthetic 01")
    logs = "".join(path.read_text() for path in (service.settings.home / "logs").iterdir())
    assert logs
    assert service.key not in logs + service.output
    assert "Synthetic" not in logs
