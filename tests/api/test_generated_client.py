"""A client generated from /openapi.json by openapi-python-client runs the first session of docs/api.md."""

import json
import os
import subprocess
import sys
from importlib import import_module

# The generator pins older versions of httpx and typer, so it is installed apart from the environment.
GENERATOR_PACKAGES = [
    "openapi-python-client==0.29.1",
    "jinja2==3.1.6",
    "markupsafe==3.0.4",
    "ruamel.yaml==0.19.1",
]


def generate_client(document, directory):
    site = directory / "site"
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", site, *GENERATOR_PACKAGES]
    subprocess.run([sys.executable, *install], check=True)
    (directory / "openapi.json").write_bytes(document)
    binary_types = dict.fromkeys(["image/jpeg", "application/zip"], "application/octet-stream")
    (directory / "config.yml").write_text(
        json.dumps({"post_hooks": [], "content_type_overrides": binary_types})
    )
    options = "generate --path openapi.json --config config.yml --meta none --output-path generated"
    subprocess.run(
        [sys.executable, "-m", "openapi_python_client", *options.split(), "--fail-on-warning"],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(site)},
        check=True,
    )


def test_generated_client_runs_first_session(service, portraits, tmp_path, monkeypatch):
    generate_client(service.http.get("/openapi.json").content, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    models, types = import_module("generated.models"), import_module("generated.types")
    client = import_module("generated").AuthenticatedClient(service.url, service.key)

    def call(operation, *arguments, **options):
        return import_module(f"generated.api.{operation}").sync(*arguments, client=client, **options)

    def read_files(*names):
        return [types.File((portraits / "photos" / name).read_bytes(), name) for name in names]

    report = call(
        "people.enroll", body=models.EnrollBody(read_files("01-1.jpg", "01-2.jpg"), person="Ada Lovelace")
    )
    assert report.enrolled == 2
    record = call("instant.identify", body=models.IdentifyBody(*read_files("01-3.jpg")))
    assert record.faces[0].person == "Ada Lovelace"
    assert call("instant.verify", body=models.VerifyBody(read_files("01-1.jpg", "01-3.jpg"))).same
    job = call(
        "jobs.submit", body=models.SubmitFilesBody(read_files("01-3.jpg", "02-1.jpg")), idempotency_key="1998"
    )
    service.wait_for_job({"id": job.id})
    assert call("jobs.job_status", job.id, wait=30).counts.done == 2
    page = call("results.results_in_collection", "default", job.id, person="Ada Lovelace")
    assert [record.source for record in page.records] == ["01-3.jpg"]
    assert call("jobs.job_status", "missing").code == "not_found"
