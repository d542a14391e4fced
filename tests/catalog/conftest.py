import secrets

import pytest

from faceline import Client
from tests.catalog.postgres import start_postgres
from tests.stacks import start_stack


@pytest.fixture(scope="session")
def postgres_url():
    with start_postgres() as url:
        yield url


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with start_stack(tmp_path_factory.mktemp("home"), roles=("reconciler", "indexer")) as stack:
        yield stack


@pytest.fixture
def client(stack):
    """A client of a new, empty collection."""
    name = f"test-{secrets.token_hex(4)}"
    stack.client.get_service("collections").create(name)
    return Client(stack.settings.model_copy(update={"collection": name}))
