"""Imported regions that a user drew in Faceline, for which the detector has no face."""

from faceline.catalog.database import Database
from faceline.catalog.files import CatalogFile, PersonIds, read_labels
from faceline.catalog.labels import LabeledFace, compute_overlap, fold_labels, get_region
from faceline.media.orientations import Box
from faceline.pipeline.page_results import StoredFace
from faceline.services.labeling import FoundFace


def find_drawn_face(database: Database, file: CatalogFile, normalized_box: Box) -> FoundFace | None:
    """Return a face at this box of the first page, with its labels. None if it would name a detected face."""
    page = file.pages[0]
    if not page.size or min(normalized_box[2:]) <= 0:
        return None
    x, y, width, height = (value * scale for value, scale in zip(normalized_box, page.size * 2, strict=True))
    region = get_region(page, box := (x, y, width, height))
    if any(compute_overlap(region, get_region(page, face.box)) for face in page.faces):
        return None
    with database.read() as connection:
        rows = read_labels(connection, [file.picture_key]).get(file.picture_key, [])
        states = fold_labels(rows, PersonIds.read(connection).resolve_id)
    state = next((s for s in states if s.page_number == 1 and compute_overlap(s.region, region)), None)
    face = StoredFace(box=box, landmarks=[(x, y)] * 3, quality=0, is_identifiable=False)
    return FoundFace(file, LabeledFace(len(file.faces), page, face, state, is_drawn=True))
