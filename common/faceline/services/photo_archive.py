"""A zip of catalog photos, generated one photo at a time."""

from collections.abc import Iterator, Sequence
from zipfile import ZipFile

from faceline.errors import NotFoundError
from faceline.services.photo_export import ID_SUFFIX_LENGTH, get_relative_path
from faceline.services.photos import PhotoService

MISSING_LIST_NAME = "NOT EXPORTED.txt"


class _ChunkBuffer:
    """Unseekable, so that ZipFile never rewrites bytes that have been sent."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._chunks.append(data)
        return len(data)

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def pop_bytes(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def generate_zip(photos: PhotoService, photo_ids: Sequence[str]) -> Iterator[bytes]:
    """Yield a zip of the originals under their source paths. MISSING_LIST_NAME lists the unreadable ones."""
    roots, buffer = [root.prefix for root in photos.roots()], _ChunkBuffer()
    used_names, missing = {MISSING_LIST_NAME.casefold()}, []
    with ZipFile(buffer, "w") as archive:
        for photo_id in dict.fromkeys(photo_ids):
            source = photo_id
            try:
                source = photos.show(photo_id).source
                data = photos.original(photo_id)
            except NotFoundError as error:
                missing.append(f"{source}: {error}\n")
                continue
            path = get_relative_path(source.replace("\\", "_"), roots)  # A separator on Windows.
            if str(path).casefold() in used_names:
                path = path.with_stem(f"{path.stem}-{photo_id[:ID_SUFFIX_LENGTH]}")
            used_names.add(str(path).casefold())
            archive.writestr(str(path), data)
            yield buffer.pop_bytes()
        if missing:
            archive.writestr(MISSING_LIST_NAME, "".join(missing))
    yield buffer.pop_bytes()
