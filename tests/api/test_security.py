"""Authentication, sessions, size limits, and fuzzing from the OpenAPI document."""

import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import httpx
import pytest
from fastapi.routing import iter_route_contexts
from pydantic import SecretStr

from faceline import Client
from faceline.errors import InvalidInputError
from faceline_workers.api.app import create_app
from faceline_workers.api.credentials import CSRF_HEADER, Credentials, TokenType
from faceline_workers.api.limits import MAX_JSON_BYTES
from tests.api.service import UPLOAD_LIMIT, read_uploads
from tests.stacks import TIMEOUT_SECONDS

FORM = "Content-Type: multipart/form-data; boundary=x"
PART = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'


def create_bearer_header(secret):
    return {"Authorization": f"Bearer {secret}"}


def begin_post(service, path, *headers, key=None):
    """A connection on which a request's headers have been sent, and none of its body."""
    address = urlsplit(service.url)
    connection = socket.create_connection((address.hostname, address.port), TIMEOUT_SECONDS)
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: faceline",
        f"Authorization: Bearer {key or service.key}",
        *headers,
    ]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def read_status(connection):
    with connection, closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status


def test_routes_except_healthz_reject_missing_or_invalid_key(service):
    routes = iter_route_contexts(create_app(Client(service.settings)).routes)
    operations = {
        (method, re.sub(r"{\w+}", "main.js", route.path)) for route in routes for method in route.methods
    }
    assert operations >= {("GET", "/openapi.json"), ("GET", "/metrics"), ("GET", "/"), ("POST", "/v1/jobs")}
    credentials = Credentials(service.settings.api_key)
    forged = Credentials(SecretStr("another key")).create_token(TokenType.SESSION)
    invalid_headers = [
        {},
        {"Authorization": "Bearer"},
        {"Authorization": b"Bearer \xe9"},
        {"Authorization": f"Basic {service.key}"},
        *map(
            create_bearer_header,
            (service.key[:-1], service.key + "0", credentials.create_token(TokenType.SESSION)),
        ),
        *(
            {"Cookie": f"{credentials.cookie_name}={value}"}
            for value in (forged, credentials.create_token(TokenType.LINK), ".")
        ),
    ]
    with service.create_anonymous_client() as anonymous:
        admitted = {
            (method, path)
            for method, path in operations | {("GET", "/healthz/../metrics"), ("GET", "/docs")}
            for headers in invalid_headers
            if anonymous.request(method, path, headers=headers).status_code != 401
        }
    assert admitted == {("GET", "/healthz")}


def test_create_app_requires_api_key(service):
    with pytest.raises(InvalidInputError, match="FACELINE_API_KEY"):
        create_app(Client(service.settings.model_copy(update={"api_key": SecretStr("")})))


def test_outage_returns_503_with_retry_after(service):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        settings = service.settings.model_copy(
            update={"s3_endpoint": f"http://127.0.0.1:{closed_socket.getsockname()[1]}"}
        )
        transport = httpx.ASGITransport(create_app(Client(settings)))
        http = httpx.AsyncClient(
            transport=transport, base_url=service.url, headers=create_bearer_header(service.key)
        )
        response, health = anyio.run(http.get, "/v1/people"), anyio.run(http.get, "/v1/health").json()
    assert response.status_code == 503 and response.headers["Retry-After"]
    assert (health["redis"], health["store"]) == (True, False)


def test_invalid_key_is_rejected_before_body_is_read(service):
    assert read_status(begin_post(service, "/v1/jobs", FORM, "Content-Length: 1000", key="wrong")) == 401


def test_link_token_only_creates_session(service):
    link = create_bearer_header(service.link.partition("#pass=")[2])
    with service.create_anonymous_client() as browser:
        assert browser.get("/v1/jobs", headers=link).status_code == 401
        response = browser.post("/session", headers=link)
        cookie, browser.headers[CSRF_HEADER] = response.headers["Set-Cookie"], response.json()["proof"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and service.key not in cookie
        assert browser.get("/v1/jobs").status_code == 200
        browser.delete("/session")
        assert browser.get("/v1/jobs").status_code == 401


@pytest.mark.parametrize("token_type", TokenType)
def test_token_expires_and_rejects_modified_expiry(token_type, monkeypatch):
    credentials = Credentials(SecretStr("key"))
    issued = credentials.create_token(token_type)
    assert credentials.verify_token(token_type, issued)
    assert not credentials.verify_token(token_type, "9" + issued)
    later = time.time() + token_type + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not credentials.verify_token(token_type, issued)


def test_cookie_and_csrf_token_are_each_insufficient(service):
    with service.create_anonymous_client() as browser, service.create_anonymous_client() as other_browser:
        csrf_token = browser.post("/session", headers=create_bearer_header(service.key)).json()["proof"]
        other_browser.post("/session", headers=create_bearer_header(service.key))
        header, query = {CSRF_HEADER: csrf_token}, {"proof": csrf_token}
        for method, path in [("GET", "/v1/people"), ("GET", "/metrics"), ("POST", "/v1/models/prune")]:
            assert browser.request(method, path).status_code == 401
            assert other_browser.request(method, path, headers=header).status_code == 401
            assert browser.request(method, path, headers=header).status_code == 200
        assert browser.delete("/session").status_code == 401
        assert browser.post("/session", headers=header).status_code == 401
        assert browser.post("/v1/models/prune", params=query).status_code == 401
        assert browser.get("/v1/people", params=query).status_code == 200
        script = browser.get(re.search(r'<script type="module" src="(.+?)"', browser.get("/").text)[1])
        assert "immutable" in script.headers["Cache-Control"]
        assert browser.get("/v1/people", params=query).headers["Cache-Control"] == "no-store"


def test_sign_out_revokes_only_that_session_on_every_api_host(service):
    def create_session_headers():
        with service.create_anonymous_client() as browser:
            response = browser.post("/session", headers=create_bearer_header(service.key))
        cookie = response.headers["Set-Cookie"].partition(";")[0]
        return {"Cookie": cookie, CSRF_HEADER: response.json()["proof"]}

    revoked, kept = create_session_headers(), create_session_headers()
    with service.create_anonymous_client() as browser:
        assert browser.get("/v1/people", headers=revoked).status_code == 200
        assert browser.delete("/session", headers=revoked).status_code == 204
        assert browser.get("/v1/people", headers=revoked).status_code == 401
        assert browser.get("/v1/people", headers=kept).status_code == 200

    async def get_status_on_other_host(headers):
        transport = httpx.ASGITransport(create_app(Client(service.settings)))
        async with httpx.AsyncClient(transport=transport, base_url=service.url) as http:
            return (await http.get("/v1/people", headers=headers)).status_code

    assert [anyio.run(get_status_on_other_host, headers) for headers in (revoked, kept)] == [401, 200]


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/identify", "/v1/verify", "/v1/people"])
def test_oversized_upload_is_rejected_before_it_ends(service, path):
    assert read_status(begin_post(service, path, FORM, f"Content-Length: {UPLOAD_LIMIT + 1}")) == 413
    chunked, body = (
        begin_post(service, path, FORM, "Transfer-Encoding: chunked"),
        PART.ljust(UPLOAD_LIMIT + 1),
    )
    chunked.sendall(b"%x\r\n%s" % (len(body), body))
    assert read_status(chunked) == 413


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/faces/name"])
def test_oversized_json_is_rejected(service, path):
    headers = "Content-Type: application/json", f"Content-Length: {MAX_JSON_BYTES + 1}"
    assert read_status(begin_post(service, path, *headers)) == 413


def test_stalled_uploads_do_not_block_identify(service, job, portraits):
    with ExitStack() as stalled:
        for path in ["/v1/jobs", "/v1/identify"] * 50:
            stalled.enter_context(begin_post(service, path, FORM, "Content-Length: 9999")).sendall(PART)
        record = service.send_request("POST", "/v1/identify", files=read_uploads(portraits / "photos")[:1])
    assert record["faces"][0]["person"] == "Synthetic 01"
    assert {listed["id"] for listed in service.send_request("GET", "/v1/jobs")} == {job["id"], "inbox"}


def test_schemathesis_finds_no_server_error_or_undocumented_response(service, job, tmp_path):
    real = {"job": job["id"], "photo": "0.0", "face": f"{job['id']}.0.0.0", "person": "id:1"}
    # Most requests use existing ids, to get past 404, and none deletes them.
    (tmp_path / "schemathesis.toml").write_text(
        f'headers = {{ Authorization = "Bearer {service.key}" }}\n'
        + '[[operations]]\nexclude-method = "DELETE"\n[operations.parameters]\n'
        + "".join(f'"path.{name}" = "{value}"\n' for name, value in real.items())
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    # The routes under a collection prefix are the same routes again.
    # schemathesis rejects its own conversion of the tuple in FaceInfo, which is valid OpenAPI 3.1.
    command += ["--exclude-path-regex", "^/v1/collections/.*/|^/v1/faces/[^/]*$"]
    bounds = ["--seed=1", "--max-examples=8", "--phases=fuzzing", "--suppress-health-check=all"]
    result = subprocess.run(
        [*command, *bounds, f"--checks={checks}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in (service.settings.home / "logs/api.log").read_text()
