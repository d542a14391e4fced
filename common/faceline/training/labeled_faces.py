"""Loads the labeled faces of a data set: a directory with `photos/` and `truth.csv`."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from faceline.errors import InvalidInputError
from faceline.extraction.faces import DetectedFace
from faceline.media.decoding import Page, open_pages
from faceline.sources.truth import BOX, read_set


def load_labeled_faces(
    directory: Path, detect_faces: Callable[[Page], list[DetectedFace]]
) -> Iterator[tuple[str, DetectedFace | None]]:
    """For each row of `truth.csv`, yield its person (empty for an impostor) and the face in its box."""
    for path, rows in read_set(directory, ("person", *BOX)).items():
        try:
            faces = detect_faces(open_pages(path.read_bytes(), path.name)[0])
        except (OSError, InvalidInputError) as error:
            raise InvalidInputError(f"Cannot read {path}: {error}") from error
        for person, box in ((row.person or "", np.array(row.box)) for row in rows if row.box):
            # Chebyshev distance from the box center, in units of half the box size.
            offsets = [np.abs(2 * (face.points.mean(axis=0) - box[:2]) / box[2:] - 1).max() for face in faces]
            yield person, faces.pop(np.argmin(offsets)) if min(offsets, default=np.inf) <= 1 else None
