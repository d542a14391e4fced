"""Parsers of stored and received bytes either round-trip their input or raise FacelineError."""

import json
import struct
from contextlib import suppress
from urllib.parse import quote_plus

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from faceline.errors import FacelineError
from faceline.jobs.manifests import Manifest, ManifestEntry
from faceline.jobs.payloads import BatchResult
from faceline.jobs.types import parse_job
from faceline.pipeline.page_results import PageResult, StoredFace
from faceline.storage.array_codec import read_arrays, read_header, serialize_arrays
from faceline_workers.inbox.notifications import parse_keys

NUMBERS = st.one_of(arrays.integer_dtypes(), arrays.floating_dtypes(), arrays.boolean_dtypes())
ARRAYS = st.dictionaries(st.text(), arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, min_side=0)))
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["<f4", "O", "V0", "i4,(", "Event", "key"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["Event", "s3", "entries"]), inner)
    ),
)


def create_batch_result():
    face = StoredFace(box=(1, 2, 3, 4), landmarks=((1, 1), (2, 1), (2, 2)), quality=0.5, is_identifiable=True)
    face.features, face.crop = np.arange(4, dtype=np.float32), b"crop"
    page_result = PageResult(file_index=0, source="a.jpg", status="done", faces=[face])
    return BatchResult(pages=[page_result], model="v1", feature_space_digest="", crop_format="")


@st.composite
def corrupt_bytes(draw, data):
    corrupted = bytearray(data)
    for offset, value in draw(
        st.lists(st.tuples(st.integers(0, len(data) - 1), st.integers(0, 255)), max_size=3)
    ):
        corrupted[offset] = value
    return bytes(corrupted[: draw(st.none() | st.integers(0, len(data)))])


@given(ARRAYS, st.binary())
def test_arrays_and_header_round_trip(input_arrays, header):
    serialized = serialize_arrays({name: array.T for name, array in input_arrays.items()}, header)

    assert read_header(serialized) == header
    assert list(read_arrays(serialized)) == list(input_arrays)
    for name, array in read_arrays(serialized).items():
        np.testing.assert_array_equal(array.T, input_arrays[name], strict=True)


@settings(max_examples=500)
@given(corrupt_bytes(create_batch_result().serialize()))
def test_corrupted_result_is_parsed_or_rejected(data):
    with suppress(FacelineError):
        assert len(BatchResult.deserialize(data).pages) == 1


@given(JSON)
def test_arbitrary_array_table_is_parsed_or_rejected_and_never_unpickled(table):
    text = json.dumps([["a", *table]] if isinstance(table, list) else table).encode()
    with suppress(FacelineError):
        parsed_arrays = read_arrays(struct.pack("<8sIQQ", b"FACELINE", 1, 0, len(text)) + text + bytes(256))
        assert not any(array.dtype.hasobject for array in parsed_arrays.values())


@given(
    corrupt_bytes(Manifest(entries=[ManifestEntry(source="a", span=(0, 5))]).to_json()) | JSON.map(json.dumps)
)
def test_corrupted_manifest_is_parsed_or_rejected(data):
    with suppress(FacelineError):
        assert isinstance(Manifest.from_json(data).entries, list)


@given(st.binary() | JSON.map(json.dumps))
def test_malformed_notification_yields_no_keys(notification):
    assert parse_keys(notification) == []


@given(st.text())
def test_notification_key_is_unquoted(key):
    assert parse_keys(json.dumps([{"Event": [{"s3": {"object": {"key": quote_plus(key)}}}]}])) == [key]


def test_newer_format_is_rejected_before_other_validation_errors():
    with pytest.raises(FacelineError, match=r"format 3.*upgrade"):
        parse_job(b'{"id": [], "format": 3}')
    with pytest.raises(FacelineError, match=r"format 2.*upgrade"):
        read_arrays(struct.pack("<8sIQQ", b"FACELINE", 2, 0, 0))
