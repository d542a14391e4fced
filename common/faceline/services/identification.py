"""Synchronous identification and verification: extraction runs in this process, and nothing is stored."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from faceline.access import Permission
from faceline.coordination.heartbeats import Heartbeats, format_missing_group_hint
from faceline.coordination.search_rpc import SearchRpc
from faceline.endpoints import NamedBytes, Photo, endpoint, read_photo
from faceline.errors import InvalidInputError, OutageError
from faceline.fpir import DEFAULT_FPIR, validate_fpir
from faceline.gallery.model_cache import Model
from faceline.gallery.people import PeopleRepository
from faceline.gallery.repository import GalleryRepository
from faceline.pipeline.identification import identify_pages
from faceline.pipeline.page_results import (
    PageResult,
    StoredFace,
    collect_faces,
    collect_page_faces,
    stack_features,
)
from faceline.pipeline.stages import extract_file
from faceline.schemas import ComparedFace, Fpir, Record, VerificationResult
from faceline.services.records import RecordBuilder

FpirParameter = Annotated[Fpir, Field(alias="strangers")]
UNSTORED_ID_PREFIX = "unstored"


@dataclass
class IdentificationService:
    _heartbeats: Heartbeats
    _search_rpc: SearchRpc
    _gallery: GalleryRepository
    _people: PeopleRepository

    @endpoint("POST", "/identify", Permission.ANY, "identify")
    def identify_photo(self, photo: Photo, *, fpir: FpirParameter, unique_names: bool) -> Record:
        model, pages = self.identify_pages(read_photo(photo), fpir=fpir, unique_names=unique_names)
        return RecordBuilder(self._people).build_record(pages, model.version.name, UNSTORED_ID_PREFIX)

    def identify_pages(
        self, photo: NamedBytes, *, fpir: float, unique_names: bool
    ) -> tuple[Model, list[PageResult]]:
        validate_fpir(fpir)
        model, epoch = self._gallery.get_active_model(), self._gallery.models.epoch or 0
        pages = extract_file(model.recipe, *photo)
        if (faces := collect_faces(pages)) and model.version.person_count:
            cluster = self._heartbeats.get_cluster_state()
            if missing_groups := cluster.get_missing_groups():
                raise OutageError(
                    f"there is no answer without {format_missing_group_hint(missing_groups[0])}"
                )
            features = stack_features(faces)
            searches = self._search_rpc.request_search(
                cluster.group_count, model.version.name, epoch, features
            )
            if self._gallery.models.invalidate_if_stale() != epoch:  # An erasure replaced the version.
                return self.identify_pages(photo, fpir=fpir, unique_names=unique_names)
            matcher, calibration = model.recipe.matcher, model.calibration
            identify_pages(pages, searches, matcher, calibration, fpir=fpir, unique_names=unique_names)
        return model, pages

    @endpoint("POST", "/verify", Permission.ANY, "verify")
    def verify_photos(
        self,
        first: Photo,
        second: Photo,
        *,
        fpir: FpirParameter = DEFAULT_FPIR,
        first_face: int = 1,
        second_face: int = 1,
    ) -> VerificationResult:
        """Check whether a face in each of two photos is one person, storing nothing.

        `first_face` and `second_face` number each photo's identifiable faces from 1, largest first.
        """
        validate_fpir(fpir)
        model = self._gallery.get_active_model()
        first_stored, first_compared = _select_face(model, read_photo(first), first_face)
        second_stored, second_compared = _select_face(model, read_photo(second), second_face)
        features = stack_features([first_stored, second_stored])
        same, score, threshold = model.recipe.matcher.verify_pair(features[0], features[1], fpir=fpir)
        return VerificationResult(
            same=same,
            score=score,
            threshold=threshold,
            model=model.version.name,
            first_face=first_compared,
            second_face=second_compared,
        )


def _select_face(model: Model, photo: NamedBytes, number: int) -> tuple[StoredFace, ComparedFace]:
    pages, name = extract_file(model.recipe, *photo), photo[1]
    faces = [(page, face) for page, face in collect_page_faces(pages) if face.is_identifiable]
    if not faces:
        raise InvalidInputError(f"{name}: {pages[0].error or 'no face is clear enough to compare'}.")
    if not 1 <= number <= len(faces):
        raise InvalidInputError(f"{name}: the face number must be from 1 to {len(faces)}, got {number}.")
    page, face = sorted(faces, key=lambda pair: -pair[1].box[2] * pair[1].box[3])[number - 1]
    return face, ComparedFace(number=number, face_count=len(faces), page=page.page_number, box=face.box)
