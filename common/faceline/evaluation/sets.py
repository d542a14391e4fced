"""A directory of labeled photos, in either layout, and its split into a gallery and a probe set."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from faceline.errors import InvalidInputError
from faceline.sources.galleries import GalleryPhoto, read_gallery
from faceline.sources.input_files import InputFile, format_error
from faceline.sources.pairing import NamesTable, Row
from faceline.sources.traversal import walk_sources
from faceline.sources.truth import TrueFace, read_truth

IMPOSTOR_FRACTION = 0.25
MAX_ENROLLED_PHOTOS = 5
"""The most photos of one person that a split enrolls. It never enrolls more than half of them."""


@dataclass(frozen=True)
class LabeledSet:
    directory: Path
    """The directory that contains the photos."""
    sources: frozenset[str]
    """All photos. One that has no entry in `faces` is labeled as containing no face."""
    faces: list[TrueFace]
    gallery: Path | None = None
    """The set's own gallery directory."""

    @classmethod
    def read(cls, root: Path, *, excluded_directory: Path | None = None) -> Self:
        """Read the labels from `truth.csv` if it exists, else from one subdirectory for each person."""
        if not root.is_dir():
            raise InvalidInputError(f"{root} is not a directory.")
        directory = root / "photos" if (root / "photos").is_dir() else root
        gallery = root / "gallery" if (root / "gallery").is_dir() else None
        excluded_prefixes = tuple(
            f"{path.resolve().relative_to(directory.resolve()).as_posix()}/"
            for path in (gallery, excluded_directory)
            if path and path.resolve().is_relative_to(directory.resolve())
        )
        # An unreadable file keeps its label, so it counts as a miss.
        listing = [
            replace(item, data=b"")
            for item in walk_sources([directory])
            if not item.source.startswith(excluded_prefixes)
        ]
        photos = [photo for photo in read_gallery(listing) if isinstance(photo, GalleryPhoto)]
        if not photos:
            raise InvalidInputError(f"{directory} contains no photo.")
        sources = frozenset(photo.item.source for photo in photos)
        if (truth_path := root / "truth.csv").exists():
            try:
                return cls(directory, sources, read_truth(truth_path.read_bytes(), sources), gallery)
            except (OSError, InvalidInputError) as error:
                raise InvalidInputError(f"{truth_path}: {format_error(error)}.") from None
        if not any("/" in source for source in sources):
            raise InvalidInputError(
                f"{root} has no labels: add a truth.csv, or one subdirectory for each person."
            )
        return cls(
            directory, sources, [TrueFace(photo.item.source, photo.person) for photo in photos], gallery
        )

    def iter_files(self) -> Iterator[InputFile]:
        return (item for item in walk_sources([self.directory]) if item.source in self.sources)

    def select_sources(self, sources: frozenset[str]) -> Self:
        return replace(self, sources=sources, faces=[face for face in self.faces if face.source in sources])

    def split(self, seed: int) -> tuple[Self, Self]:
        """Return the gallery, whose photos have one label each, and the probes, which include impostors."""
        row_counts = Counter(face.source for face in self.faces)
        single_face_sources: dict[str, list[str]] = defaultdict(list)
        for face in self.faces:
            if face.person and row_counts[face.source] == 1:
                single_face_sources[face.person].append(face.source)
        eligible_people = sorted(
            person for person, sources in single_face_sources.items() if len(sources) > 1
        )
        if not eligible_people:
            raise InvalidInputError(
                "No person in the set has two photos, one to enroll and one to identify; pass --gallery."
            )
        person_count = len({face.person for face in self.faces} - {None})
        enrolled_count = min(len(eligible_people), max(1, int(person_count * (1 - IMPOSTOR_FRACTION))))
        rng = random.Random(seed)
        gallery_sources = frozenset(
            source
            for person in rng.sample(eligible_people, enrolled_count)
            for source in rng.sample(
                sorted(single_face_sources[person]),
                min(MAX_ENROLLED_PHOTOS, len(single_face_sources[person]) // 2),
            )
        )
        return self.select_sources(gallery_sources), self.select_sources(self.sources - gallery_sources)

    def to_names_table(self) -> NamesTable:
        """Return the labels of a split's gallery in the form that enrollment takes."""
        rows = (Row(line, face.source, face.person or "", None) for line, face in enumerate(self.faces, 1))
        return NamesTable(tuple(rows), ())
