"""`client.results`: a job's records, and the files and crops behind them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from faceline.access import Permission
from faceline.endpoints import JPEG, endpoint
from faceline.errors import InvalidInputError, NotFoundError, UnreadableImageError
from faceline.gallery.people import PeopleRepository
from faceline.jobs.counts import BatchCounts
from faceline.jobs.face_ids import FILE_POSITION_PATTERN, FaceId
from faceline.jobs.input_files import InputFileRepository
from faceline.jobs.repository import JobRepository
from faceline.jobs.results import ResultRepository
from faceline.media.identity import compute_photo_id
from faceline.pipeline.page_results import PageResult, StoredFace, collect_faces, get_file_status
from faceline.retry import retry_on_outage
from faceline.schemas import Record, ResultsPage, Status
from faceline.services.records import RecordBuilder
from faceline.sources.local_files import REPLACED_MESSAGE

MAX_PAGE_SIZE = 1000
SPARSE_PAGE_SIZE = 250
"""A page ends early once it has this many records and this many batches were opened for them."""
FOLLOW_INTERVAL_SECONDS = 0.1


class ResultFilter(NamedTuple):
    accepts_batch: Callable[[BatchCounts], object]
    """Avoids opening a batch that has no matching file."""
    accepts_file: Callable[[list[PageResult]], object]


def create_face_filter(
    accepts_batch: Callable[[BatchCounts], object], accepts_face: Callable[[StoredFace], object]
) -> ResultFilter:
    return ResultFilter(accepts_batch, lambda pages: any(map(accepts_face, collect_faces(pages))))


@dataclass
class ResultService:
    _jobs: JobRepository
    _results: ResultRepository
    _input_files: InputFileRepository
    _people: PeopleRepository
    _find_drawn_crop: Callable[[str], bytes | None]

    def __call__(
        self,
        job_id: str,
        *,
        person: str | None = None,
        status: Status | None = None,
        unknown: bool = False,
        follow: bool = False,
    ) -> Iterator[Record]:
        """The records that exist now, in the order of submission; with `follow`, all until the job ends."""
        get_page = partial(self.page, job_id, person=person, status=status, unknown=unknown, current=follow)

        def iterate_records(page: ResultsPage) -> Iterator[Record]:
            while True:
                yield from page.records
                if page.complete or not (page.records or follow):
                    return
                if not page.records:
                    time.sleep(FOLLOW_INTERVAL_SECONDS)
                page = retry_on_outage(partial(get_page, after=page.next))

        return iterate_records(get_page())  # An unknown job or person raises here, not during iteration.

    @endpoint("GET", "/jobs/{job}/results", Permission.READ_JOB, "results")
    def page(
        self,
        job_id: str,
        *,
        after: str | None = None,
        limit: int = MAX_PAGE_SIZE,
        person: str | None = None,
        status: Status | None = None,
        unknown: bool = False,
        current: bool = False,
    ) -> ResultsPage:
        """A page never passes an unfinished batch, so following `next` skips and repeats nothing.

        With `current`, a batch that a rematch or retry has not reached counts as unfinished.
        """
        filters = []
        if person is not None:
            registry = self._people.get_registry()
            ids = registry.get_all_ids(registry.find_person_id(person))
            filters.append(
                create_face_filter(lambda c: ids.intersection(c.person_ids), lambda f: f.person_id in ids)
            )
        if status is not None:
            filters.append(ResultFilter(lambda c: getattr(c, status), lambda p: get_file_status(p) == status))
        if unknown:
            filters.append(create_face_filter(lambda c: c.faces > c.named, lambda f: f.person_id is None))
        return self.scan_results(job_id, filters, after, limit, current=current, sparse_size=SPARSE_PAGE_SIZE)

    def scan_results(
        self,
        job_id: str,
        filters: list[ResultFilter],
        after: str | None,
        limit: int,
        *,
        current: bool = False,
        sparse_size: float = math.inf,
    ) -> ResultsPage:
        job = self._jobs.get_job(job_id)
        start = _parse_position(after or "0.0", InvalidInputError(f"{after!r} is not a cursor."))
        batches = self._jobs.get_index(job_id).batches if filters else {}
        builder = RecordBuilder(self._people)
        page = ResultsPage(records=[], photos=[], next=f"{start[0]}.{start[1]}", complete=False)
        opened_count = 0
        for batch_index in range(start[0], job.batch_count):
            if min(opened_count, len(page.records)) >= sparse_size:
                return page
            counts = batches.get(batch_index)
            if not counts or job.is_batch_pending(counts) or all(f.accepts_batch(counts) for f in filters):
                result, opened_count = self._results.read_result_header(job_id, batch_index), opened_count + 1
                is_unfinished = not result or (
                    current
                    and result.generation < job.generation
                    and job.is_batch_pending(result.compute_counts())
                )
                if is_unfinished and not job.ended:
                    return page
                for pages in result.list_files() if result else []:
                    if (batch_index, pages[0].file_index) < start or not all(
                        f.accepts_file(pages) for f in filters
                    ):
                        continue
                    position = f"{batch_index}.{pages[0].file_index}"
                    if len(page.records) >= limit:
                        page.next = position
                        return page
                    assert result
                    page.photos.append(position)
                    page.records.append(builder.build_record(pages, result.model, f"{job_id}.{position}"))
            page.next = f"{batch_index + 1}.0"
        page.complete = job.ended is not None
        return page

    @endpoint("GET", "/jobs/{job}/photos/{photo}", Permission.READ_JOB, "record")
    def record(self, job_id: str, photo: str) -> Record:
        """Return one record, by its id in a page's `photos`."""
        batch_index, file_index = self._locate_photo(job_id, photo)
        result = self._results.read_result_header(job_id, batch_index)
        if not result or not (pages := [page for page in result.pages if page.file_index == file_index]):
            raise NotFoundError(f"Job {job_id} has no record for photo {photo}.")
        return RecordBuilder(self._people).build_record(
            pages, result.model, f"{job_id}.{batch_index}.{file_index}"
        )

    @endpoint(
        "GET", "/jobs/{job}/photos/{photo}/original", Permission.READ_JOB, "original", thread_pool="exports"
    )
    def original(self, job_id: str, photo: str) -> tuple[bytes, str]:
        """Return the file as it was submitted, and its source."""
        batch_index, file_index = self._locate_photo(job_id, photo)
        manifest = self._jobs.find_manifest(job_id, batch_index)
        if not manifest or file_index >= len(manifest.entries):
            raise NotFoundError(f"Job {job_id} has no photo {photo}.")
        entry = manifest.entries[file_index]
        data = self._input_files.read_input_file(job_id, batch_index, entry)
        if entry.key:  # Its producer may have replaced the object since the analysis.
            result = self._results.read_result_header(job_id, batch_index)
            ids = [
                page.photo_id for page in (result.pages if result else ()) if page.file_index == file_index
            ]
            photo_id = next(filter(None, ids), None)
            if compute_photo_id(data) != photo_id if photo_id else self._input_files.is_replaced(entry):
                raise UnreadableImageError(REPLACED_MESSAGE)
        return data, entry.source

    @endpoint("GET", "/faces/{face}/crop", Permission.READ_JOB, "face_crop", media_type=JPEG)
    def crop(self, face_id: str) -> bytes:
        """Return the aligned face, as JPEG."""
        parsed_id = FaceId.parse(face_id)
        try:
            _, face = parsed_id.get_face(self._results.read_result(parsed_id.job_id, parsed_id.batch_index))
        except NotFoundError:
            if crop := self._find_drawn_crop(face_id):
                return crop
            raise
        if face.person_id in self._people.get_tombstones().erased:
            raise NotFoundError(f"There is no face {face_id}.")
        return face.crop

    def crops(self, job_id: str) -> Iterator[tuple[str | None, bytes]]:
        """Yield every face's name and crop."""
        builder = RecordBuilder(self._people)
        for batch_index in range(self._jobs.get_job(job_id).batch_count):
            result = self._results.read_result(job_id, batch_index)
            for pages in result.list_files() if result else []:
                faces = zip(builder.build_record(pages, "", "").faces, collect_faces(pages), strict=True)
                yield from ((face.person, stored.crop) for face, stored in faces if stored.crop)

    def _locate_photo(self, job_id: str, photo: str) -> tuple[int, int]:
        self._jobs.get_job(job_id)
        return _parse_position(photo, NotFoundError(f"Job {job_id} has no photo {photo!r}."))


def _parse_position(text: str, error: Exception) -> tuple[int, int]:
    if not (match := FILE_POSITION_PATTERN.fullmatch(text)):
        raise error
    return int(match[1]), int(match[2])
