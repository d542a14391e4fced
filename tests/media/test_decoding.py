import io
import struct
import zlib
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from faceline.errors import NotAnImageError, NotFoundError, UnreadableImageError
from faceline.media import color
from faceline.media.decoding import open_pages, render_preview
from faceline.media.limits import MAX_PAGES
from tests.media.image_files import (
    COLOR_FILES,
    FILES,
    GRAY,
    IMAGE,
    PIXELS,
    SRGB,
    build_tiff,
    build_uncompressed_tiff,
    encode_image,
    encode_wide_gamut,
    encode_with_orientation,
)
from tests.sources.corruption import corrupt_bytes
from tests.sources.memory_limit import evaluate_with_memory_limit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")

TOLERANCE = 2.5
"""Mean difference in levels. A shift by one pixel, or an ignored profile, is above it."""


@cache
def get_file_bytes(name):
    return FILES[name]()


def compute_mean_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def decode_pages(data, name=""):
    return [page.read_rgb() for page in open_pages(data, name)]


def build_multipage_tiff(*images_and_tags):
    frames = [image.copy() for image, _ in images_and_tags]
    for frame, (_, tags) in zip(frames, images_and_tags, strict=True):
        frame.encoderinfo = {"tiffinfo": tags}
    return encode_image(frames[0], "TIFF", save_all=True, append_images=frames[1:])


def test_tolerance_detects_pixel_shift_and_ignored_icc_profile():
    assert compute_mean_difference(np.roll(PIXELS, (1, 1), (0, 1)), PIXELS) > TOLERANCE
    assert (
        compute_mean_difference(np.asarray(Image.open(io.BytesIO(encode_wide_gamut("PNG")))), PIXELS)
        > TOLERANCE
    )


@pytest.mark.parametrize("name", FILES)
def test_each_format_decodes_regardless_of_extension(name):
    expected = PIXELS if name in COLOR_FILES else np.dstack([GRAY] * 3)
    for file_name in (name.upper(), "wrong.txt", "none"):
        (page,) = open_pages(get_file_bytes(name), file_name)
        assert page.size == (240, 320)
        assert compute_mean_difference(page.read_rgb(), expected) < TOLERANCE
        assert compute_mean_difference(page.read_gray(), GRAY) < TOLERANCE
    assert compute_mean_difference(page.read_gray(0.2), np.asarray(IMAGE.convert("L").reduce(4))) < TOLERANCE


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_exif_orientation_is_applied(image_format, orientation):
    options = {"quality": 95, "speed": 10} if image_format != "TIFF" else {"compression": "tiff_lzw"}
    (page,) = open_pages(encode_with_orientation(IMAGE, image_format, orientation, **options))
    assert (page.size, page.orientation) == ((240, 320), orientation)
    assert compute_mean_difference(page.read_gray(0.5), np.asarray(IMAGE.convert("L").reduce(2))) < TOLERANCE
    assert compute_mean_difference(page.read_rgb(), PIXELS) < TOLERANCE


def test_heic_reports_applied_orientation():
    assert open_pages(get_file_bytes("rotated.heic"))[0].orientation == 6


@pytest.mark.parametrize("name", ["baseline.jpg", "srgb.jpg"])
def test_jpeg_uses_cached_reduced_grayscale_decode(name):
    (page,) = open_pages(get_file_bytes(name))
    direct = cv2.imdecode(np.frombuffer(get_file_bytes(name), np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_2)
    assert np.array_equal(page.read_gray(0.4), direct)
    assert page.read_gray(0.4) is page.read_gray(0.5)


@given(st.sampled_from(["baseline.jpg", "wide.jpg", "alpha.png"]), st.floats(0.01, 2), st.floats(0.01, 2))
def test_decoded_scale_is_sufficient_and_independent_of_cache(name, earlier, scale):
    (used,), (fresh,) = open_pages(get_file_bytes(name)), open_pages(get_file_bytes(name))
    used.read_rgb(earlier), used.read_gray(earlier)
    assert np.array_equal(used.read_gray(scale), fresh.read_gray(scale))
    assert used.read_rgb(scale).shape[:2] == used.read_gray(scale).shape
    assert used.read_gray(scale).shape[1] >= 240 * min(scale, 1)


@pytest.mark.parametrize("name", ["palette.png", "gray-12-in-16-bit.tif", "lab.tif", "wide.png"])
def test_strip_conversion_equals_whole_image_conversion(name, monkeypatch):
    whole = open_pages(get_file_bytes(name))[0].read_rgb(0.25)
    monkeypatch.setattr(color, "STRIP_PIXELS", 3000)
    assert np.array_equal(open_pages(get_file_bytes(name))[0].read_rgb(0.25), whole)


def test_alpha_is_composited_on_white():
    image = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [9, 9, 9, 255]]], np.uint8))
    assert decode_pages(encode_image(image, "PNG", icc_profile=SRGB.tobytes()))[0][0, :, 0].tolist() == [
        255,
        127,
        9,
    ]


def test_tiff_pages_support_random_access_and_exclude_thumbnails():
    rotated = IMAGE.transpose(Image.Transpose.ROTATE_90)
    data = build_multipage_tiff(
        (IMAGE.reduce(8), {254: 1}),
        (IMAGE, {}),
        (rotated, {274: 6}),
        (rotated, {}),
        (IMAGE.convert("L"), {}),
    )
    pages, expected = open_pages(data), [PIXELS, PIXELS, np.asarray(rotated), np.dstack([GRAY] * 3)]
    assert [page.size for page in pages] == [(240, 320), (240, 320), (320, 240), (240, 320)]
    for index in (3, 1, 1, 2, 1, 0, 2):
        assert np.array_equal(pages[index].read_rgb(), expected[index])
        assert (
            compute_mean_difference(
                pages[index].read_rgb(0.5), np.asarray(Image.fromarray(expected[index]).reduce(2))
            )
            == 0
        )


def test_public_samples_match_an_independent_decoder(shared):
    compared = 0
    for path in sorted((shared / "data" / "formats").glob("*/*.*")):
        page = open_pages(path.read_bytes(), path.name)[0]
        assert page.read_rgb().shape == (*page.size[::-1], 3), path.name
        original = Image.open(path)
        # OpenCV drops alpha and profiles, and shows 10 bits of 16 as black.
        is_plain = not (
            original.has_transparency_data or "icc_profile" in original.info or "16bit." in path.name
        )
        if (
            is_plain
            and original.mode not in ("CMYK", "LAB")
            and path.suffix in (".png", ".jpg", ".tif", ".pgm")
        ):
            assert (
                compute_mean_difference(page.read_rgb(), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) < 1
            ), path.name
            compared += 1
        if path.name.startswith(("hopper", "rot")) and original.mode != "1":
            reference = path.with_name("hopper.png" if path.name[0] == "h" else "rot0mir0.avif")
            assert (
                compute_mean_difference(
                    page.read_gray(), np.asarray(ImageOps.exif_transpose(Image.open(reference)).convert("L"))
                )
                < 9
            )
    assert compared >= 140


@pytest.mark.parametrize("name", FILES)
def test_truncated_image_raises_unreadable_error(name):
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_pages(get_file_bytes(name)[: len(get_file_bytes(name)) // 3], name)


def test_truncated_multipage_tiff_raises_at_every_offset():
    data = build_multipage_tiff(*[(Image.new("L", (4, 4), 99), {})] * 3)
    for cut in range(4, data.rindex(bytes([99]))):
        with pytest.raises(UnreadableImageError, match="truncated"):
            decode_pages(data[:cut])


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"", "empty.JPG", "empty"),
        (b"<html>404</html>", "download.png", "damaged"),
        (b"%PDF-1.7", "scan", "truncated"),
        (b"PK\x03\x04", "album.jpg", "archive"),
        (b"v/1\x01", "render", "OpenEXR.*convert it"),
        (b"\0\0\0\x18ftypcrx ", "canon", "RAW"),
        (build_uncompressed_tiff(GRAY), "nikon.NEF", "RAW"),
        (build_uncompressed_tiff(GRAY, extra={254: 1, 330: 8}), "thumbnail-first.tif", "RAW"),
        (build_uncompressed_tiff(GRAY, extra={50706: 1}), "dng", "RAW"),
        (build_uncompressed_tiff(GRAY, ">", extra={262: 32803}), "mosaic", "RAW"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_image_error_names_cause(data, name, message):
    with pytest.raises(UnreadableImageError, match=message):
        decode_pages(data, name)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\0\x05\x16\x07", "album/._photo.jpg"),
        (b"\0\0\0\x01Bud1", ".DS_Store"),
        (b"\xd0\xcf\x11\xe0", "Thumbs.db"),
        (b"<?xpacket", "photo.jpg.xmp"),
        (b"\0\0\0\x14ftypqt  ", "live.jpg"),
        (b"BMW service history", "notes.txt"),
        (b"P1 is the first priority", "notes"),
        (b"", ".nomedia"),
    ],
)
def test_non_image_raises_not_an_image_error(data, name):
    with pytest.raises(NotAnImageError):
        open_pages(data, name)


@settings(max_examples=400)
@given(st.data())
@pytest.mark.integration
def test_corrupt_file_decodes_at_declared_size_or_raises(data):
    name = data.draw(st.sampled_from(list(FILES)))
    try:
        for page in open_pages(data.draw(corrupt_bytes(get_file_bytes(name))), name):
            if page.size[0] * page.size[1] < 10**7:
                assert page.read_rgb().shape == (*page.size[::-1], 3)
    except (UnreadableImageError, NotAnImageError) as error:
        assert str(error)


def test_heic_with_invalid_utf8_item_type_decodes():
    (pixels,) = decode_pages(get_file_bytes("rotated.heic").replace(b"Exif", b"\xffxif", 1))
    assert compute_mean_difference(pixels, PIXELS) < TOLERANCE


def test_page_limit_is_enforced(monkeypatch):
    assert MAX_PAGES >= 1000
    monkeypatch.setattr("faceline.media.decoders.base.MAX_PAGES", 2)
    with pytest.raises(UnreadableImageError, match="over 2 pages"):
        open_pages(build_multipage_tiff(*[(IMAGE, {})] * 3))


DECODE_PROGRAM = """
    from faceline.errors import InvalidInputError
    from faceline.media.decoding import open_pages

    def decode_file(path):
        try:
            (page,) = open_pages(Path(path).read_bytes())
            return [*page.size, int(page.read_rgb(0.1)[-1, -1, 0])]
        except InvalidInputError as error:
            return str(error)
"""


def test_pixel_limit_is_enforced_from_header(tmp_path):
    jpeg, png = bytearray(get_file_bytes("baseline.jpg")), bytearray(get_file_bytes("alpha.png"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 25_000, 25_000)
    struct.pack_into(">II", png, 16, 25_000, 25_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    huge_tiff = build_tiff({256: 25_000, 257: 25_000, 258: 8, 262: 1, 273: 8})
    gif = get_file_bytes("animated.gif")[:6] + b"\xff" * 4 + get_file_bytes("animated.gif")[10:]
    for index, data in enumerate((jpeg, png, huge_tiff, gif)):
        (tmp_path / str(index)).write_bytes(data)
    outcomes = evaluate_with_memory_limit(
        100, DECODE_PROGRAM, f"[decode_file(path) for path in Path({str(tmp_path)!r}).iterdir()]"
    )
    assert outcomes == ["it has over 500 megapixels; scale it down"] * 4


@pytest.mark.parametrize(("name", "megabytes"), [("scan.jpg", 100), ("scan.tif", 300), ("scan.png", 300)])
@pytest.mark.integration
def test_400_megapixel_scan_decodes_within_memory_limit(tmp_path, name, megabytes):
    Image.new("L", (20_000, 20_000), 99).save(tmp_path / name, compression="packbits")
    assert evaluate_with_memory_limit(
        megabytes, DECODE_PROGRAM, f"decode_file({str(tmp_path / name)!r})"
    ) == [20_000, 20_000, 99]


def test_preview_is_upright_downscaled_and_has_no_metadata():
    preview = Image.open(
        io.BytesIO(render_preview(encode_with_orientation(IMAGE, "PNG", 6), "a.png", 1, 160))
    )
    assert (preview.format, dict(preview.getexif())) == ("JPEG", {})
    assert compute_mean_difference(np.asarray(preview), np.asarray(IMAGE.reduce(2))) < 2 * TOLERANCE
    with pytest.raises(NotFoundError):
        render_preview(get_file_bytes("baseline.jpg"), "a.jpg", 0, 160)
