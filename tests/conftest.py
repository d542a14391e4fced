"""Fixtures and rules for every test.

Each test gets exactly one of three marks, unless it or its module sets one:

- `browser`, if it uses the `browser` fixture;
- `integration`, if it uses one of INTEGRATION_FIXTURES, or its module imports one of INTEGRATION_IMPORTS;
- `unit` otherwise. `make test-quick` runs these, so mark a test `integration` if it takes over a second.
"""

import os
import signal
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"
TEST_MARKS = {"unit", "integration", "browser"}
INTEGRATION_FIXTURES = {"stack", "service", "shared", "portraits", "more_portraits"}
INTEGRATION_IMPORTS = {"start_stack", "start_faceline_up", "run_cli", "Supervisor", "subprocess"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# At import time, because test modules may read the environment while they are collected.
for variable in [name for name in os.environ if name.startswith(("FACELINE_", "AWS_", "CELERY_"))]:
    del os.environ[variable]
os.environ["FACELINE_RECIPE"] = "eigenface"  # `auto` would depend on the weights cache and the network.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:1"  # Never the host's own role.

# A shell starts background commands with SIGINT ignored, and child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects.
def pytest_collection_modifyitems(items):
    for item in items:
        if any(mark.name in TEST_MARKS for mark in item.iter_markers()):
            continue
        if "browser" in item.fixturenames:
            item.add_marker("browser")
        elif INTEGRATION_FIXTURES & set(item.fixturenames) or INTEGRATION_IMPORTS & set(vars(item.module)):
            item.add_marker("integration")
        else:
            item.add_marker("unit")


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory):
    """Keep tests out of the caller's default FACELINE_HOME, where a stack may be running."""
    os.environ["FACELINE_HOME"] = str(tmp_path_factory.mktemp("default_home"))


@pytest.fixture(scope="session")
def shared():
    """The public data sets and weights in ../shared; skips the test if they are absent."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def portraits(tmp_path_factory):
    """Synthetic faces: gallery/ (6 people, 4 photos each) and photos/ (3 of each, and of 3 strangers)."""
    from faceline.synthetic import write_set

    directory = tmp_path_factory.mktemp("portraits")
    write_set(directory, people=6, strangers=3, gallery_shots=4, photo_shots=3)
    return directory


@pytest.fixture(scope="session")
def resnet_file():
    """dlib's network, which release 0.1 used."""
    return distribution("face-recognition-models").locate_file(
        "face_recognition_models/models/dlib_face_recognition_resnet_model_v1.dat"
    )


@pytest.fixture(scope="session")
def models(shared, resnet_file, tmp_path_factory):
    """A directory for FACELINE_MODELS."""
    directory = tmp_path_factory.mktemp("models")
    for weights_file in (*(shared / "models").glob("*.onnx"), resnet_file):
        (directory / weights_file.name).symlink_to(weights_file)
    return directory


@pytest.fixture(scope="session")
def more_portraits(tmp_path_factory):
    """As `portraits`, with 10 people: enough to fit eigenfaces on."""
    from faceline.synthetic import write_set

    directory = tmp_path_factory.mktemp("more_portraits")
    write_set(directory, people=10, strangers=2, gallery_shots=4, photo_shots=2)
    return directory
