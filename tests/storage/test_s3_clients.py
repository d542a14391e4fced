"""Credentials, proxies and certificates. Every server here is a mock on loopback."""

import json
import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.chaos.proxy import create_error_response, start_fault_proxy
from faceline.errors import FacelineError
from faceline.storage import s3_clients
from faceline.storage.s3_connection import AWS_HOST
from tests.storage.clients import create_certificate, create_store


class MockHandler(BaseHTTPRequestHandler):
    """An instance metadata service whose credentials are always about to expire, and a CONNECT proxy."""

    def do_PUT(self):
        self.send_text("metadata-token")

    def do_GET(self):
        if not self.path.endswith("/role"):
            return self.send_text("role")
        self.server.requests.append(self.path)
        credentials = {
            "AccessKeyId": "role-key",
            "SecretAccessKey": "role-secret",
            "Token": f"token-{len(self.server.requests)}",
            "Expiration": f"{datetime.now(UTC) + timedelta(minutes=2):%Y-%m-%dT%H:%M:%SZ}",
        }
        return self.send_text(json.dumps(credentials))

    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        with (
            socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as upstream,
            suppress(OSError),
        ):
            self.send_text("")
            peers = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)

    def send_text(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    s3_clients._find_credential_provider.cache_clear()
    yield
    s3_clients._find_credential_provider.cache_clear()


@pytest.fixture
def tls_url(stack, tmp_path):
    """The store behind TLS, with a certificate from the CA in `tmp_path`/ca.pem."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*create_certificate(tmp_path)[1:])
    with start_fault_proxy(stack.settings.s3_endpoint, tls=context) as proxy:
        yield proxy.url


def assert_both_clients_work(store):
    store.put_object("both/key", b"data")
    assert list(store.read_prefix("both/")) == [b"data"]


def record_request_headers(stack, proxy):
    """Send a request through each client without configured keys."""
    headers = []
    proxy.intercept = lambda request: (
        headers.append(request.headers) or create_error_response(403, "AccessDenied")
    )
    store = create_store(stack.settings.model_copy(update={"s3_access_key": ""}), proxy.url)
    for operation in (store.get_object, store.get_object, store.delete_prefix):
        with pytest.raises(FacelineError, match="AccessDenied"):
            operation("key")
    return headers


def test_iam_role_credentials_are_used_and_renewed(stack, proxy, mock_server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock_server.url)
    monkeypatch.setattr("botocore.utils.InstanceMetadataFetcher._evaluate_expiration", lambda *_: None)

    headers = record_request_headers(stack, proxy)

    assert all("Credential=role-key/" in request["authorization"] for request in headers)
    assert len({request["x-amz-security-token"] for request in headers}) == 3


def test_session_token_from_the_environment_is_used(stack, proxy, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", name.lower())

    assert {request["x-amz-security-token"] for request in record_request_headers(stack, proxy)} == {
        "session_token"
    }


def test_requests_are_anonymous_without_any_credentials(stack, proxy):
    assert not any("authorization" in request for request in record_request_headers(stack, proxy))


def test_configured_keys_and_endpoint_override_aws_variables_and_http_proxy(stack, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "unrelated")

    assert_both_clients_work(create_store(stack.settings))


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_private_ca_is_trusted_only_when_configured(stack, tls_url, tmp_path, monkeypatch, variable):
    store = create_store(stack.settings, tls_url)
    for operation in (store.get_object, store.delete_prefix):
        with pytest.raises(FacelineError, match="TLS certificate"):
            operation("key")

    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))

    assert_both_clients_work(create_store(stack.settings, tls_url))


def test_https_proxy_is_used_unless_no_proxy_excludes_the_store(
    stack, tls_url, mock_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", mock_server.url.replace("//", "//user:secret@"))
    expected_tunnels = [(tls_url.removeprefix("https://"), "Basic dXNlcjpzZWNyZXQ=")] * 2

    assert_both_clients_work(create_store(stack.settings, tls_url))
    assert mock_server.requests == expected_tunnels

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert_both_clients_work(create_store(stack.settings, tls_url))
    assert mock_server.requests == expected_tunnels


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("s3.amazonaws.com", None),
        ("s3.eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3-us-gov-west-1.amazonaws.com", "us-gov-west-1"),
    ],
)
def test_region_is_read_from_an_aws_endpoint(host, region):
    assert AWS_HOST.search(f"https://{host}")[1] == region
