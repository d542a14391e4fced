"""One photo's names and capture date, combined from all of its metadata."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from faceline.errors import InvalidInputError
from faceline.media.containers import FileData, parse_container
from faceline.media.file_types import get_base_name, get_suffix, is_camera_raw
from faceline.media.limits import MAX_METADATA_BYTES, MAX_PERSON_TAGS
from faceline.media.metadata.dates import get_embedded_date, get_xmp_date
from faceline.media.metadata.picasa import parse_contacts, read_picasa_tags
from faceline.media.metadata.rdf import parse_xmp
from faceline.media.metadata.regions import NamedRegion, compute_iou, has_same_aspect_ratio
from faceline.media.metadata.takeout import read_takeout
from faceline.media.metadata.xmp_names import PersonTag, iter_xmp_tags
from faceline.media.orientations import Box, orient_size, to_upright_box
from faceline.sources.names import clean_name
from faceline.sources.sidecars import PICASA_CONTACTS_NAME, PICASA_NAMES

DUPLICATE_IOU = 0.5
PLACEHOLDER_NAMES = frozenset({"", "unknown", "_unknown_", "unnamed", "unconfirmed", "ignored", "f" * 16})


@dataclass
class PhotoMetadata:
    regions: list[NamedRegion] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """People in the photo who have no region, valid or stale."""
    stale_names: list[str] = field(default_factory=list)
    """People whose region is malformed or was drawn on another version of the image."""
    taken_at: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    """One message for each unreadable metadata block, invalid name and stale region."""


def read_photo_metadata(
    data: FileData, source: str, sidecars: Mapping[str, bytes] | None = None
) -> PhotoMetadata:
    """Read the photo `source` and its `sidecars` (contents by path). Bad input gives only warnings.

    Where they disagree, XMP sidecars outrank embedded metadata, which outranks Picasa and Takeout.
    """
    return _MetadataReader(data, source, sidecars or {}).read_metadata()


class _MetadataReader:
    def __init__(self, data: FileData, source: str, sidecars: Mapping[str, bytes]) -> None:
        self._data, self._source, self._sidecars = data, source, sidecars
        self._container = parse_container(data)
        self._metadata = PhotoMetadata()

    def read_metadata(self) -> PhotoMetadata:
        metadata, sidecar_dates, fallback_dates = self._metadata, [], []
        for path in (path for path in self._sidecars if get_suffix(path) == ".xmp"):
            with self._warn_on_error(path):
                rdf = parse_xmp(self._sidecars[path])
                sidecar_dates.append(get_xmp_date(rdf))
                fallback_dates.append(get_xmp_date(rdf, digitized=True))
                self._add_tags(list(iter_xmp_tags(rdf)))
        for packet in self._container.xmp:
            with self._warn_on_error("embedded XMP"):
                self._add_tags(list(iter_xmp_tags(parse_xmp(packet))))
        for path, contents in self._sidecars.items():
            with self._warn_on_error(path):
                if get_suffix(path) != ".xmp" and len(contents) > MAX_METADATA_BYTES:
                    raise InvalidInputError(f"it is larger than {MAX_METADATA_BYTES // 2**20} MiB")
                if get_base_name(path).lower() in PICASA_NAMES:
                    self._add_picasa_tags(contents)
                elif get_suffix(path) == ".json":
                    names, taken_at = read_takeout(contents)
                    fallback_dates.insert(0, taken_at)
                    self._add_tags([PersonTag(name) for name in names])
        dates = (*sidecar_dates, get_embedded_date(self._container), *fallback_dates)
        metadata.taken_at = next(filter(None, dates), None)
        located = {region.name for region in metadata.regions}
        metadata.stale_names = [name for name in dict.fromkeys(metadata.stale_names) if name not in located]
        located.update(metadata.stale_names)
        metadata.names = [name for name in dict.fromkeys(metadata.names) if name not in located]
        return metadata

    @contextmanager
    def _warn_on_error(self, subject: str) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            self._metadata.warnings.append(f"{subject} is ignored: {error}")

    def _add_picasa_tags(self, ini: bytes) -> None:
        contacts: dict[str, str] = {}
        for path, contents in self._sidecars.items():
            if get_base_name(path).lower() == PICASA_CONTACTS_NAME:
                with self._warn_on_error(path):
                    contacts = parse_contacts(contents)
        tags, unresolved_ids = read_picasa_tags(ini, get_base_name(self._source), contacts)
        self._add_tags(tags)
        self._metadata.warnings += (
            f"Picasa contact {contact_id} has no name; copy Picasa's contacts.xml to the top directory"
            for contact_id in unresolved_ids[:MAX_PERSON_TAGS]
        )

    def _add_tags(self, tags: list[PersonTag]) -> None:
        """Add the tags of one metadata block, except regions that an earlier block or format covers."""
        if len(tags) > MAX_PERSON_TAGS:
            raise InvalidInputError(f"it has over {MAX_PERSON_TAGS:,} person tags")
        metadata, block_start = self._metadata, len(self._metadata.regions)
        stale_in_block = set()
        for tag in tags:
            if tag.name.strip().lower() in PLACEHOLDER_NAMES:
                continue
            with self._warn_on_error("a person tag"):
                name = clean_name(tag.name)
                if not (tag.box and tag.format):
                    metadata.names.append(name)
                    continue
                # A Microsoft region has no image size, but is as stale as the MWG region beside it.
                if tag.format != "mwg" and name in stale_in_block:
                    continue
                try:
                    region = NamedRegion(name, self._get_upright_box(tag, tag.box), tag.format, tag.is_drawn)
                except InvalidInputError as error:
                    stale_in_block.add(name)
                    metadata.stale_names.append(name)
                    metadata.warnings.append(f"the region of {name} is ignored: {error}")
                    continue
                if not any(
                    (other.name == name or compute_iou(other.box, region.box) > DUPLICATE_IOU)
                    if index < block_start or other.format != region.format
                    else other == region
                    for index, other in enumerate(metadata.regions)
                ):
                    metadata.regions.append(region)

    @cached_property
    def _geometry(self) -> tuple[tuple[int, int], int]:
        """The stored size and the orientation, as the decoder reports them."""
        if (frame := self._container.jpeg_frame) and not is_camera_raw(self._data) and min(frame.size):
            return frame.size, self._container.get_orientation()
        from faceline.media.decoding import open_pages

        page = open_pages(self._data[:], self._source)[0]
        return orient_size(page.size, page.orientation), page.orientation

    def _get_upright_box(self, tag: PersonTag, box: Box) -> Box:
        size, orientation = self._geometry
        if tag.format == "picasa" and is_camera_raw(self._data, self._source):
            orientation = 1  # Picasa measures on the upright image in RAW files only.
        if tag.applied_size and not has_same_aspect_ratio(tag.applied_size, size):
            if not has_same_aspect_ratio(tag.applied_size, orient_size(size, orientation)):
                raise InvalidInputError(
                    f"it was drawn at {tag.applied_size[0]:g}x{tag.applied_size[1]:g} pixels, "
                    f"but the image is {size[0]}x{size[1]}"
                )
            orientation = 1  # The writer measured on the upright image.
        x, y, width, height = box
        image_width, image_height = tag.applied_size or size
        if tag.is_circle:
            height = width if tag.is_in_pixels else width * image_width / image_height
            y -= height / 2
        if tag.is_in_pixels:
            x, y, width, height = (
                x / image_width,
                y / image_height,
                width / image_width,
                height / image_height,
            )
        if not (0 < width <= 2 and 0 < height <= 2 and 0 <= x + width / 2 <= 1 and 0 <= y + height / 2 <= 1):
            raise InvalidInputError("its coordinates are malformed or outside the image")
        return to_upright_box((x, y, width, height), orientation)
