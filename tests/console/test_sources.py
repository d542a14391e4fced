"""Syncing a known source again from the Imports page."""

import shutil

from playwright.sync_api import expect

from faceline import Client
from faceline.catalog.sync_types import SourceChanges
from tests.console.helpers import click_button, click_link, expect_toast, get_dialog, open_route


def create_source(directory, portraits):
    directory.mkdir(parents=True)
    for name in ("01-1.jpg", "02-1.jpg"):
        shutil.copy(portraits / "photos" / name, directory)
    return directory


def sync_in_place(archive, directory):
    Client(archive.service.settings.model_copy(update={"read_in_place": True}), archive.name).sync(directory)
    archive.wait_until_current()


def test_directory_is_synced_again_and_missing_disk_removes_nothing(page, archive, portraits, tmp_path):
    sync_in_place(archive, source := create_source(tmp_path / "fotós", portraits))
    (source / "01-1.jpg").unlink()
    shutil.copy(portraits / "photos" / "03-1.jpg", source)
    open_route(page, "imports")
    click_button(page, "Sync now")
    expect_toast(page, "Synced: 1 added, 1 removed.")
    archive.wait_until_current()
    assert set(archive.get_names()) == {str(source / "02-1.jpg"), str(source / "03-1.jpg")}

    (source / "link.jpg").symlink_to(tmp_path / "absent.jpg")
    click_button(page, "Sync now")
    expect(get_dialog(page)).to_contain_text("link.jpg: it cannot be read")
    click_button(get_dialog(page), "Close")

    source.rename(tmp_path / "unmounted")
    click_button(page, "Sync now")
    expect_toast(page, "Nothing was changed")
    (tmp_path / "unmounted").rename(source)
    click_link(page, "Show photos")
    expect(page.locator(".photo-tile")).to_have_count(2)
    for image in page.locator(".photo-tile").all():
        expect(image.locator("img")).to_have_js_property("naturalHeight", 256)


def test_server_lists_only_directories_that_were_synced_in_place(page, archive, service, portraits, tmp_path):
    """The server could read each of these paths, since it runs on this host."""
    remote, local, replaced = (create_source(tmp_path / name, portraits) for name in ("a", "a/local", "b"))
    remote_client = service.create_remote_client(collection=archive.name)
    remote_client.sync(remote)
    for directory in (local, replaced):
        shutil.copy(portraits / "photos" / "03-1.jpg", directory)
        sync_in_place(archive, directory)
    shutil.rmtree(replaced)
    replaced.symlink_to(portraits / "photos")
    remote_client.sources.record_changes(SourceChanges(root=str(tmp_path), is_local=True))
    archive.wait_until_current()

    for root in (remote, tmp_path, replaced, portraits, local / ".."):
        archive.send_request("POST", "/sources/resync", 400, json={"root": str(root)})
    assert remote_client.sources.resync(str(local)).unchanged == 3
    open_route(page, "imports")
    rows = page.get_by_role("list", name="Synced sources").get_by_role("listitem")
    expect(rows).to_have_count(4)
    expect(rows.filter(has_text="Sync now").locator("strong")).to_have_text([str(local), str(replaced)])
