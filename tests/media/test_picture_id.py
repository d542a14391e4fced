"""A metadata edit keeps the picture id, and so the labels, in every format; a pixel edit changes it."""

import io
import struct

import pypdfium2
import pytest

from faceline.media.picture_id import compute_picture_id
from tests.media.document_files import TiffWriter, build_pdf, build_raw, build_scanned_pdf
from tests.media.exiftool import run_exiftool
from tests.media.image_files import FILES, IMAGE, encode_image

JPEG = encode_image(IMAGE, "JPEG")
EDITED_IMAGE = IMAGE.copy()
EDITED_IMAGE.paste("red", (100, 100, 108, 108))
FULL_PAGE = (240, 0, 0, 320, 0, 0)


def assert_same_picture(first, second):
    assert first != second
    assert compute_picture_id(first) == compute_picture_id(second) is not None


def test_every_readable_sample_has_a_picture_id():
    assert [name for name, build in FILES.items() if compute_picture_id(build()) is None] == []


def test_exiftool_edits_keep_the_picture_id(tmp_path):
    originals = {name: FILES[name]() for name in ("scan.pdf", "animated.gif", "plain.ppm", "gray.pgm")}
    originals["rendered.pdf"] = build_pdf([((400, 400), [(IMAGE, FULL_PAGE)], 90)] * 2)
    originals |= {f"camera.{name}": build_raw(IMAGE, JPEG, raw_format=name) for name in ("nef", "arw")}
    for name, data in originals.items():
        (tmp_path / name).write_bytes(data)

    run_exiftool("-m", "-overwrite_original", "-Comment=Ada", "-Title=Ada", *sorted(tmp_path.iterdir()))

    for name, data in originals.items():
        assert_same_picture(data, (tmp_path / name).read_bytes())


def test_header_edits_keep_the_picture_id():
    assert_same_picture(*(encode_image(IMAGE, "BMP", dpi=(dpi, dpi)) for dpi in (72, 300)))
    assert_same_picture(*(encode_image(IMAGE, "TGA", id_section=text) for text in (b"", b"Ada")))
    pcx, sgi = encode_image(IMAGE, "PCX"), encode_image(IMAGE, "SGI")
    assert_same_picture(pcx, pcx[:12] + struct.pack("<HH", 300, 300) + pcx[16:])
    assert_same_picture(sgi, sgi[:24] + b"Ada" + sgi[27:])


def test_an_rw2_file_is_identified_by_its_preview():
    def build_rw2(caption):
        tags = {46: encode_image(IMAGE, "JPEG", comment=caption), 273: 0xFFFFFFFF, 279: 0}
        return b"IIU\0" + TiffWriter().finish(tags)[4:]

    assert_same_picture(build_rw2("Ada"), build_rw2("Bob"))


def test_saving_a_pdf_again_keeps_the_picture_id():
    original, output = build_scanned_pdf([JPEG]), io.BytesIO()
    with pypdfium2.PdfDocument.new() as document, pypdfium2.PdfDocument(original) as source:
        document.import_pages(source)
        document.save(output)
    assert_same_picture(original, output.getvalue())


@pytest.mark.parametrize("image_format", ["GIF", "BMP", "PPM", "TGA", "PCX", "SGI", "QOI"])
def test_a_pixel_edit_changes_the_picture_id(image_format):
    ids = {compute_picture_id(encode_image(image, image_format)) for image in (IMAGE, EDITED_IMAGE)}
    assert len(ids - {None}) == 2


def test_pdfs_that_show_different_pages_have_different_picture_ids():
    edited = encode_image(EDITED_IMAGE, "JPEG")
    documents = [
        *map(build_scanned_pdf, ([JPEG], [edited], [JPEG, edited], [edited, JPEG])),
        build_pdf([((240, 320), [(JPEG, FULL_PAGE)], 180)]),
        build_pdf([((240, 320), [(JPEG, (120, 0, 0, 160, 0, 0))], 0)]),
    ]
    assert len({*map(compute_picture_id, documents)} - {None}) == len(documents)


def test_a_pdf_with_a_stamp_has_no_picture_id():
    stamp = b"/Annots[<</Subtype/Stamp/Rect[0 0 9 9]>>]/Rotate"
    assert compute_picture_id(build_scanned_pdf([JPEG])) is not None
    assert compute_picture_id(build_scanned_pdf([JPEG]).replace(b"/Rotate", stamp)) is None
