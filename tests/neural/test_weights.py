"""Downloads, and the choice that `--recipe auto` makes. Every address is on loopback."""

import hashlib
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from typer.testing import CliRunner

from faceline import recipes
from faceline.errors import DownloadError, FacelineError, InvalidInputError
from faceline.neural import BACKGROUND_PATH, weights
from faceline.neural.graph_cache import get_or_build_graph
from faceline.neural.weights import Weights, read_weights
from faceline.recipes import RuntimeOptions, create_recipe, upgrade_recipe
from faceline_workers.cli.commands import app

CONTENT = b"weights " * 1000


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache" / "weights"


@pytest.fixture
def server(tmp_path, cache_directory, monkeypatch):
    """Serves `directory`, logs `requests`, and is the only address of the real weights."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.requests.append(self.path)

        def log_error(self, *_):
            pass

    directory = tmp_path / "site"
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        server.directory, server.requests, server.url = (
            directory,
            [],
            f"http://127.0.0.1:{server.server_port}",
        )
        for name in ("YUNET", "SFACE"):
            published = getattr(weights, name)
            monkeypatch.setattr(weights, name, replace(published, urls=(f"{server.url}/{published.name}",)))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def server_with_weights(server, models):
    for published in (weights.YUNET, weights.SFACE):
        (server.directory / published.name).symlink_to(models / published.name)
    return server


def describe_file(*urls):
    return Weights("net.onnx", len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), urls)


def test_file_is_downloaded_once_with_a_progress_bar(server, cache_directory, capsys):
    (server.directory / "file").write_bytes(CONTENT)

    assert [read_weights(describe_file(f"{server.url}/file"), None) for _ in range(2)] == [CONTENT] * 2
    assert server.requests == ["/file"]
    assert [path.name for path in cache_directory.iterdir()] == ["net.onnx"]
    assert "100%" in capsys.readouterr().err


def test_next_address_is_tried_after_a_missing_or_wrong_file(server):
    files = {"short": CONTENT[:-9], "long": CONTENT * 2, "html": b"<html>Sign in</html>", "right": CONTENT}
    for name, content in files.items():
        (server.directory / name).write_bytes(content)

    assert (
        read_weights(describe_file(*(f"{server.url}/{name}" for name in ["missing", *files])), None)
        == CONTENT
    )


def test_failed_download_explains_the_offline_setup_and_caches_nothing(server, cache_directory):
    (server.directory / "file").write_bytes(b"other")

    with pytest.raises(DownloadError, match=r"(?s)faceline model download.*FACELINE_MODELS.*SHA-256"):
        read_weights(describe_file(f"{server.url}/file"), None)
    assert not cache_directory.exists()


def test_read_only_cache_does_not_fail_the_download(server, cache_directory):
    (server.directory / "file").write_bytes(CONTENT)
    cache_directory.parent.write_text("a file, so that no directory can be created here")

    assert read_weights(describe_file(f"{server.url}/file"), None) == CONTENT


def test_timeout_bounds_a_name_lookup_that_hangs(cache_directory, monkeypatch):
    is_finished = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: is_finished.wait() and [])
    try:
        with pytest.raises(DownloadError, match=r"no response in 0\.05 seconds"):
            read_weights(describe_file("http://127.0.0.1:1/file"), None, timeout_seconds=0.05)
    finally:
        is_finished.set()


def test_models_directory_prevents_the_download(server, tmp_path):
    (tmp_path / "net.onnx").write_bytes(CONTENT)

    assert read_weights(describe_file(f"{server.url}/file"), tmp_path) == CONTENT
    assert not server.requests


def test_graph_is_built_once_and_again_after_damage(cache_directory):
    graph, builds = np.frombuffer(CONTENT, np.uint8), []

    def get_graph():
        return get_or_build_graph(describe_file(), lambda: builds.append(1) or graph).tobytes()

    assert (get_graph(), get_graph(), len(builds)) == (CONTENT, CONTENT, 1)
    [path] = cache_directory.with_name("graphs").iterdir()
    path.write_bytes(path.read_bytes().replace(b"weights", b"weightz", 1))
    assert (get_graph(), len(builds)) == (CONTENT, 2)


def test_auto_downloads_the_weights_and_selects_neural(server_with_weights, caplog):
    assert create_recipe().data.name == "neural"
    assert len(server_with_weights.requests) == 2
    assert not caplog.records


def test_auto_selects_eigenface_offline_with_one_notice(server, caplog):
    assert create_recipe().data.name == "eigenface"

    [notice] = caplog.messages
    assert "eigenface" in notice
    assert "faceline model download" in notice
    assert len(server.requests) == 1
    assert 2 * recipes.AUTO_TIMEOUT_SECONDS < 10  # A published file has two addresses.


def test_neural_is_an_error_offline(server):
    with pytest.raises(DownloadError):
        create_recipe("neural")


def test_auto_reports_a_damaged_local_file(server, tmp_path):
    (tmp_path / weights.YUNET.name).write_bytes(CONTENT)
    with pytest.raises(FacelineError, match=f"{weights.YUNET.name} cannot be used"):
        create_recipe(runtime=RuntimeOptions(tmp_path))


def test_auto_follows_the_options_and_the_default_recipe(runtime):
    assert create_recipe("auto", {"features": "plain"}, runtime).data.name == "eigenface"
    assert create_recipe("auto", {"background": str(BACKGROUND_PATH)}, runtime).data.name == "neural"
    assert create_recipe(runtime=replace(runtime, default_recipe="eigenface")).data.name == "eigenface"
    with pytest.raises(InvalidInputError, match="no option 'colour'"):
        create_recipe("auto", {"colour": "red"}, runtime)


def test_upgrade_replaces_only_dlib_and_only_with_weights(server, recipe, runtime, caplog):
    dlib_recipe = recipes.load_recipe(
        replace(recipe.data, settings=recipe.data.settings | {"embedder": "dlib"})
    )

    assert upgrade_recipe(recipe, runtime) is recipe
    assert upgrade_recipe(dlib_recipe, runtime).data.settings["embedder"] == "sface"
    assert upgrade_recipe(dlib_recipe, RuntimeOptions()) is dlib_recipe
    assert "keeps dlib's network" in caplog.text


def test_download_command_prepares_an_offline_machine(server_with_weights, cache_directory, tmp_path):
    directory = tmp_path / "usb stick" / "weights"

    assert CliRunner().invoke(app, ["model", "download", str(directory)]).exit_code == 0

    for path in (*cache_directory.iterdir(), *server_with_weights.directory.iterdir()):
        path.unlink()
    assert create_recipe(runtime=RuntimeOptions(directory)).data.name == "neural"
