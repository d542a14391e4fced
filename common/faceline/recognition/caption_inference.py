"""Infers which face is whom when each photo lists its people, but not where they are.

Expectation-maximization alternates between each name's mean embedding and each photo's soft matching of
faces to names. A separate test then withholds the names that the captions do not identify, such as those of
two people who only ever appear together. All scales are estimated from the data, so any embedding works.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from faceline.arrays import Array, Floats, Ids
from faceline.recognition.caption_completion import NO_NAME, complete_names

__all__ = ["NO_NAME", "InferredNames", "infer_names"]

ITERATION_COUNT = 12
MATCH_PRIOR_ODDS = 60
"""A captioned person's face is usually detected, and a detected face is usually captioned."""
LOG_RATIO_RANGE = (-7, 12)
MIN_CONFIDENT_PROBABILITY, MIN_SUGGESTED_PROBABILITY = 0.95, 0.25
NAMED_RIVAL_MARGIN, UNNAMED_RIVAL_MARGIN = 0.02, 0.1
"""The fraction of a name's photos that must favor its face over another face that recurs with it."""
RIVAL_SAMPLE_PHOTO_COUNT = 3
_EDGE_BATCH_SIZE = 2**15


@dataclass(frozen=True)
class InferredNames:
    name_ids: Ids
    """(n,): NO_NAME for a face with no likely name, and for a face whose name was given."""
    is_confident: NDArray[np.bool_]
    """(n,): the other names are suggestions for review."""


class _SimilarityModel(NamedTuple):
    """Cosine similarity is `impostor_mean` between two people, and `gap` higher within one person."""

    impostor_mean: float
    impostor_variance: float
    gap: float
    genuine_variance: float

    def compute_log_ratios(self, similarities: Array, purities: Array) -> Array:
        """`purities` are the expected fractions of each mean embedding that show the right person."""
        gaps, variance = self.gap * purities, (self.impostor_variance + self.genuine_variance) / 2
        return np.asarray(
            np.clip((similarities - self.impostor_mean - gaps / 2) * gaps / variance, *LOG_RATIO_RANGE)
        )


def infer_names(
    features: Floats, photo_indices: Ids, captions: Sequence[Sequence[int]], known_name_ids: Ids | None = None
) -> InferredNames:
    """Assign the names in each photo's caption to its faces, then complete captions that omit someone.

    `features` is (n, d); `photo_indices` (n,) index `captions`, which hold name ids from 0.
    `known_name_ids` (n,) fixes the faces that have a label already, and is NO_NAME elsewhere. Pass labeled
    faces of other photos too, with empty captions: they tell apart people who are always together.
    """
    known = np.full(len(features), NO_NAME) if known_name_ids is None else np.asarray(known_name_ids)
    graph = _CaptionGraph(features, np.asarray(photo_indices), captions, known)
    name_ids, face_probabilities = np.full(len(features), NO_NAME), np.zeros(len(features))
    if not len(graph.edge_faces):
        return InferredNames(name_ids, face_probabilities > 0)
    model, probabilities = _estimate_impostor_model(graph), graph.compute_marginals(0)
    for _ in range(ITERATION_COUNT):
        similarities, purities = graph.compare_with_names(probabilities)
        model = _refit_genuine_model(model, similarities, purities, probabilities)
        # Damping stops two photos from swapping their matchings in turn.
        marginals = graph.compute_marginals(model.compute_log_ratios(similarities, purities))
        probabilities = 0.25 * probabilities + 0.75 * marginals
    edges = np.argsort(probabilities, kind="stable")
    edges = edges[probabilities[edges] >= MIN_SUGGESTED_PROBABILITY]
    name_ids[graph.edge_faces[edges]] = graph.tag_names[graph.edge_tags[edges]]  # The best edge is last.
    face_probabilities[graph.edge_faces[edges]] = probabilities[edges]
    is_confident = face_probabilities >= MIN_CONFIDENT_PROBABILITY
    is_identified = _find_identified_names(graph, model, np.where(is_confident, name_ids, NO_NAME))
    result = InferredNames(name_ids, is_confident & is_identified[name_ids])
    _add_uncaptioned_names(graph, model, result)
    return result


def _add_uncaptioned_names(graph: "_CaptionGraph", model: _SimilarityModel, result: InferredNames) -> None:
    """People with labeled faces are left to recognition, whose names follow changes to the gallery."""
    if not model.gap:
        return
    settled = np.where(result.is_confident, result.name_ids, graph.known)
    candidates = np.flatnonzero(settled == NO_NAME)
    min_similarity = model.impostor_mean + 0.6 * model.gap
    names, similarities = complete_names(graph.features, settled, candidates, min_similarity, model.gap / 4)
    taken = set(zip(graph.tag_photos.tolist(), graph.tag_names.tolist(), strict=True))
    for index in np.argsort(-similarities, kind="stable"):
        face, name = candidates[index], int(names[index])
        if name != NO_NAME and not graph.known_counts[name] and (graph.photos[face], name) not in taken:
            taken.add((graph.photos[face], name))
            result.name_ids[face], result.is_confident[face] = name, True


class _CaptionGraph:
    """A tag is one name in one photo. An edge joins a tag to each unlabeled face of that photo."""

    def __init__(self, features: Floats, photos: Ids, captions: Sequence[Sequence[int]], known: Ids) -> None:
        norms = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
        self.features, self.photos, self.known = np.asarray(features / norms, np.float32), photos, known
        labeled, unlabeled = np.flatnonzero(known != NO_NAME), np.flatnonzero(known == NO_NAME)
        tags = {(photo, name) for photo, caption in enumerate(captions) for name in caption}
        tags -= set(zip(photos[labeled].tolist(), known[labeled].tolist(), strict=True))
        self.tag_photos, self.tag_names = np.array(sorted(tags), np.int64).reshape(-1, 2).T
        self.name_count = int(max(self.tag_names.max(initial=0), known.max(initial=0))) + 1
        faces_by_photo = _build_matrix(photos[unlabeled], unlabeled, (len(captions), len(photos)))
        self.edge_tags, self.edge_faces = faces_by_photo[self.tag_photos].nonzero()
        self.tags_by_name = _build_matrix(self.tag_names, np.arange(len(tags)), (self.name_count, len(tags)))
        self._known_sums = (
            _build_matrix(known[labeled], labeled, (self.name_count, len(photos))) @ self.features
        )
        self.known_counts = np.bincount(known[labeled], minlength=self.name_count)

    def compute_marginals(self, log_ratios: Array | float) -> Array:
        """Return each edge's probability of being in its photo's matching, by belief propagation."""
        weights = MATCH_PRIOR_ODDS * np.exp(log_ratios) * np.ones(len(self.edge_faces))
        messages = weights
        for _ in range(12):
            to_tags = weights / (1 + np.bincount(self.edge_faces, messages)[self.edge_faces] - messages)
            messages = weights / (1 + np.bincount(self.edge_tags, to_tags)[self.edge_tags] - to_tags)
        return np.asarray(messages / (1 + np.bincount(self.edge_faces, messages)[self.edge_faces]))

    def compare_with_names(self, probabilities: Array) -> tuple[Array, Array]:
        """Return each edge's mean similarity to the name's faces in other photos, and their purity."""
        tag_count = len(self.tag_names)
        tag_sums = (
            _build_matrix(self.edge_tags, self.edge_faces, (tag_count, len(self.photos)), probabilities)
            @ self.features
        )
        other_sums = (self.tags_by_name @ tag_sums + self._known_sums)[self.tag_names] - tag_sums

        def sum_over_other_photos(values: Array) -> Array:
            by_tag = np.bincount(self.edge_tags, values, tag_count)
            return np.asarray(
                ((self.tags_by_name @ by_tag + self.known_counts)[self.tag_names] - by_tag)[self.edge_tags]
            )

        products = np.empty(len(probabilities))
        for start in range(0, len(products), _EDGE_BATCH_SIZE):
            batch = slice(start, start + _EDGE_BATCH_SIZE)
            products[batch] = np.einsum(
                "ij,ij->i", self.features[self.edge_faces[batch]], other_sums[self.edge_tags[batch]]
            )
        weights = sum_over_other_photos(probabilities)
        return products / np.maximum(weights, 1e-3), sum_over_other_photos(probabilities**2) / np.maximum(
            weights, 1
        )


def _build_matrix(
    rows: Array, columns: Array, shape: tuple[int, int], values: Array | None = None
) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(rows)) if values is None else values, (rows, columns)), shape, np.float32
    )


def _estimate_impostor_model(graph: _CaptionGraph) -> _SimilarityModel:
    """Two faces of one photo are different people; so, mostly, are faces of single portraits of two names."""
    order = np.argsort(graph.photos, kind="stable")
    first, second = order[:-1], order[1:]
    names = np.full(graph.photos.max() + graph.tag_photos.max() + 1, NO_NAME)
    names[graph.tag_photos] = graph.tag_names
    face_names = np.where(graph.known == NO_NAME, names[graph.photos], graph.known)
    is_portrait = (np.bincount(graph.photos)[graph.photos] == 1) & (face_names != NO_NAME)
    are_portraits = is_portrait[first] & is_portrait[second] & (face_names[first] != face_names[second])
    pairs = np.flatnonzero((graph.photos[first] == graph.photos[second]) | are_portraits)
    if not len(pairs):
        return _SimilarityModel(0, np.inf, 0, np.inf)
    pairs = pairs[:: len(pairs) // _EDGE_BATCH_SIZE + 1]
    similarities = np.einsum("ij,ij->i", graph.features[first[pairs]], graph.features[second[pairs]])
    mean = min(float(similarities.mean()), 0.999)
    variance = max(float(similarities.var()), (0.08 * (1 - mean)) ** 2)  # A floor for small samples.
    return _SimilarityModel(mean, variance, (1 - mean) / 2, variance)


def _refit_genuine_model(
    model: _SimilarityModel, similarities: Array, purities: Array, probabilities: Array
) -> _SimilarityModel:
    weights = probabilities * (np.minimum(probabilities, purities) > 0.8)
    if weights.sum() < 10:
        return model
    gaps = (similarities - model.impostor_mean) / np.maximum(purities, 0.8)
    gap = float(np.average(gaps, weights=weights))
    variance = float(np.average((gaps - gap) ** 2, weights=weights))
    return model._replace(gap=max(gap, 0), genuine_variance=max(variance, model.impostor_variance))


def _find_identified_names(graph: _CaptionGraph, model: _SimilarityModel, assigned: Ids) -> NDArray[np.bool_]:
    """A name is identified if every rival face that explains its captions as well has an identified name."""
    is_identified = graph.known_counts > 0
    edge_names = graph.tag_names[graph.edge_tags]
    order = np.argsort(edge_names, kind="stable")
    faces_by_name = np.split(
        graph.edge_faces[order], np.cumsum(np.bincount(edge_names, minlength=graph.name_count))[:-1]
    )
    rivals_by_name = {
        name: _find_rival_names(graph, model, faces, assigned[faces], name)
        for name, faces in enumerate(faces_by_name)
        if not is_identified[name] and name in assigned[faces]
    }
    identified = set(np.flatnonzero(is_identified).tolist())
    while resolved := [name for name, rivals in rivals_by_name.items() if rivals <= identified]:
        identified.update(resolved)
        rivals_by_name = {name: rivals for name, rivals in rivals_by_name.items() if name not in identified}
    is_identified[list(identified)] = True
    return is_identified


def _find_rival_names(
    graph: _CaptionGraph, model: _SimilarityModel, faces: Ids, assigned: Ids, name: int
) -> set[int]:
    """Return the names, or NO_NAME, of the other faces that recur in the photos of `name`."""
    photos, features = graph.photos[faces], graph.features[faces]
    is_first = np.diff(photos, prepend=-1) != 0
    photo_starts, photo_numbers = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    own_photos = photo_numbers[assigned == name]
    sample = own_photos[:: len(own_photos) // RIVAL_SAMPLE_PHOTO_COUNT + 1]
    rivals = np.flatnonzero(np.isin(photo_numbers, sample) & (assigned != name))
    threshold = model.impostor_mean + model.gap / 2
    is_similar = features[rivals] @ features.T > threshold
    # One face is a noisy model of a person, so compare again with the mean of its matches.
    is_similar |= (is_similar @ features) @ features.T > threshold * is_similar.sum(axis=1, keepdims=True)
    rival_names = assigned[rivals]
    is_similar |= (rival_names[:, None] == assigned) & (assigned != NO_NAME)
    rival_counts = np.logical_or.reduceat(is_similar & (assigned != name), photo_starts, axis=1).sum(axis=1)
    margins = np.where(rival_names == NO_NAME, UNNAMED_RIVAL_MARGIN, NAMED_RIVAL_MARGIN)
    return set(rival_names[len(own_photos) - rival_counts <= margins * len(own_photos)].tolist())
