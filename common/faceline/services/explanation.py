"""`identify` with its intermediate results: each attempt's candidates and each nearest feature line."""

from base64 import b64encode
from dataclasses import dataclass

import numpy as np

from faceline.access import Permission
from faceline.endpoints import Photo, endpoint, read_photo
from faceline.evaluation.explanations import (
    Attempt,
    BestLine,
    Candidate,
    ExplainedFace,
    Explanation,
    LineEnd,
    PageAttempts,
)
from faceline.extraction.trace import Trace
from faceline.fpir import DEFAULT_FPIR
from faceline.gallery.people import PeopleRepository
from faceline.gallery.registry import PersonRegistry, format_person_id
from faceline.media.decoding import open_pages
from faceline.pipeline.page_results import StoredFace, collect_faces
from faceline.schemas import Face, Status
from faceline.services.identification import UNSTORED_ID_PREFIX, FpirParameter, IdentificationService
from faceline.services.records import RecordBuilder
from faceline.storage.object_keys import get_gallery_crop_key
from faceline.storage.object_store import ObjectStore

__all__ = ["Explanation", "ExplanationService"]


@dataclass
class ExplanationService:
    _store: ObjectStore
    _people: PeopleRepository
    _identification: IdentificationService

    @endpoint("POST", "/explain", Permission.READ, "explain")
    def explain_photo(
        self, photo: Photo, *, fpir: FpirParameter = DEFAULT_FPIR, unique_names: bool = True
    ) -> Explanation:
        """As `identify`, with what each attempt saw and each face's nearest feature line."""
        photo = read_photo(photo)
        model, pages = self._identification.identify_pages(photo, fpir=fpir, unique_names=unique_names)
        builder = RecordBuilder(self._people)
        record = builder.build_record(pages, model.version.name, UNSTORED_ID_PREFIX)
        decoded_pages = [page for page in pages if page.status in (Status.DONE, Status.NO_FACE)]
        images = open_pages(*photo) if decoded_pages else []
        return Explanation(
            record=record,
            recipe=model.version.recipe,
            threshold=model.calibration.get_threshold(fpir),
            pages=[
                PageAttempts(
                    page=page.page_number,
                    width=(image := images[page.page_number - 1]).size[0],
                    height=image.size[1],
                    attempts=[
                        _build_attempt(model.recipe.trace_attempt(image, i))
                        for i in range(page.attempt_count)
                    ],
                )
                for page in decoded_pages
            ],
            faces=[
                ExplainedFace(
                    id=face.id,
                    crop=b64encode(stored.crop).decode(),
                    nameable=stored.is_identifiable,
                    line=self._build_best_line(builder.registry, model.version.crop_format, face, stored),
                )
                for face, stored in zip(record.faces, collect_faces(pages), strict=True)
            ],
        )

    def _build_best_line(
        self, registry: PersonRegistry, crop_format: str, face: Face, stored: StoredFace
    ) -> BestLine | None:
        if not face.matches:
            return None
        match = face.matches[0]
        line = next(
            m for m in stored.matches if format_person_id(registry.resolve_id(m.person_id)) == match.person_id
        )
        storage_ids = registry.get_all_ids(registry.resolve_id(line.person_id))  # A merge moves no object.

        def build_line_end(photo_id: int, source: str) -> LineEnd:
            keys = (get_gallery_crop_key(person_id, photo_id, crop_format) for person_id in storage_ids)
            crop = next(filter(None, map(self._store.get_object, keys)), None)
            return LineEnd(
                id=f"{photo_id:016x}", source=source, crop=b64encode(crop).decode() if crop else None
            )

        first, second = map(build_line_end, (line.first_photo_id, line.second_photo_id), match.between)
        return BestLine(**match.model_dump(exclude={"between"}), ends=(first, second))


def _build_attempt(trace: Trace) -> Attempt:
    rows = zip(trace.candidates.astype(float).round(2), trace.measures.tolist(), trace.accepted, strict=True)
    return Attempt(
        rung=trace.rung,
        eye_regions=trace.eye_regions.astype(float).round(2).tolist(),
        mouth_regions=trace.mouth_regions.astype(float).round(2).tolist(),
        columns=list(trace.columns),
        candidates=[
            Candidate(
                points=points.tolist(),
                measures=[value if np.isfinite(value) else None for value in measures],
                accepted=accepted,
            )
            for points, measures, accepted in rows
        ],
    )
