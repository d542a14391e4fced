"""Signing in and out, roles, and what another server on the same host can do."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from faceline_workers.api.credentials import CSRF_HEADER
from tests.console.helpers import (
    choose_files,
    click_button,
    click_link,
    get_dialog,
    open_route,
    read_photos,
    wait_for_card,
)


def test_link_signs_in_and_sign_out_revokes_session(anonymous_page, service):
    page = anonymous_page
    assert page.goto("/").status == 401
    page.get_by_label("API key").fill("wrong")
    click_button(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("That key is wrong")
    page.goto(service.link)
    expect(page.get_by_role("link", name="Review")).to_be_visible()
    assert service.key not in str(page.context.storage_state())
    (cookie,) = page.context.cookies()
    headers = {
        "Cookie": f"{cookie['name']}={cookie['value']}",
        CSRF_HEADER: page.evaluate("localStorage.proof"),
    }
    with service.create_anonymous_client(headers=headers) as replay:
        assert replay.get("/v1/photos").status_code == 200
        click_button(page, "Sign out")
        expect(page.get_by_role("heading", name="Faceline")).to_be_visible()
        assert replay.get("/v1/photos").status_code == 401


def test_edit_continues_after_session_expires(page, archive, service, portraits):
    archive.import_files(read_photos(portraits, "photos/01-*"))
    open_route(page, "review")
    wait_for_card(page, "3 faces").get_by_role("combobox").fill("Ada")

    def expire_session_first(route):
        page.context.clear_cookies()  # As the browser does at the cookie's expiry.
        route.fulfill(response=route.fetch(headers={**route.request.headers, "Cookie": ""}))

    page.route("**/faces/label", expire_session_first, times=1)
    page.keyboard.press("Enter")
    get_dialog(page).get_by_label("API key").fill(service.key)
    assert not archive.list_people()
    page.keyboard.press("Enter")
    expect(page.get_by_text("3 faces named so far")).to_be_visible()
    assert set(archive.get_names().values()) == {"Ada"}


def test_other_server_on_host_receives_nothing_that_can_read(page, archive, service, portraits):
    archive.import_files(read_photos(portraits, "photos/01-1*"))
    photo_path = (
        f"/v1/collections/{archive.name}/photos/{archive.get_photos()['01-1.jpg']['photo_id']}/preview"
    )
    received_headers = {}

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.update(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<img src="{service.url}{photo_path}">'.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        other_page = page.context.new_page()
        other_page.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    assert other_page.evaluate("[document.images[0].naturalWidth, localStorage.length]") == [0, 0]
    assert "faceline-" in received_headers["Cookie"]
    with service.create_anonymous_client(headers={"Cookie": received_headers["Cookie"]}) as replay:
        assert replay.get(photo_path).status_code == 401
        assert (
            replay.get(photo_path, params={"proof": page.evaluate("localStorage.proof")}).status_code == 200
        )


def test_read_key_is_offered_no_edits_and_its_session_ends_with_it(page, archive, service, portraits):
    archive.import_files(read_photos(portraits, "photos/01-1*"))
    open_route(page, "settings/keys")
    click_button(page, "New key")
    get_dialog(page).get_by_label("Collection").select_option(archive.name)
    click_button(page, "Create")
    key = page.get_by_label("The new key").input_value()
    click_button(get_dialog(page), "Close")
    click_button(page, "Sign out")
    page.get_by_role("heading", name="Faceline").wait_for()
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    links = page.get_by_role("navigation", name="Main").get_by_role("link")
    expect(links).to_have_text(["Photos", "People", "Activity", "Imports", "Settings"])
    page.locator(".photo-tile a").click()
    expect(page.locator(".face-card")).to_be_visible()
    expect(page.locator(".viewer aside").get_by_role("button")).to_have_text(["Explain"])
    service.send_request("DELETE", f"/v1/keys/{key.split('_')[1]}", 204)
    expect(page.get_by_role("heading", name="Sign in again")).to_be_visible()


@pytest.mark.parametrize(
    ("role", "expected_pages", "expected_job_actions"),
    [
        ("submit", ["Imports"], []),
        ("curate", ["Photos", "People", "Review", "Activity", "Imports", "Settings"], ["Import names"]),
    ],
)
def test_role_is_offered_only_its_actions(
    anonymous_page, archive, service, portraits, role, expected_pages, expected_job_actions
):
    page, key = anonymous_page, service.create_remote_client().keys.create(role, collection=archive.name).key
    denied_urls = []
    page.on("response", lambda response: response.status == 403 and denied_urls.append(response.url))
    page.goto("/#/imports")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Main").get_by_role("link")).to_have_text(expected_pages)
    choose_files(page, "Choose files", portraits / "photos" / "01-1.jpg")
    page.get_by_role("list", name="Jobs").get_by_role("link").click()
    header = page.locator(".page-header")
    expect(header.locator(".badge")).to_have_text("Done")
    expect(header.get_by_role("button")).to_have_text(expected_job_actions)
    if role == "curate":
        archive.enroll_gallery(portraits)
        open_route(page, f"people/{archive.list_people()['Synthetic 01']['id']}")
        expect(header.get_by_role("button")).to_have_text(["Rename", "Merge"])
        open_route(page, "settings/versions")
        expect(page.get_by_role("table")).to_be_visible()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        click_link(page, "Photos")
        page.locator(".photo-tile").get_by_role("checkbox").click()
        expect(page.locator(".selection-bar")).to_contain_text("Export")
        expect(page.locator(".selection-bar")).not_to_contain_text("Delete")
    assert not denied_urls


def test_collection_is_created_configured_and_deleted(page, service):
    open_route(page, "settings/collections")
    click_button(page, "New collection")
    get_dialog(page).get_by_label("Name").fill("press")
    page.keyboard.press("Enter")
    click_link(page.locator(".setting", has_text="press"), "Open")
    expect(page.get_by_role("combobox", name="Collection")).to_have_value("press")
    click_link(page, "Settings")
    click_button(page, "1 in 1,000")
    expect(page.get_by_role("button", name="1 in 1,000")).to_have_attribute("aria-pressed", "true")
    assert service.send_request("GET", "/v1/collections/press/catalog/settings") == {"strangers": 0.001}
    click_link(page, "Collections")
    click_button(page.locator(".setting", has_text="press"), "Delete")
    get_dialog(page).get_by_role("textbox").fill("press")
    click_button(page, "Delete permanently")
    expect(page.get_by_role("combobox", name="Collection")).to_have_value("default")
    expect(page.locator(".setting").first).to_be_visible()
    expect(page.locator(".setting", has_text="press")).to_have_count(0)
