"""Every page and dialog, at desktop and phone width, light and dark: accessible, with no clipped text.

Set SCREENSHOT_DIRECTORY to keep a screenshot of each.
"""

import io
import itertools
import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from PIL import Image

from tests.console.helpers import read_photos
from tests.console.views import iterate_views

LONG_NAME = "María del Carmen Fernández-Villaverde y de la Torre"
VIEWPORTS = [{"width": 360, "height": 740}, {"width": 1280, "height": 800}]
FIND_VIOLATIONS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes[0].html}`)"""
WAIT_FOR_LAYOUT = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
FIND_CLIPPED_TEXT = """() => [...document.querySelectorAll(
    ".caption, .box span, .person-tile, .person-tile strong, td, h1, h2, h3, .button")]
    .filter((element) => element.checkVisibility())
    .filter((element) => element.getBoundingClientRect().right > innerWidth + 1
        || element.getBoundingClientRect().left < -1 || element.scrollWidth > element.clientWidth + 1
        || element.scrollHeight > element.clientHeight + 4)
    .map((element) => element.textContent)"""


def create_group_photo(portraits):
    canvas = Image.new("RGB", (1440, 1280))
    for index in range(6):
        canvas.paste(
            Image.open(portraits / "photos" / f"0{index + 1}-1.jpg"), (index % 3 * 480, index // 3 * 640)
        )
    canvas.save(jpeg := io.BytesIO(), "JPEG", quality=92)
    return ("file", ("group.jpg", jpeg.getvalue()))


def find_problems(page, view_name):
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    for viewport, color_scheme in itertools.product(VIEWPORTS, ("dark", "light")):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        page.evaluate(WAIT_FOR_LAYOUT)
        name = f"{view_name.replace('/', '-')} {viewport['width']} {color_scheme}"
        for problem in [*page.evaluate(FIND_VIOLATIONS), *page.evaluate(FIND_CLIPPED_TEXT)]:
            yield f"{name}: {problem}"
        if page.evaluate("document.documentElement.scrollWidth") > viewport["width"]:
            yield f"{name}: wider than the viewport"
        if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
            page.screenshot(path=Path(directory) / f"{name}.png")


def test_views_have_no_serious_axe_violation_and_no_clipped_text(page, archive, portraits):
    problems = [*find_problems(page, "first visit")]
    archive.enroll_gallery(portraits)
    person = archive.send_request("PATCH", "/people/Synthetic 03", json={"name": LONG_NAME})
    files = [create_group_photo(portraits), *read_photos(portraits, "photos/0[1238]-*")]
    job = archive.import_files([*files, ("file", ("empty.jpg", b""))], title="Summer party " + "long" * 20)
    photo_id, portrait_path = archive.get_photos()["group.jpg"]["photo_id"], portraits / "photos" / "01-1.jpg"
    for view_name in iterate_views(page, photo_id, person["id"], job["id"], portrait_path):
        problems += find_problems(page, view_name)
    page.context.clear_cookies()
    page.reload()
    page.get_by_role("heading", name="Faceline").wait_for()
    problems += find_problems(page, "sign-in")
    assert not problems, "\n".join(problems)
