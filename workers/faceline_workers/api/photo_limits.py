"""Limits on photos that the API process decodes itself, while the caller waits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from faceline.endpoints import NamedBytes
from faceline.errors import LimitExceededError, NotAnImageError, UnreadableImageError
from faceline.media.decoding import open_pages
from faceline_workers.api.limits import THREAD_POOLS, ThreadPool

MAX_PHOTO_BYTES = 128 * 2**20
MAX_PIXEL_COUNT = 128_000_000
"""Over all pages."""
MAX_PAGE_COUNT = 32
LARGE_PIXEL_COUNT = 25_000_000
LARGE_PHOTO_BYTES = 16 * 2**20
LIMIT_HINT = "Submit it as a job instead."
LARGE_PHOTO_POOL = ThreadPool(1)
"""Large photos run one at a time, which bounds memory and leaves the other threads to ordinary ones."""
T = TypeVar("T")


async def process_photos(readers: Sequence[Callable[[], NamedBytes]], function: Callable[..., T]) -> T:
    """Check each photo's headers against the limits, then call `function` with the photos, in a thread.

    The photos are read again for the call, so that a queued request holds none of them in memory.
    """
    is_large = await THREAD_POOLS["identification"].run(lambda: [_check_limits(*read()) for read in readers])
    pool = LARGE_PHOTO_POOL if any(is_large) else THREAD_POOLS["identification"]
    return await pool.run(lambda: function(*(read() for read in readers)))


def _check_limits(data: bytes, name: str) -> bool:
    """Raise if the photo exceeds a limit. Return whether it is large."""
    sizes = []
    with suppress(NotAnImageError, UnreadableImageError):  # The operation reports these in its own way.
        sizes = [page.size for page in open_pages(data, name)]
    pixel_count = sum(width * height for width, height in sizes)
    for value, limit, unit in (
        (len(data), MAX_PHOTO_BYTES, "bytes"),
        (len(sizes), MAX_PAGE_COUNT, "pages"),
        (pixel_count, MAX_PIXEL_COUNT, "pixels"),
    ):
        if value > limit:
            raise LimitExceededError(
                f"{name} has {value:,} {unit}, and the synchronous limit is {limit:,}. {LIMIT_HINT}"
            )
    return pixel_count > LARGE_PIXEL_COUNT or len(data) > LARGE_PHOTO_BYTES
