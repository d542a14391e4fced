"""Detection of the RAW and JPEG files that a camera wrote for one shot, so that only one is analyzed."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from faceline.errors import InvalidInputError
from faceline.media.containers import FileData, parse_container
from faceline.media.containers.jpeg import find_scan_end
from faceline.media.file_types import RAW_SUFFIXES, get_base_name, get_suffix
from faceline.media.metadata.dates import read_taken_at
from faceline.sources.input_files import InputFile

JPEG_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif", ".hif")
"""What cameras write beside a RAW file."""
MAX_TIME_DIFFERENCE_SECONDS = 1
MIN_THUMBNAIL_CORRELATION = 0.95
MAX_LOOKAHEAD_FILES = 4
MAX_REMEMBERED_FILES = 20_000


def format_pair_message(analyzed_source: str) -> str:
    return f"the same shot as {get_base_name(analyzed_source)}"


def is_raw_name(source: str) -> bool:
    return get_suffix(source) in RAW_SUFFIXES


def get_stem(source: str) -> str:
    return posixpath.splitext(source)[0].casefold()


def are_simultaneous(first: datetime, second: datetime) -> bool:
    return abs((first - second).total_seconds()) <= MAX_TIME_DIFFERENCE_SECONDS


def is_same_shot(raw: FileData, jpeg: FileData) -> bool:
    """Compare capture times, or thumbnails if one is missing. A shared name alone proves nothing."""
    raw_time, jpeg_time = read_taken_at(raw), read_taken_at(jpeg)
    if raw_time and jpeg_time:
        return are_simultaneous(raw_time, jpeg_time)
    import cv2

    from faceline.media.decoding import open_pages

    try:
        first, second = (
            cv2.resize(open_pages(data[:], name)[0].read_gray(0), (32, 32), interpolation=cv2.INTER_AREA)
            for data, name in ((raw, "image.raw"), (jpeg, ""))
        )
    except InvalidInputError:
        return False
    return bool(
        first.std()
        and cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED)[0, 0] > MIN_THUMBNAIL_CORRELATION
    )


def find_paired_raws(paths: Iterable[str], read_file: Callable[[str], FileData]) -> dict[str, str]:
    """Map each RAW path that has a JPEG of the same shot to it. Only files that share a stem are read."""
    raws, jpegs_by_stem = [], {}
    for path in paths:
        if get_suffix(path) in RAW_SUFFIXES:
            raws.append(path)
        elif get_suffix(path) in JPEG_SUFFIXES:
            jpegs_by_stem[get_stem(path)] = path
    candidates = ((raw, jpegs_by_stem.get(get_stem(raw))) for raw in raws)
    return {raw: jpeg for raw, jpeg in candidates if jpeg and is_same_shot(read_file(raw), read_file(jpeg))}


def skip_paired_files(files: Iterable[InputFile]) -> Iterator[InputFile]:
    """Mark one file of each pair as skipped, keeping the order.

    That is the RAW file, unless an archive lists it long before its JPEG.
    """
    analyzed: dict[str, tuple[str, datetime]] = {}
    for group in _group_adjacent_files(files):
        jpeg = next(filter(is_intact_jpeg, group), None)
        for file in group:
            is_raw = get_suffix(file.source) in RAW_SUFFIXES
            partner = None
            if file.data and is_raw and jpeg and jpeg.data and is_same_shot(file.data, jpeg.data):
                partner = jpeg.source
            elif file.data and (is_raw or file is jpeg) and (taken_at := read_taken_at(file.data)):
                source, other_time = analyzed.setdefault(get_stem(file.source), (file.source, taken_at))
                if (get_suffix(source) in RAW_SUFFIXES) != is_raw and are_simultaneous(taken_at, other_time):
                    partner = source
                if len(analyzed) > MAX_REMEMBERED_FILES:
                    analyzed = dict(list(analyzed.items())[MAX_REMEMBERED_FILES // 2 :])
            yield (
                replace(file, data=None, error=format_pair_message(partner), skipped=True)
                if partner
                else file
            )


def is_intact_jpeg(file: InputFile) -> bool:
    """A truncated JPEG must not hide its RAW file."""
    if not file.data or get_suffix(file.source) not in JPEG_SUFFIXES:
        return False
    if file.data.endswith(b"\xff\xd9"):
        return True
    container = parse_container(file.data)
    return (
        find_scan_end(file.data, container) is not None
        if container.jpeg_frame
        else bool(container.pixel_spans)
    )


def _group_adjacent_files(files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    """Group a RAW or JPEG file with the files that follow it under the same stem, such as `a.cr2.xmp`."""
    group: list[InputFile] = []
    for file in files:
        stem = get_stem(group[0].source) if group else None
        is_sidecar = file.data is None and get_stem(get_stem(file.source)) == stem
        if group and (len(group) > MAX_LOOKAHEAD_FILES or not (is_sidecar or get_stem(file.source) == stem)):
            yield group
            group = []
        if group or get_suffix(file.source) in RAW_SUFFIXES or get_suffix(file.source) in JPEG_SUFFIXES:
            group.append(file)
        else:
            yield [file]
    if group:
        yield group
