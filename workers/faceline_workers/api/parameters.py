"""Parameters shared by the handwritten routes."""

from typing import Annotated

from fastapi import Path, Response
from pydantic import Field

from faceline.endpoints import JPEG
from faceline.fpir import MAX_FPIR, MIN_FPIR

JobId = Annotated[str, Path(description="A job's id, or `inbox`.")]
PhotoId = Annotated[str, Path(description="From `photos` in a page of results.")]
Fpir = Annotated[
    float, Field(ge=MIN_FPIR, le=MAX_FPIR, description="The false positive identification rate.")
]


class JpegResponse(Response):
    media_type = JPEG
