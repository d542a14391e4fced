import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from faceline.errors import InvalidInputError
from faceline.exports.records import check_output, create_encoder, write_records
from faceline.schemas import Record
from tests.exports.factories import create_face, create_record


def parse_csv_rows(records):
    return list(
        csv.DictReader(
            io.StringIO(create_encoder("csv").encode_records(records).decode("utf-8-sig"), newline="")
        )
    )


@given(st.text())
@example("a\u2028b\u2029c\x85d\x1c\x0b\r")
def test_jsonl_round_trips_any_text_through_splitlines(text):
    records = [create_record(text, create_face(text))] * 2
    lines = create_encoder("jsonl").encode_records(records).decode().splitlines()
    assert [Record.model_validate_json(line) for line in lines] == records


def test_csv_has_a_row_for_each_face_and_for_each_faceless_record():
    first, second, faceless = parse_csv_rows(
        [
            create_record('Zoë, "x"\n.jpg', create_face("Ada", (-3, 2, 9, 8)), create_face(None)),
            create_record("b"),
        ]
    )
    assert (first["source"], first["person"], first["x"], first["h"]) == (
        'Zoë, "x"\n.jpg',
        "Ada",
        "-3.0",
        "8.0",
    )
    assert (second["person"], second["best_match"], second["score"]) == ("", "Eve", "0.25")
    assert (faceless["source"], faceless["status"], faceless["face_id"]) == ("b", "no_face", "")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"])
def test_csv_escapes_formula_prefixes(text):
    (row,) = parse_csv_rows([create_record(text, create_face(text))])
    assert row["source"] == row["person"] == f"'{text}"


def test_write_records_is_atomic_and_preserves_permissions(tmp_path):
    path = tmp_path / "out.JSONL"
    path.touch(0o600)
    assert write_records([create_record("a"), create_record("b")], path) == 2

    def iter_interrupted():
        yield create_record("c")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_records(iter_interrupted(), path)
    assert (len(path.read_text().splitlines()), path.stat().st_mode & 0o777) == (2, 0o600)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", "or .csv"), ("no/a.csv", "cannot write"), ("d.csv", "directory")]
)
def test_check_output_rejects_invalid_path(tmp_path, name, message):
    (tmp_path / "d.csv").mkdir()
    with pytest.raises(InvalidInputError, match=message):
        check_output(tmp_path / name)
