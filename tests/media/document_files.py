"""Builders of camera RAW and PDF files."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


class TiffWriter:
    """Writes little-endian IFDs. A value is text, bytes, or (struct code, numbers)."""

    TYPES = {"H": 3, "I": 4, "ii": 10}

    def __init__(self):
        self.data = bytearray(b"II*\0" + bytes(12))

    def add_data(self, data):
        self.data += bytes(len(self.data) % 2) + data
        return len(self.data) - len(data)

    def add_ifd(self, tags):
        table = struct.pack("<H", len(tags))
        for tag, value in sorted(tags.items()):
            if isinstance(value, str | bytes):
                payload = value.encode() + b"\0" if isinstance(value, str) else value
                value_type, count = 2 if isinstance(value, str) else 1, len(payload)
            else:
                code, *numbers = ("I", value) if isinstance(value, int) else value
                payload = struct.pack(f"<{len(numbers)}{code[0]}", *numbers)
                value_type, count = self.TYPES[code], len(numbers) // len(code)
            field = payload if len(payload) <= 4 else struct.pack("<I", self.add_data(payload))
            table += struct.pack("<HHI4s", tag, value_type, count, field)
        return self.add_data(table + bytes(4))

    def finish(self, tags):
        self.data[4:8] = struct.pack("<I", self.add_ifd(tags))
        return bytes(self.data)


CAMERAS = {
    "dng": ("Faceline", "Test"),
    "nef": ("NIKON CORPORATION", "NIKON D750"),
    "arw": ("SONY", "ILCE-7M3"),
}
XYZ_TO_SRGB = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)


def build_raw(image, preview=None, *, raw_format="dng", orientation=1, taken_at=None, xmp=None):
    """Return a TIFF-based RAW file with `image` as a 12-bit RGGB mosaic, and a JPEG `preview`."""
    levels = (4095 * np.linspace(0, 1, 256) ** 2.2).astype("<u2")
    pixels = np.asarray(image)
    mosaic = levels[pixels[..., 1]]
    mosaic[::2, ::2], mosaic[1::2, 1::2] = levels[pixels[::2, ::2, 0]], levels[pixels[1::2, 1::2, 2]]
    writer = TiffWriter()
    sensor = {254: 0, 256: image.width, 257: image.height, 258: ("H", 16), 259: ("H", 1), 262: ("H", 32803)}
    sensor |= {273: writer.add_data(mosaic.tobytes()), 277: ("H", 1), 278: image.height, 279: mosaic.nbytes}
    sensor |= {33421: ("H", 2, 2), 33422: bytes([0, 1, 1, 2])}
    tags = dict(zip((271, 272), CAMERAS[raw_format], strict=True)) | {274: ("H", orientation)}
    if raw_format == "dng":
        matrix = [number for value in XYZ_TO_SRGB for number in (value, 10_000)]
        tags |= {50706: bytes([1, 4, 0, 0]), 50721: ("ii", *matrix), 50728: ("ii", *[1] * 6)}
        sensor[50717] = 4095
    if taken_at:
        tags[34665] = writer.add_ifd({36867: taken_at})
    if xmp:
        tags[700] = xmp
    if not preview:
        return writer.finish(tags | sensor)
    width, height = Image.open(io.BytesIO(preview)).size
    offset = writer.add_data(preview)
    tags |= {254: 1, 330: writer.add_ifd(sensor)}
    if raw_format == "dng":
        tags |= {256: width, 257: height, 258: ("H", 8, 8, 8), 259: ("H", 7), 262: ("H", 6), 277: ("H", 3)}
        return writer.finish(tags | {273: offset, 279: len(preview)})
    return writer.finish(tags | {259: ("H", 6), 513: offset, 514: len(preview)})


def build_pdf(pages, trailer=b""):
    """Return a PDF. Each page is (page size, [(JPEG bytes or a Pillow image, matrix), ...], rotation)."""
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b""]

    def add_object(body, stream=None):
        objects.append(
            b"<<%b>>" % body
            if stream is None
            else b"<<%b/Length %d>>stream\n%b\nendstream" % (body, len(stream), stream)
        )
        return len(objects)

    page_ids = []
    for size, images, rotation in pages:
        resources = content = b""
        for index, (image, matrix) in enumerate(images):
            is_jpeg = isinstance(image, bytes)
            header = (
                b"/Subtype/Image/Width %d/Height %d"
                % (Image.open(io.BytesIO(image)) if is_jpeg else image).size
            )
            header += b"/ColorSpace/DeviceRGB/BitsPerComponent 8/Filter" + (
                b"/DCTDecode" if is_jpeg else b"/FlateDecode"
            )
            resources += b"/I%d %d 0 R" % (
                index,
                add_object(header, image if is_jpeg else zlib.compress(image.tobytes())),
            )
            content += b"q %g %g %g %g %g %g cm /I%d Do Q " % (*matrix, index)
        body = b"/Type/Page/Parent 2 0 R/MediaBox[0 0 %g %g]/Rotate %d" % (*size, rotation)
        page_ids.append(
            add_object(
                body + b"/Resources<</XObject<<%b>>>>/Contents %d 0 R" % (resources, add_object(b"", content))
            )
        )
    kids = b" ".join(b"%d 0 R" % page_id for page_id in page_ids)
    objects[1] = b"<</Type/Pages/Count %d/Kids[%b]>>" % (len(pages), kids)
    file, index = bytearray(b"%PDF-1.4\n"), b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    footer = b"trailer\n<</Size %d/Root 1 0 R%b>>\nstartxref\n%d\n%%%%EOF\n"
    return bytes(file + index + footer % (len(objects) + 1, trailer, len(file)))


def build_scanned_pdf(jpegs, size=(240, 320)):
    return build_pdf([(size, [(jpeg, (size[0], 0, 0, size[1], 0, 0))], 0) for jpeg in jpegs])
