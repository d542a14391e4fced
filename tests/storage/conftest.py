import secrets

import pytest

from benchmarks.chaos.proxy import start_fault_proxy
from tests.stacks import start_stack
from tests.storage.clients import create_store


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Only the servers."""
    with start_stack(tmp_path_factory.mktemp("home"), workers=0, roles=()) as stack:
        yield stack


@pytest.fixture
def proxy(stack):
    with start_fault_proxy(stack.settings.s3_endpoint) as proxy:
        yield proxy


@pytest.fixture
def direct_store(stack):
    """An empty prefix of the bucket."""
    return create_store(stack.settings, prefix=f"{secrets.token_hex(4)}/")


@pytest.fixture
def store(stack, proxy, direct_store):
    """The same prefix as `direct_store`, through the proxy."""
    return create_store(stack.settings, proxy.url, direct_store.prefix)
