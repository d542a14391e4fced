"""Selects the face to enroll from each photo, and flags faces that match another person."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from faceline.arrays import Array, Arrays, Floats, Ids
from faceline.recognition.impostors import compute_squared_distances
from faceline.recognition.matcher import Calibration, Matcher

NO_FACE_REASON = "No face was found."
LOW_QUALITY_REASON = "The face is too small, blurred or turned away."
AMBIGUOUS_REASON = "It shows several faces, and none is clearly this person's. Crop it to one face."

# A face matches the references if only this fraction of impostor-only photos holds a face as close,
# and every other face in the photo is farther by this ratio.
REFERENCE_FPIR, MIN_DISTANCE_RATIO = 0.01, 1.1
MIN_PROMINENCE_RATIO = 2.0  # A dominant face has this many times the prominence of the next.
LOOKALIKE_FPIR = 1e-3
MAX_REFERENCES = 256

PhotoFaces = tuple[Floats, Floats, NDArray[np.bool_]]
"""The (n, 4) boxes, (n, d) features and (n,) is_identifiable flags of one photo's faces."""


def choose_faces(
    matcher: Matcher,
    photos: Sequence[PhotoFaces],
    enrolled_features: Floats,
    image_sizes: Sequence[tuple[int, int]] | None = None,
) -> list[int | str]:
    """For each of one person's new photos, return the index of the face to enroll or a rejection reason.

    `enrolled_features` has shape (m, d). Given each photo's width and height in `image_sizes`, central
    faces are more prominent; otherwise area alone decides.
    """
    dominant_indices = [
        _find_dominant_face(boxes, image_sizes[i] if image_sizes else None)
        for i, (boxes, _, _) in enumerate(photos)
    ]
    single_faces = [
        features[0] for _, features, is_identifiable in photos if len(features) == 1 and is_identifiable[0]
    ]
    references = [*enrolled_features, *single_faces][:MAX_REFERENCES]
    # Without single-face photos, the dominant faces of the other photos are the references.
    fallback_references = [
        (i, photos[i][1][face_index])
        for i, face_index in enumerate(dominant_indices)
        if face_index is not None
    ][:MAX_REFERENCES]

    choices: list[int | str] = []
    for index, (_, features, is_identifiable) in enumerate(photos):
        face_index = None
        if len(features) > 1:
            face_index = _find_matching_face(
                matcher, features, references or [point for i, point in fallback_references if i != index]
            )
        if face_index is None:
            face_index = dominant_indices[index]
        if face_index is None:
            choices.append(AMBIGUOUS_REASON if len(features) else NO_FACE_REASON)
        else:
            choices.append(face_index if is_identifiable[face_index] else LOW_QUALITY_REASON)
    return choices


def find_lookalikes(
    matcher: Matcher, shards: Sequence[Arrays], calibration: Calibration, person_ids: Ids, features: Floats
) -> Ids:
    """For each newly enrolled face, return the other person that it is identified as, or NO_MATCH."""
    matches = matcher.search_shards(shards, features, excluded_ids=person_ids)
    is_identifiable = np.ones(len(person_ids), bool)
    return matcher.identify_faces(
        features, matches, calibration, fpir=LOOKALIKE_FPIR, is_identifiable=is_identifiable, page_ids=None
    ).person_ids


def _find_matching_face(matcher: Matcher, features: Floats, references: Sequence[Array]) -> int | None:
    if not references:
        return None
    squared_distances = compute_squared_distances(
        matcher.normalize_features(features), matcher.normalize_features(np.stack(references))
    )
    # Average over the closer half of the references, which is robust to a mislabeled one.
    distances = np.sqrt(np.sort(squared_distances, axis=1)[:, : (len(references) + 1) // 2].mean(axis=1))
    best, second = np.argsort(distances)[:2]
    if matcher.impostors is None:
        # Without impostor statistics, require a larger distance ratio.
        return int(best) if distances[second] > MIN_DISTANCE_RATIO**3 * distances[best] else None
    is_close = distances[best] < np.exp(matcher.impostors.get_log_quantile(REFERENCE_FPIR / len(features)))
    return int(best) if is_close and distances[second] > MIN_DISTANCE_RATIO * distances[best] else None


def _find_dominant_face(boxes: Floats, image_size: tuple[int, int] | None) -> int | None:
    """Prominence is a face's area, weighted from 1 at the image center to 0.25 at the edge midpoints."""
    if len(boxes) < 2:
        return 0 if len(boxes) else None
    prominence = boxes[:, 2].astype(np.float64) * boxes[:, 3]
    if image_size is not None:
        center_offsets = (2 * boxes[:, :2] + boxes[:, 2:]) / image_size - 1
        prominence *= 0.25 ** np.square(center_offsets).sum(axis=1)
    best, second = np.argsort(-prominence)[:2]
    return int(best) if prominence[best] >= MIN_PROMINENCE_RATIO * prominence[second] else None
