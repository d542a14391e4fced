import numpy as np
import pytest
from PIL import Image

from faceline.exports.xmp import write_sidecars
from faceline.sources.photo_metadata import read_photo_metadata
from tests.exports.factories import create_face, create_record
from tests.media.exiftool import read_tags, run_exiftool
from tests.media.image_files import TRANSPOSE_BY_ORIENTATION, encode_with_orientation
from tests.sources.builders import write_tree
from tests.sources.test_archive_quirks import PAIRED_FILES
from tests.sources.test_photo_metadata import SPELLINGS, build_xmp, create_mwg

pytestmark = pytest.mark.integration


def read_regions(*paths):
    return [tags["RegionInfo"] for tags in read_tags(*paths)]


def test_exiftool_reads_escaped_names_and_validates_sidecar(tmp_path):
    name = '<b>Zoë</b> & "김" ]]> {x}'
    faces = create_face(name), create_face(None, (-10, 150, 30, 90)), create_face("Second page", page=2)
    assert (
        write_sidecars([create_record("1998/a.jpg", *faces), create_record("none.jpg")], tmp_path).written
        == 1
    )
    assert read_regions(tmp_path / "1998/a.jpg.xmp") == [
        {
            "AppliedToDimensions": {"W": 100, "H": 200, "Unit": "pixel"},
            "RegionList": [
                {
                    "Type": "Face",
                    "Name": name,
                    "Area": {"X": 0.25, "Y": 0.25, "W": 0.3, "H": 0.3, "Unit": "normalized"},
                },
                {"Type": "Face", "Area": {"X": 0.1, "Y": 0.875, "W": 0.2, "H": 0.25, "Unit": "normalized"}},
            ],
        }
    ]
    assert run_exiftool("-validate", "-s3", tmp_path / "1998/a.jpg.xmp") == b"OK\n"


def test_regions_use_stored_coordinates_in_every_orientation(tmp_path):
    upright = Image.new("L", (100, 200))
    upright.paste(255, (10, 20, 50, 70))
    write_sidecars(
        [
            create_record(str(n), create_face("Ada", (10, 20, 40, 50)), orientation=n)
            for n in TRANSPOSE_BY_ORIENTATION
        ],
        tmp_path,
    )
    found = read_regions(*(tmp_path / f"{n}.xmp" for n in TRANSPOSE_BY_ORIENTATION))
    for transpose, info in zip(TRANSPOSE_BY_ORIENTATION.values(), found, strict=True):
        stored, area = upright.transpose(transpose), info["RegionList"][0]["Area"]
        assert (info["AppliedToDimensions"]["W"], info["AppliedToDimensions"]["H"]) == stored.size
        center, half = np.array([area["X"], area["Y"]]), np.array([area["W"], area["H"]]) / 2
        assert np.allclose(np.ravel([center - half, center + half] * np.array(stored.size)), stored.getbbox())


def test_foreign_and_edited_sidecars_are_not_replaced(tmp_path):
    write_sidecars(
        [create_record(source, create_face("Ada")) for source in ("ours", "rated", "typed")], tmp_path
    )
    run_exiftool("-overwrite_original", "-Rating=5", tmp_path / "rated.xmp")
    (tmp_path / "typed.xmp").write_bytes((tmp_path / "typed.xmp").read_bytes().replace(b"Ada", b"Ida"))
    (tmp_path / "theirs.xmp").write_text("theirs")
    before = {
        tmp_path / f"{name}.xmp": (tmp_path / f"{name}.xmp").read_bytes()
        for name in ("rated", "typed", "theirs")
    }
    report = write_sidecars(
        [create_record(name, create_face("Bob")) for name in ("ours", "rated", "typed", "theirs")], tmp_path
    )
    assert (report.written, report.kept) == (1, list(before))
    assert before == {path: path.read_bytes() for path in before}
    assert b">Bob<" in (tmp_path / "ours.xmp").read_bytes()


def test_sidecar_paths_stay_inside_output_directory(tmp_path):
    directory = tmp_path / "out"
    directory.mkdir()
    (directory / "link").symlink_to(tmp_path)
    (directory / "a.zip").touch()
    placed = ["../a", str(tmp_path / "b"), "s3://bucket/../../c", "s3://bucket/d//e", "s3://bucket/d/e"]
    refused = ["link/f", "a.zip/g", "h" * 300, "nul\0"]
    report = write_sidecars(
        [create_record(source, create_face("Ada")) for source in refused + placed], directory
    )
    assert [source for source, _ in report.failed] == refused
    assert report.written == len(list(directory.rglob("*.xmp"))) == len(placed)
    assert list(tmp_path.iterdir()) == [directory]


def read_names(path):
    (tags,) = read_tags(path)
    regions = [region.get("Name") for region in tags.get("RegionInfo", {}).get("RegionList", [])]
    return regions, *(tags.get(name, []) for name in ("PersonInImage", "Subject", "HierarchicalSubject"))


def test_names_are_also_keywords_and_are_removed_after_a_correction(tmp_path):
    path, other_box = tmp_path / "a.jpg.xmp", (60, 20, 30, 60)
    write_sidecars([create_record("a.jpg", create_face("Ada"), create_face("B|b", other_box))], tmp_path)
    assert read_names(path) == (*[["Ada", "B|b"]] * 3, ["People|Ada", "People|B/b"])
    write_sidecars([create_record("a.jpg", create_face(None), create_face("Cy", other_box))], tmp_path)
    assert read_names(path) == ([None, "Cy"], ["Cy"], ["Cy"], ["People|Cy"])
    assert (write_sidecars([create_record("a.jpg")], tmp_path).removed, path.exists()) == (1, False)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exported_regions_are_read_back(tmp_path, orientation):
    write_sidecars([create_record("a.jpg", create_face("Zoë"), orientation=orientation)], tmp_path)
    photo = encode_with_orientation(Image.new("RGB", (100, 200)), "JPEG", orientation)
    metadata = read_photo_metadata(photo, "a.jpg", {"a.jpg.xmp": (tmp_path / "a.jpg.xmp").read_bytes()})
    assert [(region.name, region.box) for region in metadata.regions] == [
        ("Zoë", pytest.approx((0.1, 0.1, 0.3, 0.3)))
    ]
    assert (metadata.names, metadata.warnings) == ([], [])


def build_foreign_sidecar(spelling="attributes"):
    properties = create_mwg((0.6, 0.6, 0.3, 0.3), (100, 200), "Eve") | {
        "xmp:Rating": 4,
        "dc:subject": ["beach", "Ada"],
    }
    body = build_xmp(properties, spelling).replace(b"<rdf:RDF>", b"<!-- note --><rdf:RDF>")
    return b'<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>' + body + b'<?xpacket end="w"?>'


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_merge_keeps_foreign_content_and_removes_only_added_names(tmp_path, spelling):
    original, path = build_foreign_sidecar(spelling), tmp_path / "a.jpg.xmp"
    path.write_bytes(original)
    (original_tags,) = read_tags("-XMP:all", path)

    def merge(name):
        faces = create_face(name), create_face("Not Eve", (60, 120, 30, 60))
        return write_sidecars([create_record("a.jpg", *faces)], tmp_path, merge=True)

    assert merge("Ada").conflicts == [(path, "Not Eve")]
    assert read_names(path) == (["Eve", "Ada"], ["Ada"], ["beach", "Ada"], ["People|Ada"])
    assert run_exiftool("-validate", "-s3", path) == b"OK\n"
    inode = path.stat().st_ino
    assert (merge("Ada").merged, path.stat().st_ino) == (1, inode)
    merge("Bob")
    assert read_names(path) == (["Eve", "Bob"], ["Bob"], ["beach", "Ada", "Bob"], ["People|Bob"])
    merge(None)
    assert read_tags("-XMP:all", path) == [original_tags]
    assert all(part in path.read_bytes() for part in (b"<!-- note -->", b"<?xpacket end"))
    assert (tmp_path / "a.jpg.xmp.faceline.bak").read_bytes() == original


@pytest.mark.parametrize("is_foreign", [True, False])
def test_erased_name_leaves_a_sidecar_that_another_program_rewrote(tmp_path, is_foreign):
    path = tmp_path / "a.jpg.xmp"
    if is_foreign:
        path.write_bytes(build_foreign_sidecar())
    write_sidecars([create_record("a.jpg", create_face("Bob"))], tmp_path, merge=True)
    run_exiftool("-overwrite_original", "-Rating=2", path)
    write_sidecars([create_record("a.jpg", create_face(None))], tmp_path, merge=not is_foreign)
    for file in (path, tmp_path / "a.jpg.xmp.faceline.bak"):
        assert (b"Bob" in file.read_bytes(), b"Rating>2<" in file.read_bytes()) == (False, True)


@pytest.mark.parametrize(
    "contents", [b"", b"not XML", b"<html/>", b'<!DOCTYPE x [<!ENTITY a "b">]><x>&a;</x>']
)
def test_merge_into_invalid_sidecar_fails_and_changes_nothing(tmp_path, contents):
    write_tree(tmp_path, {"a.jpg.xmp": contents})
    report = write_sidecars([create_record("a.jpg", create_face("Ada"))], tmp_path, merge=True)
    assert "cannot merge" in report.failed[0][1]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [contents]


def test_lightroom_naming_is_refused_where_two_photos_share_a_stem(tmp_path):
    write_tree(
        tmp_path,
        {name: PAIRED_FILES[name] for name in ("a.DNG", "a.JPG", "other-time.dng", "other-time.jpg")},
    )
    records = [
        create_record(source, create_face("Ada")) for source in ("a.JPG", "b.nef", "other-time.jpg", "c.jpg")
    ]
    report = write_sidecars([*records, create_record("C.png")], tmp_path, lightroom=True)
    assert sorted(path.name for path in tmp_path.glob("*.xmp")) == ["a.xmp", "b.xmp"]
    assert [reason.partition(";")[0] for _, reason in report.failed] == [
        "it would share other-time.xmp with other-time.dng",
        "it would share c.xmp with C.png",
    ]


def test_orphans_are_reported_and_kept(tmp_path):
    records = [create_record(source, create_face("Ada")) for source in ("a.jpg", "1998/b.jpg")]
    write_tree(tmp_path, {"foreign.xmp": build_foreign_sidecar()})
    orphan = tmp_path / "1998/b.jpg.xmp"
    assert write_sidecars(records, tmp_path).orphans == []
    assert write_sidecars(records[:1], tmp_path, is_filtered=True).orphans == []
    assert write_sidecars(records[:1], tmp_path).orphans == [orphan]
    write_tree(tmp_path, {"a.jpg": b"photo"})
    assert write_sidecars(records, tmp_path, is_filtered=True).orphans == [orphan]
    assert orphan.exists()
