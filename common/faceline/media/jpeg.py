"""JPEG codec for face crops, which are stored and transferred at a tenth of their raw size."""

import cv2
import numpy as np

from faceline.arrays import Pixels

JPEG_QUALITY = 95


def encode_jpeg(image: Pixels) -> Pixels:
    """Return the JPEG bytes of a grayscale or RGB `image`, as a uint8 array."""
    pixels = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return np.asarray(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1], np.uint8)


def decode_jpeg(data: bytes | Pixels) -> Pixels:
    pixels = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), np.uint8)
    return pixels if pixels.ndim == 2 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), np.uint8)
