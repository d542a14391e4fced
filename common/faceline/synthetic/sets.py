"""Labeled data sets of synthetic portraits."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from faceline.arrays import Floats
from faceline.synthetic.portraits import portrait

JPEG_QUALITY = 90
POINT_COLUMNS = [f"{point}_{axis}" for point in ("eye1", "eye2", "mouth") for axis in "xy"]


def person_name(person: int) -> str:
    """Return the name that `write_set` gives to identity `person`: 0 is "Synthetic 01"."""
    return f"Synthetic {person + 1:02d}"


def write_set(directory: Path, *, people: int, strangers: int, gallery_shots: int, photo_shots: int) -> None:
    """Write `gallery/<name>/`, `photos/` and `truth.csv`, in which an impostor's `person` is empty.

    `strangers` impostors are numbered from `people`. The gallery and the photos share no shot.
    """
    for person in range(people):
        for shot in range(gallery_shots):
            _save_portrait(person, shot, directory / "gallery" / person_name(person) / f"{shot + 1}.jpg")
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "truth.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["source", "person", "group", *"xywh", *POINT_COLUMNS])
        for person in range(people + strangers):
            for shot in range(photo_shots):
                source = f"{person + 1:02d}-{shot + 1}.jpg"
                landmarks = _save_portrait(person, gallery_shots + shot, directory / "photos" / source)
                coordinates = [f"{number:.1f}" for number in (*_compute_box(landmarks), *landmarks.ravel())]
                writer.writerow(
                    [source, person_name(person) if person < people else "", "front", *coordinates]
                )


def _save_portrait(person: int, shot: int, path: Path) -> Floats:
    pixels, landmarks = portrait(person, shot)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=JPEG_QUALITY)
    return landmarks


def _compute_box(landmarks: Floats) -> tuple[float, ...]:
    """Return x, y, width and height of a square from the brows to the chin."""
    side = 2.1 * float(np.linalg.norm(landmarks[1] - landmarks[0]))
    x, y = landmarks.mean(axis=0)
    return x - side / 2, y - 0.42 * side, side, side
