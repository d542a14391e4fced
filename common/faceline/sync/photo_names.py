"""The names in the metadata of a photo and its sidecars."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import lru_cache
from typing import Annotated

from pydantic import Field, FiniteFloat, NaiveDatetime

from faceline.base_model import DeferredModel
from faceline.catalog.sync_types import PhotoId
from faceline.media.containers import FileData
from faceline.media.metadata.regions import RegionFormat
from faceline.sources.photo_metadata import read_photo_metadata
from faceline.sources.sidecars import SidecarIndex

SIDECAR_CACHE_SIZE = 8
"""Picasa's files serve a whole directory."""
Coordinate = Annotated[FiniteFloat, Field(ge=-10, le=10)]
SidecarReader = Callable[[str], dict[str, bytes]]
"""Returns a photo's sidecars by path."""


class PersonRegion(DeferredModel):
    name: str
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    """x, y, width and height on the upright first page, as fractions of its size."""
    format: RegionFormat = "mwg"
    drawn: bool = False
    """A user drew it in Faceline, so it becomes a face even where the detector finds none."""


class PhotoNames(DeferredModel):
    """What one file's metadata says."""

    source: str
    photo_id: PhotoId
    regions: list[PersonRegion] = []
    names: list[str] = []
    """People in the photo who have no region."""
    stale_count: int = Field(default=0, ge=0)
    warnings: list[str] = []
    taken_at: NaiveDatetime | None = None
    """Set only if the file has sidecars."""


def read_photo_names(
    source: str, photo_id: str, data: FileData, sidecars: dict[str, bytes]
) -> PhotoNames | None:
    metadata = read_photo_metadata(data, source, sidecars)
    taken_at: datetime | None = metadata.taken_at if sidecars else None
    if not (metadata.regions or metadata.names or metadata.warnings or taken_at):
        return None
    return PhotoNames(
        source=source,
        photo_id=photo_id,
        regions=[
            PersonRegion(name=r.name, box=r.box, format=r.format, drawn=r.is_drawn) for r in metadata.regions
        ],
        names=metadata.names,
        stale_count=len(metadata.stale_names),
        warnings=metadata.warnings,
        taken_at=taken_at,
    )


def create_sidecar_reader(paths: Iterable[str], read_file: Callable[[str], bytes | None]) -> SidecarReader:
    index, read_cached = SidecarIndex(paths), lru_cache(SIDECAR_CACHE_SIZE)(read_file)
    return lambda source: {path: data for path in index.find_sidecars(source) if (data := read_cached(path))}
