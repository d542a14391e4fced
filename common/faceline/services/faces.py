"""`client.faces`: labels on faces, and search by face."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from faceline.access import Permission
from faceline.catalog import tables
from faceline.catalog.events import Label
from faceline.catalog.files import read_files
from faceline.catalog.labels import get_region
from faceline.catalog.originals import OriginalReader
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import Box, FaceInfo, ImportedLabel, LabelResult, Limit, SearchResult
from faceline.endpoints import Photo, endpoint, read_photo
from faceline.errors import InvalidInputError, NotFoundError
from faceline.gallery.people import PeopleRepository
from faceline.pipeline.page_results import PageResult
from faceline.services.face_search import FaceSearch
from faceline.services.labeling import Labeler, assign_gallery_photo
from faceline.services.photo_records import PhotoRecordBuilder
from faceline.services.photos import parse_photo_key
from faceline.services.results import ResultService

MAX_FACE_IDS = 100_000
MIN_BOX_PIXELS = 4
DRAWN_CROP_PIXELS = 112
FaceIds = Annotated[Sequence[str], Field(max_length=MAX_FACE_IDS)]


@dataclass
class FaceService:
    """A `person` argument is a name, or an id such as `id:12`."""

    _catalog: CatalogRepository
    _people: PeopleRepository
    _originals: OriginalReader
    _labeler: Labeler
    _search: FaceSearch
    _results: ResultService

    @endpoint("POST", "/faces/label", Permission.CURATE, "label_faces")
    def label(
        self,
        person: str | None = None,
        *,
        name: FaceIds = (),
        reject: FaceIds = (),
        ignore: FaceIds = (),
        clear: FaceIds = (),
    ) -> LabelResult:
        """Label faces as one event, all or none. `name` may create `person`; `reject` excludes them."""
        groups = [
            list(dict.fromkeys([ids] if isinstance(ids, str) else ids))
            for ids in (name, reject, ignore, clear)
        ]
        face_ids = [face_id for group in groups for face_id in group]
        if not face_ids or len(set(face_ids)) < len(face_ids):
            raise InvalidInputError(
                "Give at least one face, and each in only one of name, reject, ignore and clear."
            )
        if bool(name or reject) != (person is not None):
            raise InvalidInputError("Give `person` with `name` or `reject`, and only then.")
        faces = self._labeler.find_faces(face_ids)
        named, rejected, ignored, cleared = ([faces[face_id] for face_id in group] for group in groups)
        person_id = None
        if person is not None:
            person_id = (
                self._labeler.register_people([person])[person]
                if name
                else self._people.find_person_id(person)
            )
        labels = self._labeler.create_names(named, person_id or 0)
        labels += [face.create_label("reject", person_id) for face in rejected]
        labels += [face.create_label("ignore") for face in ignored]
        labels += [face.create_label("clear") for face in cleared]
        return self._append_labels(labels, [face.file.photo_id for face in faces.values()], person_id)

    def name(self, person: str, face_ids: Sequence[str]) -> LabelResult:
        """Say that the faces are `person`, who may be new."""
        return self.label(person, name=_to_list(face_ids))

    def reject(self, person: str, face_ids: Sequence[str]) -> LabelResult:
        """Say that the faces are not `person`. They may still be named as someone else."""
        return self.label(person, reject=_to_list(face_ids))

    def ignore(self, face_ids: Sequence[str]) -> LabelResult:
        """Keep the faces unnamed, and out of review and clustering."""
        return self.label(ignore=_to_list(face_ids))

    def clear(self, face_ids: Sequence[str]) -> LabelResult:
        """Remove the faces' labels, so that recognition names them again."""
        return self.label(clear=_to_list(face_ids))

    @endpoint("POST", "/photos/{photo}/faces", Permission.CURATE, "draw_face")
    def draw(self, photo_id: str, person: str, box: Box, *, page: int = 1) -> LabelResult:
        """Name a face that was not detected. `box` is x, y, width and height on the upright page."""
        with self._catalog.read() as connection:
            files = read_files(connection, tables.files.c.photo_key, [parse_photo_key(photo_id)])
        file = max((f for f in files if f.photo_id == photo_id), key=lambda f: f.precedence, default=None)
        result = next((p for p in file.pages if p.page_number == page), None) if file else None
        if not (file and result and result.size):
            raise NotFoundError(f"There is no photo {photo_id!r} with a readable page {page}.")
        x, y, width, height = box
        is_inside = 0 <= x + width / 2 <= result.size[0] and 0 <= y + height / 2 <= result.size[1]
        if not (
            is_inside
            and MIN_BOX_PIXELS <= width <= 2 * result.size[0]
            and MIN_BOX_PIXELS <= height <= 2 * result.size[1]
        ):
            raise InvalidInputError(
                f"The box {box} must span {MIN_BOX_PIXELS} pixels or more on a page of size {result.size}."
            )
        person_id = self._labeler.register_people([person])[person]
        region = get_region(result, box)
        label = Label(
            action="name", picture_id=file.picture_id, page=page, region=region, person_id=person_id
        )
        assign_gallery_photo(label)
        return self._append_labels([label], [photo_id], person_id)

    @endpoint("POST", "/faces/import", Permission.CURATE, "import_labels", thread_pool="gallery")
    def import_labels(self, labels: Sequence[ImportedLabel]) -> LabelResult:
        """Add names from metadata as one event. A user's label outranks them; repeating it has no effect."""
        event_id, count = self._labeler.import_labels(labels)
        return LabelResult(event_id=event_id, face_count=count)

    @endpoint("GET", "/faces/{face}", Permission.READ, "show_face")
    def show(self, face_id: str) -> FaceInfo:
        """The photo and the box of a face."""
        file, labeled = self._labeler.find_faces([face_id])[face_id]
        return PhotoRecordBuilder(self._people).build_face_info(file, labeled, file.pages[0].source)

    def crop(self, face_id: str) -> bytes:
        """Return the aligned face as JPEG, or for a drawn face its box."""
        return self._results.crop(face_id)

    def find_drawn_crop(self, face_id: str) -> bytes | None:
        """Cut a drawn face's box from its original. Other faces have their crops in their results."""
        if (
            not self._catalog.is_reachable
            or not (found := self._labeler.find_faces([face_id])[face_id]).labeled.is_drawn
        ):
            return None
        return _cut_box(
            self._originals.read_original(found.file.photo_id), found.labeled.page, found.labeled.face.box
        )

    @endpoint("POST", "/search", Permission.READ, "search_faces", thread_pool="identification")
    def search(
        self, photo: Photo, *, face: int | None = None, limit: Limit = 100, after: str | None = None
    ) -> SearchResult:
        """Find the other photos that show a face of `photo`. `face` counts from 1, the largest first."""
        return self._search.search_photo(read_photo(photo), 1 if face is None else face, limit, after)

    def _append_labels(self, labels: list[Label], photo_ids: list[str], person_id: int | None) -> LabelResult:
        people = PhotoRecordBuilder(self._people).list_people([person_id])
        event_id = self._labeler.append_labels(labels, photo_ids)
        return LabelResult(event_id=event_id, person=next(iter(people), None), face_count=len(labels))


def _to_list(face_ids: Sequence[str]) -> list[str]:
    return [face_ids] if isinstance(face_ids, str) else list(face_ids)


def _cut_box(data: bytes, result: PageResult, box: Box) -> bytes:
    from faceline.media.decoding import open_pages
    from faceline.media.jpeg import encode_jpeg

    page = open_pages(data, result.source)[result.page_number - 1]
    pixels = page.read_rgb(min(1, DRAWN_CROP_PIXELS / max(box[2:])))
    scale = pixels.shape[1] / page.size[0]
    left, top = (max(int(value * scale) - 1, 0) for value in box[:2])
    return encode_jpeg(
        pixels[top : int((box[1] + box[3]) * scale) + 1, left : int((box[0] + box[2]) * scale) + 1].copy()
    ).tobytes()
