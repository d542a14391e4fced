"""Cursor paging for routes whose body is a bare array. The next cursor travels in response headers."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import urlencode

from fastapi import Request, Response
from pydantic import BaseModel, Field

from faceline.errors import InvalidInputError

NEXT_CURSOR_HEADER = "X-Next-Cursor"
PAGED_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "headers": {
            NEXT_CURSOR_HEADER: {"description": "Absent on the last page.", "schema": {"type": "string"}}
        }
    }
}
T = TypeVar("T")


class PagingQuery(BaseModel):
    after: str | None = Field(
        default=None, description=f"The {NEXT_CURSOR_HEADER} header of the previous page."
    )
    offset: int = Field(default=0, ge=0, description="The number of items to skip.")
    limit: int | None = Field(default=None, ge=1, description="The maximum number of items to return.")


def select_page(
    items: Iterable[T],
    sort_key: Callable[[T], tuple[Any, ...]],
    query: PagingQuery,
    request: Request,
    response: Response,
) -> list[T]:
    """The cursor is the last item's sort key, so changes between pages skip and repeat nothing."""
    if query.after:
        try:
            last_key = tuple(json.loads(urlsafe_b64decode(query.after + "==")))
            items = [item for item in items if sort_key(item) > last_key]
        except (ValueError, TypeError, RecursionError):
            raise InvalidInputError(f"{query.after!r} is not a cursor of this list.") from None
    remaining = sorted(items, key=sort_key)[query.offset :]
    page = remaining[: query.limit]
    if len(page) < len(remaining):
        cursor = urlsafe_b64encode(json.dumps(sort_key(page[-1])).encode()).decode().rstrip("=")
        set_next_cursor(request, response, cursor)
    return page


def set_next_cursor(request: Request, response: Response, cursor: str) -> None:
    kept = [item for item in request.query_params.multi_items() if item[0] not in ("after", "offset")]
    response.headers[NEXT_CURSOR_HEADER] = cursor
    response.headers["Link"] = f'<?{urlencode([*kept, ("after", cursor)])}>; rel="next"'
