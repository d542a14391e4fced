"""PDF, through PDFium: a page that is one JPEG scan is decoded as it is, and any other is rendered."""

import ctypes
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw as pdfium_api

from faceline.arrays import Pixels
from faceline.errors import UnreadableImageError
from faceline.media.containers import parse_container
from faceline.media.decoders.base import Decoder, PageHeader, reduce_size, validate_page_count, validate_size
from faceline.media.decoders.jpeg import JpegDecoder
from faceline.media.decoders.pdf_content import iterate_page_content
from faceline.media.orientations import OrientationTransform

MIN_DPI, MAX_DPI = 100, 1200
MAX_RENDERED_PIXELS = 50_000_000
MIN_IMAGE_SIDE = 32
"""A smaller image holds no face, and does not raise the resolution of its page."""
SCAN_MARGIN = 0.01
"""How far a scan's edges may be from the page's, as a fraction of the page's size."""
MAX_LOADED_BYTES = 8 * 2**20
"""PDFium keeps each stream that it parses, so the document is reopened after about this much of it."""
_PLAIN_COLOR_SPACES = (
    pdfium_api.FPDF_COLORSPACE_DEVICEGRAY,
    pdfium_api.FPDF_COLORSPACE_DEVICERGB,
    pdfium_api.FPDF_COLORSPACE_CALGRAY,
    pdfium_api.FPDF_COLORSPACE_CALRGB,
    pdfium_api.FPDF_COLORSPACE_ICCBASED,
)
_PDFIUM_LOCK = threading.RLock()
"""PDFium is not thread-safe, even across documents."""


class _PageLayout(NamedTuple):
    size: tuple[int, int]
    scan: JpegDecoder | None = None


class PdfDecoder(Decoder):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._layouts: dict[int, _PageLayout] = {}
        # PDFium would rebuild the index of a truncated file, and render its lost pages blank.
        index_offset = data.rfind(b"startxref")
        if index_offset < 0 or data.find(b" obj", index_offset) >= 0:
            raise UnreadableImageError("it is truncated or damaged: the PDF's index is missing")
        with _PDFIUM_LOCK:
            self._open_document()
            self.page_count = validate_page_count(len(self._document))

    def read_header(self, index: int) -> PageHeader:
        return PageHeader(self._get_layout(index).size, 1)

    def decode_gray(self, index: int, factor: int) -> Pixels | None:
        scan = self._get_layout(index).scan
        return scan.decode_gray(0, factor) if scan else None

    def decode_rgb(self, index: int, factor: int) -> Pixels:
        size, scan = self._get_layout(index)
        if scan:
            return scan.decode_rgb(0, factor)
        width, height = reduce_size(size, factor)
        pixels = np.full((height, width, 3), 255, np.uint8)
        buffer = pixels.ctypes.data_as(ctypes.c_void_p)
        flags = pdfium_api.FPDF_ANNOT | pdfium_api.FPDF_REVERSE_BYTE_ORDER
        with self._open_page(index) as page:
            bitmap = pdfium_api.FPDFBitmap_CreateEx(
                width, height, pdfium_api.FPDFBitmap_BGR, buffer, 3 * width
            )
            pdfium_api.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, flags)
            pdfium_api.FPDFBitmap_Destroy(bitmap)
        return pixels

    def read_page_content(self, index: int) -> list[bytes]:
        with self._open_page(index) as page:
            return list(iterate_page_content(page))

    @contextmanager
    def _open_page(self, index: int) -> Iterator[Any]:
        with _PDFIUM_LOCK:
            self._loaded_bytes += len(self._data) // self.page_count
            if self._loaded_bytes > MAX_LOADED_BYTES:
                self._close_document()
                self._open_document()
            with closing(self._document[index]) as page:
                yield page

    def _open_document(self) -> None:
        try:
            self._document = pdfium.PdfDocument(self._data)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium_api.FPDF_ERR_PASSWORD, pdfium_api.FPDF_ERR_SECURITY):
                raise UnreadableImageError("the PDF is encrypted; save it without a password") from error
            raise UnreadableImageError("it is truncated or damaged: it is not a valid PDF") from error
        self._loaded_bytes, self._close_document = 0, weakref.finalize(self, _close_document, self._document)

    def _get_layout(self, index: int) -> _PageLayout:
        if index not in self._layouts:
            with self._open_page(index) as page:
                self._layouts = {index: _read_layout(page)}
        return self._layouts[index]


def _close_document(document: Any) -> None:
    with _PDFIUM_LOCK:
        document.close()


def _read_layout(page: Any) -> _PageLayout:
    # Text is allowed on a scan: it is usually the invisible result of OCR.
    objects = [item for item in page.get_objects() if item.type != pdfium_api.FPDF_PAGEOBJ_TEXT]
    images = [item for item in objects if item.type == pdfium_api.FPDF_PAGEOBJ_IMAGE]
    width, height = page.get_size()
    scale = MIN_DPI / 72
    for image in images:
        pixel_width, pixel_height = validate_size(image.get_px_size())
        matrix, container = image.get_matrix(), image.container
        while container:
            matrix, container = matrix.multiply(container.get_matrix()), container.container
        if len(objects) == 1 and (scan := _open_scan(page, image, matrix)):
            return _PageLayout(scan.read_header(0).size, scan)
        area = abs(matrix.a * matrix.d - matrix.b * matrix.c)
        if area and min(pixel_width, pixel_height) >= MIN_IMAGE_SIDE:
            scale = max(scale, math.sqrt(pixel_width * pixel_height / area))
    scale = min(scale, MAX_DPI / 72, math.sqrt(MAX_RENDERED_PIXELS / (width * height)))
    return _PageLayout((max(1, round(width * scale)), max(1, round(height * scale))))


def _open_scan(page: Any, image: Any, matrix: Any) -> JpegDecoder | None:
    """Return a decoder if `image` is a gray or RGB JPEG that fills the page without distortion."""
    if image.get_filters(skip_simple=True) != ["DCTDecode"]:
        return None
    left, bottom, right, top = page.get_bbox()
    margin = SCAN_MARGIN * max(right - left, top - bottom)
    is_transposed = abs(matrix.b) > abs(matrix.a)
    skew = (matrix.a, matrix.d) if is_transposed else (matrix.b, matrix.c)
    if max(*map(abs, skew), *np.abs(np.subtract(image.get_bounds(), (left, bottom, right, top)))) > margin:
        return None
    data = bytes(image.get_data(decode_simple=True))
    frame = parse_container(data).jpeg_frame
    if not frame or frame.component_count == 4 or image.get_metadata().colorspace not in _PLAIN_COLOR_SPACES:
        return None
    # The page's y axis points up, and an image's first row is at the top of its unit square.
    flips = (matrix.c > 0, matrix.b > 0) if is_transposed else (matrix.a < 0, matrix.d < 0)
    transform = OrientationTransform(is_transposed, *flips).rotate_counterclockwise(
        -page.get_rotation() // 90
    )
    scan = JpegDecoder(data, transform.to_orientation())
    (width, height), (page_width, page_height) = scan.read_header(0).size, page.get_size()
    return scan if math.isclose(width * page_height, height * page_width, rel_tol=4 * SCAN_MARGIN) else None
