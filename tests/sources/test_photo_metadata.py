import json
import mmap
import struct
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from faceline.media.metadata.dates import read_taken_at
from faceline.media.metadata.rdf import NAMESPACES
from faceline.media.metadata.regions import NamedRegion, match_regions
from faceline.media.picture_id import compute_picture_id
from faceline.sources.photo_metadata import read_photo_metadata
from faceline.sources.sidecars import SidecarIndex
from tests.media.document_files import TiffWriter, build_raw
from tests.media.exiftool import run_exiftool
from tests.media.image_files import (
    FILES,
    IMAGE,
    TRANSPOSE_BY_ORIENTATION,
    encode_image,
    encode_with_orientation,
)
from tests.sources.corruption import corrupt_bytes

JPEG = FILES["baseline.jpg"]()
BOX = (0.1, 0.2, 0.4, 0.3)
"""A square on the upright 240x320 image."""
SPELLINGS = ("parse_type", "description", "attributes")


def format_property(name, value, spelling):
    """Serialize a string, a list (rdf:Bag) or a dict (a structure)."""
    if isinstance(value, list):
        items = "".join(format_property("rdf:li", item, spelling) for item in value)
        return f"<{name}><rdf:Bag>{items}</rdf:Bag></{name}>"
    if not isinstance(value, dict):
        return f"<{name}>{value}</{name}>"
    attributes, elements = format_fields(value, spelling)
    if spelling == "parse_type":
        return f'<{name} rdf:parseType="Resource">{elements}</{name}>'
    if not elements:
        return f"<{name}{attributes}/>"
    return f"<{name}><rdf:Description{attributes}>{elements}</rdf:Description></{name}>"


def format_fields(fields, spelling):
    simple = [
        key
        for key, value in fields.items()
        if spelling == "attributes" and not isinstance(value, list | dict)
    ]
    elements = "".join(
        format_property(key, value, spelling) for key, value in fields.items() if key not in simple
    )
    return "".join(f' {key}="{fields[key]}"' for key in simple), elements


def build_xmp(properties, spelling="parse_type"):
    namespaces = "".join(f' xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    attributes, elements = format_fields(properties, spelling)
    description = f'<rdf:Description rdf:about=""{attributes}>{elements}</rdf:Description>'
    return f"<x:xmpmeta{namespaces}><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>".encode()


def create_mwg(box=BOX, size=(240, 320), name="Zoë", region_type="Face"):
    x, y, width, height = box
    area = {"stArea:x": x + width / 2, "stArea:y": y + height / 2, "stArea:w": width, "stArea:h": height}
    region = {"mwg-rs:Name": name, "mwg-rs:Type": region_type, "mwg-rs:Area": area}
    dimensions = {"stDim:w": size[0], "stDim:h": size[1]}
    return {"mwg-rs:Regions": {"mwg-rs:AppliedToDimensions": dimensions, "mwg-rs:RegionList": [region]}}


def create_microsoft(box=BOX, size=None):
    region = {"MPReg:PersonDisplayName": "Zoë", "MPReg:Rectangle": ", ".join(map(str, box))}
    return {"MP:RegionInfo": {"MPRI:Regions": [region]}}


def create_iptc(unit, shape, **values):
    boundary = {
        f"Iptc4xmpExt:rb{key}": value for key, value in (values | {"Unit": unit, "Shape": shape}).items()
    }
    return {
        "Iptc4xmpExt:ImageRegion": [
            {"Iptc4xmpExt:RegionBoundary": boundary, "Iptc4xmpExt:PersonInImage": ["Zoë"]}
        ]
    }


REGION_BUILDERS = {
    "mwg": create_mwg,
    "microsoft": create_microsoft,
    "iptc rectangle": lambda box, size: create_iptc(
        "relative", "rectangle", **dict(zip("XYWH", box, strict=True))
    ),
    "iptc circle": lambda box, size: create_iptc(
        "relative", "circle", X=box[0] + box[2] / 2, Y=box[1] + box[3] / 2, Rx=box[2] / 2
    ),
    "iptc polygon": lambda box, size: create_iptc(
        "pixel",
        "polygon",
        Vertices=[
            {
                "Iptc4xmpExt:rbX": (box[0] + x * box[2]) * size[0],
                "Iptc4xmpExt:rbY": (box[1] + y * box[3]) * size[1],
            }
            for x, y in ((0, 0), (1, 0), (0.5, 1))
        ],
    ),
}


def get_stored_geometry(orientation):
    """Return BOX and the image size before `orientation` is applied, measured on a drawn mask."""
    mask = Image.new("L", (240, 320))
    mask.paste(255, (24, 64, 120, 160))
    mask = mask.transpose(TRANSPOSE_BY_ORIENTATION[orientation]) if orientation > 1 else mask
    left, top, right, bottom = np.divide(mask.getbbox(), mask.size * 2).tolist()
    return (left, top, right - left, bottom - top), mask.size


def build_picasa_ini(box, section="a.jpg"):
    corners = (box[0], box[1], box[0] + box[2], box[1] + box[3])
    rectangle = "".join(f"{round(value * 65535):04x}" for value in corners).lstrip("0")
    faces = f"rect64({rectangle}),c0ffee;rect64(1000100020002000),ffffffffffffffff"
    return f"[Contacts2]\r\nc0ffee=Zoë;;\r\n[{section}]\r\nstar=yes\r\nfaces={faces}\r\n".encode()


def assert_region_is_read(metadata, name="Zoë"):
    assert [(region.name, region.box) for region in metadata.regions] == [
        (name, pytest.approx(BOX, abs=1e-4))
    ]
    assert (metadata.names, metadata.warnings) == ([], [])


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("region_format", REGION_BUILDERS)
def test_regions_are_read_embedded_and_in_sidecars_in_every_orientation(region_format, spelling):
    for orientation in range(1, 9):
        xmp = build_xmp(REGION_BUILDERS[region_format](*get_stored_geometry(orientation)), spelling)
        assert_region_is_read(
            read_photo_metadata(encode_with_orientation(IMAGE, "JPEG", orientation, xmp=xmp), "a.jpg")
        )
        assert_region_is_read(
            read_photo_metadata(encode_with_orientation(IMAGE, "PNG", orientation), "a.png", {"a.xmp": xmp})
        )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_picasa_regions_are_stored_for_jpeg_and_upright_for_raw(orientation):
    box, size = get_stored_geometry(orientation)
    jpeg, raw = (
        encode_with_orientation(IMAGE, "JPEG", orientation),
        build_raw(IMAGE.resize(size), orientation=orientation),
    )
    assert_region_is_read(
        read_photo_metadata(jpeg, "1998/A.JPG", {"1998/.picasa.ini": build_picasa_ini(box)})
    )
    assert_region_is_read(read_photo_metadata(raw, "a.dng", {"Picasa.ini": build_picasa_ini(BOX, "a.dng")}))


def test_picasa_contact_is_resolved_from_contacts_file_or_reported():
    sidecars = {".picasa.ini": build_picasa_ini(BOX).replace(b"Contacts2", b"Contacts")}
    assert "c0ffee has no name" in read_photo_metadata(JPEG, "a.jpg", sidecars).warnings[0]
    sidecars["contacts.xml"] = b'<contacts><contact id="c0ffee" name="A &amp; B"/></contacts>'
    assert_region_is_read(read_photo_metadata(JPEG, "a.jpg", sidecars), "A & B")


WRITABLE_FILES = {
    **{name: FILES[name] for name in ("baseline.jpg", "stereo.mpo", "alpha.png", "lzw.tif", "lossy.webp")},
    **{name: FILES[name] for name in ("plain.avif", "plain.jp2", "lossy.jxl", "8-bit.psd")},
    "plain.heic": lambda: encode_image(IMAGE, "HEIF"),
    "preview.dng": lambda: build_raw(IMAGE, JPEG),
}


def test_metadata_written_by_exiftool_is_read_and_keeps_picture_id(tmp_path):
    originals = {name: build() for name, build in WRITABLE_FILES.items()}
    for name, data in originals.items():
        (tmp_path / name).write_bytes(data)
    area = "{X=0.3,Y=0.35,W=0.4,H=0.3,Unit=normalized}"
    run_exiftool(
        *("-m", "-overwrite_original", "-EXIF:DateTimeOriginal=1998:07:04 12:30:00"),
        f"-RegionInfo={{AppliedToDimensions={{W=240,H=320}},RegionList=[{{Name=Zoë,Type=Face,Area={area}}}]}}",
        f"-XMP-photoshop:History={'long enough for extended XMP ' * 3000}",
        *(tmp_path / name for name in originals),
    )
    picture_ids = set()
    for name, original in originals.items():
        with (
            (tmp_path / name).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            assert_region_is_read(read_photo_metadata(data, name))
            assert read_taken_at(data) == datetime(1998, 7, 4, 12, 30), name
            assert compute_picture_id(data) == compute_picture_id(original) is not None, name
        picture_ids.add(compute_picture_id(original))
    assert len(picture_ids) == len(originals) - 1  # The MPO's first image is the JPEG.


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_picture_id_changes_with_pixels(image_format):
    edited = IMAGE.copy()
    edited.paste("red", (100, 100, 108, 108))
    assert compute_picture_id(encode_image(edited, image_format)) != compute_picture_id(
        encode_image(IMAGE, image_format)
    )


def test_date_is_read_from_cr3_and_raf():
    def create_box(box_type, payload):
        return struct.pack(">I4s", len(payload) + 8, box_type) + payload

    exif = TiffWriter().finish({36867: "2021:03:04 05:06:07"})
    canon = create_box(b"uuid", bytes.fromhex("85c0b687820f11e08111f4ce462b6a48") + create_box(b"CMT2", exif))
    cr3 = create_box(b"ftyp", b"crx \0\0\0\1") + create_box(b"moov", canon)
    raf = (
        b"FUJIFILMCCD-RAW ".ljust(84)
        + (88).to_bytes(4)
        + encode_image(IMAGE, "JPEG", exif=b"Exif\0\0" + exif)
    )
    assert read_taken_at(cr3) == read_taken_at(raf) == datetime(2021, 3, 4, 5, 6, 7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1998:07:04 12:30:59", datetime(1998, 7, 4, 12, 30, 59)),
        ("1998-07-04T12:30:59.25+02:00", datetime(1998, 7, 4, 12, 30, 59)),
        ("1923:05:00 00:00:00", datetime(1923, 5, 1)),
        ("1980", datetime(1980, 1, 1)),
        *((text, None) for text in ("0000:00:00 00:00:00", "    :  :     :  :  ", "1970:01:01 00:00:00")),
        *((text, None) for text in ("2999:01:01 10:00:00", "1601:01:01 10:00:00", "2001:02:30 10:00:00")),
    ],
)
def test_taken_at_is_parsed_or_null(text, expected):
    exif = Image.Exif()
    exif.get_ifd(34665)[36867] = text
    assert read_taken_at(encode_image(IMAGE, "JPEG", exif=exif)) == expected
    assert (
        read_taken_at(encode_image(IMAGE, "JPEG", xmp=build_xmp({"photoshop:DateCreated": text}))) == expected
    )


def test_sidecar_outranks_embedded_metadata_which_outranks_takeout():
    embedded = create_mwg(name="Ada") | {
        "exif:DateTimeOriginal": "2001",
        "Iptc4xmpExt:PersonInImage": ["Bob"],
    }
    photo = encode_image(IMAGE, "JPEG", xmp=build_xmp(embedded))
    takeout = {
        "people": [{"name": "Zoe\u0308"}, {"name": "Cy"}, 3],
        "photoTakenTime": {"timestamp": "1000000000"},
    }
    sidecars = {"a.jpg.json": json.dumps(takeout).encode()}
    assert read_photo_metadata(JPEG, "a.jpg", sidecars).taken_at == datetime(2001, 9, 9, 1, 46, 40)
    assert read_photo_metadata(photo, "a.jpg", sidecars).taken_at == datetime(2001, 1, 1)
    sidecars["a.xmp"] = build_xmp(create_mwg() | create_microsoft() | {"exif:DateTimeOriginal": "1999"})
    metadata = read_photo_metadata(photo, "a.jpg", sidecars)
    assert ([region.name for region in metadata.regions], metadata.names) == (["Zoë"], ["Bob", "Cy"])
    assert metadata.taken_at == datetime(1999, 1, 1)


@pytest.mark.parametrize(
    "regions",
    [
        create_mwg(size=(320, 240)) | create_microsoft(),
        create_mwg((2, 0, 0.1, 0.1)),
        create_microsoft((0.1, 0.2, "x")),
    ],
    ids=["rotated", "outside", "malformed"],
)
def test_stale_region_is_reported_and_not_used_as_a_name(regions):
    xmp = build_xmp(regions | {"Iptc4xmpExt:PersonInImage": ["Zoë"]})
    metadata = read_photo_metadata(JPEG, "a.jpg", {"a.xmp": xmp})
    assert (metadata.regions, metadata.names, metadata.stale_names, len(metadata.warnings)) == (
        [],
        [],
        ["Zoë"],
        1,
    )


def test_resized_image_keeps_regions_and_non_faces_are_ignored():
    assert_region_is_read(
        read_photo_metadata(JPEG, "a.jpg", {"a.xmp": build_xmp(create_mwg(size=(3000, 4000)))})
    )
    for properties in (create_mwg(region_type="Pet"), create_mwg(name="Unknown")):
        assert read_photo_metadata(JPEG, "a.jpg", {"a.xmp": build_xmp(properties)}) == read_photo_metadata(
            JPEG, "a.jpg"
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_xmp_encodings_are_read_and_entities_are_rejected(encoding):
    xmp = build_xmp(create_mwg()).decode()
    assert_region_is_read(read_photo_metadata(JPEG, "a.jpg", {"a.xmp": xmp.encode(encoding)}))
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))
    bomb = f'<!DOCTYPE x [<!ENTITY e0 "ha">{entities}]>{xmp.replace("Zoë", "&e12;")}'
    metadata = read_photo_metadata(JPEG, "a.jpg", {"a.xmp": bomb.encode(encoding)})
    assert (metadata.regions, len(metadata.warnings)) == ([], 1)
    assert "entit" in metadata.warnings[0]


@settings(max_examples=300)
@given(st.data())
@pytest.mark.integration
def test_corrupt_files_and_sidecars_never_raise(data):
    xmp = build_xmp(create_mwg() | create_microsoft() | REGION_BUILDERS["iptc polygon"](BOX, (240, 320)))
    photo = data.draw(st.sampled_from(CORRUPTIBLE_FILES).flatmap(corrupt_bytes))
    sidecars = {"a.xmp": xmp, ".picasa.ini": build_picasa_ini(BOX), "a.json": b'{"people": [{"name": "A"}]}'}
    path = data.draw(st.sampled_from(list(sidecars)))
    sidecars[path] = data.draw(corrupt_bytes(sidecars[path]))
    metadata = read_photo_metadata(photo, "a.jpg", sidecars)
    assert all(region.name and min(region.box[2:]) > 0 for region in metadata.regions)
    assert len(compute_picture_id(photo) or "0" * 32) == 32


CORRUPTIBLE_FILES = [
    encode_with_orientation(IMAGE.reduce(8), image_format, 6)
    for image_format in ("JPEG", "PNG", "TIFF", "WEBP", "HEIF")
]

LONG_NAME = "Screenshot_20190101-101010_Some_Long_Application_Name.jpg"


@pytest.mark.parametrize(
    ("photo", "expected", "others"),
    [
        (
            "d/a.JPG",
            ["d/a.jpg.xmp", "d/a.XMP", "d/.picasa.ini", "contacts.xml", "d/a.JPG.json"],
            ["a.xmp", "d/b.xmp"],
        ),
        ("a.nef", ["a.xmp"], ["a.png"]),
        ("a.jpg", ["a.xmp"], ["a.nef"]),
        ("a.png", [], ["a.xmp", "a.jpg"]),
        ("a.jpg", ["a.jpg.supplemental-metadata.json"], ["a.jpg.supplemental-metadata(1).json"]),
        ("a(1).jpg", ["a.jpg.supplemental-metadata(1).json"], ["a.jpg.supplemental-metadata.json"]),
        ("a(1).jpg", [], ["a.jpg.json"]),
        ("a-edited.jpg", ["a.jpg.json"], []),
        ("a.jpeg", ["a.jpeg.suppl.json"], []),
        ("PXL_20230101_123456789.jpg", ["PXL_20230101_123456789.jpg.supplemental-metada.json"], []),
        (LONG_NAME, [f"{LONG_NAME[:46]}.json"], []),
        ("Zoe\u0308.jpg", ["Zoë.jpg.xmp"], []),
    ],
)
def test_sidecars_are_found_by_name(photo, expected, others):
    assert SidecarIndex([photo, *others, *expected]).find_sidecars(photo) == expected


LEFT_FACE, RIGHT_FACE = (0.2, 0.2, 0.1, 0.1), (0.32, 0.2, 0.1, 0.1)


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([(0.3, 0.18, 0.14, 0.15), (0.21, 0.21, 0.08, 0.08)], [1, 0]),
        ([(0.26, 0.2, 0.1, 0.1)], [None]),
        ([(0.2, 0.27, 0.1, 0.1)], [None]),
        ([(0.1, 0.1, 0.4, 0.3)], [None]),
        ([LEFT_FACE, (0.23, 0.2, 0.1, 0.1)], [0, None]),
        ([LEFT_FACE, LEFT_FACE], [None, None]),
    ],
    ids=["loose and tight", "between faces", "shifted", "around both", "no second choice", "two names"],
)
def test_region_is_never_forced_on_a_neighbor(boxes, expected):
    regions = [NamedRegion(str(index), box, "mwg") for index, box in enumerate(boxes)]
    assert match_regions(regions, [LEFT_FACE, RIGHT_FACE]) == expected
