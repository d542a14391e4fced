"""TIFF and PNG through libvips, which reduces an image while it reads it."""

import logging

import numpy as np
import pyvips
from PIL import Image

from faceline.arrays import Pixels
from faceline.media.color import STRIP_PIXELS, convert_to_srgb, scale_to_8_bits
from faceline.media.decoders.base import reduce_size

pyvips.cache_set_max(0)  # The operation cache would keep each file in memory.
pyvips.concurrency_set(1)  # One worker process runs per core.
logging.getLogger("pyvips").setLevel(logging.ERROR)


def decode_streamed(data: bytes, profile: bytes | None, factor: int, page: int | None = None) -> Pixels:
    """Return sRGB pixels in the stored orientation. `page` is a TIFF's IFD index; None for a PNG."""
    source = pyvips.Source.new_from_memory(data)
    options = {"access": "sequential", "fail_on": "truncated", "unlimited": True}
    image = (
        pyvips.Image.pngload_source(source, **options)
        if page is None
        else pyvips.Image.tiffload_source(source, page=page, **options)
    )
    if image.interpretation in ("lab", "labq", "labs", "xyz", "scrgb"):
        image, profile = image.colourspace("srgb"), None
    is_cmyk, white_level = image.interpretation == "cmyk", 65535 if image.format == "ushort" else None
    if image.hasalpha():
        image = image.flatten(background=0 if is_cmyk else white_level or 255)
    band_count = 4 if is_cmyk else 3 if image.bands >= 3 else 1
    width, height = reduce_size((image.width, image.height), factor)
    image = image[:band_count].shrink(factor, factor, ceil=True)
    # Only the reduced image is held in memory, at its original bit depth.
    values = np.frombuffer(image.write_to_memory(), pyvips.vimage.FORMAT_TO_TYPESTR[image.format])
    values = values.reshape(height, width, band_count)
    max_value = 255 if values.dtype == np.uint8 else float(np.nanmax(values))
    pixels = (
        values if values.dtype == np.uint8 and band_count == 3 else np.empty((height, width, 3), np.uint8)
    )
    row_count = max(1, STRIP_PIXELS // width)
    for top in range(0, height, row_count):
        levels = scale_to_8_bits(values[top : top + row_count], max_value)
        strip = Image.frombytes(
            {1: "L", 3: "RGB", 4: "CMYK"}[band_count], levels.shape[1::-1], levels.tobytes()
        )
        pixels[top : top + row_count] = convert_to_srgb(strip, profile, 1)
    return pixels
