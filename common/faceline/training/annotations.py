"""Data sets with landmark annotations: a directory that contains `photos/` and `truth.csv`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faceline.arrays import Floats
from faceline.errors import InvalidInputError
from faceline.extraction.landmarks import compute_eye_distances
from faceline.media.decoding import Page, open_pages
from faceline.sources.truth import POINTS, TrueFace, read_set


@dataclass(frozen=True)
class AnnotatedImage:
    path: Path
    landmarks: Floats
    """(face_count, 3, 2), with the left eye first."""
    group: str

    def open_page(self) -> Page:
        try:
            return open_pages(self.path.read_bytes(), self.path.name)[0]
        except (OSError, InvalidInputError) as error:
            raise InvalidInputError(f"Cannot read {self.path}: {error}") from error


def load_annotations(directory: Path) -> list[AnnotatedImage]:
    """Return the images that have landmarks. Rows without coordinates are skipped."""
    images = [
        AnnotatedImage(path, np.stack(points), faces[0].group)
        for path, faces in read_set(directory, POINTS).items()
        if (points := [_validate_landmarks(face) for face in faces if face.points])
    ]
    if not images:
        raise InvalidInputError(f"{directory / 'truth.csv'} has no row with eye and mouth coordinates.")
    return images


def _validate_landmarks(face: TrueFace) -> Floats:
    points = np.array(face.points, np.float32)
    if not abs(area := np.linalg.det(points[1:] - points[0])) > 0:
        raise InvalidInputError(f"{face.source}: the eyes and the mouth must form a triangle.")
    if compute_eye_distances(points) < 1:
        raise InvalidInputError(
            f"{face.source}: the points must be in pixels, not in fractions of the image size."
        )
    return points if area > 0 else points[[1, 0, 2]]
