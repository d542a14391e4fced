"""The eight EXIF orientations, and their effect on sizes and boxes."""

from typing import NamedTuple

Box = tuple[float, float, float, float]
"""Left, top, width and height, as fractions of the image's width and height."""


class OrientationTransform(NamedTuple):
    """The operations that make a stored image upright, applied in field order."""

    transpose: bool
    flip_x: bool
    flip_y: bool

    def rotate_counterclockwise(self, quarter_turns: int) -> "OrientationTransform":
        """Return this transform followed by a rotation."""
        transpose, flip_x, flip_y = self
        for _ in range(quarter_turns % 4):
            transpose, flip_x, flip_y = not transpose, flip_y, not flip_x
        return OrientationTransform(transpose, flip_x, flip_y)

    def to_orientation(self) -> int:
        return next(orientation for orientation, transform in ORIENTATIONS.items() if transform == self)


ORIENTATIONS = {
    1: OrientationTransform(False, False, False),
    2: OrientationTransform(False, True, False),
    3: OrientationTransform(False, True, True),
    4: OrientationTransform(False, False, True),
    5: OrientationTransform(True, False, False),
    6: OrientationTransform(True, True, False),
    7: OrientationTransform(True, True, True),
    8: OrientationTransform(True, False, True),
}


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Convert a stored (width, height) to the upright one, or the reverse."""
    return (size[1], size[0]) if ORIENTATIONS[orientation].transpose else size


def to_upright_box(box: Box, orientation: int) -> Box:
    transpose, flip_x, flip_y = ORIENTATIONS[orientation]
    x, y, width, height = (box[1], box[0], box[3], box[2]) if transpose else box
    return 1 - x - width if flip_x else x, 1 - y - height if flip_y else y, width, height


def to_stored_box(box: Box, orientation: int) -> Box:
    # Every orientation but the two quarter turns is its own inverse.
    return to_upright_box(box, {6: 8, 8: 6}.get(orientation, orientation))
