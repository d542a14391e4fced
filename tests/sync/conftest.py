import secrets
from contextlib import contextmanager

import pytest

from faceline import Client
from faceline.settings import Settings
from tests.stacks import create_s3_client, start_faceline_up

SOURCE_BUCKET = "archive"


@contextmanager
def start_service(home, **variables):
    """`faceline up`: its URL and its settings."""
    with start_faceline_up(
        home, "--workers", 1, FACELINE_SOURCE_S3_BUCKETS=SOURCE_BUCKET, **variables
    ) as started:
        create_s3_client(started[1]).create_bucket(Bucket=SOURCE_BUCKET)
        yield started[0], started[1].model_copy(update={"home": home})


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with start_service(tmp_path_factory.mktemp("home")) as service:
        yield service


@pytest.fixture
def create_client(service):
    """Return a function that creates a client of a new, empty collection."""
    url, settings = service

    def create_client(transport="direct", name=None):
        if name is None:
            name = f"test-{secrets.token_hex(4)}"
            Client(settings).collections.create(name, source_buckets=[SOURCE_BUCKET])
        if transport == "http":
            return Client(Settings(url=url, api_key=settings.api_key, collection=name))
        return Client(settings.model_copy(update={"collection": name}))

    return create_client


@pytest.fixture
def client(create_client):
    return create_client()


@pytest.fixture(params=["direct", "http"])
def any_client(create_client, request):
    return create_client(request.param)


@pytest.fixture(scope="package")
def jpegs(portraits):
    return [path.read_bytes() for path in sorted((portraits / "photos").rglob("*.jpg"))]
