"""People as the catalog sees them: their counts, their faces, and what is left to review."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection, select, tuple_

from faceline.catalog import tables
from faceline.catalog.database import execute_in, select_values, translate_errors
from faceline.catalog.files import read_labeled_files
from faceline.catalog.photo_index import TermKind
from faceline.catalog.queries import count_terms
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import FaceInfo, MergeSuggestion, PersonSummary, ReviewItem
from faceline.catalog.segment_sync import synchronize_segments
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import format_person_id
from faceline.gallery.repository import GalleryRepository
from faceline.schemas import Page
from faceline.services.photo_records import PhotoRecordBuilder, format_cursor, parse_cursor
from faceline.storage.object_store import ObjectStore

MAX_ITEM_FACES = 10_000
MAX_MERGE_CANDIDATES = 5000
SUGGESTION_KIND, CLUSTER_KIND = 0, 1


@dataclass
class CatalogPeople:
    _store: ObjectStore
    _catalog: CatalogRepository
    _gallery: GalleryRepository
    _people: PeopleRepository

    def list_summaries(self, search: str, after: str | None, limit: int) -> Page[PersonSummary]:
        database, faces, text = self._catalog.open_database(), tables.faces, _fold_text(search)
        erased_ids, cursor = self._people.get_tombstones().erased, parse_cursor(after, 2)
        people = {
            id_: person
            for id_, person in self._people.get_registry().people.items()
            if id_ not in erased_ids and (not text or text in _fold_text(person.name))
        }
        with database.read() as connection:
            counts = defaultdict(lambda: (0, 0), count_terms(database, connection, TermKind.PERSON))
            order = sorted(key for id_ in people if (key := (-counts[id_][0], id_)) > (cursor or ()))
            page_ids = [id_ for _, id_ in order[:limit]]
            ids = select_values(connection, page_ids, faces.c.person_id).subquery()
            best = select(faces.c.row).where(faces.c.person_id == ids.c[0]).order_by(faces.c.certainty.desc())
            rows = connection.execute(select(ids.c[0], best.limit(1).scalar_subquery())).all()
            covers = _read_face_ids(connection, faces.c.row.in_([row for _, row in rows]), faces.c.row, limit)
        cover_ids = {id_: covers.get(row) for id_, row in rows}
        items = [
            PersonSummary(
                id=format_person_id(id_),
                name=people[id_].name,
                photo_count=counts[id_][0],
                face_count=counts[id_][1],
                cover_face=cover_ids.get(id_),
            )
            for id_ in page_ids
        ]
        return Page(items=items, next=format_cursor(order[limit - 1]) if len(order) > limit else None)

    def list_faces(self, person: str, after: str | None, limit: int) -> Page[FaceInfo]:
        faces, builder = tables.faces, PhotoRecordBuilder(self._people)
        statement = select(faces).where(faces.c.person_id == self._people.find_person_id(person))
        if cursor := parse_cursor(after, 2):
            certainty = float(np.int64(cursor[0]).view(np.float64))
            statement = statement.where(tuple_(faces.c.certainty, faces.c.row) > tuple_(certainty, cursor[1]))
        with self._catalog.read() as connection:
            rows = connection.execute(
                statement.order_by(faces.c.certainty, faces.c.row).limit(limit + 1)
            ).all()
            files = {
                f.id: f
                for f in read_labeled_files(connection, tables.files.c.id, {row.file_id for row in rows})
            }
        items = [
            builder.build_face_info(files[row.file_id], face, files[row.file_id].pages[0].source)
            for row in rows[:limit]
            for face in files[row.file_id].faces
            if face.face_index == row.face_index
        ]
        last = rows[limit - 1] if len(rows) > limit else None
        return Page(
            items=items,
            next=last and format_cursor([int(np.float64(last.certainty).view(np.int64)), last.row]),
        )

    def suggest_merges(self) -> list[MergeSuggestion]:
        """Find people whose gallery photo would be named as someone else if they were not enrolled."""
        model, builder = self._gallery.get_active_model(), PhotoRecordBuilder(self._people)
        table = self._gallery.open_editor(model.version.name).get_all_rows()
        table = table[table.is_usable]
        person_ids, first_rows, photo_counts = np.unique(
            table.person_ids, return_index=True, return_counts=True
        )
        if len(person_ids) < 2:
            return []
        probes = table[first_rows[-MAX_MERGE_CANDIDATES:]]  # A duplicate is found from its later id.
        matcher, shards = (
            model.recipe.matcher,
            [*map(self._gallery.models.get_arrays, model.version.shard_digests)],
        )
        matches = matcher.search_shards(shards, probes.features, probes.person_ids)
        names = matcher.identify_faces(
            probes.features,
            matches,
            model.calibration,
            fpir=DEFAULT_FPIR / 10,
            is_identifiable=probes.is_usable,
            page_ids=None,
        )
        sizes = dict(zip(person_ids.tolist(), photo_counts.tolist(), strict=True))
        scores: dict[tuple[int, ...], float] = {}
        for *pair, score in zip(
            probes.person_ids.tolist(), names.person_ids.tolist(), names.scores[:, 0].tolist(), strict=True
        ):
            if pair[1] in sizes:
                key = tuple(sorted(pair, key=lambda id_: (sizes[id_], -id_)))
                scores[key] = max(score, scores.get(key, 0))
        pairs = ((builder.list_people(pair), score) for pair, score in scores.items())
        suggestions = [
            MergeSuggestion(person=p[0], into=p[1], score=score) for p, score in pairs if len(p) == 2
        ]
        return sorted(suggestions, key=lambda item: (-item.score, item.person.id))

    def list_review_items(
        self, kind: Literal["cluster", "suggestion"] | None, after: str | None, limit: int
    ) -> Page[ReviewItem]:
        faces, clusters, cursor = tables.faces, tables.clusters, parse_cursor(after, 3)
        database, builder = self._catalog.open_database(), PhotoRecordBuilder(self._people)
        keys: list[tuple[int, int, int]] = []
        with database.read() as connection:
            if kind != "cluster":
                counts = count_terms(database, connection, TermKind.SUGGESTION).items()
                keys += [(-n, SUGGESTION_KIND, id_) for id_, (_, n) in counts if builder.list_people([id_])]
            if kind != "suggestion":
                statement = (
                    select(clusters).order_by(clusters.c.face_count.desc(), clusters.c.id).limit(limit + 1)
                )
                if cursor:
                    statement = statement.where(
                        tuple_(-clusters.c.face_count, CLUSTER_KIND, clusters.c.id) > tuple_(*cursor)
                    )
                keys += [(-count, CLUSTER_KIND, id_) for id_, count in connection.execute(statement)]
            keys = sorted(key for key in keys if key > (cursor or ()))
            items = []
            for count, item_kind, id_ in keys[:limit]:
                if item_kind == SUGGESTION_KIND:
                    ids = _read_face_ids(
                        connection, faces.c.suggested_id == id_, faces.c.certainty.desc(), MAX_ITEM_FACES
                    )
                    person = builder.list_people([id_])[0]
                    items.append(
                        ReviewItem(kind="suggestion", person=person, face_count=-count, faces=[*ids.values()])
                    )
                else:
                    face_ids = self._list_cluster_faces(connection, id_)
                    items.append(ReviewItem(kind="cluster", person=None, face_count=-count, faces=face_ids))
        return Page(items=items, next=format_cursor(keys[limit - 1]) if len(keys) > limit else None)

    def _list_cluster_faces(self, connection: Connection, cluster_id: int) -> list[str]:
        """Return the face ids, the nearest to the cluster's mean first."""
        database, batches = self._catalog.open_database(), tables.batches
        ids = _read_face_ids(
            connection, tables.faces.c.cluster_id == cluster_id, tables.faces.c.row, MAX_ITEM_FACES
        )
        rows = np.array([*ids], np.int64)
        statement = select(batches.c.space).where(
            batches.c.first_row <= int(rows[0]), batches.c.row_count > 0
        )
        space = connection.scalar(statement.order_by(batches.c.first_row.desc()).limit(1)) or ""
        if rows[-1] >= database.synchronized[0]:
            synchronize_segments(database, self._store)
        with translate_errors():
            features = database.segments.read_rows(space, rows)
        distances = np.square(features - features.mean(axis=0)).sum(axis=1)
        return [ids[row] for row in rows[np.argsort(distances, kind="stable")].tolist()]


def _read_face_ids(connection: Connection, condition: Any, order: Any, limit: int) -> dict[int, str]:
    """Return face ids by vector row, in this order."""
    faces, batches, jobs = tables.faces, tables.batches, tables.jobs
    rows = connection.execute(
        select(faces.c.row, faces.c.file_id, faces.c.face_index).where(condition).order_by(order).limit(limit)
    ).all()
    statement = select(batches.c.id, jobs.c.id, batches.c.batch_index).where(
        jobs.c.number == batches.c.job_number
    )
    batch_ids = {file_id >> tables.FILE_INDEX_BITS for _, file_id, _ in rows}
    prefixes = {
        id_: f"{job_id}.{index}"
        for id_, job_id, index in execute_in(connection, statement, batches.c.id, batch_ids)
    }
    positions = ((row, *divmod(file_id, 1 << tables.FILE_INDEX_BITS), index) for row, file_id, index in rows)
    return {
        row: f"{prefixes[batch_id]}.{file_index}.{index}" for row, batch_id, file_index, index in positions
    }


def _fold_text(text: str) -> str:
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.strip().casefold()) if not unicodedata.combining(c)
    )
