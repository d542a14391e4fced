import os
import stat
from contextlib import contextmanager, nullcontext

import pytest

from benchmarks.chaos.proxy import create_error_response
from faceline.errors import ConflictError, FacelineError, InvalidInputError, OutageError
from faceline.storage.backup import MAX_BUFFERED_BYTES, Backup
from tests.storage.clients import create_store


@pytest.fixture
def backup(tmp_path):
    backup = Backup(tmp_path / "backup")
    backup.initialize_directory()
    return backup


@pytest.fixture
def target(stack, direct_store):
    return create_store(stack.settings, prefix=f"restored-{direct_store.prefix}")


def read_all(store):
    return {info.key: store.get_object(info.key) for info in store.list_objects("")}


def test_objects_of_any_size_and_key_round_trip(store, backup, target, tmp_path):
    objects = {"empty": b"", "inbox/Zoë #1\t.jpg": b"photo", "large": os.urandom(MAX_BUFFERED_BYTES + 1)}
    store.put_objects([*objects.items(), ("scratch/job/0", b"transient")])

    backup.update_from(store, nullcontext)
    backup.restore_to(target, replace=False)

    assert read_all(target) == objects
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o700


def test_backup_is_a_state_that_the_store_was_in(store, direct_store, proxy, backup, target):
    """A writer that ignores the pause advances two objects together, between the backup's requests."""
    versions = iter(range(1, 7))
    direct_store.put_objects([("a", b"0"), ("b", b"0")])

    def write_next_version(request):
        if request.target.endswith("/a") and (version := next(versions, None)):
            direct_store.put_objects([("a", b"%d" % version), ("b", b"%d" % version)])

    proxy.intercept = write_next_version
    backup.update_from(store, nullcontext)
    backup.restore_to(target, replace=False)

    assert read_all(target) == {"a": b"6", "b": b"6"}


def test_repeated_backup_copies_only_changes_and_drops_deleted_objects(store, proxy, backup, tmp_path):
    store.put_objects([("kept", b"kept"), ("changed", b"old"), ("erased", b"erased")])
    backup.update_from(store, nullcontext)
    store.put_object("changed", b"new")
    store.delete_objects(["erased"])
    targets = []
    proxy.intercept = lambda request: targets.append(request.target)

    backup.update_from(store, nullcontext)

    assert [target.rpartition("/")[2] for target in targets if "?" not in target] == ["changed"]
    assert {path.read_bytes() for path in (tmp_path / "backup/objects").iterdir()} == {b"kept", b"new"}


def test_interrupted_backup_leaves_the_previous_one_valid(store, backup, target):
    store.put_object("key", b"old")
    backup.update_from(store, nullcontext)
    store.put_object("key", b"new")

    @contextmanager
    def fail_to_pause():
        raise OutageError
        yield

    with pytest.raises(OutageError):
        backup.update_from(store, fail_to_pause)
    backup.restore_to(target, replace=False)

    assert read_all(target) == {"key": b"old"}


def test_restore_needs_replace_and_an_intact_backup_to_discard_anything(store, backup, target, tmp_path):
    store.put_object("key", b"data")
    backup.update_from(store, nullcontext)
    target.put_objects(existing := [("inbox/new.jpg", b"photo"), ("other", b"other")])
    (path,) = (tmp_path / "backup/objects").iterdir()

    with pytest.raises(ConflictError, match="--replace"):
        backup.restore_to(target, replace=False)
    path.write_bytes(b"dada")
    with pytest.raises(InvalidInputError, match="damaged"):
        backup.restore_to(target, replace=True)
    assert read_all(target) == dict(existing)

    backup.update_from(store, nullcontext)
    backup.restore_to(target, replace=True)
    assert read_all(target) == {"inbox/new.jpg": b"photo", "key": b"data"}


def test_interrupted_restore_blocks_start_up_until_it_is_repeated(store, proxy, backup):
    store.put_objects([("a", b"1"), ("b", b"2")])
    backup.update_from(store, nullcontext)
    is_full = create_error_response(507, "XMinioStorageFull")
    proxy.intercept = lambda request: is_full if request.target.endswith("/b") else None

    with pytest.raises(OutageError):
        backup.restore_to(store, replace=True)
    with pytest.raises(FacelineError, match="restore"):
        store.create_bucket()

    proxy.intercept = lambda request: None
    backup.restore_to(store, replace=False)
    assert read_all(store) == {"a": b"1", "b": b"2"}


def test_nested_namespace_is_neither_copied_nor_replaced(store, backup):
    other_objects = {"team/models/active.json": b"{}", "team/jobs/1.json": b"{}"}
    store.put_objects([*other_objects.items(), ("collections/a/models/active.json", b"{}")])

    assert backup.update_from(store, nullcontext).objects.keys() == {"collections/a/models/active.json"}
    backup.restore_to(store, replace=True)

    assert read_all(store).items() > other_objects.items()


def test_directory_with_other_files_is_refused(tmp_path):
    (tmp_path / "photo.jpg").touch()

    with pytest.raises(InvalidInputError, match="not a backup"):
        Backup(tmp_path).initialize_directory()
