"""The HTTP client against a scripted loopback server: retries, redirects and foreign responses."""

import inspect
import json
import threading
from contextlib import contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline import Client, JobOptions, Settings
from faceline.errors import FacelineError, InvalidInputError, OutageError
from faceline.remote import transport
from faceline.services.uploads import UploadService
from faceline.sources.frames import decode_frames, encode_frames
from faceline.sources.input_files import InputFile

BUSY = (503, {"Retry-After": "7"}, json.dumps({"code": "unavailable", "detail": "Redis does not answer"}))


@contextmanager
def serve_responses(*responses):
    """Yield a client and the requested paths. The last response repeats."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = responses[min(len(paths), len(responses) - 1)]
            paths.append(self.path)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Client(Settings(url=f"http://127.0.0.1:{server.server_port}/", api_key="key"), "a b"), paths
        server.shutdown()


@pytest.fixture
def delays(monkeypatch):
    delays = []
    monkeypatch.setattr(
        transport, "time", SimpleNamespace(sleep=delays.append, monotonic=lambda: sum(delays))
    )
    return delays


def test_503_is_retried_after_retry_after(delays):
    with serve_responses(BUSY, BUSY, (200, {}, "[]")) as (client, paths):
        assert client.jobs.list() == []
    assert delays == [7, 7]
    assert paths == ["/v1/collections/a%20b/jobs"] * 3


def test_lasting_503_raises_the_servers_outage(delays):
    with serve_responses(BUSY) as (client, _), pytest.raises(OutageError, match="Redis does not answer"):
        client.jobs.list()
    assert 0 < sum(delays) <= transport.MAX_RETRY_SECONDS


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_not_followed(status):
    with serve_responses((status, {"Location": "/elsewhere"}, ""), (200, {}, "[]")) as (client, paths):
        with pytest.raises(FacelineError, match="/elsewhere"):
            client.jobs.list()
        assert len(paths) == 1


@pytest.mark.parametrize(
    ("status", "error_type"), [(200, FacelineError), (404, FacelineError), (502, OutageError)]
)
def test_foreign_response_names_the_url(status, error_type):
    with (
        serve_responses((status, {}, "<html>")) as (client, _),
        pytest.raises(error_type, match="http://127"),
    ):
        client.jobs.list()


def test_unreachable_server_is_a_health_problem():
    with serve_responses(BUSY) as (client, _):
        pass
    assert "FACELINE_URL" in client.health().problems[0]


FILES = st.builds(
    InputFile,
    source=st.text(),
    data=st.none() | st.binary(),
    error=st.none() | st.text(),
    ref=st.none() | st.text(),
)


@given(st.lists(FILES, min_size=1, max_size=4))
def test_frames_round_trip_and_detect_truncation(files):
    encoded = b"".join(encode_frames(files))
    assert list(decode_frames(BytesIO(encoded))) == files
    with pytest.raises(InvalidInputError):
        list(decode_frames(BytesIO(encoded[:-1])))


def test_upload_takes_every_job_option():
    assert asdict(JobOptions()).keys() <= inspect.signature(UploadService.create).parameters.keys()
