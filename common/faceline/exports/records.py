"""Records as JSON Lines, CSV or Parquet."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import msgspec

from faceline.errors import InvalidInputError
from faceline.exports.files import check_output, open_atomically
from faceline.exports.rows import FACE_COLUMNS, RECORD_COLUMNS, AnyRecord, get_face_cells

__all__ = ["check_output", "create_encoder", "open_atomically", "write_record_chunks", "write_records"]

CHUNK_SIZE = 1000
FORMULA_PREFIXES = ("=", "+", "-", "@")
IDENTITY_CACHE_SIZE = 20_000
_EMPTY = '""'
_EMPTY_FACE_CELLS = f",{_EMPTY}" * len(FACE_COLUMNS)
_encode_json = msgspec.json.Encoder().encode
_UNICODE_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}
"""JSON allows these inside a string, but many readers split lines at them."""

EmbeddingReader = Callable[[list[str]], list[list[float] | None]]
"""Maps face ids to their embeddings, as `client.results.embeddings` does."""


class RecordEncoder:
    """Encodes one file, a chunk of records at a time. This base class writes JSON Lines."""

    def encode_records(self, records: Sequence[AnyRecord]) -> bytes:
        if records and isinstance(records[0], msgspec.Struct):
            data = msgspec.json.Encoder().encode_lines(records)
        else:
            data = "".join(f"{record.model_dump_json()}\n" for record in records).encode()  # type: ignore[union-attr]
        for character, escape in _UNICODE_LINE_BREAKS.items():
            if character[:1] in data:  # A search for one byte is many times faster than for several.
                data = data.replace(character, escape)
        return data

    def finish(self) -> bytes:
        return b""


class CsvEncoder(RecordEncoder):
    """Writes a header, then one row per face, or one row for a record without faces."""

    def __init__(self) -> None:
        # Without the byte-order mark, Excel does not decode the file as UTF-8.
        self._header = "\ufeff" + ",".join(f'"{name}"' for name in (*RECORD_COLUMNS, *FACE_COLUMNS)) + "\r\n"
        self._format_rows = partial(_format_csv_rows, lru_cache(IDENTITY_CACHE_SIZE)(_format_identity))

    def encode_records(self, records: Sequence[AnyRecord]) -> bytes:
        header, self._header = self._header, ""
        return "".join([header, *map(self._format_rows, records)]).encode()

    def finish(self) -> bytes:
        return self.encode_records([])


def _format_csv_rows(format_identity: Callable[..., str], record: AnyRecord) -> str:
    """Formats RECORD_COLUMNS and FACE_COLUMNS by hand, as the csv module takes three times as long."""
    start = (
        f'{_quote(record.source)},"{record.status}",{_quote(record.error) if record.error else _EMPTY},'
        f"{record.width or _EMPTY},{record.height or _EMPTY},{record.attempts},{_quote(record.model)},"
        f"{_quote(record.ref) if record.ref else _EMPTY}"
    )
    rows = ""
    for face in record.faces:
        cells = get_face_cells(face)
        numbers = _encode_json(cells[6:])[1:-1].decode().replace("null", _EMPTY)
        rows += f"{start},{_quote(cells[0])},{format_identity(*cells[1:6])},{numbers}\r\n"
    return rows or f"{start}{_EMPTY_FACE_CELLS}\r\n"


def _format_identity(
    page: int, person: str | None, person_id: str | None, corrected: bool, best_match: str | None
) -> str:
    return f'{page},{_quote(person)},{_quote(person_id)},"{str(corrected).lower()}",{_quote(best_match)}'


def _quote(text: str | None) -> str:
    """Quoting all text keeps it in one cell where a spreadsheet splits at semicolons or tabs too."""
    if not text:
        return _EMPTY
    escaped = text.replace('"', '""')
    return f'"\'{escaped}"' if text.lstrip().startswith(FORMULA_PREFIXES) else f'"{escaped}"'


def create_encoder(format_name: str, read_embeddings: EmbeddingReader | None = None) -> RecordEncoder:
    """`format_name` is jsonl, csv or parquet. Embeddings are written only if `read_embeddings` is given."""
    if format_name == "parquet":
        from faceline.exports.parquet import ParquetEncoder

        return ParquetEncoder(read_embeddings)
    if read_embeddings:
        raise InvalidInputError(f"Embeddings are exported only to Parquet, not to {format_name}.")
    return CsvEncoder() if format_name == "csv" else RecordEncoder()


def write_records(
    records: Iterable[AnyRecord], path: Path, read_embeddings: EmbeddingReader | None = None
) -> int:
    """Atomically write `records` in the format given by the suffix of `path`. Return their count."""
    iterator = iter(records)
    return write_record_chunks(iter(lambda: list(islice(iterator, CHUNK_SIZE)), []), path, read_embeddings)


def write_record_chunks(
    chunks: Iterable[Sequence[AnyRecord]], path: Path, read_embeddings: EmbeddingReader | None = None
) -> int:
    check_output(path)
    encoder, record_count = create_encoder(path.suffix.lower()[1:], read_embeddings), 0
    with open_atomically(path) as file, ThreadPoolExecutor(1) as pool:
        pending_write = pool.submit(file.write, b"")
        for records in chunks:  # The disk takes one chunk while the next is encoded.
            data = encoder.encode_records(records)
            pending_write.result()
            pending_write = pool.submit(file.write, data)
            record_count += len(records)
        pending_write.result()
        file.write(encoder.finish())
    return record_count
