"""What the local stack has acknowledged survives the loss of all unsynced data."""

import fcntl
import os
import struct
import subprocess
from contextlib import contextmanager

import pytest

from tests.stacks import require_programs, start_stack
from tests.storage.clients import create_store

EXT4_IOC_SHUTDOWN = 0x8004587D
DISCARD_UNSYNCED_DATA = struct.pack("I", 2)
"""EXT4_GOING_FLAGS_NOLOGFLUSH: the file system stops at once, without flushing its data or its journal."""


@contextmanager
def mount_image(image, directory):
    # The long commit interval keeps the periodic journal flush from saving what was never synced.
    result = subprocess.run(
        ["mount", "-o", "loop,commit=600", image, directory], capture_output=True, text=True
    )
    if result.returncode:
        pytest.skip(f"mounting a loop device is not permitted: {result.stderr}")
    try:
        yield
    finally:
        subprocess.run(["umount", directory], check=True)


def cut_power(mount_point):
    assert mount_point.is_mount()
    descriptor = os.open(mount_point, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, DISCARD_UNSYNCED_DATA)
    os.close(descriptor)


@pytest.mark.parametrize("last_write_size", [100, 2 << 20], ids=["inline", "large"])
def test_acknowledged_writes_survive_a_power_cut(tmp_path, last_write_size):
    require_programs("mkfs.ext4", "mount")
    image, servers_directory = tmp_path / "disk.img", tmp_path / "home" / "servers"
    servers_directory.mkdir(parents=True)
    subprocess.run(["mkfs.ext4", "-q", image, "512M"], check=True, capture_output=True)
    objects = {"new": b"new", "replaced": os.urandom(last_write_size)}

    with mount_image(image, servers_directory), start_stack(tmp_path / "home", workers=0, roles=()) as stack:
        store, first_settings = create_store(stack.settings), stack.settings
        store.put_object("replaced", b"old")
        for key, data in objects.items():
            store.put_object(key, data)
        cut_power(servers_directory)
        stack.supervisor.stop("minio")

    with mount_image(image, servers_directory), start_stack(tmp_path / "home", workers=0, roles=()) as stack:
        assert stack.settings.s3_access_key == first_settings.s3_access_key != "faceline"
        assert list(create_store(stack.settings).get_objects(objects)) == list(objects.values())
