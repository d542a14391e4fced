"""Camera RAW, PDF and JPEG XL."""

import subprocess

import imagecodecs
import numpy as np
import pypdfium2
import pytest
from PIL import Image

from faceline.errors import UnreadableImageError
from faceline.media.decoding import open_pages
from faceline.pipeline.stages import extract_file
from faceline.recipes import create_recipe
from tests.media.document_files import build_pdf, build_raw, build_scanned_pdf
from tests.media.image_files import (
    IMAGE,
    PIXELS,
    TRANSPOSE_BY_ORIENTATION,
    encode_image,
    encode_wide_gamut,
    encode_with_orientation,
)
from tests.media.test_decoding import TOLERANCE, compute_mean_difference, decode_pages
from tests.sources.memory_limit import evaluate_with_memory_limit
from tests.stacks import require_programs

JPEG = encode_image(IMAGE, "JPEG", quality=95)
(JPEG_PIXELS,) = decode_pages(JPEG)
BLACK = IMAGE.point(lambda level: 0)


def get_stored_image(orientation):
    return IMAGE.transpose(TRANSPOSE_BY_ORIENTATION[orientation]) if orientation > 1 else IMAGE


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), np.ravel(second))[0, 1]


@pytest.mark.parametrize("raw_format", ["dng", "nef", "arw"])
def test_raw_uses_embedded_preview_with_or_without_extension(raw_format):
    data = build_raw(BLACK.resize((480, 640)), JPEG, raw_format=raw_format)
    for name in (f"a.{raw_format.upper()}", "a"):
        assert np.array_equal(decode_pages(data, name)[0], JPEG_PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("has_preview", [True, False])
def test_raw_orientation_is_applied(orientation, has_preview):
    stored = get_stored_image(orientation)
    preview = encode_image(stored, "JPEG", quality=95) if has_preview else None
    (page,) = open_pages(build_raw(stored, preview, orientation=orientation), "a.dng")
    assert (page.size, page.orientation) == ((240, 320), orientation)
    assert compute_correlation(page.read_rgb(), PIXELS) > 0.98
    assert compute_correlation(page.read_rgb(0.25), IMAGE.reduce(4)) > 0.98


def test_raw_preview_that_is_stored_upright_is_not_rotated_again():
    (page,) = open_pages(build_raw(get_stored_image(6), JPEG, orientation=6), "a.dng")
    assert page.orientation == 6
    assert np.array_equal(page.read_rgb(), JPEG_PIXELS)


@pytest.mark.parametrize(
    "preview", [encode_image(BLACK.reduce(4), "JPEG"), JPEG[:2000]], ids=["small", "truncated"]
)
def test_raw_with_unusable_preview_is_developed(preview):
    (page,) = open_pages(build_raw(IMAGE, preview), "a.dng")
    assert compute_correlation(page.read_rgb(), PIXELS) > 0.98
    assert page.read_gray(0.5).shape == (160, 120)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_xl_orientation_is_applied(orientation):
    data = imagecodecs.jpegxl_encode_jpeg(encode_with_orientation(IMAGE, "JPEG", orientation, quality=95))
    (page,) = open_pages(data)
    assert (page.size, page.orientation) == ((240, 320), orientation)
    assert compute_mean_difference(page.read_rgb(), PIXELS) < TOLERANCE


@pytest.mark.parametrize("shape", [(64, 64), (48, 64, 2), (90, 160, 4), (601, 7, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_jpeg_xl_header_matches_pixels(shape, dtype):
    white = np.full(shape, 255 if dtype is np.uint8 else 1, dtype)
    (page,) = open_pages(imagecodecs.jpegxl_encode(white, lossless=True, effort=1))
    assert page.size == (shape[1], shape[0])
    assert np.array_equal(page.read_rgb(), np.full((*shape[:2], 3), 255))


def test_recompressed_jpeg_keeps_its_profile():
    (page,) = open_pages(imagecodecs.jpegxl_encode_jpeg(encode_wide_gamut("JPEG")))
    assert compute_mean_difference(page.read_rgb(), PIXELS) < TOLERANCE


@pytest.mark.integration
@pytest.mark.parametrize("distance", ["0", "1"])
@pytest.mark.parametrize(
    ("color_space", "stored", "expected"),
    [
        ("RGB_D65_DCI_Rel_SRG", (200, 100, 50), (215, 93, 31)),  # Display P3
        ("RGB_D65_SRG_Rel_Lin", (55, 55, 55), (128, 128, 128)),
        ("RGB_D65_202_Rel_PeQ", (108, 108, 108), (127, 127, 127)),  # 42 nits
    ],
)
def test_jpeg_xl_color_space_is_converted(color_space, stored, expected, distance, tmp_path):
    require_programs("cjxl")
    Image.new("RGB", (16, 16), stored).save(tmp_path / "a.ppm")
    options = ["-d", distance, "-x", f"color_space={color_space}"]
    subprocess.run(["cjxl", "a.ppm", "a.jxl", *options], cwd=tmp_path, check=True, capture_output=True)
    (page,) = open_pages((tmp_path / "a.jxl").read_bytes())
    assert page.read_rgb()[8, 8].tolist() == pytest.approx(expected, abs=4)


def test_pdf_scan_is_decoded_without_resampling_and_ignores_exif():
    tagged = encode_with_orientation(IMAGE.rotate(180), "JPEG", 3, quality=95)
    pages = decode_pages(build_scanned_pdf([JPEG, tagged], size=(595, 793)))
    assert [np.array_equal(pixels, JPEG_PIXELS) for pixels in pages] == [True, True]


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize(("x_sign", "y_sign"), [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_pdf_scan_orientation_matches_pdfium(rotation, x_sign, y_sign, is_transposed):
    width, height = (320, 240) if is_transposed else (240, 320)
    linear = (
        (0, y_sign * height, x_sign * width, 0) if is_transposed else (x_sign * width, 0, 0, y_sign * height)
    )
    data = build_pdf(
        [((width, height), [(JPEG, (*linear, width * (x_sign < 0), height * (y_sign < 0)))], rotation)]
    )
    with pypdfium2.PdfDocument(data) as document:
        expected = np.asarray(document[0].render().to_pil())
    assert compute_mean_difference(decode_pages(data)[0], expected) < 1


def test_pdf_page_is_rendered_at_the_resolution_of_its_images():
    album = ((120, 100), [(JPEG, (60, 0, 0, 80, 0, 20)), (IMAGE, (60, 0, 0, 80, 60, 0))], 0)
    first, blank = open_pages(build_pdf([album, ((72, 72), [], 0)]))
    assert (first.size, blank.size, blank.read_rgb().min()) == ((480, 400), (100, 100), 255)
    assert compute_mean_difference(first.read_rgb()[:320, :240], JPEG_PIXELS) < 1
    assert compute_mean_difference(first.read_rgb()[80:, 240:], PIXELS) < 1
    assert first.read_rgb(0.5).shape == (200, 240, 3)


def test_encrypted_pdf_error_names_cause():
    encryption = b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<%b>/U<%b>>>" % ((b"ab" * 32,) * 2)
    with pytest.raises(UnreadableImageError, match="encrypted"):
        open_pages(build_pdf([((72, 72), [], 0)], encryption))


def test_truncated_pdf_never_gives_blank_pages():
    data = build_scanned_pdf([JPEG] * 3)
    for size in range(5, data.rindex(b"endobj"), 997):
        with pytest.raises(UnreadableImageError, match="truncated"):
            open_pages(data[:size])


def test_pdf_with_an_unreadable_page_gives_one_failed_record():
    data = build_scanned_pdf([JPEG] * 3).replace(b"/Count 3", b"/Count 4")
    (page,) = extract_file(create_recipe("eigenface"), data, "a.pdf")
    assert (page.status, "damaged" in page.error) == ("failed", True)


@pytest.mark.integration
def test_pdf_memory_does_not_grow_with_page_count(tmp_path):
    (tmp_path / "a.pdf").write_bytes(build_scanned_pdf([JPEG + bytes(100_000)] * 500))
    setup = f"""
        import faceline.media.decoders.pdf
        from faceline.media.decoding import open_pages
        data = Path({str(tmp_path / "a.pdf")!r}).read_bytes()
    """
    expression = "sum(page.read_rgb().shape == (320, 240, 3) for page in open_pages(data))"
    assert evaluate_with_memory_limit(25, setup, expression) == 500
