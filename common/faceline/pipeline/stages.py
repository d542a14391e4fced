"""The three extraction stages on a batch of pages, and the retry loop that joins them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from faceline.arrays import Pixels
from faceline.errors import FacelineError, InvalidInputError, NotAnImageError, OutageError
from faceline.extraction.faces import DetectedFace
from faceline.media.decoding import Page, open_pages
from faceline.pipeline.features import FeatureBatcher
from faceline.pipeline.page_results import PageResult, group_by_file
from faceline.recipes.base import FaceExtractor, Recipe
from faceline.schemas import Status

MAX_CHUNK_PAGES = 16
MAX_CHUNK_PIXELS = 8_000_000
MAX_ROUND_BYTES = 48 << 20
"""Once `segment` has produced this much, the remaining pages wait for the next round."""
Guard = Callable[[str, Sequence[PageResult]], AbstractContextManager[object]]
"""Wraps one named step on some pages."""


class PendingPages(NamedTuple):
    active: list[PageResult]
    deferred: list[PageResult]
    """Pages that this round's `segment` did not reach."""


@dataclass
class Extraction:
    """One round is `segment`, `candidates` and `select`. Each page has its own attempt count."""

    extractor: FaceExtractor
    open_file: Callable[[PageResult], Sequence[Page]]
    store_faces: Callable[[PageResult, list[DetectedFace]], object]
    flush_faces: Callable[[], object] = lambda: None
    guard: Guard = lambda _step, _pages: nullcontext()
    max_chunk_pages: int = MAX_CHUNK_PAGES
    _open_files: dict[int, Sequence[Page]] = field(default_factory=dict)

    @classmethod
    def from_recipe(
        cls, recipe: Recipe, read_file: Callable[[PageResult], bytes], *, hash_files: bool = False
    ) -> "Extraction":
        """An extraction that gives each accepted face its crop and features."""
        batcher = FeatureBatcher(recipe)

        def open_file(page: PageResult) -> Sequence[Page]:
            data = read_file(page)
            if hash_files and page.photo_id is None:
                page.set_identity(data)
            return open_pages(data, page.source)

        return cls(recipe, open_file, batcher.add_faces, batcher.flush)

    def run_segment(self, pages: list[PageResult]) -> PendingPages:
        """Start each page's next attempt. The further pages of a multi-page file join the batch here."""
        pages = [each for page in pages for each in ([page] if page.size else self._read_headers(page))]
        output_bytes = 0

        def segment_chunk(chunk: list[PageResult], attempt_index: int) -> None:
            regions = self.extractor.segment_pages([*map(self.get_image, chunk)], attempt_index)
            for page, arrays in zip(chunk, regions, strict=True):
                page.arrays = arrays

        for chunk in self._split_chunks(pages):
            self._apply_step("segment", chunk, segment_chunk)
            output_bytes += sum(array.nbytes for page in chunk for array in page.arrays.values())
            if output_bytes > MAX_ROUND_BYTES:
                end = 1 + next(index for index, page in enumerate(pages) if page is chunk[-1])
                finished = [page for page in pages[end:] if page.status]  # Deferred pages carry no arrays.
                return PendingPages(pages[:end] + finished, [page for page in pages[end:] if not page.status])
        return PendingPages(pages, [])

    def run_candidates(self, pending: PendingPages) -> PendingPages:
        def propose_chunk(chunk: list[PageResult], attempt_index: int) -> None:
            candidates = self.extractor.propose_candidates([page.arrays for page in chunk], attempt_index)
            for page, arrays in zip(chunk, candidates, strict=True):
                page.arrays = arrays

        for chunk in self._split_chunks(pending.active):
            self._apply_step("candidates", chunk, propose_chunk)
        return pending

    def run_select(self, pending: PendingPages) -> tuple[list[PageResult], list[PageResult]]:
        """Return the finished pages, and those to re-queue: rejected with an attempt left, or deferred."""

        def select_chunk(chunk: list[PageResult], attempt_index: int) -> None:
            images = [_LazyPage(page, self.get_image) for page in chunk]
            selected = self.extractor.select_faces([page.arrays for page in chunk], attempt_index, images)
            for page, faces in zip(chunk, selected, strict=True):
                self.store_faces(page, faces)
            for page, faces in zip(chunk, selected, strict=True):
                page.arrays, page.attempt_count = {}, attempt_index + 1
                if faces or page.attempt_count == self.extractor.attempt_count:
                    page.status = Status.DONE if faces else Status.NO_FACE

        for chunk in self._split_chunks(pending.active):
            self._apply_step("select", chunk, select_chunk)
            with self.guard("features", []):
                self.flush_faces()
        pages = pending.active + pending.deferred
        return [page for page in pages if page.status], [page for page in pages if not page.status]

    def run_all_attempts(self, pages: list[PageResult]) -> list[PageResult]:
        """The retry loop in one process. Workers run the same stages, with a queue between them."""
        results = []
        while pages:
            finished, pages = self.run_select(self.run_candidates(self.run_segment(pages)))
            results += finished
        return [page for file_pages in group_by_file(results) for page in file_pages]

    def get_image(self, page: PageResult) -> Page:
        if page.file_index not in self._open_files:
            self._open_files[page.file_index] = self.open_file(page)
        return self._open_files[page.file_index][page.page_number - 1]

    def _read_headers(self, first_page: PageResult) -> list[PageResult]:
        pages = [first_page]

        def read_sizes(_chunk: list[PageResult], _attempt_index: int) -> None:
            self.get_image(first_page)
            images = list(self._open_files[first_page.file_index])  # One unreadable header fails the file.
            pages.extend(first_page.model_copy(update={"page_number": n + 1}) for n in range(1, len(images)))
            for page, image in zip(pages, images, strict=True):
                page.size, page.orientation = image.size, image.orientation

        if first_page.status is None:
            self._apply_step("open", [first_page], read_sizes)
        return pages

    def _split_chunks(self, pages: Iterable[PageResult]) -> Iterator[list[PageResult]]:
        """Yield runs of pending pages at the same attempt, and release each file's pixels after its run."""
        chunk: list[PageResult] = []
        pixel_count = 0
        for page in (page for page in pages if page.status is None):
            is_full = len(chunk) == self.max_chunk_pages or pixel_count >= MAX_CHUNK_PIXELS
            if chunk and (is_full or page.attempt_count != chunk[0].attempt_count):
                yield chunk
                for file_index in {each.file_index for each in chunk} - {page.file_index}:
                    self._open_files.pop(file_index, None)
                chunk, pixel_count = [], 0
            chunk.append(page)
            pixel_count += prod(page.size or ())
        if chunk:
            yield chunk

    def _apply_step(
        self, step: str, chunk: list[PageResult], operation: Callable[[list[PageResult], int], None]
    ) -> None:
        """If `operation` raises, find the pages that cause it and give them a terminal status."""
        try:
            with self.guard(step, chunk):
                operation(chunk, chunk[0].attempt_count)
        except Exception as error:
            is_invalid_input = isinstance(error, InvalidInputError)
            if isinstance(error, OutageError | FacelineError) and not is_invalid_input:
                raise  # A server or the model is at fault, not the photo.
            if len(chunk) > 1:
                for page in chunk:
                    self._apply_step(step, [page], operation)
                return
            (page,) = chunk
            page.status = Status.SKIPPED if isinstance(error, NotAnImageError) else Status.FAILED
            page.error = str(error) if is_invalid_input else f"{type(error).__name__}: {error}"
            page.arrays, page.faces = {}, []
            page.attempt_count += page.size is not None


class _LazyPage:
    """A page whose file is opened only if its pixels are read."""

    def __init__(self, page: PageResult, get_image: Callable[[PageResult], Page]) -> None:
        self.size, self.orientation = page.size or (0, 0), page.orientation
        self._page, self._get_image = page, get_image

    def read_rgb(self, scale: float = 1.0) -> Pixels:
        return self._get_image(self._page).read_rgb(scale)

    def read_gray(self, scale: float = 1.0) -> Pixels:
        return self._get_image(self._page).read_gray(scale)


def extract_file(recipe: Recipe, data: bytes, source: str) -> list[PageResult]:
    extraction = Extraction.from_recipe(recipe, lambda _: data)
    return extraction.run_all_attempts([PageResult(file_index=0, source=source)])


def find_faces(extractor: FaceExtractor, page: Page) -> tuple[list[DetectedFace], int]:
    """Return the faces on one page, without features, and the number of attempts."""
    faces: list[DetectedFace] = []
    extraction = Extraction(extractor, lambda _: [page], lambda _, selected: faces.extend(selected))
    (result,) = extraction.run_all_attempts([PageResult(file_index=0)])
    if result.error:
        raise InvalidInputError(result.error)
    return faces, result.attempt_count
