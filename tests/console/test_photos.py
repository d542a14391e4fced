"""The Photos page, search by face, and the photo viewer."""

import io
import zipfile

from PIL import Image
from playwright.sync_api import expect

from tests.console.helpers import (
    click_button,
    click_link,
    create_blank_images,
    drop_paths,
    expect_toast,
    get_dialog,
    open_route,
    read_photos,
    submit_name,
)
from tests.stacks import wait_until


def open_photo(page, archive, source):
    open_route(page, f"photos?photo={archive.get_photos()[source]['photo_id']}")
    expect(page.locator(".viewer > header h2")).to_have_text(source)
    return page.locator(".face-card")


def test_photos_are_filtered_searched_exported_and_deleted(page, archive, portraits):
    archive.enroll_gallery(portraits)
    archive.import_files(read_photos(portraits, "photos/0[128]-*"))
    open_route(page, "photos")
    tiles = page.locator(".photo-tile")
    expect(tiles).to_have_count(9)
    click_button(page, "Unknown faces")
    expect(tiles).to_have_text(["Unknown"] * 3)
    click_link(page, "Clear")
    page.get_by_role("combobox", name="Person").fill("synthetic 02")
    page.keyboard.press("Enter")
    expect(tiles).to_have_text(["Synthetic 02"] * 3)
    page.reload()
    expect(tiles).to_have_text(["Synthetic 02"] * 3)

    tiles.first.get_by_role("checkbox").click()
    tiles.last.click(modifiers=["Shift"])
    with page.expect_download() as download:
        click_button(page, "Export")
    with zipfile.ZipFile(download.value.path()) as exported:
        actual = {name: exported.read(name) for name in exported.namelist()}
    assert actual == dict(file for _, file in read_photos(portraits, "photos/02-*"))
    click_button(page, "Delete")
    click_button(get_dialog(page), "Delete")
    expect(page.get_by_text("No photos match")).to_be_visible()
    assert len(archive.get_photos()) == 6

    drop_paths(page, portraits / "gallery" / "Synthetic 01" / "1.jpg")
    expect(page.locator(".face-tile")).to_have_text(["Synthetic 01"] * 3)
    page.get_by_role("button", name="Show in its photo").first.click()
    click_button(page, "Explain")
    expect(page.get_by_role("heading", name="Named Synthetic 01")).to_be_visible()
    expect(page.locator(".feature-line img")).to_have_count(3)


def test_grid_renders_visible_rows_and_arrow_keys_reach_last_photo(page, archive):
    archive.import_files(create_blank_images(105))
    sources = list(archive.get_photos())
    open_route(page, "photos")
    expect(page.get_by_text("105 photos")).to_be_visible()
    tiles = page.locator(".photo-tile")
    expect(tiles.first).to_be_visible()
    assert tiles.count() < 60
    scroll_position = page.evaluate("scrollTo(0, 1e6), scrollY")
    expect(page.locator(f".photo-tile a[aria-label='{sources[-1]}']")).to_be_attached()
    assert page.evaluate("scrollY") <= scroll_position  # The viewport does not follow the next page.
    open_photo(page, archive, sources[95])  # The first page of the list ends at index 99.
    for source in sources[96:]:
        expect(page.get_by_role("button", name="Next photo")).to_be_enabled()
        page.keyboard.press("ArrowRight")
        expect(page.locator(".viewer > header h2")).to_have_text(source)
    expect(page.get_by_role("button", name="Next photo")).to_be_disabled()


def test_paged_list_retains_bounded_number_of_items(page):
    script = """async () => {
        const { PagedList } = await import("/static/lib/paged-list.js");
        const list = new PagedList(async (start = 0) => ({
            items: Array.from({ length: 100 }, (_, offset) => start + offset),
            next: start < 19900 ? start + 100 : null,
        }));
        const show = (index) => (list.setRange(index, index + 60), new Promise((done) => setTimeout(done)));
        for (let index = 0; index < 20000; index += 500) await show(index);
        const retained = Array.from({ length: list.length }, (_, index) => list.getItem(index));
        await show(1234);
        return [retained.filter((item) => item !== undefined).length, list.getItem(1234)];
    }"""
    retained_count, reloaded_item = page.evaluate(script)
    assert 0 < retained_count <= 700 and reloaded_item == 1234


def test_face_is_named_renamed_rejected_ignored_and_cleared(page, archive, portraits):
    archive.import_files(read_photos(portraits, "photos/01-*"))
    archive.import_files(read_photos(portraits, "gallery/Synthetic 01/*"))
    card = open_photo(page, archive, "1.jpg")
    page.keyboard.press("e")
    submit_name(page, "José")
    expect(card.locator("h3")).to_have_text("José")
    wait_until(lambda: archive.get_names()["01-1.jpg"] == "José")  # In the older job too.

    page.keyboard.press("e")
    submit_name(page, "Bob")  # While the first name is still spreading.
    expect(card.locator("h3")).to_have_text("Bob")
    archive.wait_until_current()
    assert not archive.get_json("/people/José")["photos"]
    assert "José" not in archive.get_names().values()

    page.keyboard.press("e")
    page.keyboard.type("jose")
    expect(page.get_by_role("option", name="José 0 photos")).to_have_attribute("aria-selected", "true")
    page.keyboard.press("Enter")
    expect(card.locator("h3")).to_have_text("José")
    assert set(archive.list_people()) == {"José", "Bob"}

    page.keyboard.press("n")
    expect(card).to_contain_text("Not José")
    click_button(page.locator(".toast"), "Undo")
    expect(card.locator("h3")).to_have_text("José")
    expect(card).not_to_contain_text("Not José")
    click_button(card, "Ignore")
    expect(card.locator("h3")).to_have_text("Ignored")
    click_button(card, "Clear")
    expect(card.locator("h3")).not_to_have_text("Ignored")

    open_route(page, "activity")
    events = page.locator(".event")
    click_button(events.first, "Undo")
    expect(events.nth(1)).to_contain_text("Undone")
    assert archive.get_photos()["1.jpg"]["faces"][0]["ignored"]


def test_face_is_named_while_its_job_is_being_rematched(page, archive, portraits):
    archive.enroll_gallery(portraits)
    job = archive.import_files(read_photos(portraits, "photos/08-*"))
    card = open_photo(page, archive, "08-1.jpg")
    expect(card).to_be_visible()
    with archive.suspend_worker():
        archive.send_request("POST", f"/jobs/{job['id']}/rematch", 202, json={"strangers": 0.001})
        page.keyboard.press("e")
        submit_name(page, "Ada")
        expect_toast(page, "Named 1 face Ada.")
        expect(card.locator("h3")).to_have_text("Ada")
        assert not archive.get_json(f"/jobs/{job['id']}")["ended"]
    wait_until(lambda: archive.get_json(f"/jobs/{job['id']}", wait=5)["ended"])
    archive.wait_until_current()
    assert archive.get_names()["08-1.jpg"] == "Ada"


def test_boxes_lie_on_faces_of_each_page_and_missed_face_is_drawn(page, archive, portraits):
    first, second = (Image.open(portraits / "photos" / name) for name in ("01-1.jpg", "02-1.jpg"))
    first.save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=[second.resize((360, 480))])
    archive.import_files([("file", ("scan.tif", tiff.getvalue()))])
    open_photo(page, archive, "scan.tif")
    expect(page.locator(".box")).to_have_count(2)
    faces, pictures = archive.get_photos()["scan.tif"]["faces"], page.locator(".picture").all()
    for face, picture, width in zip(faces, pictures, (480, 360), strict=True):
        frame, box = picture.bounding_box(), picture.locator(".box").bounding_box()
        drawn = box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]
        assert all(abs(a * width / frame["width"] - b) < 1 for a, b in zip(drawn, face["box"], strict=True))

    page.keyboard.press("a")
    pictures[0].locator(".drawing-surface").hover(position={"x": 5, "y": 5})
    frame = pictures[0].bounding_box()
    page.mouse.down()
    page.mouse.move(frame["x"] + 5 + frame["width"] / 4, frame["y"] + 5 + frame["height"] / 8)
    page.mouse.up()
    submit_name(page, "Carol")
    expect_toast(page, "Added a face of Carol.")
    (added,) = [face for face in archive.get_photos()["scan.tif"]["faces"] if face["drawn"]]
    assert abs(added["box"][2] - 120) < 2 and abs(added["box"][3] - 80) < 2


def test_failed_file_with_readable_header_shows_its_cause(page, archive, portraits):
    Image.open(portraits / "photos" / "01-1.jpg").save(png := io.BytesIO(), "PNG")
    job = archive.import_files([("file", ("cut.png", png.getvalue()[:2000]))])
    (record,) = archive.get_json(f"/jobs/{job['id']}/results")["records"]
    assert record["status"] == "failed" and record["width"]
    open_route(page, f"imports/{job['id']}")
    expect(page.get_by_role("row", name="cut.png")).to_contain_text(record["error"], ignore_case=True)
    open_photo(page, archive, "cut.png")
    expect(page.locator(".viewer")).to_contain_text("could not be processed")
    expect(page.locator(".viewer")).to_contain_text(record["error"], ignore_case=True)
