"""One synthetic portrait, encoded in each format variant that the decoder supports."""

import io
import struct

import cv2
import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, ImageCms

from faceline.synthetic import portrait
from tests.media.document_files import build_scanned_pdf

pillow_heif.register_heif_opener()

PIXELS = portrait(0, 0, (240, 320))[0]
IMAGE = Image.fromarray(PIXELS)
GRAY = np.asarray(IMAGE.convert("L"))
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
PROPHOTO_PRIMARIES = {
    b"rXYZ": (0.7977, 0.288, 0),
    b"gXYZ": (0.1352, 0.7119, 0),
    b"bXYZ": (0.0313, 0.0001, 0.8249),
}
P3_PRIMARIES = {
    b"rXYZ": (0.5151, 0.2412, -0.001),
    b"gXYZ": (0.292, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def encode_with_orientation(image, image_format, orientation, **options):
    exif = Image.Exif()
    exif[274] = orientation
    stored = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation]) if orientation > 1 else image
    return encode_image(stored, image_format, exif=exif.tobytes(), **options)


def encode_wide_gamut(image_format, primaries=PROPHOTO_PRIMARIES):
    profile = bytearray(SRGB.tobytes())
    for tag, primary in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag, 128) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in primary))
    wide = ImageCms.profileToProfile(IMAGE, SRGB, io.BytesIO(profile))
    return encode_image(wide, image_format, icc_profile=bytes(profile), quality=95)


def build_tiff(tags, payload=b"", order="<"):
    """Return a single-IFD TIFF, with `payload` at offset 8. Each tag holds one number."""
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in sorted(tags.items()))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(payload))
    return start + payload + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def build_uncompressed_tiff(values, order="<", extra=None):
    payload = values.astype(values.dtype.newbyteorder(order)).tobytes()
    tags = {256: values.shape[1], 257: values.shape[0], 258: 8 * values.itemsize, 259: 1, 273: 8}
    color = {262: 2, 277: 3} if values.ndim == 3 else {262: 1}
    return build_tiff(tags | color | {279: len(payload)} | (extra or {}), payload, order)


def build_tiled_tiff():
    tile = np.pad(PIXELS, ((0, 16), (0, 16), (0, 0))).tobytes()
    tags = {256: 240, 257: 320, 258: 8, 259: 1, 262: 2, 277: 3, 322: 256, 323: 336, 324: 8, 325: len(tile)}
    return build_tiff(tags, tile)


def build_planar_tiff():
    planes = (np.moveaxis(PIXELS, 2, 0).astype("<u2") << 8).tobytes()
    size, lists = len(planes) // 3, 8 + len(planes)
    tags = {256: 240, 257: 320, 258: 16, 259: 1, 262: 2, 273: lists, 277: 3, 279: lists + 12, 284: 2}
    data = build_tiff(tags, planes + struct.pack("<6I", 8, 8 + size, 8 + 2 * size, size, size, size))
    for tag in (273, 279):  # These tags hold offsets of three-element arrays.
        data = data.replace(struct.pack("<HHI", tag, 4, 1), struct.pack("<HHI", tag, 4, 3))
    return data


def to_16_bits(values):
    return values.astype(np.uint16) * 257


def build_psd(values, version=1):
    header = struct.pack(">4sH6xHIIHH", b"8BPS", version, 3, *values.shape[:2], 8 * values.itemsize, 3)
    planes = np.moveaxis(values, 2, 0).astype(values.dtype.newbyteorder(">"))
    return header + bytes(10 + 4 * version) + planes.tobytes()


COLOR_FILES = {
    "8-bit.psd": lambda: build_psd(PIXELS),
    "16-bit.psd": lambda: build_psd(to_16_bits(PIXELS)),
    "large-document.psb": lambda: build_psd(PIXELS, version=2),
    "plain.sgi": lambda: encode_image(IMAGE, "SGI"),
    "plain.pcx": lambda: encode_image(IMAGE, "PCX"),
    "lossy.jxl": lambda: imagecodecs.jpegxl_encode(PIXELS, level=95, effort=3),
    "16-bit.jxl": lambda: imagecodecs.jpegxl_encode(  # It declares 16-bit data as linear light.
        (65535 * ((PIXELS / 255 + 0.055) / 1.055) ** 2.4).astype(np.uint16), lossless=True, effort=1
    ),
    "recompressed.jxl": lambda: imagecodecs.jpegxl_encode_jpeg(encode_image(IMAGE, "JPEG", quality=95)),
    "scan.pdf": lambda: build_scanned_pdf([encode_image(IMAGE, "JPEG", quality=95)]),
    "baseline.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95),
    "progressive.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95, progressive=True),
    "unsubsampled-rgb.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95, keep_rgb=True),
    "cmyk.jpg": lambda: encode_image(IMAGE.convert("CMYK"), "JPEG", quality=95),
    "srgb.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95, icc_profile=SRGB.tobytes()),
    "wide.jpg": lambda: encode_wide_gamut("JPEG"),
    "display-p3.jpg": lambda: encode_wide_gamut("JPEG", P3_PRIMARIES),
    "broken-profile.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95, icc_profile=b"nonsense"),
    "broken-exif.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95, exif=b"Exif\0\0nonsense"),
    "motion-photo.jpg": lambda: encode_image(IMAGE, "JPEG", quality=95) + b"\0\0\0\x18ftypmp42" + bytes(999),
    "stereo.mpo": lambda: encode_image(
        IMAGE, "MPO", quality=95, save_all=True, append_images=[IMAGE.rotate(90)]
    ),
    "palette.png": lambda: encode_image(IMAGE.quantize(), "PNG"),
    "alpha.png": lambda: encode_image(IMAGE.convert("RGBA"), "PNG"),
    "16-bit.png": lambda: cv2.imencode(".png", to_16_bits(PIXELS[..., ::-1]))[1].tobytes(),
    "wide.png": lambda: encode_wide_gamut("PNG"),
    "animated.png": lambda: encode_image(IMAGE, "PNG", save_all=True, append_images=[IMAGE.rotate(90)]),
    "16-bit-intel.tif": lambda: build_uncompressed_tiff(to_16_bits(PIXELS) & 0xFF00, "<"),
    "16-bit-motorola.tif": lambda: build_uncompressed_tiff(to_16_bits(PIXELS) & 0xFF00, ">"),
    "lzw.tif": lambda: encode_image(IMAGE, "TIFF", compression="tiff_lzw"),
    "tiled.tif": build_tiled_tiff,
    "planar.tif": build_planar_tiff,
    "big.tif": lambda: encode_image(IMAGE, "TIFF", big_tiff=True),
    "lab.tif": lambda: encode_image(IMAGE.convert("LAB"), "TIFF"),
    "lossy.webp": lambda: encode_image(IMAGE, "WEBP", quality=95),
    "plain.avif": lambda: encode_image(IMAGE, "AVIF", quality=90, speed=10),
    "rotated.heic": lambda: encode_with_orientation(IMAGE, "HEIF", 6, quality=90),
    "plain.jp2": lambda: encode_image(IMAGE, "JPEG2000"),
    "plain.bmp": lambda: encode_image(IMAGE, "BMP"),
    "animated.gif": lambda: encode_image(IMAGE, "GIF", save_all=True, append_images=[IMAGE.rotate(90)]),
    "plain.ppm": lambda: encode_image(IMAGE, "PPM"),
}
GRAY_FILES = {
    "gray.jpg": lambda: encode_image(IMAGE.convert("L"), "JPEG", quality=95),
    "gray-alpha.png": lambda: encode_image(IMAGE.convert("LA"), "PNG"),
    "gray-16-bit.png": lambda: encode_image(Image.fromarray(to_16_bits(GRAY)), "PNG"),
    "gray-16-bit-intel.tif": lambda: build_uncompressed_tiff(to_16_bits(GRAY) & 0xFF00, "<"),
    "gray-16-bit-motorola.tif": lambda: build_uncompressed_tiff(to_16_bits(GRAY) & 0xFF00, ">"),
    "gray-12-in-16-bit.tif": lambda: build_uncompressed_tiff(to_16_bits(GRAY) >> 4),
    "gray-16-bit-white-is-zero.tif": lambda: build_uncompressed_tiff(~to_16_bits(GRAY), extra={262: 0}),
    "gray-float.tif": lambda: encode_image(Image.fromarray(GRAY / np.float32(255)), "TIFF"),
    "gray.pgm": lambda: encode_image(IMAGE.convert("L"), "PPM"),
    "gray-16-bit.pgm": lambda: encode_image(Image.fromarray(to_16_bits(GRAY)), "PPM"),
}
FILES = COLOR_FILES | GRAY_FILES
