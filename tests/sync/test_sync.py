import io
import json
import os
import shutil
import zipfile
from datetime import datetime

import pytest

from faceline.catalog.sync_types import SourceChanges, SyncedFile
from faceline.errors import FacelineError, InvalidInputError, NotFoundError
from faceline.sync.trees import LocalTree
from tests.catalog.archives import add_comment, read_answers, wait_for_catalog
from tests.stacks import create_s3_client, get_repositories, run_cli, wait_for_job
from tests.sync.conftest import SOURCE_BUCKET
from tests.sync.trees import get_records, sync_source, write_files


@pytest.fixture
def opened_paths(monkeypatch):
    paths, open_file = [], LocalTree.open_file
    monkeypatch.setattr(
        LocalTree, "open_file", lambda tree, path: paths.append(path) or open_file(tree, path)
    )
    return paths


def test_sync_finds_each_kind_of_change(any_client, jpegs, tmp_path, opened_paths):
    client, files = any_client, {f"2019/{index}.jpg": jpegs[index] for index in range(5)}
    write_files(tmp_path, files | {"copy.jpg": jpegs[0], "notes.txt": "text", "@eaDir/1.jpg": jpegs[9]})
    assert sync_source(client, tmp_path) == {"added": 6, "skipped": 1, "submitted": 5}
    assert get_records(client, tmp_path)["copy.jpg"].sources == [
        f"{tmp_path}/2019/0.jpg",
        f"{tmp_path}/copy.jpg",
    ]
    opened_paths.clear()
    event_count = len(list(client.events.list()))
    assert sync_source(client, f"{tmp_path}/") == {"unchanged": 6}
    assert (opened_paths, len(list(client.events.list()))) == ([], event_count)

    (tmp_path / "2019/1.jpg").rename(tmp_path / "moved.jpg")
    (tmp_path / "2019/2.jpg").unlink()
    write_files(tmp_path, {"2019/3.jpg": jpegs[5], "new.jpg": jpegs[6]})
    expected = {"added": 1, "changed": 1, "moved": 1, "removed": 1, "unchanged": 3, "submitted": 2}
    assert sync_source(client, tmp_path) == expected
    assert {path.rpartition("/")[2] for path in opened_paths} <= {"3.jpg", "moved.jpg", "new.jpg"}
    records = get_records(client, tmp_path)
    assert set(records) == {"2019/0.jpg", "2019/3.jpg", "2019/4.jpg", "copy.jpg", "moved.jpg", "new.jpg"}
    assert client.photos.original(records["moved.jpg"].photo_id) == jpegs[1]
    assert [(source.root, source.file_count) for source in client.sources.list()] == [(str(tmp_path), 6)]

    opened_paths.clear()
    (tmp_path / "2019").rename(tmp_path / "renamed")
    assert sync_source(client, tmp_path) == {"moved": 3, "unchanged": 3}
    assert opened_paths == []
    answers = read_answers(client)
    client.catalog.rebuild()
    wait_for_catalog(client)
    assert read_answers(client) == answers
    assert sync_source(client, tmp_path) == {"unchanged": 6}


def test_local_files_are_neither_copied_nor_changed(client, jpegs, tmp_path):
    name = os.fsdecode(b"caf\xe9 \\x41.jpg")
    write_files(tmp_path, {name: jpegs[0]})
    before = (tmp_path / name).stat()
    sync_source(client, tmp_path)
    (record,) = client.photos.list()
    assert record.faces and client.photos.original(record.photo_id) == jpegs[0]
    store = get_repositories(client).store
    assert not [data for data in store.read_prefix("") if jpegs[0][-500:] in data]
    assert (tmp_path / name).stat().st_ctime_ns == before.st_ctime_ns and [*tmp_path.iterdir()] == [
        tmp_path / name
    ]


def test_edit_that_keeps_size_and_mtime_is_found_and_never_shown(client, jpegs, tmp_path):
    path = write_files(tmp_path, {"a.jpg": add_comment(jpegs[0], "one")}) / "a.jpg"
    job_id, status = client.sync(tmp_path).job, path.stat()
    wait_for_catalog(client)
    (record,) = client.photos.list()
    path.write_bytes(add_comment(jpegs[0], "two"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(NotFoundError, match="replaced"):
        client.photos.preview(record.photo_id)
    with pytest.raises(FacelineError, match="replaced"):
        client.results.original(job_id, "0.0")
    assert sync_source(client, tmp_path) == {"changed": 1, "submitted": 1}


def test_returning_file_has_its_label(any_client, jpegs, tmp_path):
    write_files(tmp_path, {"a.jpg": jpegs[0], "b.jpg": jpegs[-1]})
    sync_source(any_client, tmp_path)
    any_client.faces.name("Ada", [get_records(any_client, tmp_path)["a.jpg"].faces[0].id])
    (tmp_path / "a.jpg").unlink()
    assert sync_source(any_client, tmp_path) == {"removed": 1, "unchanged": 1}
    write_files(tmp_path, {"back/c.jpg": jpegs[0]})
    assert sync_source(any_client, tmp_path) == {"added": 1, "unchanged": 1}
    (face,) = get_records(any_client, tmp_path)["back/c.jpg"].faces
    assert (face.person, face.label) == ("Ada", "user")


def test_missing_disk_removes_nothing(client, jpegs, tmp_path):
    root = write_files(tmp_path / "root", {"a.jpg": jpegs[0]})
    (root / "usb").symlink_to(write_files(tmp_path / "disk", {"b.jpg": jpegs[1]}))
    (root / "loop").symlink_to(root)
    assert sync_source(client, root) == {"added": 2, "submitted": 2}
    (tmp_path / "disk").rename(tmp_path / "unplugged")
    with pytest.raises(InvalidInputError, match="usb/ was a mount point"):
        client.sync(root)
    (tmp_path / "unplugged").rename(tmp_path / "disk")
    assert sync_source(client, root) == {"unchanged": 2}
    (root / "usb").unlink()
    assert sync_source(client, root, allow_empty=True) == {"removed": 1, "unchanged": 1}
    shutil.rmtree(root)
    with pytest.raises(InvalidInputError, match="cannot be read"):
        client.sync(root)
    write_files(root, {".DS_Store": "x"})
    with pytest.raises(InvalidInputError, match="is its disk mounted"):
        client.sync(root)
    assert set(get_records(client, root)) == {"a.jpg"}
    assert sync_source(client, root, allow_empty=True) == {"removed": 1, "skipped": 1}


def test_unreadable_file_is_kept_and_retried(client, jpegs, tmp_path, monkeypatch):
    write_files(tmp_path, {"a.jpg": jpegs[0]})
    sync_source(client, tmp_path)
    write_files(tmp_path, {"a.jpg": jpegs[1], "b.xcf": "gimp xcf"})
    with monkeypatch.context() as patch:  # Permissions do not stop root.
        patch.setattr(LocalTree, "open_file", lambda *_: tmp_path.open("rb"))
        assert sync_source(client, tmp_path) == {"failed": 2, "unchanged": 1}
    assert sync_source(client, tmp_path) == {"changed": 1, "failed": 1, "submitted": 1}
    assert sync_source(client, tmp_path) == {"unchanged": 1}


def test_deleted_job_is_repeated_and_deleted_photo_is_not(client, jpegs, tmp_path):
    write_files(tmp_path, {"a.jpg": jpegs[0], "b.jpg": jpegs[1]})
    job_id = client.sync(tmp_path).job
    assert sync_source(client, tmp_path) == {"unchanged": 2}
    client.photos.delete([get_records(client, tmp_path)["a.jpg"].photo_id])
    client.jobs.delete(job_id)
    wait_for_catalog(client)
    assert sync_source(client, tmp_path) == {"unchanged": 1, "submitted": 1}
    assert set(get_records(client, tmp_path)) == {"b.jpg"}


def test_archive_members_are_synced(client, jpegs, tmp_path):
    def write_zip(*indices):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for index in indices:
                archive.writestr(f"album/{index}.jpg", jpegs[index])
        write_files(tmp_path, {"old.zip": buffer.getvalue()})

    write_zip(0, 1)
    assert sync_source(client, tmp_path) == {"added": 2, "submitted": 2}
    write_zip(1, 2)
    assert sync_source(client, tmp_path) == {"added": 1, "removed": 1, "unchanged": 1, "submitted": 1}
    write_files(tmp_path, {"notes.txt": "text"})
    assert sync_source(client, tmp_path) == {"unchanged": 2, "skipped": 1}
    assert client.photos.original(get_records(client, tmp_path)["old.zip/album/2.jpg"].photo_id) == jpegs[2]


def test_sidecar_date_reaches_the_catalog(any_client, jpegs, tmp_path):
    takeout = json.dumps({"title": "a.jpg", "photoTakenTime": {"timestamp": "1000000000"}})
    write_files(tmp_path, {"a.jpg": jpegs[0]})
    sync_source(any_client, tmp_path)
    write_files(tmp_path, {"a.jpg.json": takeout})
    assert sync_source(any_client, tmp_path) == {"unchanged": 1, "skipped": 1}
    (record,) = any_client.photos.list(from_date="2001-09-01", to_date="2001-09-30")
    assert record.taken_at.date() == datetime(2001, 9, 9).date()
    (tmp_path / "a.jpg.json").unlink()
    sync_source(any_client, tmp_path)
    assert get_records(any_client, tmp_path)["a.jpg"].taken_at is None


def test_bucket_prefix_is_synced(any_client, service, jpegs):
    s3, prefix = create_s3_client(service[1]), any_client.settings.collection
    root = f"s3://{SOURCE_BUCKET}/{prefix}"

    def put_objects(objects):
        for name, data in objects.items():
            s3.put_object(Bucket=SOURCE_BUCKET, Key=prefix + name, Body=data)

    with pytest.raises(InvalidInputError, match="nothing at"):
        any_client.sync(root)
    put_objects({"/a.jpg": jpegs[0], "/b/c.jpg": jpegs[1], "/d.jpg": jpegs[2], "-old/e.jpg": jpegs[3]})
    assert sync_source(any_client, root) == {"added": 3, "submitted": 3}
    assert sync_source(any_client, root + "/") == {"unchanged": 3}
    job = wait_for_job(any_client, any_client.submit(f"{root}/a.jpg"))
    put_objects({"/a.jpg": jpegs[4], "/f.jpg": jpegs[1]})
    s3.delete_object(Bucket=SOURCE_BUCKET, Key=f"{prefix}/b/c.jpg")
    with pytest.raises(FacelineError, match="replaced"):
        any_client.results.original(job.id, "0.0")
    assert sync_source(any_client, root) == {"changed": 1, "moved": 1, "unchanged": 1, "submitted": 1}
    assert any_client.photos.original(get_records(any_client, root)["f.jpg"].photo_id) == jpegs[1]


def test_http_caller_cannot_make_the_server_read_its_disk(create_client, jpegs, tmp_path):
    client = create_client("http")
    write_files(tmp_path, {"uploaded/a.jpg": jpegs[0], "private/a.jpg": jpegs[0]})
    job_id = client.sync(tmp_path / "uploaded").job
    wait_for_catalog(client)
    (record,) = client.photos.list()
    store = get_repositories(create_client(name=client.settings.collection)).store
    store.delete_objects([item.key for item in store.list_objects("") if f"{job_id}/uploads/" in item.key])
    root = f"{tmp_path}/private/"
    file = SyncedFile(path=f"{root}a.jpg", directory=root, photo_id=record.photo_id, stamp="")
    client.sources.record_changes(SourceChanges(root=root, is_local=True, updated=[file]))
    with pytest.raises(NotFoundError):
        client.photos.original(record.photo_id)
    with pytest.raises(InvalidInputError, match="s3://"):
        client.sources.sync_bucket(root)


def test_command_prints_counts(client, jpegs, tmp_path):
    write_files(tmp_path, {"a.jpg": jpegs[0]})
    arguments = (client.settings.home, "sync", tmp_path, "--collection", client.settings.collection)
    report = json.loads(run_cli(*arguments, "--wait", "--json").stdout)
    assert [report[name] for name in ("added", "changed", "moved", "removed", "unchanged")] == [1, 0, 0, 0, 0]
    assert set(get_records(client, tmp_path)) == {"a.jpg"}
    assert "0 added, 0 changed, 0 moved, 0 removed, 1 unchanged" in run_cli(*arguments).stdout
