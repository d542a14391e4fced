"""Every page and dialog of the console, for checks that apply to all of them."""

from playwright.sync_api import expect

from tests.console.helpers import choose_files, click_button, drop_paths, get_dialog, open_route


def iterate_views(page, photo_id, person_id, job_id, portrait_path):
    """Open each view, and yield its name while it is on screen. The collection has versions to roll back."""

    def open_page(route, selector):
        open_route(page, route)
        expect(page.locator(selector).first).to_be_visible()
        return route.partition("?")[0]

    def iterate_dialog(button_name, selector="h2"):
        page.get_by_role("button", name=button_name).first.click()
        expect(get_dialog(page).locator(selector).first).to_be_visible()
        yield f"dialog: {button_name}"
        page.keyboard.press("Escape")
        expect(page.locator("dialog.form-dialog")).to_have_count(0)

    yield open_page("photos", ".photo-tile")
    page.locator(".photo-tile").first.get_by_role("checkbox").click()
    yield "photos: selection"
    yield from iterate_dialog("Delete")
    drop_paths(page, portrait_path, x=10)
    expect(page.locator(".face-tile").first).to_be_visible()
    yield "search"
    open_page(f"photos?photo={photo_id}", ".face-card")
    yield "photo"
    page.keyboard.press("e")
    get_dialog(page).get_by_role("combobox").fill("a")
    expect(page.get_by_role("option", name="New person")).to_be_visible()
    yield "dialog: name"
    get_dialog(page).get_by_role("button", name="Cancel").dispatch_event("click")
    click_button(page, "Explain")
    expect(page.locator(".feature-line img").first).to_be_visible()
    yield "photo: explanation"

    yield open_page("people", ".person-tile")
    choose_files(page, "Enroll files", portrait_path)
    expect(get_dialog(page).locator("dt")).to_be_visible()
    yield "dialog: enrollment"
    open_page(f"people/{person_id}", ".face-tile")
    page.get_by_role("checkbox").first.click()
    yield "person"
    yield from iterate_dialog("Rename")
    yield from iterate_dialog("Merge")
    yield from iterate_dialog("Erase", ".receipt")
    open_page(f"people/{person_id}?tab=gallery", "[aria-label='Gallery photos'] li")
    yield "person: gallery"

    yield open_page("review", ".review-card")
    yield open_page("activity", ".event")
    yield open_page("imports", ".job-row")
    open_page(f"imports/{job_id}", ".counters")
    yield "job"
    yield open_page("settings", ".setting .badge")
    yield open_page("settings/versions", "table")
    yield from iterate_dialog("Roll back", "p:not(.muted, .spinner)")
    yield open_page("settings/workers", ".stages")
    yield open_page("settings/collections", ".setting")
    yield from iterate_dialog("New collection")
    yield open_page("settings/keys", "h2:text('Keys')")
    yield from iterate_dialog("New key")
