"""Clustering the unknown faces of the whole archive."""

from typing import cast

import numpy as np
from sqlalchemy import Connection, Text, bindparam, func, select

from faceline.arrays import Floats, Ids
from faceline.catalog import tables
from faceline.catalog.database import Database, split_chunks, translate_errors
from faceline.catalog.derivation import count_cluster_faces
from faceline.catalog.segment_sync import synchronize_segments
from faceline.catalog.segments import VectorSegments
from faceline.gallery.model_cache import Model
from faceline.storage.object_store import ObjectStore

FACES_PER_TRANSACTION = 5000
PAGE_BITS = 12


class LazyFeatures:
    """The embeddings of `rows`, read when they are indexed: an update needs few of each cluster's."""

    def __init__(self, segments: VectorSegments, space: str, rows: Ids) -> None:
        self._segments, self._space, self._rows = segments, space, rows
        self.shape = (len(rows), segments.read_rows(space, rows[:1]).shape[1])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, indices: Ids) -> Floats:
        return self._segments.read_rows(self._space, self._rows[indices])


def count_unclustered_faces(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(tables.faces.c.cluster_id == tables.UNCLUSTERED)) or 0


def cluster_unknown_faces(database: Database, store: ObjectStore, model: Model) -> None:
    """Add the unclustered faces to clusters. A cluster's id is its lowest row.

    A face in another feature space than the model's stays alone.
    """
    faces, batches, space = tables.faces, tables.batches, model.version.feature_space_digest
    page_id = faces.c.file_id * (1 << PAGE_BITS) + faces.c.page_number
    with database.read() as connection:
        # As three strings: a million row objects would take longer than the clustering.
        columns = [
            func.aggregate_strings(column.cast(Text), " ")
            for column in (faces.c.row, faces.c.cluster_id, page_id)
        ]
        is_unknown = (faces.c.cluster_id + 0).is_not(None)  # A table scan is faster than the index.
        texts = connection.execute(select(*columns).where(is_unknown)).one()
        batch_ids = connection.scalars(select(batches.c.id).where(batches.c.space == space)).all()
    values = np.array([np.fromstring(text or "", np.int64, sep=" ") for text in texts])
    rows, old_ids, page_ids = values[:, np.argsort(values[0])]
    new_ids = rows.copy()
    is_comparable = np.isin(page_ids >> (PAGE_BITS + tables.FILE_INDEX_BITS), batch_ids)
    if is_comparable.sum() > 1 and model.recipe.matcher.impostors is not None:
        from faceline.recognition.clustering import update_clusters  # Numba loads slowly.

        synchronize_segments(database, store)
        with translate_errors():
            features = cast(Floats, LazyFeatures(database.segments, space, rows[is_comparable]))
            labels = update_clusters(
                model.recipe.matcher, features, old_ids[is_comparable], page_ids[is_comparable]
            )
        _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
        new_ids[is_comparable] = rows[is_comparable][first_indices][inverse]
    update = faces.update().where(faces.c.row == bindparam("face"), faces.c.cluster_id.is_not(None))
    changed = np.flatnonzero(new_ids != old_ids)
    for indices in split_chunks(changed[np.argsort(new_ids[changed])].tolist(), FACES_PER_TRANSACTION):
        changes = zip(rows[indices].tolist(), new_ids[indices].tolist(), strict=True)
        with database.write() as connection:
            connection.execute(update, [{"face": row, "cluster_id": id_} for row, id_ in changes])
            count_cluster_faces(
                connection, {*old_ids[indices].tolist(), *new_ids[indices].tolist()} - {tables.UNCLUSTERED}
            )
