"""No process sends anything off the machine. Each test runs where a recording proxy is the only route out."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from faceline_workers.local.binaries import CONDA_SPECS, ensure_program
from tests.stacks import FACELINE, TIMEOUT_SECONDS, build_environment, read_jsonl, require_programs

RECORDING_PROXY = Path(__file__).with_name("recording_proxy.py")
UNSHARE = ["unshare", "--map-root-user", "--net"]
LIBRARY_SCRIPT = """
import sys
import faceline
from faceline.media.decoding import ArrayPage
from faceline.pipeline.stages import find_faces
from faceline.recipes import RuntimeOptions, create_recipe
from faceline.synthetic import portrait
recipe = create_recipe("neural", runtime=RuntimeOptions.from_settings(faceline.Settings()))
[face], _ = find_faces(recipe, ArrayPage(portrait(0, 0)[0]))
recipe.compute_features(face.aligned_face[None])
assert "openvino_telemetry" not in sys.modules
"""


@pytest.fixture
def run_isolated(models, tmp_path):
    """Run a command in a network namespace; return its proxy requests and the files it wrote in HOME."""
    require_programs("unshare")
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("this kernel does not allow unprivileged network namespaces")
    home, log_path = tmp_path / "user", tmp_path / "requests.json"
    home.mkdir()
    inherited = build_environment(tmp_path / "faceline", FACELINE_MODELS=str(models))
    # An allowlist: ORT_DISABLE_TELEMETRY must not be inherited, nor CI, which silences OpenVINO.
    environment = {name: value for name, value in inherited.items() if name.startswith("FACELINE_")}
    server_directories = [str(Path(ensure_program(name)).parent) for name in CONDA_SPECS]
    environment["PATH"] = ":".join([*server_directories, inherited["PATH"]])

    def run(*command):
        subprocess.run(
            [*UNSHARE, sys.executable, RECORDING_PROXY, log_path, *command],
            env=environment | {"HOME": str(home)},
            check=True,
            timeout=2 * TIMEOUT_SECONDS,
        )
        paths = [str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()]
        return json.loads(log_path.read_text()), [path for path in paths if "faceline" not in path]

    return run


def test_proxy_records_requests(run_isolated):
    script = """
import contextlib, urllib.request
with contextlib.suppress(OSError):
    urllib.request.urlopen("https://telemetry.invalid/event")
"""
    requests, _ = run_isolated(sys.executable, "-c", script)
    assert [request.split()[:2] for request in requests] == [["CONNECT", "telemetry.invalid:443"]]


def test_library_sends_no_telemetry(run_isolated):
    assert run_isolated(sys.executable, "-c", LIBRARY_SCRIPT) == ([], [])


def test_run_command_sends_no_telemetry(run_isolated, portraits, tmp_path):
    output_path = tmp_path / "results.jsonl"
    arguments = ["--gallery", portraits / "gallery", "--recipe", "neural", "--out", output_path]

    assert run_isolated(FACELINE, "run", portraits / "photos", *arguments) == ([], [])
    assert any(face["person"] for record in read_jsonl(output_path) for face in record["faces"])
