"""`client.exports`: a job's records as files, and faces' embeddings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from faceline.access import Permission
from faceline.endpoints import endpoint
from faceline.errors import NotFoundError
from faceline.exports.records import CHUNK_SIZE, write_record_chunks
from faceline.exports.rows import AnyRecord
from faceline.exports.xmp import SidecarReport, write_sidecars
from faceline.gallery.people import PeopleRepository
from faceline.jobs.face_ids import FaceId
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.retry import retry_on_outage
from faceline.schemas import Status
from faceline.services.bulk_records import BulkRecordBuilder
from faceline.services.jobs import JobService
from faceline.services.results import ResultService
from faceline.storage.s3_connection import map_concurrently

BATCHES_PER_CHUNK = 10
CHUNKS_PER_REGISTRY_SNAPSHOT = 50
"""A rename or an erasure during an export takes effect within this many chunks."""


@dataclass
class ExportService:
    _jobs: JobRepository
    _results: ResultRepository
    _people: PeopleRepository
    _records: ResultService
    _job_service: JobService

    def records(
        self,
        job_id: str,
        path: str | Path,
        *,
        person: str | None = None,
        status: Status | None = None,
        follow: bool = False,
        embeddings: bool = False,
    ) -> int:
        """Write a .jsonl, .csv or .parquet file atomically, and return the number of records.

        `embeddings` adds each face's embedding to a Parquet file.
        """
        is_table = Path(path).suffix.lower() != ".jsonl"
        chunks = (
            None if (person, status) != (None, None) else self.iterate_finished_job(job_id, is_table=is_table)
        ) or self.iterate_chunks(job_id, person=person, status=status, follow=follow)
        self._job_service.record_export(job_id)
        return write_record_chunks(chunks, Path(path), self.embeddings if embeddings else None)

    def xmp(
        self,
        job_id: str,
        directory: str | Path,
        *,
        person: str | None = None,
        status: Status | None = None,
        follow: bool = False,
        merge: bool = False,
        lightroom: bool = False,
    ) -> SidecarReport:
        """Write an XMP sidecar for each photo with a face, under `directory`.

        `merge` adds names to other programs' sidecars. `lightroom` writes `photo.xmp`, not `photo.jpg.xmp`.
        """
        records = self._records(job_id, person=person, status=status, follow=follow)
        self._job_service.record_export(job_id)
        # The directory may hold the sidecars of other jobs too.
        return write_sidecars(
            records,
            Path(directory),
            merge=merge,
            lightroom=lightroom,
            is_filtered=True,
            list_all_records=(lambda: self._records(job_id)) if person or status else None,
        )

    @endpoint("POST", "/faces/embeddings", Permission.READ, "get_embeddings", thread_pool="exports")
    def embeddings(self, faces: Annotated[list[str], Field(max_length=1000)]) -> list[list[float] | None]:
        """Each face's stored embedding; null for a face that is unknown, drawn by hand or erased."""
        ids_by_batch = defaultdict(list)
        for text in faces:
            face_id = FaceId.parse(text)
            ids_by_batch[face_id.job_id, face_id.batch_index].append(face_id)
        erased_ids, embeddings = self._people.get_tombstones().erased, {}
        results = map_concurrently(lambda batch: self._results.read_result(*batch), ids_by_batch)
        for face_ids, result in zip(ids_by_batch.values(), results, strict=True):
            for face_id in face_ids:
                with suppress(NotFoundError):
                    _, face = face_id.get_face(result)
                    if face.features is not None and face.person_id not in erased_ids:
                        embeddings[face_id] = face.features.tolist()
        return [embeddings.get(FaceId.parse(text)) for text in faces]

    def iterate_chunks(
        self, job_id: str, *, person: str | None = None, status: Status | None = None, follow: bool = False
    ) -> Iterator[Sequence[AnyRecord]]:
        """Iterate over lists of records, which have the attributes of `Record` but may lack its methods."""
        if person is None and status is None and (chunks := self.iterate_finished_job(job_id)):
            return chunks
        records = self._records(job_id, person=person, status=status, follow=follow)
        return iter(lambda: list(islice(records, 1 if follow else CHUNK_SIZE)), [])

    def iterate_finished_job(
        self, job_id: str, *, is_table: bool = False
    ) -> Iterator[Sequence[AnyRecord]] | None:
        """Return all records in chunks, quickly. None while the job runs, and over HTTP: use pages then.

        With `is_table`, a face may have only its best match.
        """
        if not hasattr(self, "_jobs") or not (job := self._jobs.get_job(job_id)).ended:
            return None
        return self._read_chunks(job_id, job.batch_count, is_table)

    def _read_chunks(self, job_id: str, batch_count: int, is_table: bool) -> Iterator[Sequence[AnyRecord]]:
        def read_header(batch_index: int) -> bytes | None:
            return retry_on_outage(lambda: self._results.read_header_json(job_id, batch_index))

        headers = enumerate(map_concurrently(read_header, range(batch_count)))
        for chunk_index, batches in enumerate(iter(lambda: list(islice(headers, BATCHES_PER_CHUNK)), [])):
            if chunk_index % CHUNKS_PER_REGISTRY_SNAPSHOT == 0:
                builder = retry_on_outage(lambda: BulkRecordBuilder(self._people))
                builder.keeps_only_best_match = is_table
            yield [
                record
                for batch_index, header in batches
                if header
                for record in builder.build_batch(header, f"{job_id}.{batch_index}")
            ]
