"""Building records from page results: the one place where person ids become names."""

from typing import Any

from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import Person, format_person_id
from faceline.pipeline.page_results import (
    MatchCandidate,
    PageResult,
    StoredFace,
    collect_page_faces,
    get_file_status,
)
from faceline.schemas import Record

REMOVED_PHOTO_SOURCE = "(removed)"


class RecordBuilder:
    """Uses a snapshot of the person registry, taken on construction."""

    def __init__(self, people: PeopleRepository) -> None:
        self.registry, self._erased_ids = people.get_registry(), people.get_tombstones().erased

    def build_record(self, pages: list[PageResult], model: str, face_id_prefix: str) -> Record:
        faces = [
            self._build_face(f"{face_id_prefix}.{index}", page.page_number, face)
            for index, (page, face) in enumerate(collect_page_faces(pages))
        ]
        return Record.model_validate(self._build_file(pages, model) | {"faces": faces})

    def _build_file(self, pages: list[PageResult], model: str) -> dict[str, Any]:
        first = pages[0]
        errors = (f"page {p.page_number}: {p.error}" if len(pages) > 1 else p.error for p in pages if p.error)
        width, height = first.size or (None, None)
        return {
            "source": first.source,
            "ref": first.ref,
            "status": get_file_status(pages),
            "error": next(errors, None),
            "width": width,
            "height": height,
            "orientation": first.orientation,
            "attempts": max(page.attempt_count for page in pages),
            "model": first.model or model,
        }

    def _build_face(self, face_id: str, page_number: int, face: StoredFace) -> dict[str, Any]:
        person_id, person = self._resolve_person(face.person_id)
        matches: dict[str, dict[str, Any]] = {}
        for candidate in face.matches if face.person_id not in self._erased_ids else []:
            if match := self._build_match(candidate):
                matches.setdefault(match["person_id"], match)  # Merged people appear once.
        return {
            "id": face_id,
            "box": face.box,
            "eyes": face.landmarks[:2],
            "mouth": face.landmarks[2],
            "page": page_number,
            "quality": face.quality,
            "person": person and person.name,
            "person_id": person_id,
            "corrected": face.corrected,
            "near_miss": face.near_miss and bool(matches),
            "matches": list(matches.values()),
        }

    def _build_match(self, match: MatchCandidate) -> dict[str, Any] | None:
        person_id, person = self._resolve_person(match.person_id)
        if person is None:
            return None
        return {
            "person": person.name,
            "person_id": person_id,
            "score": match.score,
            "distance": match.distance,
            "mu": match.mu,
            "between": (
                person.photos.get(match.first_photo_id, REMOVED_PHOTO_SOURCE),
                person.photos.get(match.second_photo_id, REMOVED_PHOTO_SOURCE),
            ),
        }

    def _resolve_person(self, person_id: int | None) -> tuple[str | None, Person | None]:
        if person_id is None or person_id in self._erased_ids:
            return None, None
        person_id = self.registry.resolve_id(person_id)
        person = self.registry.people.get(person_id)
        return (format_person_id(person_id) if person else None), person
