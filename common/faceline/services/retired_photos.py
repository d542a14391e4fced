"""Finding the gallery photos that must leave every model version: after a deletion or an erasure."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select

from faceline.arrays import Arrays
from faceline.catalog import tables
from faceline.catalog.blocklist import BLOCK_FPIR, PersonMatcher, find_matcher
from faceline.catalog.database import Database
from faceline.catalog.files import PersonIds, read_labels
from faceline.gallery.registry import PersonRegistry
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.table import GalleryTable
from faceline.gallery.versions import ModelRegistry
from faceline.services.erasure import MislabeledPhoto
from faceline.services.label_gallery import partition_gallery_photos
from faceline.services.person_faces import FileFace


def list_labeled_photos(
    faces: Iterable[FileFace], registry: PersonRegistry, excluded_ids: Set[int] = frozenset()
) -> list[MislabeledPhoto]:
    """Return the gallery photos of every label on `faces`, undone or not, but those of `excluded_ids`."""
    photos = {}
    for file, (face_index, page, face, state, _) in faces:
        for label in state.labels if state else ():
            if not (label.person_id and label.gallery_photo) or label.person_id in excluded_ids:
                continue
            # A label of release 0.1 has the file's own key, which all faces in that file share.
            others = [
                list(other.page.get_face_location(other.face))
                for other in file.faces
                if label.gallery_photo == file.photo_key and other.face_index != face_index
            ]
            for person_id in registry.get_all_ids(registry.resolve_id(label.person_id)):
                if others or (person_id, label.gallery_photo) not in photos:
                    photos[person_id, label.gallery_photo] = MislabeledPhoto(
                        person_id=person_id,
                        photo_id=label.gallery_photo,
                        face_location=list(page.get_face_location(face)),
                        other_locations=others,
                    )
    return list(photos.values())


@dataclass
class RetiredPhotoFinder:
    """A retired photo is in the gallery of some model version, but not of the active one."""

    _versions: ModelRegistry
    _gallery: GalleryRepository

    def find_photos(
        self, database: Database, person_ids: set[int], features: Arrays
    ) -> list[MislabeledPhoto]:
        """Return other people's retired photos that may show the person, who has `features`.

        These are the ones that match, and those of withdrawn labels whose picture has no analysis left.
        Nothing says whom the latter show, and no rollback can restore them.
        """
        orphaned_ids, active = _read_orphaned_photo_ids(database), self._gallery.open_editor()
        active_rows = active.get_metadata_rows()
        active_keys = set(active_rows.iterate_photo_keys())
        spaces_by_table = {
            digest: version.feature_space_digest
            for version in self._versions.list_versions()
            if not version.is_draft
            for digest in version.table_digests
            if digest not in active.version.table_digests
        }
        matchers = {
            space: PersonMatcher(matcher, own_features)
            for space, own_features in features.items()
            if (matcher := find_matcher(self._gallery, space))
        }
        keys: set[tuple[int, int]] = set()
        for digest, space in spaces_by_table.items():
            rows = GalleryTable.from_arrays(self._gallery.models.get_arrays(digest))
            is_retired = np.array([key not in active_keys for key in rows.iterate_photo_keys()], bool)
            rows = rows[is_retired & ~np.isin(rows.person_ids, list(person_ids))]
            is_selected = np.isin(rows.photo_ids, orphaned_ids)
            if space in matchers and (usable := rows[rows.is_usable]):
                is_selected[rows.is_usable] |= matchers[space].match_faces(usable.features, BLOCK_FPIR)
            for ids in (rows.person_ids, rows.storage_person_ids):
                keys.update(zip(ids[is_selected].tolist(), rows.photo_ids[is_selected].tolist(), strict=True))
        return [MislabeledPhoto(person_id=person_id, photo_id=photo_id) for person_id, photo_id in keys]


def _read_orphaned_photo_ids(database: Database) -> list[int]:
    labels, files = tables.labels, tables.files
    is_analyzed = select(files.c.id).where(files.c.picture_key == labels.c.picture_key).exists()
    statement = select(labels.c.picture_key).where(labels.c.gallery_photo.is_not(None), ~is_analyzed)
    with database.read() as connection:
        pictures = read_labels(connection, connection.scalars(statement))
        _, withdrawn = partition_gallery_photos(pictures.values(), PersonIds.read(connection))
    return [key.photo_id for key in withdrawn]
