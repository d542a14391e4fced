"""System directories, legacy name encodings, RAW and JPEG pairs, and tables saved by spreadsheets."""

import io
import struct
import zipfile
import zlib

import pytest
from PIL import Image

from faceline.errors import InvalidInputError
from faceline.sources.galleries import read_gallery
from faceline.sources.raw_pairs import find_paired_raws
from faceline.sources.traversal import walk_sources, walk_stream
from faceline.sources.truth import read_truth
from tests.media.document_files import build_raw
from tests.media.image_files import IMAGE, encode_image
from tests.sources.builders import JPEG, build_tar, build_zip, write_tree
from tests.sources.test_traversal import get_statuses, walk_bytes

SYSTEM_FILES = [
    "@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
    "1998/.@__thumb/s800a.jpg",
    "#recycle/deleted.jpg",
    "$RECYCLE.BIN/S-1-5/$R1.jpg",
    ".Trash-1000/files/a.jpg",
    "Catalog Previews.lrdata/0/a.jpg",
    "My.photoslibrary/resources/derivatives/a.jpg",
    ".trashed-1700000000-a.jpg",
]
USER_FILES = ["a.jpg", "recycle/a.jpg", "Trash/a.jpg", ".hidden/a.jpg", "My.photoslibrary/originals/a.jpg"]


def test_system_directories_are_skipped_unless_submitted(tmp_path):
    files = dict.fromkeys(SYSTEM_FILES + USER_FILES, JPEG)
    expected = dict.fromkeys(SYSTEM_FILES, "skipped") | dict.fromkeys(USER_FILES, "read")
    root = write_tree(tmp_path / "nas", files)
    assert get_statuses(walk_sources([root])) == expected
    assert (
        get_statuses(walk_sources([write_tree(tmp_path, {"a.zip": build_zip(files.items())}) / "a.zip"]))
        == expected
    )
    assert set(get_statuses(walk_sources([root / "#recycle", root / "recycle"])).values()) == {"read"}


def build_legacy_zip(people, encoding, has_unicode_field=False):
    file, names = io.BytesIO(), [f"{person}/1.jpg" for person in people]
    placeholders = [str(index) * len(name.encode(encoding)) for index, name in enumerate(names)]
    with zipfile.ZipFile(file, "w") as archive:
        for name, placeholder in zip(names, placeholders, strict=True):
            info = zipfile.ZipInfo(placeholder)
            if has_unicode_field:
                field = struct.pack("<BI", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, JPEG)
    data = file.getvalue()
    for name, placeholder in zip(names, placeholders, strict=True):
        data = data.replace(placeholder.encode(), name.encode(encoding))
    return data


@pytest.mark.parametrize(
    ("encoding", "people"),
    [
        ("cp932", ["圭子", "圭介", "花子"]),
        ("cp866", ["Анна", "Борис"]),
        ("gbk", ["王芳", "李伟"]),
        ("big5", ["許功蓋", "陳美"]),
        ("cp949", ["김민준", "이서연"]),
        ("cp850", ["Søren", "João"]),
    ],
)
def test_legacy_names_are_decoded_on_request_and_otherwise_refused(encoding, people):
    def read_people(data, name_encoding=None):
        photos = read_gallery(walk_stream("x.zip", io.BytesIO(data), name_encoding))
        return [getattr(photo, "person", None) or photo.reason for photo in photos]

    data = build_legacy_zip(people, encoding)
    assert read_people(data, encoding) == people
    assert read_people(build_legacy_zip(people, encoding, has_unicode_field=True)) == people
    assert read_people(build_legacy_zip(people, "utf-8"), encoding) == people
    tar = build_tar(
        [(f"{person}/1.jpg".encode(encoding).decode(errors="surrogateescape"), JPEG) for person in people]
    )
    assert read_people(tar, encoding) == people
    assert ["FACELINE_ARCHIVE_ENCODING" in reason for reason in read_people(data)] == [True] * len(people)
    assert [file.data for file in walk_bytes("x.zip", data) if "(2)" not in file.source] == [JPEG] * len(
        people
    )


def encode_dated_jpeg(taken_at):
    exif = Image.Exif()
    exif.get_ifd(34665)[36867] = taken_at
    return encode_image(IMAGE, "JPEG", exif=exif)


NOON, EVENING = "2020:01:02 12:00:00", "2020:01:02 19:00:00"
PAIRED_FILES = {
    "a.DNG": build_raw(IMAGE, taken_at=NOON),
    "a.DNG.xmp": b"<x/>",
    "a.JPG": encode_dated_jpeg(NOON),
    "b.jpg": encode_dated_jpeg(NOON),
    "b.nef": build_raw(IMAGE, raw_format="nef", taken_at=NOON),
    "other-time.dng": build_raw(IMAGE, taken_at=EVENING),
    "other-time.jpg": encode_dated_jpeg(NOON),
    "undated-other.dng": build_raw(IMAGE.rotate(180)),
    "undated-other.jpg": encode_image(IMAGE, "JPEG"),
    "undated.dng": build_raw(IMAGE),
    "undated.jpg": encode_image(IMAGE, "JPEG"),
}


def test_raw_is_skipped_beside_jpeg_of_same_shot(tmp_path):
    expected = {"a.DNG": "a.JPG", "b.nef": "b.jpg", "undated.dng": "undated.jpg"}
    assert find_paired_raws(PAIRED_FILES, PAIRED_FILES.get) == expected
    files = list(walk_sources([write_tree(tmp_path, PAIRED_FILES)]))
    assert [file.source for file in files] == list(PAIRED_FILES)
    assert {file.source: file.error for file in files if file.skipped} == {
        "a.DNG.xmp": "not an image",
        **{raw: f"the same shot as {jpeg}" for raw, jpeg in expected.items()},
    }


def test_pair_far_apart_in_archive_is_analyzed_once():
    members = [(name, PAIRED_FILES[name]) for name in ("a.DNG", "b.jpg", "a.JPG", "b.nef")]
    assert [file.skipped for file in walk_bytes("x.tar", build_tar(members))] == [False, False, True, True]


def test_truncated_jpeg_does_not_hide_its_raw(tmp_path):
    write_tree(tmp_path, {"a.dng": PAIRED_FILES["a.DNG"], "a.jpg": PAIRED_FILES["a.JPG"][:3000]})
    assert set(get_statuses(walk_sources([tmp_path])).values()) == {"read"}


@pytest.mark.parametrize(
    "table",
    [
        'source,person,x,y,w,h\na.jpg,Ada,"1,126",20.5,30,40\n',
        'Ground truth, 2024\n\nSource,Person,X (px),Y,W,H\na.jpg,Ada,"1,126.0",20.5,30,40\n,,,,,\n',
        "sep=;\nsource;person;x;y;w;h\na.jpg;Ada;1.126;20,5;30;40\n",
        "source\tperson\tx\ty\tw\th\na.jpg\tAda\t1\u202f126\t20,5\t3E+01\t40\n",
    ],
)
def test_truth_table_accepts_titles_and_thousands_separators(table):
    (face,) = read_truth(table.encode(), ["a.jpg"])
    assert (face.person, face.box) == ("Ada", (1126, 20.5, 30, 40))


def test_ambiguous_number_is_refused():
    with pytest.raises(InvalidInputError, match=r"line 2: 1,126 could be 1126 or 1\.126"):
        read_truth(b"source;person;x;y;w;h\na.jpg;Ada;1,126;20;30;40\n", ["a.jpg"])
