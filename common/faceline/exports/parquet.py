"""Records as Parquet, with one row per face."""

import io
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from faceline.exports.records import EmbeddingReader, RecordEncoder
from faceline.exports.rows import FACE_COLUMNS, RECORD_COLUMNS, AnyRecord, get_face_cells, get_record_cells

ROW_GROUP_SIZE = 50_000
MAX_FACES_PER_REQUEST = 1000
_ARROW_TYPES = {str: pa.string(), int: pa.int32(), float: pa.float64(), bool: pa.bool_()}
_CATALOG_COLUMNS = [("photo_id", pa.string()), ("taken_at", pa.timestamp("ms")), ("label", pa.string())]
"""Null in a job's records."""
_FACE_ID_INDEX = len(RECORD_COLUMNS)


class _DrainableSink(io.BytesIO):
    """Lets the caller take the bytes written so far. Parquet writes sequentially."""

    def drain(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class ParquetEncoder(RecordEncoder):
    def __init__(self, read_embeddings: EmbeddingReader | None) -> None:
        fields = [
            (name, _ARROW_TYPES[column_type]) for name, column_type in (RECORD_COLUMNS | FACE_COLUMNS).items()
        ]
        fields += _CATALOG_COLUMNS + ([("embedding", pa.list_(pa.float32()))] if read_embeddings else [])
        self._schema, self._read_embeddings, self._sink = pa.schema(fields), read_embeddings, _DrainableSink()
        self._writer = ParquetWriter(self._sink, self._schema, compression="zstd")
        self._batches: list[Any] = []

    def encode_records(self, records: Sequence[AnyRecord]) -> bytes:
        rows = [
            (
                *get_record_cells(record),
                *get_face_cells(face),
                getattr(record, "photo_id", None),
                getattr(record, "taken_at", None),
                getattr(face, "label", None),
            )
            for record in records
            for face in record.faces
        ]
        for start in range(0, len(rows), MAX_FACES_PER_REQUEST):
            columns: list[Sequence[Any]] = list(
                zip(*rows[start : start + MAX_FACES_PER_REQUEST], strict=True)
            )
            if self._read_embeddings:
                columns.append(self._read_embeddings(list(columns[_FACE_ID_INDEX])))
            self._batches.append(pa.record_batch(columns, schema=self._schema))
        if sum(map(len, self._batches)) >= ROW_GROUP_SIZE:
            self._write_row_group()
        return self._sink.drain()

    def finish(self) -> bytes:
        self._write_row_group()
        self._writer.close()
        return self._sink.drain()

    def _write_row_group(self) -> None:
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches))
            self._batches = []
