"""Setting up a collection over HTTP, and operating the console as a user does."""

import io
import os
import signal
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image
from playwright.sync_api import expect

from tests.api.service import Service, read_uploads
from tests.stacks import wait_until

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
MARKUP = '<img src=x onerror=alert(1)> "Zoë" 5%/#'


@dataclass
class Archive:
    service: Service
    name: str

    def send_request(self, method, path, expected_status=200, **options):
        url = f"/v1/collections/{self.name}{path}"
        return self.service.send_request(method, url, expected_status, **options)

    def get_json(self, path, **parameters):
        return self.send_request("GET", path, params=parameters)

    def wait_until_current(self):
        def is_current():
            status = self.get_json("/catalog/status")
            return status["current"] and not (status["pending_files"] or status["unclustered_faces"])

        wait_until(is_current)

    def import_files(self, files, **fields):
        job = self.send_request("POST", "/jobs", 202, files=files, data=fields)
        wait_until(lambda: self.get_json(f"/jobs/{job['id']}", wait=5)["ended"])
        self.wait_until_current()
        return job

    @contextmanager
    def suspend_worker(self):
        """Keep jobs from ending. A worker that another test started may still be listed, but has exited."""
        wait_until(lambda: len(self.get_json("/health")["workers"]) == 1)
        worker_pid = int(self.get_json("/health")["workers"][0]["id"].rpartition(":")[2])
        os.kill(worker_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(worker_pid, signal.SIGCONT)

    def enroll_gallery(self, portraits):
        return self.send_request("POST", "/people", files=read_uploads(portraits / "gallery"))

    def get_photos(self):
        return {photo["source"]: photo for photo in self.get_json("/photos")["items"]}

    def get_names(self):
        """Return the name of the first face of each photo, by source."""
        return {source: p["faces"][0]["person"] for source, p in self.get_photos().items() if p["faces"]}

    def list_people(self):
        return {person["name"]: person for person in self.get_json("/catalog/people")["items"]}


def read_photos(portraits, pattern):
    return [("file", (path.name, path.read_bytes())) for path in sorted(portraits.glob(pattern))]


def create_blank_images(count):
    def encode_image(index):
        Image.new("RGB", (64, 48), (index % 256, index // 256, 200)).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    return [("file", (f"wall-{index:04d}.png", encode_image(index))) for index in range(count)]


def open_route(page, route):
    """Go to `route` without a reload, and have the console reread its data."""
    page.evaluate("hash => { location.hash = hash; dispatchEvent(new Event('focus')); }", f"#/{route}")


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def click_link(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def get_dialog(page):
    return page.locator("dialog.form-dialog").last


def submit_name(page, name):
    get_dialog(page).locator("input").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("dialog.form-dialog")).to_have_count(0)


def expect_toast(page, text):
    expect(page.locator(".toast", has_text=text)).to_be_visible()


def choose_files(page, button_name, files):
    with page.expect_file_chooser() as chooser:
        click_button(page, button_name)
    chooser.value.set_files(files)


def drop_paths(page, *paths, x=400):
    """Drag files or directories in from the desktop."""
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, "x": x, "y": 300, "data": data})


def wait_for_card(page, text):
    """Return the review card on screen, once it contains `text` and its faces have loaded."""
    card = page.locator(".review-card:visible")
    expect(card).to_contain_text(text)
    for image in card.locator("[data-face] img").all():
        expect(image).to_have_js_property("complete", True)
    return card
