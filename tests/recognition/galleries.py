"""Synthetic Gaussian galleries, and reference implementations of the matcher's formulas."""

from itertools import combinations

import numpy as np

from faceline.recognition.matcher import EMBEDDING_MATCHING, Matcher

DIMENSIONS = 32
WITHIN_CLASS_STD = 0.45


def sample_embeddings(count, photos, *, seed, first=1, between_class_std=1.0):
    """Return person ids and embeddings. A lower `between_class_std` makes people more alike."""
    rng = np.random.default_rng(seed)
    centroids = np.repeat(between_class_std * rng.normal(size=(count, DIMENSIONS)), photos, axis=0)
    embeddings = centroids + WITHIN_CLASS_STD * rng.normal(size=centroids.shape)
    return np.repeat(np.arange(first, first + count), photos), embeddings.astype(np.float32)


def create_fitted_matcher():
    person_ids, embeddings = sample_embeddings(200, 3, seed=1000)
    return Matcher().fit_impostors(embeddings, person_ids)


def build_shards(matcher, person_ids, embeddings, count=1):
    rows = [np.flatnonzero(person_ids % count == shard) for shard in range(count)]
    return [matcher.build_shard(person_ids[part], part + 1, embeddings[part]) for part in rows]


def identify_all(matcher, shards, queries, *, fpir=0.01, is_identifiable=None, page_ids=None):
    is_identifiable = np.ones(len(queries), bool) if is_identifiable is None else np.array(is_identifiable)
    matches, calibration = matcher.search_shards(shards, queries), matcher.fit_calibration(shards)
    return matcher.identify_faces(
        queries, matches, calibration, fpir=fpir, is_identifiable=is_identifiable, page_ids=page_ids
    )


def find_nearest_line(query, embeddings, max_extrapolation):
    """Li and Lu, section 3.1: return the distance to p = x1 + mu (x2 - x1), mu, and the two rows."""
    lines = []
    for i, j in combinations(range(len(embeddings)), 2):
        step = embeddings[j] - embeddings[i]
        mu = (
            np.clip((query - embeddings[i]) @ step / (step @ step), -max_extrapolation, 1 + max_extrapolation)
            if step.any()
            else 0.0
        )
        lines.append((np.linalg.norm(query - embeddings[i] - mu * step), mu, i, j))
    return min(lines, default=(np.linalg.norm(query - embeddings[0]), 0.0, 0, 0))


def compute_reference_cost(query, embeddings, settings):
    line = find_nearest_line(query, embeddings, settings.max_extrapolation)[0] ** 2
    centroid = np.sum((query - embeddings.mean(axis=0)) ** 2)
    blend = (1 - settings.centroid_weight) * line + settings.centroid_weight * centroid
    penalty = (
        settings.prototype_count_penalty * max(np.log(len(embeddings) / 4), 0) * embeddings.var(axis=0).sum()
    )
    return max(blend, settings.centroid_lower_bound * centroid) + penalty


def sample_angular_embeddings(count, photo_count, *, seed, first=1, shared=0.0, noise=0.75, magnitude=12.0):
    """Return person ids and 128-dimensional embeddings with the statistics of a face network.

    `shared` is the weight of one direction common to the whole population, as children have.
    """
    rng = np.random.default_rng(seed)
    identities = np.repeat(rng.normal(size=(count, 128)), photo_count, axis=0) + shared
    embeddings = identities + noise * rng.normal(size=identities.shape)
    embeddings *= magnitude / np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.repeat(np.arange(first, first + count), photo_count), embeddings.astype(np.float32)


def create_angular_matcher():
    person_ids, embeddings = sample_angular_embeddings(300, 2, seed=1000)
    return Matcher(EMBEDDING_MATCHING).fit_impostors(embeddings, person_ids)
