"""The People page, a person's page, and rollback."""

import shutil

from playwright.sync_api import expect

from tests.console.helpers import (
    click_button,
    click_link,
    drop_paths,
    expect_toast,
    get_dialog,
    open_route,
    read_photos,
    submit_name,
)


def test_dropped_directory_is_previewed_enrolled_and_rolled_back(page, archive, portraits, tmp_path):
    (tmp_path / "staff").mkdir()
    for name, source in {"Ada": "01-1.jpg", "Bób": "02-1.jpg"}.items():
        shutil.copy(portraits / "photos" / source, tmp_path / "staff" / f"{name}.jpg")
    click_link(page, "People")
    expect(page.get_by_text("Nobody is named yet")).to_be_visible()
    drop_paths(page, tmp_path / "staff")
    expect(get_dialog(page).locator("dt")).to_have_text(["Ada", "Bób"])
    assert not archive.list_people()
    click_button(get_dialog(page), "Enroll")
    names = page.locator(".person-tile strong")
    expect(names).to_have_text(["Ada", "Bób"])
    page.get_by_label("Search people").fill("bob")
    expect(names).to_have_text(["Bób"])

    open_route(page, "settings/versions")
    page.get_by_role("button", name="Roll back").last.click()
    expect(get_dialog(page).locator("li strong")).to_have_text(["Ada", "Bób"])
    assert archive.get_json("/people/Ada")["photos"]
    click_button(get_dialog(page), "Roll back")
    expect_toast(page, "is active")
    assert not archive.get_json("/people")

    page.get_by_role("button", name="Activate").first.click()
    click_button(get_dialog(page), "Activate")
    expect(get_dialog(page)).to_have_count(0)
    open_route(page, f"people/{archive.list_people()['Ada']['id']}?tab=gallery")
    click_button(page, "Remove Ada.jpg")
    expect(page.get_by_text("Without a gallery photo")).to_be_visible()
    click_link(page, "People")
    expect(names).to_have_text(["Ada", "Bób"])


def test_person_is_corrected_renamed_merged_and_erased(page, archive, portraits):
    archive.enroll_gallery(portraits)
    archive.import_files(read_photos(portraits, "photos/0[12]-*"))
    click_link(page, "People")
    page.locator(".person-tile", has_text="Synthetic 01").click()
    faces = page.get_by_role("checkbox")
    expect(faces).to_have_count(3)
    faces.first.click()
    faces.nth(1).click(modifiers=["Shift"])
    expect(page.locator(".selection-bar")).to_contain_text("2 faces")
    page.keyboard.press("n")
    expect(faces).to_have_count(1)
    page.keyboard.press("u")
    expect(faces).to_have_count(3)

    title = page.get_by_role("heading", level=1)
    click_button(page, "Rename")
    submit_name(page, "AC/DC")
    expect(title).to_have_text("AC/DC")
    click_button(page, "Merge")
    submit_name(page, "synthetic 02")
    expect(title).to_have_text("Synthetic 02")
    expect(faces).to_have_count(6)

    click_button(page, "Erase")
    named_faces = get_dialog(page).locator(".receipt div", has_text="Named faces").first.locator("dd")
    expect(named_faces).to_have_text("6")
    expect(get_dialog(page).get_by_role("button", name="Cancel")).to_be_focused()
    assert "Synthetic 02" in archive.list_people()
    click_button(page, "Erase permanently")
    expect(get_dialog(page)).to_contain_text("Synthetic 02 was erased")
    expect(named_faces).to_have_text("6")
    click_button(get_dialog(page), "Close")
    expect(page.locator(".person-tile")).to_have_count(4)


def test_suggested_merge_is_applied_and_undone(page, archive, portraits):
    archive.enroll_gallery(portraits)
    archive.send_request(
        "POST", "/people", files=read_photos(portraits, "photos/03-*"), data={"person": "Twin"}
    )
    click_link(page, "People")
    click_button(page.locator(".merge-suggestion", has_text="Twin"), "Merge")
    expect(page.locator(".person-tile")).to_have_count(6)
    click_button(page.locator(".toast"), "Undo")
    expect(page.locator(".person-tile")).to_have_count(7)
