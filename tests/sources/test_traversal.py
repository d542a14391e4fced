import bz2
import gzip
import io
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceline.errors import InvalidInputError
from faceline.media import limits
from faceline.sources import directories
from faceline.sources.input_files import escape_filename
from faceline.sources.traversal import count_files, walk_sources, walk_stream
from tests.sources.builders import JPEG, build_tar, build_zip, write_tree
from tests.sources.corruption import corrupt_bytes
from tests.sources.memory_limit import evaluate_with_memory_limit

MEMBERS = [(f"{year}/사진 +%#'{year}.jpg", JPEG + b"%d" % year * 300) for year in (1998, 1999, 2000)]
ARCHIVES = {
    "stored.zip": build_zip(MEMBERS, zipfile.ZIP_STORED),
    "deflated.zip": build_zip(MEMBERS),
    "bzip2.zip": build_zip(MEMBERS, zipfile.ZIP_BZIP2),
    "lzma.zip": build_zip(MEMBERS, zipfile.ZIP_LZMA),
    "plain.tar": build_tar(MEMBERS),
    "a.tgz": build_tar(MEMBERS, "gz"),
    "a.tar.bz2": build_tar(MEMBERS, "bz2"),
    "no-extension": build_tar(MEMBERS, "xz"),
}
VIDEO = b"\0\0\0\x18ftypmp42"
WALK_IMPORT = "from faceline.sources.traversal import walk_sources"


class ChunkedStream:
    """A non-seekable stream with short reads, like a socket."""

    def __init__(self, data, eof_error=None):
        self.file, self.eof_error = io.BytesIO(data), eof_error

    def read(self, size):
        chunk = self.file.read(min(size, 100))
        if not chunk and self.eof_error:
            raise self.eof_error
        return chunk


def get_statuses(items):
    return {item.source: "read" if item.data else "skipped" if item.skipped else "failed" for item in items}


def walk_bytes(name, data):
    return list(walk_stream(name, io.BytesIO(data)))


def test_directory_order_is_sorted_in_memory_and_on_disk(tmp_path, monkeypatch):
    write_tree(
        tmp_path, {"b.jpg": JPEG, "a/z": JPEG, "a/notes.txt": b"text", "c.jpg": b"", "d.NEF": b"II*\0"}
    )
    expected = [
        ("a/notes.txt", "skipped"),
        ("a/z", "read"),
        ("b.jpg", "read"),
        ("c.jpg", "failed"),
        ("d.NEF", "read"),
    ]
    assert list(get_statuses(walk_sources([tmp_path])).items()) == expected
    monkeypatch.setattr(directories, "MAX_IN_MEMORY_SORT_ENTRIES", 2)
    assert list(get_statuses(walk_sources([tmp_path])).items()) == expected
    assert count_files([tmp_path]) == 5


def test_missing_source_raises_before_iteration(tmp_path):
    with pytest.raises(InvalidInputError, match="absent"):
        walk_sources([tmp_path, tmp_path / "absent"])


def test_multiple_sources_are_prefixed_and_deduplicated(tmp_path):
    write_tree(tmp_path, {"a/img/1.jpg": JPEG, "b/img/1.jpg": JPEG})

    def list_sources(*paths):
        return [item.source for item in walk_sources([tmp_path / path for path in paths])]

    assert list_sources("a/img/1.jpg") == ["1.jpg"]
    assert list_sources("a", "a", "a/img/1.jpg", "b/../a") == ["img/1.jpg"]
    for pair in (("a", "b"), ("a/img", "b/img"), ("a/img/1.jpg", "b/img/1.jpg")):
        assert list_sources(*pair) == ["a/img/1.jpg", "b/img/1.jpg"]


@given(st.lists(st.lists(st.sampled_from([b"\\", b"x", b"e9", b"5c", b"\xe9", b"\xc3\xa9"])).map(b"".join)))
def test_escape_filename_is_injective(names):
    assert len({escape_filename(name.decode(errors="surrogateescape")).encode() for name in names}) == len(
        set(names)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_non_utf8_filename_is_escaped(tmp_path):
    write_tree(tmp_path, {os.fsdecode(b"caf\xe9.jpg"): JPEG})
    assert get_statuses(walk_sources([tmp_path])) == {r"caf\xe9.jpg": "read"}


def test_symlinks_are_followed_once_and_special_files_skipped(tmp_path):
    write_tree(tmp_path, {"root/a/1.jpg": JPEG, "other/2.jpg": JPEG, "private.jpg": JPEG})
    root = tmp_path / "root"
    links = {
        "a/loop": root,
        "up": tmp_path,
        "out": "../other",
        "out2": "../other",
        "gone": "x",
        "self": "self",
    }
    for link, target in links.items():
        (root / link).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")
    assert get_statuses(walk_sources([root])) == {
        **dict.fromkeys(["a/1.jpg", "out/2.jpg"], "read"),
        **dict.fromkeys(["a/loop", "up", "out2", "pipe.jpg"], "skipped"),
        **dict.fromkeys(["gone", "self"], "failed"),
    }


def test_permission_error_fails_entry_and_traversal_continues(tmp_path):
    write_tree(tmp_path, {"a.jpg": JPEG, "b/1.jpg": JPEG, "c.jpg": JPEG})
    (tmp_path / "a.jpg").chmod(0), (tmp_path / "b").chmod(0), tmp_path.chmod(0o755)
    # Root may read anything, so the walk runs as an ordinary user, from inside the directory.
    program = f"""{WALK_IMPORT}
import os, pathlib
from faceline.sources.traversal import _walk_root
if os.getuid() == 0: os.setuid(65534)
print([item.error for item in _walk_root(pathlib.Path("."), "", is_only_source=True)])"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    (tmp_path / "b").chmod(0o700)
    assert output.strip() == str(["it cannot be read: Permission denied"] * 2 + [None])


@pytest.mark.parametrize("name", ARCHIVES)
def test_archive_members_are_read_from_file_directory_and_stream(tmp_path, name):
    write_tree(tmp_path, {name: ARCHIVES[name]})
    inside = [(f"{name}/{path}", data) for path, data in MEMBERS]
    assert [(item.source, item.data) for item in walk_sources([tmp_path / name])] == MEMBERS
    assert [(item.source, item.data) for item in walk_sources([tmp_path])] == inside
    assert [(item.source, item.data) for item in walk_stream(name, ChunkedStream(ARCHIVES[name]))] == inside


def test_count_files_returns_none_for_archive(tmp_path):
    assert count_files([write_tree(tmp_path, ARCHIVES) / "a.tgz"]) is None


def test_gzipped_image_is_read_and_office_document_skipped():
    assert walk_bytes("a.jpg.gz", gzip.compress(JPEG))[0].data == JPEG
    assert get_statuses(walk_bytes("a.docx", build_zip(MEMBERS))) == {"a.docx": "skipped"}
    assert get_statuses(walk_bytes("empty.zip", build_zip([]))) == {"empty.zip": "skipped"}


def test_archive_depth_limit_is_enforced():
    data = JPEG
    for depth in range(1, limits.MAX_ARCHIVE_DEPTH + 2):
        data = build_zip([("in", data)]) if depth % 2 else build_tar([("in", data)], "gz")
        (item,) = walk_bytes("top", data)
        assert item.data == JPEG if depth <= limits.MAX_ARCHIVE_DEPTH else "nested" in item.error


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("pack", [build_zip, build_tar])
def test_member_paths_are_normalized_and_duplicates_numbered(pack):
    paths = ["a.jpg", "a.jpg", "a (2).jpg", "./a.jpg", "/../../b.jpg"]
    sources = [item.source for item in walk_bytes("x", pack([(path, JPEG) for path in paths]))]
    assert sources == ["x/a.jpg", "x/a (2).jpg", "x/a (2) (2).jpg", "x/a (3).jpg", "x/b.jpg"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_from_macos_and_windows_are_read(encoding):
    name = "José\\1.jpg".encode(encoding)
    data = build_zip([("n" * len(name), JPEG)]).replace(b"n" * len(name), name)
    assert walk_bytes("x", data)[0].source == "x/José/1.jpg"


def test_encrypted_or_corrupt_zip_member_does_not_affect_others():
    data = bytearray(ARCHIVES["stored.zip"].replace(b"19991999", b"19991990", 1))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    encrypted, corrupt, valid = walk_bytes("x", bytes(data))
    assert ("encrypted" in encrypted.error, "CRC" in corrupt.error, valid.data) == (True, True, MEMBERS[2][1])


@given(
    st.sampled_from(["deflated.zip", "plain.tar", "a.tgz", "a.tar.bz2"]), st.floats(0, 0.99), st.booleans()
)
def test_truncated_archive_is_reported(name, fraction, at_block_boundary):
    cut = int(len(ARCHIVES[name]) * fraction)
    items = walk_bytes(name, ARCHIVES[name][: cut - cut % 512 * at_block_boundary])
    read = [item.data for item in items if item.data]
    assert read == [data for _, data in MEMBERS[: len(read)]]
    assert len(read) == len(MEMBERS) or get_statuses(items)[name] == "failed"


def test_zip_entry_count_mismatch_is_reported():
    data = bytearray(ARCHIVES["deflated.zip"])
    data[data.index(b"PK\x01\x02") + 32] = 255  # The first entry's comment now swallows the others.
    assert "1 of 3 members" in walk_bytes("x.zip", bytes(data))[-1].error


def test_corrupt_tar_header_is_reported():
    second = list(tarfile.open(fileobj=io.BytesIO(ARCHIVES["plain.tar"])))[1].offset  # noqa: SIM115
    for filler in (b"\0", b"?"):
        data = ARCHIVES["plain.tar"][:second] + filler * 512 + ARCHIVES["plain.tar"][second + 512 :]
        assert "files may be missing" in walk_bytes("x.tar", data)[-1].error


@pytest.mark.parametrize("name", ARCHIVES)
def test_stream_error_propagates(name):
    with pytest.raises(ConnectionResetError):
        list(walk_stream(name, ChunkedStream(ARCHIVES[name][:-20], eof_error=ConnectionResetError())))


@settings(max_examples=600)
@given(st.data())
def test_corrupt_archive_yields_unique_sources_and_never_raises(data):
    name = data.draw(st.sampled_from(list(ARCHIVES)))
    archive = data.draw(corrupt_bytes(ARCHIVES[name]))
    items = walk_bytes(name, data.draw(st.sampled_from([archive, build_tar([(name, archive)])])))
    assert len({item.source.encode() for item in items}) == len(items) > 0
    assert all((item.data is None) == bool(item.error and item.error.encode()) for item in items)


def test_oversized_files_are_rejected_from_header(tmp_path):
    write_tree(tmp_path, {"film.mp4": VIDEO, "scan.jpg": JPEG})
    for path in tmp_path.iterdir():
        os.truncate(path, limits.MAX_FILE_BYTES + 1)
    video, scan = evaluate_with_memory_limit(
        30, WALK_IMPORT, f"[item.error for item in walk_sources([Path({str(tmp_path)!r})])]"
    )
    assert ("video" in video, "larger than 3 GiB" in scan) == (True, True)


def test_video_in_tar_on_disk_is_skipped_by_seeking(tmp_path):
    video = tarfile.TarInfo("film.mp4")
    video.size = 2**40  # Reading a terabyte, even of holes, would never end.
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(video.tobuf() + VIDEO)
        file.seek(video.size - len(VIDEO), io.SEEK_CUR)
        file.write(build_tar([("a.jpg", JPEG)]))
    assert get_statuses(walk_sources([tmp_path / "a.tar"])) == {"film.mp4": "skipped", "a.jpg": "read"}


def test_decompression_bombs_are_rejected_within_memory_limit(tmp_path):
    zeros = bz2.compress(bytes(2**24)) * 1000
    long_name = tarfile.TarInfo("name")
    long_name.type, long_name.size = tarfile.GNUTYPE_LONGNAME, 2**32
    declared = bytearray(build_zip([("a.jpg", JPEG)]))
    declared[declared.index(b"PK\x01\x02") + 27] = 0x7F
    bombs = {
        "a.jpg.bz2": bz2.compress(JPEG) + zeros,
        "b.zip": bytes(declared),
        "c.tar.bz2": bz2.compress(long_name.tobuf()) + zeros,
    }
    errors = evaluate_with_memory_limit(
        400,
        WALK_IMPORT,
        f"[item.error for item in walk_sources([Path({str(write_tree(tmp_path, bombs))!r})])]",
    )
    assert [
        "100 times its size" in errors[0],
        "100 times its size" in errors[1],
        "invalid length" in errors[2],
    ] == [True] * 3


def test_memory_does_not_grow_with_the_members_of_a_tar(tmp_path):
    member = build_tar([("a" * 90 + ".jpg", JPEG)])[:1024]
    write_tree(tmp_path, {"many.tar": member * 60_000 + bytes(1024)})
    assert (
        evaluate_with_memory_limit(
            16, WALK_IMPORT, f"sum(bool(item.data) for item in walk_sources([Path({str(tmp_path)!r})]))"
        )
        == 60_000
    )


def test_traversal_imports_no_imaging_library():
    program = f"{WALK_IMPORT}; import sys; print({{'cv2', 'numpy', 'PIL', 'pydantic'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
