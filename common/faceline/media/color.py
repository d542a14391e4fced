"""Conversion of any Pillow image mode to 8-bit sRGB, composited on white."""

import io
from functools import cache, lru_cache
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageCms

from faceline.arrays import Array, Floats, Pixels
from faceline.media.containers.base import Cicp

STRIP_PIXELS = 2**22
"""Approximate strip size for conversion, which avoids a full-size copy of a large image."""
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16, 32)
SRGB_TOLERANCE = 3
"""An ICC profile that shifts no probe color by more levels than this is treated as sRGB."""
MAX_MATRIX_ERROR = 1.5
"""Mean error in levels, on moderately saturated colors."""
REFERENCE_WHITE_NITS = 203
"""The luminance of diffuse white in HDR (ITU-R BT.2408), which maps to about sRGB's white."""
TONE_CURVE_KNEE = 0.75
"""Linear values above this are compressed, so that HDR highlights keep some detail."""
_PQ, _HLG = 16, 18
_TO_SRGB_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2247, 0], [-0.0420, 1.0419, 0], [-0.0197, -0.0786, 1.0979]],  # Display P3
}
_LINEAR_LEVELS = 2**13
_PROBE_COLORS = np.array([list(product((30, 90, 160, 230), repeat=3))], np.uint8)


def convert_to_srgb(
    image: Image.Image,
    profile: bytes | None,
    factor: int,
    *,
    white_is_zero: bool = False,
    cicp: Cicp | None = None,
) -> Pixels:
    """Return (h, w, 3) pixels downscaled by `factor`. `white_is_zero` inverts high-bit-depth grayscale."""
    width, height = image.size
    strip_height = max(1, STRIP_PIXELS // (width * factor)) * factor
    boxes = [(0, top, width, min(top + strip_height, height)) for top in range(0, height, strip_height)]
    needs_scaling = image.mode[0] in "IF"
    max_value = max(_to_float_array(image.crop(box)).max() for box in boxes) if needs_scaling else 255
    if cicp and cicp.transfer not in (_PQ, _HLG) and (profile or cicp.primaries not in _TO_SRGB_PRIMARIES):
        cicp = None
    pixels = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
    for box in boxes:
        strip = image.crop(box)
        if needs_scaling:
            strip = _scale_gray_strip(strip, max_value, white_is_zero)
        rgb = np.asarray(_flatten_to_srgb(strip, None if cicp else profile, factor))
        pixels[box[1] // factor :][: len(rgb)] = _convert_from_cicp(rgb, cicp) if cicp else rgb
    return pixels


def _to_float_array(values: Image.Image | Array) -> Floats:
    return np.nan_to_num(np.asarray(values, np.float32))


def scale_to_8_bits(values: Array, max_value: float) -> Pixels:
    """Scanners and cameras store 10 to 14 bits in 16, so the bit depth is inferred from `max_value`."""
    if values.dtype == np.uint8:
        return values
    white_levels = (1, *(2.0**bits - 1 for bits in SENSOR_BIT_DEPTHS))
    white_level = next((level for level in white_levels if max_value <= level), max_value)
    return np.asarray((_to_float_array(values).clip(0, white_level) * (255 / white_level)).round(), np.uint8)


def _scale_gray_strip(strip: Image.Image, max_value: float, white_is_zero: bool) -> Image.Image:
    values = _to_float_array(strip)
    levels = scale_to_8_bits(values, max_value)
    if "transparency" in strip.info:
        levels[values == strip.info["transparency"]] = 255
    return Image.fromarray(~levels if white_is_zero else levels)


def _flatten_to_srgb(strip: Image.Image, profile: bytes | None, factor: int) -> Image.Image:
    mode = "L" if strip.mode in ("1", "L", "LA") else strip.mode if strip.mode in ("CMYK", "LAB") else "RGB"
    if strip.has_transparency_data:
        layer, strip = strip.convert("RGBA"), Image.new("RGB", strip.size, "white")
        strip.paste(layer, mask=layer)
    strip = strip if strip.mode == mode else strip.convert(mode)
    if mode == "LAB":  # Its signed channels cannot be averaged.
        return strip.convert("RGB").reduce(factor)
    strip = strip.reduce(factor) if factor > 1 else strip
    if transform := get_srgb_transform(profile, mode):
        return transform.apply(strip)
    return strip if mode == "RGB" else strip.convert("RGB")


@lru_cache(maxsize=8)
def get_srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is equivalent to sRGB, or invalid (viewers then assume sRGB)."""
    if not profile:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.fromarray(_PROBE_COLORS).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > SRGB_TOLERANCE else None


@lru_cache(maxsize=8)
def changes_gray_levels(profile: bytes | None, mode: str) -> bool:
    """False also for a wide gamut with sRGB's tone curve, such as Display P3, whose luma is close enough."""
    ramp = Image.linear_gradient("L").resize((1, 16))
    transform = get_srgb_transform(profile, mode)
    levels = transform.apply(ramp.convert(mode)).convert("L") if transform else ramp
    return bool(np.abs(np.asarray(levels, int) - np.asarray(ramp)).max() > SRGB_TOLERANCE)


@lru_cache(maxsize=8)
def fit_srgb_matrix(profile: bytes | None) -> Array | None:
    """Return a 3x3 matrix on encoded RGB values that approximates `profile`; None if it is too coarse.

    It serves Display P3, which most phones write, at a twentieth of the exact conversion's cost.
    """
    if not (transform := get_srgb_transform(profile, "RGB")):
        return None
    colors = np.array(
        [gray + np.array(tint) for gray in (60, 130, 200) for tint in product((-30, 0, 30), repeat=3)]
    )
    expected = np.asarray(transform.apply(Image.fromarray(colors[None].astype(np.uint8))), float)[0]
    matrix = np.linalg.lstsq(colors, expected, rcond=None)[0]
    return matrix.T if np.abs(colors @ matrix - expected).mean() < MAX_MATRIX_ERROR else None


def _convert_from_cicp(rgb: Pixels, cicp: Cicp) -> Pixels:
    linear = cv2.LUT(rgb, _build_linearization_table(cicp.transfer))
    if cicp.primaries in _TO_SRGB_PRIMARIES:
        linear = cv2.transform(linear, np.array(_TO_SRGB_PRIMARIES[cicp.primaries]))
    if cicp.transfer in (_PQ, _HLG):
        excess, headroom = np.maximum(linear - TONE_CURVE_KNEE, 0), 1 - TONE_CURVE_KNEE
        linear -= excess * excess / (excess + headroom)
    return encode_srgb(linear)


@cache
def _build_linearization_table(transfer: int) -> Floats:
    """Map 8-bit levels to linear light, with 1 at diffuse white (ITU-R BT.2100 for PQ and HLG)."""
    signal = np.linspace(0, 1, 256)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (
            1 / 0.15930176
        )
    elif transfer == _HLG:
        scene = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        nits = 1000 * scene**1.2
    else:
        nits = REFERENCE_WHITE_NITS * np.where(
            signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4
        )
    return np.asarray(nits / REFERENCE_WHITE_NITS, np.float32)


def encode_srgb(linear: Array) -> Pixels:
    """Apply sRGB's transfer function to linear values, clipped to [0, 1]."""
    indices = (_to_float_array(linear).clip(0, 1) * _LINEAR_LEVELS + 0.5).astype(np.uint16)
    return np.asarray(_build_srgb_table()[indices], np.uint8)


@cache
def _build_srgb_table() -> Pixels:
    linear = np.linspace(0, 1, _LINEAR_LEVELS + 1)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray((255 * signal).round(), np.uint8)
