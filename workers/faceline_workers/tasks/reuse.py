"""Analyzing equal bytes once: a repeated file gets a copy of the pages of its first analysis."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from faceline.coordination.analysis_index import AnalysisIndex
from faceline.errors import FacelineError
from faceline.gallery.versions import ModelManifest
from faceline.jobs.results import ResultRepository
from faceline.media.file_types import get_suffix
from faceline.media.identity import get_photo_key
from faceline.pipeline.page_results import PageResult, StoredFace, collect_faces, get_file_status
from faceline.schemas import Status

DUPLICATE_MARKER = "duplicate of file "
"""With a file index, the `error` of a placeholder page. The merge replaces it, so no result has one."""
EXTRACTED_FIELDS = ("box", "landmarks", "quality", "is_identifiable", "crop")


def reuse_analyses(
    pages: list[PageResult],
    photo_ids: dict[int, str],
    version: ModelManifest,
    index: AnalysisIndex,
    results: ResultRepository,
) -> list[PageResult]:
    """Return the first `pages` of a batch's files, with finished pages for each file that needs no analysis.

    `photo_ids` is by file index. A repetition within the batch becomes a placeholder for `fill_duplicates`.
    """
    stored = dict(_read_analyses(set(photo_ids.values()), version, index, results))
    first_indices: dict[tuple[str, str], int] = {}
    output = []
    for page in pages:
        if (photo_id := photo_ids.get(page.file_index)) in stored:
            output += _copy_pages(stored[photo_id], page)
            continue
        if photo_id:  # The suffix decides whether an unreadable file has failed or is skipped.
            first_index = first_indices.setdefault((photo_id, get_suffix(page.source)), page.file_index)
            if first_index != page.file_index:
                page.status, page.error = Status.SKIPPED, f"{DUPLICATE_MARKER}{first_index}"
                page.photo_id = photo_id
        output.append(page)
    return output


def fill_duplicates(files: list[list[PageResult]]) -> list[list[PageResult]]:
    """Replace each placeholder among a batch's `files` with the pages of the file that it repeats."""

    def fill_file(pages: list[PageResult]) -> list[PageResult]:
        page = pages[0]
        if page.photo_id and page.error and page.error.startswith(DUPLICATE_MARKER):
            return _copy_pages(files[int(page.error.removeprefix(DUPLICATE_MARKER))], page)
        return pages

    return [*map(fill_file, files)]


def _read_analyses(
    photo_ids: set[str], version: ModelManifest, index: AnalysisIndex, results: ResultRepository
) -> Iterator[tuple[str, list[PageResult]]]:
    """Yield the complete analyses in the feature space of `version`, without their names and labels."""
    for key in index.find_batches(version.crop_format, [*map(get_photo_key, photo_ids)]):
        result = None
        with suppress(FacelineError):  # A damaged result must not fail another job.
            result = results.read_result(*key)
        if not result or result.feature_space_digest != version.feature_space_digest:
            continue
        if result.recipe_digest not in (None, version.unfitted_space_digest):  # Release 0.1 stored none.
            continue
        for pages in result.list_files():
            is_complete = get_file_status(pages) in (Status.DONE, Status.NO_FACE)
            # An erased face has no crop.
            if pages[0].photo_id in photo_ids and is_complete and all(f.crop for f in collect_faces(pages)):
                for page in pages:
                    page.faces, page.model = [*map(_copy_extracted_fields, page.faces)], None
                yield pages[0].photo_id, pages


def _copy_extracted_fields(face: StoredFace) -> StoredFace:
    """The features are copied, because a view would keep its whole result in memory."""
    fields = {name: getattr(face, name) for name in EXTRACTED_FIELDS}
    return StoredFace(**fields, features=np.array(face.features))


def _copy_pages(pages: list[PageResult], target: PageResult) -> list[PageResult]:
    identity = {"file_index": target.file_index, "source": target.source, "ref": target.ref}
    return [
        page.model_copy(update=identity | {"faces": [face.model_copy() for face in page.faces]})
        for page in pages
    ]
