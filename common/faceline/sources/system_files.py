"""Thumbnail, trash and snapshot directories, whose images are copies or were deleted."""

import re

SYSTEM_PATH_MESSAGE = "a thumbnail, trash or snapshot file"
_SYSTEM_DIRECTORY = re.compile(
    "|".join(
        (
            r"@eadir|#recycle|#snapshot|@sharesnap",  # Synology
            r"\.?@__thumb|\.@__qini|\.@upload_cache|@recycle|@recently-snapshot|\.qsyncclient",  # QNAP
            r"\.wdmc|\.webaxs[^/]*|\.recycle(bin)?|network trash folder|\.snapshots?|~snapshot|\.zfs",
            r"\$recycle\.bin|recycler|system volume information",  # Windows
            r"__macosx|\.appledouble|\.trashes|\.temporaryitems|\.spotlight-v100|ipod photo cache",  # macOS
            r"\.trash(-\d+)?|\.thumbnails|\.thumbs|\.sh_thumbnails|\.xvpics",  # Linux and Android
            r"\.dtrash|\.picasaoriginals|[^/]+\.lrdata|\.stversions|\.dropbox\.cache|\.sync",  # Applications
        )
    ),
    re.IGNORECASE,
)
_SYSTEM_PATH = re.compile(
    rf"(^|/)(({_SYSTEM_DIRECTORY.pattern}|[^/]+\.photoslibrary/(resources|private))/|\.trashed-\d+-)",
    re.IGNORECASE,
)


def is_system_directory(name: str) -> bool:
    return bool(_SYSTEM_DIRECTORY.fullmatch(name))


def is_system_path(path: str) -> bool:
    """`path` is a file's, relative to the submitted source, so that a user can submit such a directory."""
    return bool(_SYSTEM_PATH.search(path))
