"""Keeping names current: finding the faces that a gallery change affects, and renaming them in SQL."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import bindparam, select

from faceline.catalog import tables
from faceline.catalog.database import Database, SqlRow, execute_in, split_chunks
from faceline.catalog.derivation import mark_dirty, refresh_photos
from faceline.catalog.fetched_batches import FetchedBatch
from faceline.catalog.files import (
    FIXED_DECISION,
    encode_decisions,
    read_labeled_files,
    save_files,
)
from faceline.catalog.match_cache import MatchCache
from faceline.catalog.segment_search import search_segments
from faceline.catalog.segment_sync import synchronize_segments
from faceline.catalog.segments import SEGMENT_ROWS
from faceline.coordination.messages import ALL_SHARDS
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.model_cache import Model
from faceline.gallery.repository import GalleryRepository
from faceline.pipeline.identification import identify_pages
from faceline.pipeline.page_results import PageResult, collect_faces, stack_features
from faceline.storage.object_store import ObjectStore

BATCHES_PER_CHECK = 1024
FILES_PER_TRANSACTION = 100
MAX_PRIORITY_PEOPLE = 4
MAX_PRIORITY_FACES = 5000


@dataclass(frozen=True)
class GalleryStamp:
    """All that a face's name depends on, apart from its labels and its job's options."""

    version_name: str
    epoch: int
    fpir: float

    def __str__(self) -> str:
        return f"{self.version_name} {self.epoch} {self.fpir}"

    def get_job_fpir(self, job_fpir: float) -> float:
        return self.fpir if job_fpir == DEFAULT_FPIR else job_fpir

    def find_batch_stamp(self, batch: FetchedBatch) -> str | None:
        """Return the stamp if this version has scored the batch, and nothing has changed it since."""
        is_current = batch.header.model == self.version_name and not batch.header.revision
        return str(self) if is_current and self.fpir == DEFAULT_FPIR else None

    def match_unchecked(self) -> Any:
        return tables.batches.c.checked_stamp != str(self)


def select_batches() -> Any:
    batches, jobs = tables.batches, tables.jobs
    columns = (batches, jobs.c.id.label("job_id"), jobs.c.fpir, jobs.c.unique_names)
    return select(*columns).join_from(batches, jobs, jobs.c.number == batches.c.job_number)


@dataclass
class NameUpdater:
    _store: ObjectStore
    _gallery: GalleryRepository

    def __post_init__(self) -> None:
        self._matches = MatchCache(self._gallery.models)

    def check_batches(self, database: Database, stamp: GalleryStamp) -> bool:
        """Rename the faces of one group of unchecked batches in SQL. Return False if none is left."""
        table, decisions = tables.batches, tables.decisions
        statement = select_batches().add_columns(decisions.c.decisions, decisions.c.file_indices)
        statement = statement.join(decisions, decisions.c.batch_id == table.c.id).where(
            stamp.match_unchecked()
        )
        with database.read() as connection:
            batches = connection.execute(statement.order_by(table.c.first_row).limit(BATCHES_PER_CHECK)).all()
        if not batches:
            return False
        batches = [b for b in batches if b.first_row < batches[0].first_row + 2 * SEGMENT_ROWS]
        model = self._gallery.models.get_current_model(stamp.version_name)
        space, crop_format = model.version.feature_space_digest, model.version.crop_format
        comparable = {batch.id: batch for batch in batches if batch.space == space and batch.row_count}
        if comparable:
            self._rename_new_people(database, model, stamp)
            file_ids = self._find_affected_files(database, model, stamp, list(comparable.values()))
            for chunk in split_chunks(file_ids, FILES_PER_TRANSACTION):
                self._rename_files(database, model, stamp, comparable, chunk)
        with database.write() as connection:
            is_seen = (table.c.id == bindparam("batch")) & (table.c.checked_stamp == bindparam("seen"))
            values = [
                {
                    "batch": b.id,
                    "seen": b.checked_stamp,
                    "needs_conversion": b.space != space and b.views == crop_format,
                }
                for b in batches
            ]
            connection.execute(table.update().where(is_seen).values(checked_stamp=str(stamp)), values)
        return True

    def warm_cache(self, database: Database, stamp: GalleryStamp) -> bool:
        """Prepare one segment of a large catalog for the next gallery change. False if all are prepared."""
        with database.read() as connection:
            if (connection.scalar(select(tables.state.c.next_row)) or 0) < SEGMENT_ROWS:
                return False
        model = self._gallery.models.get_current_model(stamp.version_name)
        return self._matches.warm_segment(database, model, synchronize_segments(database, self._store))

    def _rename_new_people(self, database: Database, model: Model, stamp: GalleryStamp) -> None:
        """In a large catalog, list a new person's clearest faces before the full comparison reaches them."""
        person_ids = self._matches.find_new_people(database, model)
        row_count = synchronize_segments(database, self._store) if person_ids else 0
        matcher, space = model.recipe.matcher, model.version.feature_space_digest
        if row_count < SEGMENT_ROWS or len(person_ids) > MAX_PRIORITY_PEOPLE or matcher.impostors is None:
            return
        faces, table = tables.faces, tables.batches
        for person_id in person_ids:
            rows = self._gallery.open_editor(stamp.version_name).get_person_rows(person_id)
            query = matcher.normalize_features(rows.features[rows.is_usable]).mean(axis=0)
            hits, _ = search_segments(database.segments, space, row_count, matcher, query)
            with database.read() as connection:
                found = execute_in(
                    connection, select(faces.c.file_id), faces.c.row, hits[:MAX_PRIORITY_FACES].tolist()
                )
                file_ids = sorted({file_id for (file_id,) in found})
                batch_ids = {file_id >> tables.FILE_INDEX_BITS for file_id in file_ids}
                batches = {b.id: b for b in execute_in(connection, select_batches(), table.c.id, batch_ids)}
            for chunk in split_chunks(file_ids, FILES_PER_TRANSACTION):
                self._rename_files(database, model, stamp, batches, chunk)

    def _find_affected_files(
        self, database: Database, model: Model, stamp: GalleryStamp, batches: list[SqlRow]
    ) -> list[int]:
        row_count = synchronize_segments(database, self._store)
        file_ids = []
        for fpir in {stamp.get_job_fpir(batch.fpir) for batch in batches}:
            group = [batch for batch in batches if stamp.get_job_fpir(batch.fpir) == fpir]
            rows = np.concatenate([np.arange(b.first_row, b.first_row + b.row_count) for b in group])
            stored = np.frombuffer(b"".join(batch.decisions for batch in group), np.int32)
            indices = np.frombuffer(b"".join(batch.file_indices for batch in group), np.int32)
            first_ids = np.repeat([tables.get_file_id(b.id, 0) for b in group], [b.row_count for b in group])
            current = self._matches.decide_rows(database, model, rows, row_count, fpir)
            file_ids += np.unique(
                (first_ids + indices)[(stored != current) & (stored != FIXED_DECISION)]
            ).tolist()
        return file_ids

    def _rename_files(
        self,
        database: Database,
        model: Model,
        stamp: GalleryStamp,
        batches: dict[int, SqlRow],
        ids: list[int],
    ) -> None:
        with database.read() as connection:
            files = read_labeled_files(connection, tables.files.c.id, ids)
        before = {file.id: encode_decisions(file.pages) for file in files}
        groups = defaultdict(list)
        for file in (file for file in files if file.space == model.version.feature_space_digest):
            batch = batches[file.batch_id]
            groups[stamp.get_job_fpir(batch.fpir), batch.unique_names].append(file)
        for (fpir, unique_names), group in groups.items():
            pages = [page for file in group for page in file.pages]
            rows = [file.first_row + index for file in group for index in range(len(before[file.id]))]
            features = database.segments.read_rows(
                model.version.feature_space_digest, np.array(rows, np.int64)
            )
            faces = collect_faces(pages)
            old_matches = [face.matches for face in faces]
            for face, vector in zip(faces, features, strict=True):
                face.features, face.crop = vector, b"-"  # Without a crop, a face counts as erased.
            identify_with_model(model, pages, fpir, unique_names)
            for face, matches in zip(faces, old_matches, strict=True):
                if not face.is_identifiable:  # The segments do not have its features.
                    face.matches = matches
            for page in pages:
                page.model = model.version.name
        if changed := [file for file in files if before[file.id] != encode_decisions(file.pages)]:
            with database.write() as connection:
                table = tables.batches
                current = execute_in(
                    connection, select(table), table.c.id, {file.batch_id for file in changed}
                )
                ids = [row.id for row in current if row.checked_stamp == batches[row.id].checked_stamp]
                if changed := [file for file in changed if file.batch_id in ids]:  # Others are checked again.
                    mark_dirty(connection, save_files(connection, changed))  # Not for a near miss alone.
                    refresh_photos(connection, {file.photo_key for file in changed})


def identify_with_model(model: Model, pages: list[PageResult], fpir: float, unique_names: bool) -> None:
    if faces := collect_faces(pages):
        searches = [model.search_group(ALL_SHARDS, stack_features(faces))]
        identify_pages(
            pages, searches, model.recipe.matcher, model.calibration, fpir=fpir, unique_names=unique_names
        )
