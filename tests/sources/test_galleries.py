import io

import pytest

from faceline.errors import InvalidInputError
from faceline.sources.galleries import GalleryPhoto, clean_name, read_gallery
from faceline.sources.names_table import read_names
from faceline.sources.traversal import InputFile, walk_sources, walk_stream
from tests.sources.builders import JPEG, build_zip, write_tree

GALLERY = {
    "Ada/1.jpg": JPEG,
    "Ada/2019/2.jpg": JPEG,
    "Jose\u0301 /1.jpg": JPEG,
    "Jos\u00e9.JPG": JPEG,
    "J. Doe": JPEG,
    "김민준.zip": build_zip([("1.jpg", JPEG)]),
}
NON_PHOTO_FILES = {
    ".DS_Store": b"Bud1",
    "._Ada.jpg": b"\0\x05\x16\x07",
    ".thumbnails/1.jpg": JPEG,
    "Ada/@eaDir/1.jpg": JPEG,
    "Notes/read me.txt": b"text",
}
PEOPLE = ["Ada", "Ada", "J. Doe", "Jos\u00e9", "Jos\u00e9", "김민준"]
TABLE = 'file,name,id\nä.jpg,"Doe, Zoë",007\nb.jpg,Bob,\n'


def read_person_names(items, **options):
    return sorted(photo.person for photo in read_gallery(items, **options))


def match_table(table, *sources):
    found = list(
        read_gallery([InputFile(source, source.encode()) for source in sources], names=read_names(table))
    )
    photos = [photo for photo in found if isinstance(photo, GalleryPhoto)]
    assert all(photo.item.data == photo.item.source.encode() for photo in photos)
    issues = {issue.source: issue.reason for issue in found if issue not in photos}
    return {photo.item.source: (photo.person, photo.external_id) for photo in photos}, issues


def test_directories_and_top_level_files_name_people(tmp_path):
    assert read_person_names(walk_sources([write_tree(tmp_path, GALLERY | NON_PHOTO_FILES)])) == PEOPLE


@pytest.mark.parametrize("wrapper", ["", "gallery/", "home/me/gallery/"])
def test_zipped_gallery_equals_directory_gallery(tmp_path, wrapper):
    members = [(wrapper + name, data) for name, data in (GALLERY | NON_PHOTO_FILES).items()]
    data = build_zip([("__MACOSX/gallery/._1.jpg", JPEG), *members])
    assert read_person_names(walk_sources([write_tree(tmp_path, {"x.zip": data}) / "x.zip"])) == PEOPLE
    assert read_person_names(walk_stream("x.zip", io.BytesIO(data))) == PEOPLE


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["Ada/1.jpg", "Ada/2.jpg"], ["Ada", "Ada"]),
        (["staff/Ada/1.jpg", "staff/Ada/2.jpg"], ["Ada", "Ada"]),
        (["staff/Ada.jpg", "staff/Bob.jpg"], ["Ada", "Bob"]),
    ],
)
def test_single_directory_is_person_unless_named_after_archive(paths, expected):
    assert (
        read_person_names(walk_stream("staff.zip", io.BytesIO(build_zip([(path, JPEG) for path in paths]))))
        == expected
    )


def test_wrapper_directory_is_not_stripped_on_disk(tmp_path):
    assert read_person_names(
        walk_sources([write_tree(tmp_path, {"Ada/2019/1.jpg": JPEG, "Ada/2020/1.jpg": JPEG})])
    ) == [
        "Ada",
        "Ada",
    ]


def test_person_option_labels_all_photos(tmp_path):
    assert read_person_names(
        walk_sources([write_tree(tmp_path, GALLERY | NON_PHOTO_FILES)]), person=" Eve "
    ) == ["Eve"] * len(PEOPLE)


def test_unusable_photo_is_reported(tmp_path):
    found = read_gallery(walk_sources([write_tree(tmp_path, {"A\tB/1.jpg": JPEG, "Ada/empty.jpg": b""})]))
    assert [("control" in issue.reason, "empty" in issue.reason) for issue in found] == [(1, 0), (0, 1)]


def test_clean_name_normalizes_unicode_and_whitespace():
    assert clean_name("\ufeff Zoe\u0308\u00a0 Doe\n") == "Zo\u00eb Doe"


@pytest.mark.parametrize("text", ["", " \u200b ", "a\nb", "a\0", "a\udce9", "a" * 201])
def test_clean_name_rejects_invalid_names(text):
    with pytest.raises(InvalidInputError):
        clean_name(text)


@pytest.mark.parametrize(
    "table",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r").encode(),
        "file\tname\tid\r\nä.jpg\tDoe, Zoë\t007\r\nb.jpg\tBob\t\r\n".encode("utf-16"),
        "sep=;\nAll, 2024;\n;;\nStaff ID;Full Name;File name;\n007; Doe, Zoë ;ä.jpg\n;\n;Bob;b.jpg".encode(),
        TABLE.partition("\n")[2].encode(),
        TABLE.replace("ä.jpg", "C:\\staff\\A\u0308.JPG").replace("b.jpg", "b").encode(),
        (TABLE + TABLE).encode(),
    ],
)
def test_names_table_accepts_encodings_and_dialects(table):
    assert match_table(table, "ä.jpg", "b.jpg") == (
        {"ä.jpg": ("Doe, Zoë", "007"), "b.jpg": ("Bob", None)},
        {},
    )


def test_unmatched_and_ambiguous_rows_are_reported():
    table = b"file,name\n1.jpg,Ada\nb/1.jpg,Bob\ngone.jpg,Cy\n2.jpg,Di\n2.jpg,Ed\n3.jpg,\n4.jpg,Doe, Jo\n"
    photos, issues = match_table(table, "a/1.jpg", "b/1.jpg", "2.jpg")
    assert photos == {"b/1.jpg": ("Bob", None)}
    assert issues == {
        "1.jpg": "line 2 matches 2 photos, such as a/1.jpg and b/1.jpg; add its directory",
        "gone.jpg": "line 4 matches no photo",
        "2.jpg": "lines 5, 6 assign it to different people",
        "3.jpg": "line 7: the name is empty",
        "4.jpg": "line 8: it has too many cells; quote a name that contains ','",
        "a/1.jpg": "no row of the table names it",
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.encode("cp1252"), "line 2 of the table is not UTF-8"),
        (b"PK\x03\x04", "workbook"),
        (b"", "header"),
        (b"a.jpg,Doe, Jo\n", "header"),
        (b"file,name,surname\na.jpg,Jo,Doe\n", "one column"),
        (b"file,name,name\na.jpg,Jo,Doe\n", "more than one column"),
        pytest.param(b'file,name\na.jpg,"Jo\n' + b"b.jpg,Al\n" * 20_000, "line 2 .* quote", id="open quote"),
        (b"who,what\nAda,a.jpg\n", "header"),
        (b"file,name,id\na.jpg,Ada,1\nb.jpg,Bob,1\n", "id 1 to Ada on line 2 and to Bob on line 3"),
    ],
)
def test_invalid_names_table_error_names_cause(table, message):
    with pytest.raises(InvalidInputError, match=message):
        read_names(table)
