"""Uploads, jobs, and switching the recipe."""

import os
import shutil
import zipfile

from playwright.sync_api import expect

from tests.console.helpers import (
    choose_files,
    click_button,
    click_link,
    create_blank_images,
    drop_paths,
    expect_toast,
    get_dialog,
    open_route,
    read_photos,
)

CHUNK_BYTES = 16 * 2**20
LARGE_UPLOAD_BYTES = int(os.environ.get("LARGE_UPLOAD_BYTES", 2.5 * CHUNK_BYTES))
"""Raise it to try an upload of several gigabytes."""


def test_uploads_queue_warn_on_leaving_and_resume_after_reload(page, archive, portraits, tmp_path):
    with zipfile.ZipFile(large_zip := tmp_path / "large.zip", "w") as large:
        large.write(portraits / "photos" / "01-1.jpg", "first.jpg")
        for index in range(LARGE_UPLOAD_BYTES // 2**20):
            large.writestr(f"notes/{index}.txt", b"x" * 2**20)
        large.write(portraits / "photos" / "01-2.jpg", "last.jpg")
    held_routes, chunk_urls, dialog_types = [], [], []
    page.route("**/chunks/1", lambda route: held_routes.append(route))
    page.on("request", lambda request: "/chunks/" in request.url and chunk_urls.append(request.url))
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    click_link(page, "Imports")
    choose_files(page, "Choose files", large_zip)
    uploads = page.get_by_role("list", name="Uploads").get_by_role("listitem")
    expect(uploads).to_contain_text("16.8 MB of")
    choose_files(page, "Choose files", portraits / "photos" / "02-1.jpg")
    expect(uploads.last).to_contain_text("Queued")

    page.reload()
    page.unroute("**/chunks/1")
    expect(uploads).to_contain_text(["Interrupted at 16.8 MB", "Interrupted"])
    assert dialog_types == ["beforeunload"]
    choose_files(page, "Choose files", large_zip)
    choose_files(page, "Choose files", portraits / "photos" / "02-1.jpg")
    expect(uploads).to_have_count(0, timeout=600_000)
    archive.wait_until_current()
    assert {source.rpartition("/")[2] for source in archive.get_names()} == {
        "first.jpg",
        "last.jpg",
        "02-1.jpg",
    }
    assert sum(url.endswith("/chunks/0") for url in chunk_urls) == 1


def test_cancelled_job_shows_unprocessed_count_and_is_resumed_and_deleted(page, archive, portraits):
    with archive.suspend_worker():
        job = archive.send_request("POST", "/jobs", 202, files=read_photos(portraits, "photos/01-*"))
        open_route(page, f"imports/{job['id']}")
        expect(page.locator(".stages > li")).to_have_count(4)
        click_button(page, "Cancel")
        expect(page.locator(".job-progress")).to_contain_text("3 not processed")
    click_button(page, "Resume")
    expect(page.locator(".page-header .badge")).to_have_text("Done")
    with page.expect_download() as download:
        click_link(page, "Download CSV")
    assert "01-3.jpg" in download.value.path().read_text(encoding="utf-8-sig")
    click_button(page, "Delete")
    click_button(get_dialog(page), "Delete")
    expect(page.get_by_text("None yet.")).to_be_visible()


def test_names_are_imported_from_uploaded_sidecar(page, archive, portraits, tmp_path):
    shutil.copy(portraits / "photos" / "01-1.jpg", tmp_path / "a.jpg")
    (tmp_path / "a.jpg.json").write_text('{"title": "a.jpg", "people": [{"name": "Ada"}]}')
    click_link(page, "Imports")
    drop_paths(page, tmp_path)
    click_link(page, tmp_path.name)
    expect(page.locator(".page-header .badge")).to_have_text("Done")
    archive.wait_until_current()
    click_button(page, "Import names")
    expect_toast(page, "Imported 1 name")
    assert archive.get_names() == {"a.jpg": "Ada"}


def test_recipe_advice_reports_failed_download_then_switches_and_reprocesses(
    page, archive, service, portraits, shared, tmp_path
):
    for _, (name, data) in [*create_blank_images(20), *read_photos(portraits, "photos/01-1*")]:
        (tmp_path / name).write_bytes(data)
    drop_paths(page, tmp_path)
    click_button(page, "Switch to neural and reprocess")
    expect_toast(page, "weights could not be downloaded")
    assert "https://" not in page.inner_text(".toasts")
    assert {model["recipe"] for model in archive.get_json("/models")} == {"eigenface"}

    old_version = archive.get_photos()["01-1.jpg"]["model"]
    shutil.copytree(shared / "models", service.settings.home / "weights")
    click_button(page, "Switch to neural and reprocess")
    expect_toast(page, "Reprocessing")
    click_link(page, "Settings")
    expect(page.locator(".setting", has_text="neural")).to_contain_text("In use", timeout=180_000)
    archive.wait_until_current()
    assert not archive.get_json("/catalog/status")["outdated_photos"]
    assert archive.get_photos()["01-1.jpg"]["model"] != old_version
