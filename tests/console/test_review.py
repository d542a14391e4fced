"""The first visit, and the review queue."""

import shutil

import cv2
import numpy as np
from playwright.sync_api import expect

from faceline.synthetic import portrait
from tests.console.helpers import (
    MARKUP,
    click_button,
    click_link,
    drop_paths,
    expect_toast,
    open_route,
    read_photos,
    wait_for_card,
)
from tests.stacks import wait_until


def import_near_misses(archive, portraits):
    """Blend two enrolled faces into an impostor's, so that some blends score just below the threshold."""
    archive.enroll_gallery(portraits)
    impostor, impostor_points = portrait(20, 9)
    files = []
    for person in (0, 1):
        enrolled, points = portrait(person, 9)
        transform = cv2.getAffineTransform(np.float32(impostor_points), np.float32(points))
        aligned = cv2.warpAffine(impostor, transform, enrolled.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        for index, fraction in enumerate(np.linspace(0.2, 1, 20)):
            blend = cv2.addWeighted(enrolled, 1 - fraction, aligned, fraction, 0)[..., ::-1]
            files.append(("file", (f"{person}-{index:02d}.jpg", cv2.imencode(".jpg", blend)[1].tobytes())))
    archive.import_files(files, strangers="1e-5")
    return wait_until(lambda: archive.get_json("/review", kind="suggestion")["items"])


def test_first_visit_leads_from_dropped_directory_to_named_people(page, archive, portraits, tmp_path):
    shutil.copytree(portraits / "gallery" / "Synthetic 01", tmp_path / "party" / "nested")
    for path in portraits.glob("photos/0[16]-*"):
        shutil.copy(path, tmp_path / "party")
    drop_paths(page, tmp_path / "party")
    expect(page.locator(".photo-tile")).to_have_count(10)
    archive.wait_until_current()
    assert "nested/1.jpg" in archive.get_photos()

    click_link(page, "Name people")
    wait_for_card(page, "7 faces")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("p")
    expect(page.locator(".viewer .box")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("Space")
    wait_for_card(page, "6 of 7 faces")
    page.keyboard.press("e")
    page.keyboard.type(MARKUP + "\n")
    wait_for_card(page, "3 faces")
    page.keyboard.press("Alt+i")
    expect_toast(page, "Ignored 3 faces.")
    page.keyboard.press("u")
    wait_for_card(page, "3 faces")
    page.keyboard.type("Bob\n")
    expect_toast(page, "Named 3 faces Bob.")

    archive.wait_until_current()
    counts = {name: person["photo_count"] for name, person in archive.list_people().items()}
    assert counts == {MARKUP: 6, "Bob": 3}  # The unticked face stays unknown after names have spread.
    click_link(page, "People")
    expect(page.locator(".person-tile strong")).to_have_text([MARKUP, "Bob"])


def test_failed_naming_changes_nothing_and_offers_cluster_again(page, archive, portraits):
    archive.import_files(read_photos(portraits, "photos/01-*"))
    page.route("**/faces/label", lambda route: route.fulfill(status=500, json={"detail": "KeyError: 'x'"}))
    open_route(page, "review")
    card = wait_for_card(page, "3 faces")
    card.get_by_role("checkbox").last.click()
    card.get_by_role("combobox").fill("Ada")
    with page.expect_request("**/faces/label") as request:
        page.keyboard.press("Enter")
    labels = request.value.post_data_json
    assert (len(labels["name"]), len(labels["reject"])) == (2, 1)  # One request, so all or nothing.
    expect_toast(page, "“Ada” was not saved")
    assert "KeyError" not in page.inner_text("body")
    expect(card.get_by_role("combobox")).to_have_value("Ada")
    expect(card).to_contain_text("2 of 3 faces")

    page.unroute("**/faces/label")
    wait_for_card(page, "2 of 3 faces").get_by_role("combobox").fill("A" * 5000)
    with page.expect_response("**/faces/label") as response:
        page.keyboard.press("Enter")
    assert response.value.status in (400, 422)
    assert not archive.list_people()


def test_suggestion_keys_act_only_on_faces_that_are_shown(page, archive, portraits):
    suggestions = import_near_misses(archive, portraits)
    label_requests = []
    page.on("request", lambda sent: "/label" in sent.url and label_requests.append(sent.post_data_json))
    page.route("**/faces/*/crop?*", lambda route: route.abort())
    open_route(page, "review?kind=suggestion")
    card = page.locator(".review-card:visible")
    expect(card.locator("[data-face] .missing")).to_have_count(suggestions[0]["face_count"])
    page.keyboard.press("Escape")
    page.keyboard.press("y")
    expect_toast(page, "Nothing was changed")

    page.unroute("**/faces/*/crop?*")
    page.route("**/review?*", lambda route: route.abort())
    click_button(card, "Try again")
    wait_for_card(page, f"Is this {suggestions[0]['person']['name']}?")
    page.keyboard.press("y")
    expect_toast(page, "Named")
    for suggestion in suggestions[1:]:
        wait_for_card(page, f"Is this {suggestion['person']['name']}?")
        page.keyboard.press("s")
    expect(page.get_by_text("This could not be loaded")).to_be_visible()
    page.keyboard.press("y")
    page.keyboard.press("u")  # Edits are sent in order, so any from the Y precede this one.
    expect_toast(page, "Undone.")
    assert [labels["name"] for labels in label_requests] == [suggestions[0]["faces"]]
