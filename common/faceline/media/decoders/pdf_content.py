"""What a PDF's pages show, in a form that does not depend on its metadata or on how it was saved."""

from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw as pdfium_api

_ANNOTATIONS_WITH_IMAGES = (pdfium_api.FPDF_ANNOT_STAMP, pdfium_api.FPDF_ANNOT_WIDGET)


def iterate_page_content(page: Any) -> Iterator[bytes]:
    """Yield the page's geometry, the bounds of its objects, and its coded images.

    Raises ValueError if an annotation may show an image, which PDFium does not give access to.
    """
    for index in range(pdfium_api.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium_api.FPDFPage_GetAnnot(page, index)
        subtype = pdfium_api.FPDFAnnot_GetSubtype(annotation)
        pdfium_api.FPDFPage_CloseAnnot(annotation)
        if subtype in _ANNOTATIONS_WITH_IMAGES:
            raise ValueError(f"annotation {index} has subtype {subtype}, which may show an image")
    yield _format_numbers(*page.get_bbox(), page.get_rotation())
    for item in page.get_objects():
        if item.type == pdfium_api.FPDF_PAGEOBJ_IMAGE:
            yield _format_numbers(*item.get_matrix().get())
            yield bytes(item.get_data())
        elif item.type != pdfium_api.FPDF_PAGEOBJ_TEXT:  # Text shows no face, and OCR adds it to a scan.
            yield _format_numbers(*item.get_bounds())


def _format_numbers(*values: float) -> bytes:
    return str([round(value) for value in values]).encode()
