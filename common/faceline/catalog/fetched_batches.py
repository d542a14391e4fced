"""A batch result in the form that the catalog stores.

Building PageResults would take most of a rebuild's time. So the fields that indexing and counting read
are decoded into views with the same attribute names, and each page's JSON is kept as it is.
"""

import zlib
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from datetime import datetime
from typing import cast

import msgspec
import numpy as np

from faceline.catalog.files import PAGES_ADAPTER, encode_decisions, serialize_pages
from faceline.errors import FacelineError
from faceline.jobs.payloads import BatchResult
from faceline.media.identity import compute_photo_id
from faceline.pipeline.page_results import PageResult, StoredFace, collect_faces
from faceline.schemas import Status
from faceline.storage import array_codec
from faceline.storage.object_keys import get_result_key
from faceline.storage.object_store import ObjectStore


class MatchView(msgspec.Struct, array_like=True, gc=False):
    person_id: int
    score: float


class FaceView(msgspec.Struct, gc=False):
    is_identifiable: bool = msgspec.field(name="nameable")
    person_id: int | None = msgspec.field(default=None, name="person")
    matches: tuple[MatchView, ...] = msgspec.field(default=(), name="lines")
    near_miss: bool = False
    corrected: bool = False
    rejected_ids: tuple[int, ...] = msgspec.field(default=(), name="rejected")
    ignored: bool | None = None
    error_probability: float = msgspec.field(default=0, name="risk")
    is_confident: bool = msgspec.field(default=False, name="confident")

    is_unknown = StoredFace.is_unknown


class PageView(msgspec.Struct, gc=False):
    file_index: int = msgspec.field(name="entry")
    page_number: int = msgspec.field(default=1, name="page")
    source: str = ""
    status: Status | None = None
    size: tuple[int, int] | None = None
    attempt_count: int = msgspec.field(default=0, name="attempts")
    faces: tuple[FaceView, ...] = ()
    superseded: bool = False
    photo_id: str | None = None
    picture_id: str | None = None
    taken_at: datetime | None = None


PAGE_DECODER = msgspec.json.Decoder(PageView)
HEADER_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])
FEATURES_ARRAY = "faces|features"
FIRST_READ_BYTES = 320 << 10
"""Enough for the header and features of a usual batch. The crops follow, and are most of its size."""


class FetchedBatch:
    """It is prepared outside the write lock."""

    def __init__(self, job_id: str, batch_index: int, etag: str, data: bytes) -> None:
        self.job_id, self.batch_index, self.etag = job_id, batch_index, etag
        arrays = array_codec.read_arrays(data, FEATURES_ARRAY)
        self.features = arrays.get(FEATURES_ARRAY, np.empty((0, 0), np.float32)).copy()
        self.files: list[tuple[int, list[PageResult], str]] = []
        """The offset of each photo's first face, views of its pages, and their JSON."""
        self.pages: list[PageResult] = []
        with array_codec.raise_on_corruption():
            fields = HEADER_DECODER.decode(array_codec.read_header(data))
            documents = LIST_DECODER.decode(fields["outcomes"])
            self.header = BatchResult.from_json(msgspec.json.encode(fields | {"outcomes": []}))
            """The result without its pages."""
            self._decode_pages(documents)

    @property
    def key(self) -> tuple[str, int]:
        return self.job_id, self.batch_index

    def mentions_people(self, person_ids: Set[int]) -> bool:
        return not self.person_ids.isdisjoint(person_ids)

    def _decode_pages(self, documents: list[msgspec.Raw]) -> None:
        """A stored result has its files, and each file its pages, in order."""
        files: dict[int, tuple[list[PageResult], list[bytes]]] = defaultdict(lambda: ([], []))
        for document in documents:
            self.pages.append(page := cast(PageResult, PAGE_DECODER.decode(document)))
            files[page.file_index][0].append(page)
            files[page.file_index][1].append(cast(bytes, document))
        decisions: list[int] = []
        file_indices: list[int] = []
        for file_index, (pages, own_documents) in files.items():
            if not pages[0].superseded and pages[0].status != Status.SKIPPED:
                text = (b"[%b]" % b",".join(own_documents)).decode()
                if pages[0].photo_id is None and pages[0].size is None:
                    pages = PAGES_ADAPTER.validate_json(text)
                    pages[0].photo_id = compute_photo_id(f"unreadable {pages[0].source}".encode())
                    text = serialize_pages(pages)
                self.files.append((len(decisions), pages, text))
            decisions += encode_decisions(pages)
            file_indices += [file_index] * (len(decisions) - len(file_indices))
        faces = collect_faces(self.pages)
        self.is_present = np.array([face.is_identifiable for face in faces], bool)
        self.decisions = np.array(decisions, np.int32).tobytes()
        self.file_indices = np.array(file_indices, np.int32).tobytes()
        self.person_ids = {match.person_id for face in faces for match in face.matches}
        self.person_ids.update(id_ for face in faces for id_ in (face.person_id, *face.rejected_ids) if id_)
        layout = self.header.feature_space_digest.encode() + self.is_present.tobytes() + self.file_indices
        self.vector_checksum = zlib.crc32(self.features.data, zlib.crc32(layout))


def fetch_batch(
    store: ObjectStore, job_id: str, batch_index: int, known_etag: str | None = None
) -> FetchedBatch | None:
    """Return None if the result does not exist, or has `known_etag`."""
    key = get_result_key(job_id, batch_index)

    def read_span(span: tuple[int, int] | None) -> FetchedBatch | None:
        data, etag = store.get_with_etag(key, known_etag and f'"{known_etag}"', span)
        etag = (etag or "").strip('"')
        return FetchedBatch(job_id, batch_index, etag, data) if data and etag != known_etag else None

    with suppress(FacelineError):  # The features end later, or else the second read raises too.
        return read_span((0, FIRST_READ_BYTES))
    return read_span(None)
