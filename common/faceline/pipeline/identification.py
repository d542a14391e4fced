"""The last stage as a function: from the shard groups' searches of a batch's faces to their names."""

from collections.abc import Sequence

import numpy as np

from faceline.arrays import Arrays
from faceline.pipeline.page_results import MatchCandidate, PageResult, collect_faces, stack_features
from faceline.recognition.matcher import NO_MATCH, Calibration, Matcher

NEAR_MISS_FPIR = 0.1
"""An unnamed face is a near miss if it would be named at this false positive identification rate."""
MAX_CONFIDENT_ERROR = 0.01


def identify_pages(
    pages: list[PageResult],
    searches: Sequence[Arrays],
    matcher: Matcher,
    calibration: Calibration,
    *,
    fpir: float,
    unique_names: bool,
) -> None:
    """Set the matches and the person of each face on `pages`. A user's corrections are kept."""
    for page in pages:
        if page.model:
            page.model = None
    faces = collect_faces(pages)
    if not faces:
        return
    page_indices = np.repeat(np.arange(len(pages)), [len(page.faces) for page in pages])
    results = matcher.identify_faces(
        stack_features(faces),
        matcher.merge_matches(searches),
        calibration,
        fpir=fpir,
        is_identifiable=np.array([face.is_identifiable and not face.corrected for face in faces]),
        page_ids=page_indices if unique_names else None,
    )
    labeled = {(i, face.person_id) for i, face in zip(page_indices, faces, strict=True) if face.corrected}
    near_miss_threshold = calibration.get_threshold(max(fpir, NEAR_MISS_FPIR))
    match_columns = (
        results.match_ids,
        results.scores,
        results.distances,
        results.mu,
        *np.moveaxis(results.between, 2, 0),
    )
    columns = (
        column.tolist()
        for column in (
            page_indices,
            results.person_ids,
            results.is_repeatable,
            results.error_probabilities,
            *match_columns,
        )
    )
    for face, page_index, person_id, is_repeatable, error_probability, *values in zip(
        faces, *columns, strict=True
    ):
        matches = map(MatchCandidate, *values) if face.crop else ()
        face.matches = [match for match in matches if match.person_id != NO_MATCH]
        if face.corrected:
            continue
        is_taken = unique_names and not is_repeatable and (page_index, person_id) in labeled
        is_excluded = is_taken or person_id in face.rejected_ids
        face.person_id = None if is_excluded or person_id == NO_MATCH else person_id
        face.error_probability = 0 if is_excluded else error_probability
        face.is_confident = (
            face.person_id is not None and is_repeatable and error_probability < MAX_CONFIDENT_ERROR
        )
        face.near_miss = face.is_unknown and any(
            best.person_id not in face.rejected_ids and best.score >= near_miss_threshold
            for best in face.matches[:1]
        )
