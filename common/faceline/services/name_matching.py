"""From the names in photos' metadata to labels on their faces: by overlap, and by inference."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import select

from faceline.arrays import Floats
from faceline.catalog import tables
from faceline.catalog.database import Database, execute_in, split_chunks
from faceline.catalog.files import CatalogFile, read_labeled_files
from faceline.catalog.schemas import ImportedLabel
from faceline.errors import InvalidInputError
from faceline.gallery.editor import GalleryEditor
from faceline.gallery.registry import PERSON_ID_PATTERN, PersonRegistry, format_person_id
from faceline.media.metadata.regions import NamedRegion, match_regions
from faceline.recognition.caption_inference import NO_NAME, infer_names
from faceline.schemas import FileIssue
from faceline.services.drawn_regions import find_drawn_face
from faceline.services.labeling import FoundFace
from faceline.sources.names import clean_name
from faceline.sync.photo_names import PhotoNames
from faceline.sync.schemas import MAX_LISTED_ISSUES, NameImportReport

PHOTOS_PER_QUERY = 5000
MAX_REFERENCE_FACES = 8
"""For each person: the gallery photos, and as many of the user's labels, that guide the inference."""


@dataclass
class CaptionedFaces:
    """The input of `infer_names` for one feature space. A person is a name or an id such as `id:12`."""

    captions: list[list[str]] = field(default_factory=list)
    face_ids: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    photo_indices: list[int] = field(default_factory=list)
    known_people: list[str | None] = field(default_factory=list)

    def add_photo(self, file: CatalogFile, caption: list[str], known_people: dict[int, str]) -> None:
        for index, _, face, _, _ in file.faces:
            if face.is_identifiable and (caption or index in known_people):
                self.face_ids.append(file.get_face_id(index))
                self.rows.append(file.first_row + index)
                self.photo_indices.append(len(self.captions))
                self.known_people.append(known_people.get(index))
        self.captions.append(caption)


class NameMatcher:
    def __init__(
        self, database: Database, registry: PersonRegistry, open_gallery: Callable[[], GalleryEditor]
    ):
        self._database, self._registry, self._open_gallery = database, registry, open_gallery
        self.report, self.labels = NameImportReport(), list[ImportedLabel]()
        self.drawn_faces: dict[str, FoundFace] = {}
        self._faces_by_space: dict[str, CaptionedFaces] = defaultdict(CaptionedFaces)
        # A former name still means the person, so that an import does not revert a rename or a merge.
        self._ids_by_name: dict[str, list[int]] = {}
        for is_current in (False, True):
            ids_by_name = defaultdict(list)
            for person_id, person in registry.people.items():
                for name in [person.name] if is_current else person.former_names:
                    ids_by_name[name].append(person_id)
            self._ids_by_name |= ids_by_name

    def match_photos(self, photos: Sequence[PhotoNames]) -> None:
        """Fill `labels` and `report`. The result does not depend on the order of `photos`."""
        copies: dict[int, list[PhotoNames]] = defaultdict(list)
        for photo in sorted(photos, key=lambda photo: photo.source):
            for warning in photo.warnings:
                self._add_warning(photo.source, warning)
            self.report.stale += photo.stale_count
            if photo.regions or photo.names:
                copies[tables.get_photo_key(photo.photo_id)].append(photo)
        for keys in split_chunks(copies, PHOTOS_PER_QUERY):
            with self._database.read() as connection:
                files = read_labeled_files(connection, tables.files.c.photo_key, keys)
            shown = {file.photo_key: file for file in sorted(files, key=lambda file: file.precedence)}
            for key in keys:
                if key in shown:
                    self._match_photo(shown[key], copies[key])
                else:
                    self._add_warning(copies[key][0].source, "its names are ignored: it has no analysis")
        for space, faces in self._faces_by_space.items():
            if any(faces.captions):
                self._infer_names(space, faces)

    def _match_photo(self, file: CatalogFile, copies: list[PhotoNames]) -> None:
        """`copies` have the same bytes, and may differ in their sidecars."""
        faces = [face for face in file.faces if face.page.page_number == 1 and not face.is_drawn]
        width, height = file.pages[0].size or (1, 1)
        boxes = [(x / width, y / height, w / width, h / height) for x, y, w, h in (f.face.box for f in faces)]
        people: dict[int, str] = {}
        for photo in copies:
            regions = [NamedRegion(region.name, region.box, region.format) for region in photo.regions]
            for region, index in zip(photo.regions, match_regions(regions, boxes), strict=True):
                if (
                    index is None
                    and region.drawn
                    and (drawn := find_drawn_face(self._database, file, region.box))
                ):
                    if person := self._resolve_name(photo.source, region.name):
                        self.drawn_faces[face_id := f"{file.photo_id} {drawn.labeled.face.box}"] = drawn
                        self.labels.append(ImportedLabel(face=face_id, name=person))
                        self.report.regions += 1
                elif index is None:
                    self.report.stale += 1
                    self._add_warning(photo.source, f"the region of {region.name} matches no single face")
                elif person := self._resolve_name(photo.source, region.name):
                    people.setdefault(faces[index].face_index, person)
        self.labels += (ImportedLabel(face=file.get_face_id(i), name=person) for i, person in people.items())
        self.report.regions += len(people)
        names = (self._resolve_name(photo.source, name) for photo in copies for name in photo.names)
        located = set(people.values())
        for index, _, _, state, _ in file.faces:
            if state and state.origin == "user" and state.person_id:
                people[index] = format_person_id(state.person_id)
        caption = [name for name in dict.fromkeys(names) if name and name not in {*located, *people.values()}]
        self.report.unassigned += len(caption)
        if caption or people:
            self._faces_by_space[file.space].add_photo(file, caption and [*caption, *people.values()], people)

    def _resolve_name(self, source: str, name: str) -> str | None:
        try:
            name = clean_name(name)
            person_ids = self._ids_by_name.get(name, [])
            if len(person_ids) > 1 or PERSON_ID_PATTERN.fullmatch(name):
                raise InvalidInputError("it does not identify one person")
        except InvalidInputError as error:
            self._add_warning(source, f"the name {name[:200]!r} is ignored: {error}")
            return None
        return format_person_id(person_ids[0]) if person_ids else name

    def _infer_names(self, space: str, faces: CaptionedFaces) -> None:
        people = list(dict.fromkeys(person for caption in faces.captions for person in caption))
        name_ids = {person: index for index, person in enumerate(people)}
        if not faces.rows:
            return
        features = [self._database.segments.read_rows(space, np.array(faces.rows))]
        known = [
            name_ids.setdefault(person, len(name_ids)) if person else NO_NAME for person in faces.known_people
        ]
        for person, reference in self._read_reference_features(space, people, set(faces.rows)):
            features.append(reference)
            known += [name_ids[person]] * len(reference)
        count, reference_count = len(faces.captions), len(known) - len(faces.rows)
        captions = [list(dict.fromkeys(name_ids[person] for person in names)) for names in faces.captions]
        inferred = infer_names(
            np.concatenate(features),
            np.array([*faces.photo_indices, *range(count, count + reference_count)]),
            captions + [[]] * reference_count,
            np.array(known),
        )
        people = list(name_ids)
        for index, face_id in enumerate(faces.face_ids):
            if known[index] == NO_NAME and (name_id := inferred.name_ids[index]) != NO_NAME:
                is_doubtful = not inferred.is_confident[index]
                self.labels.append(
                    ImportedLabel(face=face_id, name=people[name_id], inferred=True, doubtful=is_doubtful)
                )
                self.report.inferred += not is_doubtful
                self.report.doubtful += is_doubtful
                self.report.unassigned -= name_id in captions[faces.photo_indices[index]]

    def _read_reference_features(
        self, space: str, people: list[str], used_rows: set[int]
    ) -> list[tuple[str, Floats]]:
        """Return enrolled and user-labeled faces. An import adds neither, so a repeat has the same input."""
        person_ids = {person: int(m[1]) for person in people if (m := PERSON_ID_PATTERN.fullmatch(person))}
        if not person_ids:
            return []
        editor, labels, faces, references = self._open_gallery(), tables.labels, tables.faces, []
        with self._database.read() as connection:
            statement = select(labels.c.gallery_photo).where(labels.c.gallery_photo.is_not(None))
            label_photo_ids = set(connection.scalars(statement))
            for person, person_id in person_ids.items():
                if editor.version.feature_space_digest == space:
                    table = editor.get_person_rows(person_id)
                    is_enrolled = np.array([i not in label_photo_ids for i in table.photo_ids.tolist()], bool)
                    references.append((person, table.features[is_enrolled & table.is_usable]))
            statement = select(faces.c.person_id, faces.c.file_id).where(faces.c.certainty >= 1)
            file_ids = defaultdict(list)
            for person_id, file_id in sorted(
                execute_in(connection, statement, faces.c.person_id, person_ids.values())
            ):
                file_ids[person_id].append(file_id)
            for person, person_id in person_ids.items():
                files = read_labeled_files(
                    connection, tables.files.c.id, file_ids[person_id][:MAX_REFERENCE_FACES]
                )
                rows = {
                    file.first_row + index
                    for file in files
                    for index, _, face, state, _ in file.faces
                    if file.space == space and face.is_identifiable
                    if state and (state.origin, state.person_id) == ("user", person_id)
                }
                rows_array = np.array(sorted(rows - used_rows), np.int64)
                references.append((person, self._database.segments.read_rows(space, rows_array)))
        return [(person, features[:MAX_REFERENCE_FACES]) for person, features in references if len(features)]

    def _add_warning(self, source: str, reason: str) -> None:
        if len(self.report.warnings) < MAX_LISTED_ISSUES:
            self.report.warnings.append(FileIssue(source=source, reason=reason))
