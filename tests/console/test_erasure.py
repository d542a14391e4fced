"""Erasure and deletion from the console reach cached thumbnails, and a worker on another host."""

import io
import os
import subprocess

from PIL import Image
from playwright.sync_api import expect

from faceline import Client
from faceline.catalog.previews import PREVIEWS_PREFIX, get_preview_prefix
from faceline.catalog.tables import get_photo_key
from faceline.gallery.editor import GalleryEditor
from tests.console.helpers import click_button, expect_toast, get_dialog, open_route, read_photos
from tests.stacks import FACELINE, build_environment, get_repositories, wait_until

STAGES = ["segment", "candidates", "select", "recognise"]


def test_erasure_clears_cache_of_worker_with_its_own_home(page, archive, service, portraits, tmp_path):
    """Like one on a second host, this worker shares only Redis and the object store with the stack."""
    version = archive.enroll_gallery(portraits)["model"]
    person_id = archive.list_people()["Synthetic 01"]["id"]
    repositories = get_repositories(Client(service.settings)).for_collection(archive.name)
    editor = GalleryEditor(repositories.gallery.models, repositories.versions.get_version(version))
    shard_digest = editor.version.shard_digests[editor.get_shard_index(int(person_id.removeprefix("id:")))]
    variables = {
        "FACELINE_REDIS_URL": service.settings.redis_url.get_secret_value(),
        "FACELINE_S3_ENDPOINT": service.settings.s3_endpoint,
        "FACELINE_S3_ACCESS_KEY": service.settings.s3_access_key,
        "FACELINE_S3_SECRET_KEY": service.settings.s3_secret_key.get_secret_value(),
    }

    def is_shard_cached():
        return any(shard_digest in file_names for _, _, file_names in os.walk(tmp_path))

    def import_until_cached():
        archive.import_files(read_photos(portraits, "photos/02-1*"))  # Either worker may take it.
        return is_shard_cached()

    # All stages, since a batch stays with the worker that began it.
    command = [FACELINE, "worker", "--workers", "1", "--stages", *STAGES]
    with subprocess.Popen(command, env=build_environment(tmp_path, **variables)) as worker:
        try:
            wait_until(lambda: len(archive.get_json("/health")["workers"]) > 1)
            wait_until(import_until_cached)
            open_route(page, f"people/{person_id}")
            click_button(page, "Erase")
            click_button(page, "Erase permanently")
            expect(get_dialog(page)).to_contain_text("Synthetic 01 was erased")
            wait_until(lambda: not is_shard_cached())
        finally:
            worker.terminate()


def test_thumbnails_are_cached_and_removed_by_deletion_and_erasure(page, archive, service, portraits):
    archive.enroll_gallery(portraits)
    Image.open(portraits / "photos" / "02-1.jpg").resize((3000, 4000)).save(jpeg := io.BytesIO(), "JPEG")
    archive.import_files(
        [("file", ("large.jpg", jpeg.getvalue())), *read_photos(portraits, "photos/0[13]-1*")]
    )
    store = get_repositories(Client(service.settings)).for_collection(archive.name).store
    photos = archive.get_photos()
    prefixes = {source: get_preview_prefix(get_photo_key(p["photo_id"])) for source, p in photos.items()}

    def list_cached_sources():
        keys = [info.key for info in store.list_objects(PREVIEWS_PREFIX)]
        return {source for source, prefix in prefixes.items() if any(key.startswith(prefix) for key in keys)}

    open_route(page, "photos")
    tile = page.locator(".photo-tile", has=page.locator("[aria-label*='large.jpg']"))
    expect(tile.locator("img")).to_have_js_property("naturalHeight", 256)
    wait_until(lambda: list_cached_sources() == set(photos))
    # Replace the cached object: a thumbnail that is rendered again would still be 256 pixels high.
    (cached,) = store.list_objects(prefixes["large.jpg"])
    Image.new("RGB", (30, 40)).save(replacement := io.BytesIO(), "JPEG")
    store.put_object(cached.key, replacement.getvalue())
    page.reload()
    expect(tile.locator("img")).to_have_js_property("naturalHeight", 40)

    tile.get_by_role("checkbox").click()
    click_button(page, "Delete")
    click_button(get_dialog(page), "Delete")
    expect_toast(page, "Deleted 1 photo.")
    assert list_cached_sources() == {"01-1.jpg", "03-1.jpg"}

    open_route(page, f"people/{archive.list_people()['Synthetic 01']['id']}")
    click_button(page, "Erase")
    click_button(page, "Erase permanently")
    expect(get_dialog(page)).to_contain_text("Synthetic 01 was erased")
    assert list_cached_sources() == {"03-1.jpg"}
