"""One browser and one `faceline up` for all console tests. Each test has a collection of its own."""

import itertools
import shutil

import pytest
from platformdirs import user_cache_path
from playwright.sync_api import expect, sync_playwright

from faceline_workers.local.binaries import ensure_program
from tests.api.service import start_service
from tests.console.helpers import CHROMIUM_ARGUMENTS, Archive
from tests.stacks import require_programs

TIMEOUT_MILLISECONDS = 90_000
"""It ends a hang; it does not test speed."""
UNREACHABLE_PROXY = "http://127.0.0.1:1"
collection_numbers = itertools.count()


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in the main thread, which must end before other modules use asyncio."""
    require_programs("chromium")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """Its weights directory is empty and its downloads fail, until a test provides the weights."""
    require_programs("chromium")
    home = tmp_path_factory.mktemp("home")
    # Install the servers' programs while the network is reachable, and share only those with its cache.
    for program in ("redis-server", "minio"):
        ensure_program(program)
    (home / "user-cache" / "faceline").mkdir(parents=True)
    (home / "user-cache" / "faceline" / "programs").symlink_to(user_cache_path("faceline") / "programs")
    variables = {
        "FACELINE_MODELS": str(home / "weights"),
        "XDG_CACHE_HOME": str(home / "user-cache"),
        "https_proxy": UNREACHABLE_PROXY,
        "HTTPS_PROXY": UNREACHABLE_PROXY,
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }
    with start_service(home, **variables) as service:
        yield service


@pytest.fixture
def archive(service):
    name = f"test-{next(collection_numbers)}"
    service.send_request("POST", "/v1/collections", 201, json={"name": name, "recipe": "eigenface"})
    return Archive(service, name)


@pytest.fixture
def anonymous_page(browser, service):
    """A script error, a Content-Security-Policy violation or a request to another host fails the test."""
    errors = []
    with browser.new_context(base_url=service.url, reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: service.url in request.url or errors.append(request.url))
        yield page
    assert not errors


@pytest.fixture
def page(anonymous_page, service, archive):
    """Signed in with the server's key, on the empty collection."""
    anonymous_page.goto(f"/?collection={archive.name}#/photos")
    anonymous_page.get_by_label("API key").fill(service.key)
    anonymous_page.keyboard.press("Enter")
    expect(anonymous_page.get_by_role("heading", name="Name the people in your photos")).to_be_visible()
    return anonymous_page
