"""Files with harmless damage, unusual color encodings or conflicting orientations."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from faceline.errors import UnreadableImageError
from faceline.media import decoding
from faceline.media.color import fit_srgb_matrix
from faceline.media.decoders import raster
from faceline.media.decoding import open_pages
from tests.media.image_files import (
    FILES,
    GRAY,
    IMAGE,
    PIXELS,
    build_uncompressed_tiff,
    encode_image,
    encode_with_orientation,
)
from tests.media.test_decoding import TOLERANCE, build_multipage_tiff, compute_mean_difference, decode_pages

BASELINE, PROGRESSIVE, CMYK = (FILES[f"{name}.jpg"]() for name in ("baseline", "progressive", "cmyk"))
PNG = encode_image(IMAGE, "PNG")
OVERLAPPING_EXIF = (
    b"Exif\0\0II*\0"
    + struct.pack("<IH" + "HHII" * 3 + "I", 8, 3, 271, 2, 16, 50, 282, 5, 1, 58, 296, 3, 1, 2, 0)
    + b"Camera\0\0H\0\0\0\1\0\0\0"
)


def insert_png_chunk(chunk_type, payload, offset=33):
    return PNG[:offset] + struct.pack(">I4s", len(payload), chunk_type) + payload + b"CRC!" + PNG[offset:]


RECOVERABLE_FILES = {
    "no end marker": BASELINE[:-2],
    "last bytes lost": BASELINE[:-40],
    "zeros for last bytes": BASELINE[:-40] + bytes(4000),
    "progressive, last bytes lost": PROGRESSIVE[:-200],
    "CMYK, last bytes lost": CMYK[:-40],
    "garbage between segments": BASELINE[:20] + b"garbage" + BASELINE[20:],
    "empty segment": BASELINE[:20] + b"\xff\xe5\0\0" + BASELINE[20:],
    "second start marker": BASELINE[:20] + b"\xff\xd8" + BASELINE[20:],
    "overlapping EXIF values": encode_image(IMAGE, "JPEG", quality=95, exif=OVERLAPPING_EXIF),
    "EXIF offset past the end": encode_image(IMAGE, "WEBP", quality=95, exif=b"II*\0\xff\xff\xff\x7f"),
    "truncated EXIF in AVIF": FILES["plain.avif"]() + b"\0\0\0\x09Exif",
    "bad text CRC": insert_png_chunk(b"tEXt", b"Comment\0text"),
    "bad CRC after pixels": insert_png_chunk(b"tIME", bytes(7), len(PNG) - 12),
    "bad profile": insert_png_chunk(b"iCCP", b"name\0\0not zlib"),
    "bad EXIF chunk": insert_png_chunk(b"eXIf", b"II*\0"),
    "text bomb": insert_png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2**26), 1)),
    "no PNG trailer": PNG[:-16],
    "no GIF trailer": encode_image(IMAGE, "GIF")[:-1],
    "TIFF EXIF offset past the end": build_uncompressed_tiff(PIXELS, extra={34665: 2**30}),
    "TIFF EXIF offset in pixels": build_uncompressed_tiff(PIXELS, extra={34665: 999}),
    "TIFF with linear float RGB": build_uncompressed_tiff((PIXELS / np.float32(255)) ** 2.2, extra={339: 3}),
}


@pytest.mark.parametrize("name", RECOVERABLE_FILES)
def test_harmless_damage_is_tolerated(name):
    (page,) = open_pages(RECOVERABLE_FILES[name])
    assert compute_mean_difference(page.read_rgb(), PIXELS) < TOLERANCE
    assert compute_mean_difference(page.read_gray(), GRAY) < TOLERANCE


@pytest.mark.parametrize("data", [BASELINE, PROGRESSIVE, CMYK], ids=["baseline", "progressive", "cmyk"])
def test_jpeg_truncated_to_half_fails(data):
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_pages(data[: len(data) // 2])


@pytest.mark.parametrize("removed", [b"irot", b"Exif"])
def test_heif_orientation_comes_from_rotation_property_or_exif(removed):
    data = bytearray(encode_with_orientation(IMAGE, "HEIF", 6, quality=90).replace(removed, b"free", 1))
    start = data.index(b"ipma") + 4
    end = start - 8 + int.from_bytes(data[start - 8 : start - 4])
    data[start:end] = bytes(byte & 0x7F for byte in data[start:end])  # Mark each property as optional.
    (page,) = open_pages(bytes(data))
    assert (page.size, page.orientation) == ((240, 320), 6)
    assert compute_mean_difference(page.read_rgb(), PIXELS) < TOLERANCE


def encode_hdr(transfer):
    """Return IMAGE in BT.2020, with sRGB's white at 203 nits."""
    signal = PIXELS / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    nits = (
        203
        * linear
        @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]).T
    )
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    return Image.fromarray((255 * signal).round().astype(np.uint8))


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "PNG"])
def test_hdr_is_tone_mapped(image_format, transfer):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, transfer, 0, 1]))
    image = encode_hdr(transfer)
    data = bytearray(encode_image(image, image_format, quality=95, speed=10, pnginfo=chunks))
    if image_format != "PNG":
        struct.pack_into(">HH", data, data.index(b"nclx") + 4, 9, transfer)
    assert compute_mean_difference(np.asarray(image), PIXELS) > 10
    assert compute_mean_difference(decode_pages(bytes(data))[0], PIXELS) < 4


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith((".tif", ".png"))])
def test_streamed_decoding_equals_whole_image_decoding(name, monkeypatch):
    data = FILES[name]()
    expected = [open_pages(data)[0].read_rgb(scale) for scale in (1, 0.25)]
    monkeypatch.setattr(raster, "MIN_STREAMED_PIXELS", 0)
    for scale, pixels in zip((1, 0.25), expected, strict=True):
        assert compute_mean_difference(open_pages(data)[0].read_rgb(scale), pixels) < 3
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_pages(data[: len(data) // 2])


def test_streamed_tiff_page_is_upright_and_rounds_size_up(monkeypatch):
    monkeypatch.setattr(raster, "MIN_STREAMED_PIXELS", 0)
    image = IMAGE.crop((0, 0, 233, 313))
    page = open_pages(build_multipage_tiff((IMAGE, {}), (image.rotate(90, expand=True), {274: 6})))[1]
    assert np.array_equal(page.read_rgb(), image)
    assert page.read_rgb(0.25).shape == (79, 59, 3)


def test_decoded_size_is_capped(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_DECODED_PIXELS", 10_000)
    (page,) = open_pages(BASELINE)
    assert (page.size, page.read_rgb().shape) == ((240, 320), (80, 60, 3))


@pytest.mark.parametrize(
    ("data", "name", "format_name"),
    [
        (b"SDPX\0\0\x20\0V2.0", "frame", "DPX"),
        (bytes(522) + b"\0\x11\x02\xff\x0c\0", "Picture 1", "PICT"),
        (b"FORM\0\0\0\0ILBM", "a.jpg", "IFF"),
        (b"\xd0\xcf\x11\xe0", "a.FPX", "FlashPix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_error_names_format(data, name, format_name):
    with pytest.raises(UnreadableImageError, match=format_name):
        open_pages(data, name)


def test_display_p3_fast_path_is_close_to_exact_conversion():
    image = Image.open(io.BytesIO(data := FILES["display-p3.jpg"]()))
    profile = image.info["icc_profile"]
    exact = np.asarray(ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB")))
    assert fit_srgb_matrix(profile) is not None
    assert (
        compute_mean_difference(decode_pages(data)[0], exact)
        < 1
        < compute_mean_difference(np.asarray(image), exact)
    )
