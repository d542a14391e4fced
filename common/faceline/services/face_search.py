"""Search by face: an exact scan of the vector segments of every feature space in the catalog."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, select

from faceline.arrays import Array, Ids
from faceline.catalog import tables
from faceline.catalog.database import execute_in, split_chunks
from faceline.catalog.events import Event, EventLog
from faceline.catalog.labels import compute_overlap, get_region
from faceline.catalog.repository import CatalogRepository
from faceline.catalog.schemas import SearchHit, SearchResult
from faceline.catalog.segment_search import search_segments
from faceline.catalog.segment_sync import synchronize_segments
from faceline.errors import FacelineError, InvalidInputError
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.media.identity import compute_photo_id
from faceline.pipeline.page_results import PageResult, StoredFace, collect_page_faces
from faceline.pipeline.stages import extract_file
from faceline.recipes.base import Recipe
from faceline.services.photo_records import PhotoRecordBuilder, format_cursor, parse_cursor
from faceline.storage.object_store import ObjectStore

QueryFace = tuple[PageResult, StoredFace]
Match = tuple[float, int, int]
"""A score, a photo key and a face index."""


@dataclass
class FaceSearch:
    _store: ObjectStore
    _catalog: CatalogRepository
    _events: EventLog
    _gallery: GalleryRepository
    _people: PeopleRepository

    def search_photo(
        self, photo: tuple[bytes, str], face_number: int, limit: int, after: str | None
    ) -> SearchResult:
        cursor = parse_cursor(after, 3)
        database, model = self._catalog.open_database(), self._gallery.get_active_model()
        pages = extract_file(model.recipe, *photo)
        if not (faces := _list_query_faces(pages)):
            raise InvalidInputError(
                f"{photo[1]}: {pages[0].error or 'no face is clear enough to search for'}."
            )
        if not 1 <= face_number <= len(faces):
            raise InvalidInputError(
                f"`face` is {face_number}, and the faces of {photo[1]} count from 1 to {len(faces)}."
            )
        row_count, photo_id = synchronize_segments(database, self._store), compute_photo_id(photo[0])
        batches = tables.batches
        matches: list[Match] = []
        with database.read() as connection:
            for space in connection.scalars(
                select(batches.c.space).where(batches.c.row_count > 0).distinct()
            ).all():
                if space == model.version.feature_space_digest:
                    recipe, query = model.recipe, faces[face_number - 1][1].features
                elif other_recipe := self._find_recipe(space):
                    recipe, query = other_recipe, _find_features(other_recipe, photo, faces[face_number - 1])
                else:
                    continue
                if query is not None:
                    rows, scores = search_segments(database.segments, space, row_count, recipe.matcher, query)
                    found = _locate_rows(connection, rows, scores, tables.get_photo_key(photo_id))
                    matches += _take_matches(found, cursor, limit + 1)
            matches.sort(key=_get_position)
            next_cursor = format_cursor(_get_position(matches[limit - 1])) if len(matches) > limit else None
            del matches[limit:]
            records = PhotoRecordBuilder(self._people).build_photos(
                connection, [key for _, key, _ in matches]
            )
        hits = [
            SearchHit(
                photo_id=records[key].photo_id,
                source=records[key].source,
                face=records[key].faces[index],
                score=score,
            )
            for score, key, index in matches
        ]
        self._events.append_event(
            Event(action="search", photos=[hit.photo_id for hit in hits], count=len(hits))
        )
        return SearchResult(
            boxes=[face.box for _, face in faces], face=face_number, hits=hits, next=next_cursor
        )

    def _find_recipe(self, space: str) -> Recipe | None:
        """Return None if every version of this feature space has been pruned."""
        try:
            return self._gallery.models.get_recipe(space)
        except FacelineError:
            return None


def _get_position(match: Match) -> tuple[int, ...]:
    return -round(match[0] * 1e12), *match[1:]


def _take_matches(matches: Iterator[Match], cursor: tuple[int, ...] | None, count: int) -> list[Match]:
    """Return `count` matches after `cursor`, and any that tie with the last, as ties come in any order."""
    taken: list[Match] = []
    for match in matches:
        if len(taken) >= count and match[0] != taken[-1][0]:
            break
        if cursor is None or _get_position(match) > cursor:
            taken.append(match)
    return taken


def _list_query_faces(pages: list[PageResult]) -> list[QueryFace]:
    faces = [(page, face) for page, face in collect_page_faces(pages) if face.is_identifiable]
    return sorted(faces, key=lambda pair: -pair[1].box[2] * pair[1].box[3])


def _find_features(recipe: Recipe, photo: tuple[bytes, str], query: QueryFace) -> Array | None:
    """Return the features that another `recipe` gives the same face."""
    region = get_region(query[0], query[1].box)
    for page, face in _list_query_faces(extract_file(recipe, *photo)):
        if page.page_number == query[0].page_number and compute_overlap(region, get_region(page, face.box)):
            return face.features
    return None


def _locate_rows(connection: Connection, rows: Ids, scores: Array, excluded_key: int) -> Iterator[Match]:
    """Yield the score, photo key and face index of each row that a listed photo shows."""
    faces, files = tables.faces, tables.files
    statement = select(faces.c.row, files.c.photo_key, faces.c.face_index).where(
        files.c.id == faces.c.file_id
    )
    for indices in split_chunks(range(len(rows)), 500):
        found = {
            row[0]: row[1:] for row in execute_in(connection, statement, faces.c.row, rows[indices].tolist())
        }
        for row, score in zip(rows[indices].tolist(), scores[indices].tolist(), strict=True):
            if row in found and found[row][0] != excluded_key:
                yield score, found[row][0], found[row][1]
