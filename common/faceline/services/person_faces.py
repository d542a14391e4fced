"""Finding all of a person's stored faces, including those that carry no name."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from sqlalchemy import or_, select

from faceline.arrays import Arrays, Floats
from faceline.catalog import tables
from faceline.catalog.blocklist import PersonMatcher, find_matcher
from faceline.catalog.database import Database, execute_in
from faceline.catalog.files import CatalogFile, read_labeled_files
from faceline.catalog.labels import LabeledFace, compute_overlap, get_region
from faceline.catalog.segment_sync import synchronize_segments
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.table import GalleryTable
from faceline.gallery.versions import ModelRegistry
from faceline.recognition.match_state import create_match_state, decide_matches
from faceline.storage.object_store import ObjectStore

EXPECTED_FALSE_MATCHES = 0.5
MIN_FPIR = 1e-5
"""In a large catalog, it is better to erase a few strangers' embeddings than to miss the person's."""
MAX_EXAMPLE_COUNT = 64
FileFace = tuple[CatalogFile, LabeledFace]


@dataclass
class PersonFaceFinder:
    _store: ObjectStore
    _versions: ModelRegistry
    _gallery: GalleryRepository

    def collect_gallery_features(self, person_ids: set[int]) -> tuple[Arrays, int, int]:
        """Return the features in all versions by feature space, and the numbers of photos and of versions."""
        features: dict[str, dict[int, Floats]] = defaultdict(dict)
        photo_ids, version_count = set(), 0
        for version in self._versions.list_versions():
            if not version.is_draft and len(rows := self._get_rows(version.name, person_ids)):
                photo_ids.update(rows.photo_ids.tolist())
                version_count += 1
                rows = rows[rows.is_usable]
                features[version.feature_space_digest].update(
                    zip(rows.photo_ids.tolist(), rows.features, strict=True)
                )
        arrays = {
            space: np.array([*by_id.values()], np.float32) for space, by_id in features.items() if by_id
        }
        return arrays, len(photo_ids), version_count

    def read_gallery_crops(self, person_ids: set[int]) -> list[bytes]:
        version = self._gallery.get_active_version()
        keys = self._get_rows(version.name, person_ids).list_crop_keys(version.crop_format)
        return [crop for crop in self._store.get_objects(keys[:MAX_EXAMPLE_COUNT]) if crop]

    def find_faces(
        self, database: Database, person_ids: set[int], features: Arrays
    ) -> tuple[list[FileFace], Arrays]:
        """Return the faces that have the person's name, or no name and their likeness, in every delivery.

        Also return `features`, with the named faces as the examples of each feature space that had none.
        """
        row_count = synchronize_segments(database, self._store)
        threshold = self._gallery.get_active_version().threshold
        found = [
            (file, labeled)
            for file in self._read_candidate_files(database, person_ids)
            for labeled in file.faces
            if labeled.face.person_id in person_ids
            or (
                _may_be_person(labeled, person_ids)
                and any(m.person_id in person_ids and m.score > threshold for m in labeled.face.matches[:1])
            )
        ]
        examples = defaultdict(list)
        for file, labeled in found:
            if labeled.face.is_identifiable and file.space not in features:
                examples[file.space].append(file.first_row + labeled.face_index)
        features = dict(features) | {
            space: database.segments.read_rows(space, np.array(rows[:MAX_EXAMPLE_COUNT]))
            for space, rows in examples.items()
        }
        fpir = min(max(EXPECTED_FALSE_MATCHES / max(row_count, 1), MIN_FPIR), DEFAULT_FPIR)
        rows = self._find_formerly_named_rows(database, person_ids, row_count)
        for space, own_features in features.items():
            if matcher := find_matcher(self._gallery, space):
                person = PersonMatcher(matcher, own_features)
                for first_row, block in database.segments.iterate_blocks(space, row_count):
                    is_present = block[:, -1] > 0
                    rows.update(
                        (
                            first_row + np.flatnonzero(person.match_faces(block[:, :-1], fpir) & is_present)
                        ).tolist()
                    )
        found += [pair for pair in _read_faces(database, rows) if _may_be_person(pair[1], person_ids)]
        return _add_other_deliveries(database, found, person_ids), features

    def _find_formerly_named_rows(self, database: Database, person_ids: set[int], row_count: int) -> set[int]:
        """If the person has left the gallery, return the rows that the last version with them would name.

        A whole gallery has its own calibration, so it names faces that a gallery of one person misses.
        """
        names = [version.name for version in self._versions.list_versions() if not version.is_draft]
        active_name = self._gallery.get_active_version().name
        name = next((name for name in (active_name, *names) if self._get_rows(name, person_ids)), active_name)
        if name == active_name:
            return set()
        model, rows = self._gallery.models.get_current_model(name), set()
        shards = [*map(self._gallery.models.get_arrays, model.version.shard_digests)]
        for first_row, block in database.segments.iterate_blocks(
            model.version.feature_space_digest, row_count
        ):
            state = create_match_state(model.recipe.matcher, shards, block[:, :-1])
            decisions = decide_matches(model.calibration, state, DEFAULT_FPIR)
            is_named = decisions.is_accepted & np.isin(decisions.person_ids, list(person_ids))
            rows.update((first_row + np.flatnonzero(is_named & (block[:, -1] > 0))).tolist())
        return rows

    def _get_rows(self, version_name: str, person_ids: set[int]) -> GalleryTable:
        return GalleryTable.concatenate(
            [*map(self._gallery.open_editor(version_name).get_person_rows, person_ids)]
        )

    def _read_candidate_files(self, database: Database, person_ids: set[int]) -> list[CatalogFile]:
        """A file that no photo shows is in no index, so this scans the files' JSON."""
        files, labels = tables.files, tables.labels
        patterns = [
            pattern % id_ for id_ in person_ids for pattern in ('%%"person":%d,%%', '%%"lines":[[%d,%%')
        ]
        is_labeled = files.c.picture_key.in_(
            select(labels.c.picture_key).where(labels.c.person_id.in_(person_ids))
        )
        with database.read() as connection:
            ids = connection.scalars(
                select(files.c.id).where(or_(is_labeled, *map(files.c.pages.like, patterns)))
            )
            return read_labeled_files(connection, files.c.id, ids.all())


def _may_be_person(labeled: LabeledFace, person_ids: set[int]) -> bool:
    return labeled.face.person_id is None and person_ids.isdisjoint(labeled.face.rejected_ids)


def _read_faces(database: Database, rows: set[int]) -> list[FileFace]:
    batches, decisions = tables.batches, tables.decisions
    with database.read() as connection:
        statement = select(batches.c.first_row, batches.c.row_count, batches.c.id).where(
            batches.c.row_count > 0
        )
        ranges = np.array(
            connection.execute(statement.order_by(batches.c.first_row)).all(), np.int64
        ).reshape(-1, 3)
        offsets = defaultdict(list)
        for row in rows:
            first_row, count, batch_id = ranges[np.searchsorted(ranges[:, 0], row, "right") - 1].tolist()
            if first_row <= row < first_row + count:
                offsets[batch_id].append(row - first_row)
        indices = execute_in(
            connection, select(decisions.c.batch_id, decisions.c.file_indices), decisions.c.batch_id, offsets
        )
        file_ids = {
            tables.get_file_id(batch_id, file_index)
            for batch_id, data in indices
            for file_index in np.frombuffer(data, np.int32)[offsets[batch_id]].tolist()
        }
        files = read_labeled_files(connection, tables.files.c.id, file_ids)
    return [
        (file, face)
        for file in files
        for face in file.faces
        if not face.is_drawn and file.first_row + face.face_index in rows
    ]


def _add_other_deliveries(database: Database, faces: list[FileFace], person_ids: set[int]) -> list[FileFace]:
    """The same face in another analysis of its picture may not match, or be in another feature space."""
    regions = defaultdict(list)
    for file, labeled in faces:
        regions[file.picture_key].append(
            (labeled.page.page_number, get_region(labeled.page, labeled.face.box))
        )
    with database.read() as connection:
        files = read_labeled_files(connection, tables.files.c.picture_key, regions)
    return [
        (file, labeled)
        for file in files
        for labeled in file.faces
        if labeled.face.person_id in person_ids
        or not labeled.face.corrected
        or labeled.face.person_id is None
        if any(
            page_number == labeled.page.page_number
            and compute_overlap(region, get_region(labeled.page, labeled.face.box))
            for page_number, region in regions[file.picture_key]
        )
    ]
