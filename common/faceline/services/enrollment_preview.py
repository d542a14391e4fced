"""The people that an enrollment would name, from the files' paths alone."""

from collections import Counter
from collections.abc import Sequence

from faceline.base_model import DeferredModel
from faceline.media.file_types import ARCHIVE_SUFFIXES, IMAGE_SUFFIXES, get_suffix
from faceline.sources.galleries import GalleryPhoto, read_gallery
from faceline.sources.input_files import InputFile


class PreviewedPerson(DeferredModel):
    name: str
    photo_count: int


class EnrollmentPreview(DeferredModel):
    people: list[PreviewedPerson]
    archives: list[str]
    """Their members' names are known only once they are unpacked."""
    other_count: int
    """Hidden files, and files whose extension is not an image's. Enrollment checks the latter by content."""


def preview_enrollment(paths: Sequence[str], person: str | None = None) -> EnrollmentPreview:
    archives = [path for path in paths if get_suffix(path) in ARCHIVE_SUFFIXES]
    files = (InputFile(path, b"") for path in paths if get_suffix(path) in IMAGE_SUFFIXES)
    photos = read_gallery(files, person=person)
    counts = Counter(photo.person for photo in photos if isinstance(photo, GalleryPhoto))
    return EnrollmentPreview(
        people=[PreviewedPerson(name=name, photo_count=count) for name, count in sorted(counts.items())],
        archives=archives,
        other_count=len(paths) - len(archives) - counts.total(),
    )
