"""Reading analyses and their labels from SQL."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, select

from faceline.catalog import tables
from faceline.catalog.database import execute_in
from faceline.catalog.labels import LabeledFace, LabelRow, apply_labels
from faceline.pipeline.page_results import PageResult

PAGES_ADAPTER = TypeAdapter(list[PageResult])
FIXED_DECISION = -(1 << 31)
"""The decision for a face whose name no gallery change can affect."""
REPEATED_NAME_OFFSET = 1 << 30
"""Marks a name that a page has twice. It equals no computed decision, so the page is always checked."""


@dataclass(frozen=True)
class PersonIds:
    """The merges and erasures that the catalog has applied."""

    merged: Mapping[int, int]
    erased: frozenset[int]

    @classmethod
    def read(cls, connection: Connection) -> Self:
        merged, erased = connection.execute(
            select(tables.state.c.merged_ids, tables.state.c.erased_ids)
        ).one()
        return cls(
            {int(key): value for key, value in json.loads(merged).items()}, frozenset(json.loads(erased))
        )

    def resolve_id(self, person_id: int) -> int:
        return self.merged.get(person_id, person_id)

    def find_current_id(self, person_id: int | None) -> int | None:
        return (
            None if person_id is None or person_id in self.erased else self.merged.get(person_id, person_id)
        )


@dataclass(slots=True)
class CatalogFile:
    id: int
    batch_id: int
    photo_key: int
    picture_key: int
    first_row: int
    is_failed: bool
    model: str
    document: str
    job_id: str
    job_number: int
    job_created: int
    is_source: bool
    batch_index: int
    space: str
    crop_format: str
    pages: list[PageResult]
    """While the file is being indexed, these are PageViews unless it has labels."""
    faces: list[LabeledFace] = field(default_factory=list)
    """Set by `label_files`."""

    @property
    def photo_id(self) -> str:
        return self.pages[0].photo_id or ""

    @property
    def picture_id(self) -> str:
        return self.pages[0].picture_id or self.photo_id

    @property
    def precedence(self) -> tuple[bool, int, str, int, int]:
        """Of a photo's files, the one with the highest is shown."""
        return not self.is_failed, self.job_created, self.job_id, self.batch_index, self.id

    def get_face_id(self, face_index: int) -> str:
        return f"{self.job_id}.{self.batch_index}.{self.pages[0].file_index}.{face_index}"


def serialize_pages(pages: list[PageResult]) -> str:
    return PAGES_ADAPTER.dump_json(pages, by_alias=True, exclude_none=True).decode()


def encode_decisions(pages: list[PageResult]) -> list[int]:
    """Return each face's person id, the negated id of its near miss, 0 for neither, or FIXED_DECISION."""
    decisions = []
    for page in pages:
        person_ids = [face.person_id for face in page.faces]
        for face in page.faces:
            if face.corrected or not face.is_identifiable:
                decisions.append(FIXED_DECISION)
            elif face.person_id:
                decisions.append(
                    face.person_id + REPEATED_NAME_OFFSET * (person_ids.count(face.person_id) > 1)
                )
            else:
                decisions.append(-face.matches[0].person_id if face.near_miss else 0)
    return decisions


def match_batch_files(batch_id: int) -> Any:
    return tables.files.c.id.between(tables.get_file_id(batch_id, 0), tables.get_file_id(batch_id + 1, 0) - 1)


def create_unchecked_stamp() -> str:
    """It is random, so that a check that started before the change cannot mark the batch as checked."""
    return secrets.token_hex(8)


def save_files(connection: Connection, files: list[CatalogFile]) -> set[int]:
    """Store the `pages` of `files` and their decisions. Return the batches in which a name changed."""
    table, batches = tables.decisions, tables.batches
    statement = select(table.c.batch_id, batches.c.first_row, table.c.decisions).where(
        batches.c.id == table.c.batch_id
    )
    rows = execute_in(connection, statement, table.c.batch_id, {file.batch_id for file in files})
    decisions = {id_: (first_row, np.frombuffer(data, np.int32).copy()) for id_, first_row, data in rows}
    renamed_ids = set()
    for file in files:
        (first_row, values), new = decisions[file.batch_id], np.array(encode_decisions(file.pages), np.int32)
        old = values[file.first_row - first_row :][: len(new)]
        if (old.clip(0) != new.clip(0)).any():
            renamed_ids.add(file.batch_id)
        old[:], file.document = new, serialize_pages(file.pages)
    connection.execute(
        tables.files.update().where(tables.files.c.id == bindparam("file")),
        [{"file": file.id, "pages": file.document} for file in files],
    )
    connection.execute(
        table.update().where(table.c.batch_id == bindparam("batch")),
        [{"batch": id_, "decisions": values.tobytes()} for id_, (_, values) in decisions.items()],
    )
    return renamed_ids


def read_files(connection: Connection, column: Any, values: Iterable[int]) -> list[CatalogFile]:
    """Return the files whose `column` is in `values`, without their labels."""
    files, batches, jobs = tables.files, tables.batches, tables.jobs
    statement = select(
        files,
        jobs.c.id,
        jobs.c.number,
        jobs.c.created,
        jobs.c.is_source,
        batches.c.batch_index,
        batches.c.space,
        batches.c.views,
    ).select_from(
        files.join(batches, batches.c.id == files.c.batch_id).join(
            jobs, jobs.c.number == batches.c.job_number
        )
    )
    rows = execute_in(connection, statement, column, values)
    return [CatalogFile(*row, PAGES_ADAPTER.validate_json(row.pages)) for row in rows]  # type: ignore[call-arg]


def read_labels(connection: Connection, picture_keys: Iterable[int]) -> dict[int, list[LabelRow]]:
    table, labels = tables.labels, defaultdict(list)
    statement = select(table).order_by(table.c.event_id, table.c.position)
    for event_id, _, key, page_number, *values in execute_in(
        connection, statement, table.c.picture_key, set(picture_keys)
    ):
        labels[key].append(LabelRow(page_number, tuple(values[:4]), *values[4:], event_id))  # type: ignore[call-arg]
    return labels


def label_files(connection: Connection, files: list[CatalogFile], person_ids: PersonIds) -> list[CatalogFile]:
    """Apply the current labels to `files`, and return those that did not show them yet."""
    labels, changed = read_labels(connection, (file.picture_key for file in files)), []
    for file in files:
        if file.picture_key in labels or any(
            f.corrected or f.rejected_ids for p in file.pages for f in p.faces
        ):
            file.pages = PAGES_ADAPTER.validate_json(file.document)
        file.faces, is_changed = apply_labels(file.pages, labels.get(file.picture_key, ()), person_ids.merged)
        if is_changed:
            changed.append(file)
    return changed


def read_labeled_files(connection: Connection, column: Any, values: Iterable[int]) -> list[CatalogFile]:
    files = read_files(connection, column, values)
    label_files(connection, files, PersonIds.read(connection))
    return files
