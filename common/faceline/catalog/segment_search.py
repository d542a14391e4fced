"""An exact scan of the vector segments for one face."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from faceline.arrays import Array, Floats, Ids
from faceline.catalog.segments import VectorSegments
from faceline.recognition.matcher import Matcher

SCAN_THREAD_COUNT = 4


def search_segments(
    segments: VectorSegments, space: str, row_count: int, matcher: Matcher, query: Floats
) -> tuple[Ids, Array]:
    """Return the rows that pass the search threshold, best first, and their scores."""
    # Numba loads slowly, and most catalog commands do not search.
    from faceline.recognition.face_search import compute_search_costs, select_search_hits

    blocks, point = dict(segments.iterate_blocks(space, row_count)), np.pad(query, (0, 1))
    with ThreadPoolExecutor(SCAN_THREAD_COUNT) as pool:  # The scan releases the GIL.
        parts = list(pool.map(partial(compute_search_costs, matcher, point), blocks.values()))
    # A row without an embedding has an infinite cost.
    indices, scores = select_search_hits(matcher, np.concatenate([np.empty(0, np.float32), *parts]))
    starts = np.cumsum([0, *map(len, parts)])
    block_indices = starts.searchsorted(indices, "right") - 1
    return np.array([*blocks], np.int64)[block_indices] + indices - starts[block_indices], scores
