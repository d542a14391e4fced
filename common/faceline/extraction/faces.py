"""The output of the extraction stages."""

from dataclasses import dataclass

from faceline.arrays import Floats, Pixels


@dataclass(frozen=True)
class DetectedFace:
    """One face, in pixels of the full-size page."""

    box: Floats
    """(4,): x, y, width, height."""
    points: Floats
    """(3, 2) landmarks: the viewer's left eye in the upright face, the right eye, the mouth."""
    quality: float
    """From 0 to 1."""
    nameable: bool
    """False if size, blur or yaw makes identification unreliable."""
    aligned_face: Pixels
    """(h, w) grayscale or (h, w, 3) RGB. The shape is constant for a recipe."""
    crop: Pixels | None = None
    """`aligned_face` as JPEG bytes, if the recipe has already encoded it."""
