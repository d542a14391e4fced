import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.recognition import search
from faceline.recognition.bounds import compute_line_bounds, compute_sparse_line_bounds
from faceline.recognition.matcher import NO_MATCH, PLAIN_MATCHING, Matcher, MatcherSettings
from faceline.recognition.shards import Shard
from tests.recognition.galleries import (
    DIMENSIONS,
    build_shards,
    compute_reference_cost,
    find_nearest_line,
    sample_embeddings,
)

RULES = [PLAIN_MATCHING, MatcherSettings()]


@given(
    counts=st.lists(st.integers(1, 7), min_size=1, max_size=12),
    dimensions=st.integers(3, 20),
    offset=st.sampled_from([0, 30]),
    settings=st.sampled_from(RULES),
    seed=st.integers(0, 1000),
)
def test_search_matches_the_reference_formulas(counts, dimensions, offset, settings, seed):
    rng = np.random.default_rng(seed)
    person_ids = rng.permutation(np.repeat(np.arange(1, len(counts) + 1), counts))
    embeddings = (offset + rng.normal(size=(len(person_ids), dimensions))).astype(np.float32)
    queries = (offset + rng.normal(size=(4, dimensions))).astype(np.float32)
    matcher = Matcher(settings)
    found = matcher.search_shards(build_shards(matcher, person_ids, embeddings), queries)

    for row, query in enumerate(queries.astype(float)):
        costs = {
            p: compute_reference_cost(query, embeddings[person_ids == p].astype(float), settings)
            for p in set(person_ids)
        }
        best = sorted(costs, key=costs.get)[:5]
        assert found["people"][row].tolist() == best + [NO_MATCH] * (5 - len(best))
        for rank, person in enumerate(best):
            rows = np.flatnonzero(person_ids == person)
            distance, mu, i, j = find_nearest_line(
                query, embeddings[rows].astype(float), settings.max_extrapolation
            )
            assert found["costs"][row, rank] == pytest.approx(costs[person], abs=1e-4)
            assert found["distances"][row, rank] == pytest.approx(distance, abs=1e-4)
            assert found["mu"][row, rank] == pytest.approx(mu, abs=1e-4)
            assert found["between"][row, rank].tolist() == [rows[i] + 1, rows[j] + 1]


@pytest.mark.parametrize("settings", RULES)
def test_pruning_preserves_the_top_k(settings):
    matcher = Matcher(settings)
    person_ids, embeddings = sample_embeddings(3000, 3, seed=0)
    queries = sample_embeddings(200, 1, seed=1)[1]
    shards = build_shards(matcher, person_ids, embeddings)
    found = matcher.search_shards(shards, queries)
    for row in range(0, len(queries), 20):
        costs = search.compute_paired_costs(
            Shard.from_arrays(shards[0]), np.tile(queries[row], (3000, 1)), matcher.metric
        )
        assert found["people"][row].tolist() == (np.argsort(costs)[:5] + 1).tolist()


def test_centroid_bounds_prune_most_blocks(monkeypatch):
    blocks = []
    monkeypatch.setattr(
        "faceline.recognition.bounds.compute_line_bounds",
        lambda *args: blocks.append(compute_line_bounds(*args)),
    )
    matcher = Matcher()
    matcher.search_shards(
        build_shards(matcher, *sample_embeddings(12800, 5, seed=0)), sample_embeddings(256, 1, seed=1)[1]
    )
    assert 0 < len(blocks) < 15  # Of 100.


@given(gap=st.sampled_from([0, 1e-6, 1e-4, 1e-3, 1e-2]), seed=st.integers(0, 1000))
def test_float32_bounds_hold_for_near_duplicates(gap, seed):
    rng = np.random.default_rng(seed)
    embeddings = np.repeat(3 + rng.normal(size=(40, 8)), 2, axis=0) + gap * rng.normal(size=(80, 8))
    matcher = Matcher(PLAIN_MATCHING)
    shard = Shard.from_arrays(
        build_shards(matcher, np.repeat(np.arange(20), 4), embeddings.astype(np.float32))[0]
    )
    query = (3 + rng.normal(size=(1, 8))).astype(np.float32)
    bounds = np.full((20, 1), -np.inf, np.float32)
    products = shard.centroids @ query.T, shard.residuals @ query.T
    compute_line_bounds(shard, 0, *products, np.square(query).sum(axis=1), matcher.metric, bounds)
    assert (bounds[:, 0] <= search.compute_paired_costs(shard, np.tile(query, (20, 1)), matcher.metric)).all()


@given(queries=st.integers(1, 40), settings=st.sampled_from(RULES), seed=st.integers(0, 1000))
def test_sparse_bounds_equal_dense_bounds(queries, settings, seed):
    rng = np.random.default_rng(seed)
    person_ids = np.repeat(np.arange(12), rng.integers(1, 8, 12))
    matcher = Matcher(settings)
    shard = Shard.from_arrays(
        build_shards(matcher, person_ids, rng.normal(size=(len(person_ids), 70)).astype(np.float32))[0]
    )
    query_vectors = rng.normal(size=(queries, 70)).astype(np.float32)
    lengths, products = np.square(query_vectors).sum(axis=1), shard.centroids[3:] @ query_vectors.T
    before = rng.choice(np.float32([-2, -1]), products.shape)
    full, sparse = before.copy(), before.copy()

    compute_line_bounds(
        shard,
        3,
        products,
        shard.residuals[shard.row_offsets[3] - 3 :] @ query_vectors.T,
        lengths,
        matcher.metric,
        full,
    )
    compute_sparse_line_bounds(
        shard, 3, products, query_vectors, lengths, matcher.metric, np.full(queries, -2, np.float32), sparse
    )

    np.testing.assert_allclose(sparse, np.where(before == -2, full, before), rtol=1e-4)


@given(shards=st.integers(2, 9), batch=st.integers(1, 300), settings=st.sampled_from(RULES))
def test_results_are_independent_of_sharding_and_batching(shards, batch, settings):
    matcher = Matcher(settings)
    person_ids, embeddings = sample_embeddings(60, 4, seed=shards)
    queries = sample_embeddings(300, 1, seed=batch)[1]
    whole = matcher.search_shards(build_shards(matcher, person_ids, embeddings), queries)
    parts = build_shards(matcher, person_ids, embeddings, shards)
    merged = matcher.merge_matches(
        [matcher.search_shards(parts[group::2], queries[-batch:]) for group in (1, 0)]
    )
    for name, values in whole.items():
        np.testing.assert_array_equal(merged[name], values[-batch:])


@pytest.mark.parametrize("count", [1, 3])
def test_ties_go_to_the_lower_id(count):
    matcher = Matcher()
    embeddings = np.tile(sample_embeddings(1, 3, seed=0)[1], (9, 1))
    shards = build_shards(matcher, np.repeat(np.arange(9, 0, -1), 3), embeddings, count)
    assert matcher.search_shards(shards, embeddings[:1] + 1)["people"].tolist() == [[1, 2, 3, 4, 5]]


def test_duplicate_photos_act_as_one_point():
    matcher = Matcher(PLAIN_MATCHING)
    embeddings = np.tile(np.float32([1, 2, 2]), (3, 1))
    found = matcher.search_shards(
        build_shards(matcher, np.ones(3, int), embeddings), np.zeros((1, 3), np.float32)
    )
    assert (found["distances"][0, 0], found["mu"][0, 0]) == (3, 0)


def test_empty_inputs():
    matcher = Matcher()
    person_ids, embeddings = sample_embeddings(2, 2, seed=0)
    for shards in ([], build_shards(matcher, person_ids[:0], embeddings[:0])):
        assert (matcher.search_shards(shards, embeddings)["people"] == NO_MATCH).all()
    assert matcher.search_shards(build_shards(matcher, person_ids, embeddings), embeddings[:0])[
        "people"
    ].shape == (0, 5)


def test_memory_maps_are_searched_without_a_copy(tmp_path):
    matcher = Matcher()
    person_ids, embeddings = sample_embeddings(20000, 5, seed=0)
    mapped = {}
    for name, array in build_shards(matcher, person_ids, embeddings)[0].items():
        np.save(tmp_path / name, array)
        mapped[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    matcher.search_shards([mapped], embeddings[:1])
    tracemalloc.start()
    found = matcher.search_shards([mapped], embeddings[:10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["people"][:, 0].tolist() == person_ids[:10].tolist()
    assert peak < embeddings.nbytes / 10


@pytest.mark.parametrize("photo_count", [1, 2, 5, 10])
def test_shard_overhead_is_at_most_half(photo_count):
    embeddings = np.random.default_rng(0).normal(size=(50 * photo_count, 40)).astype(np.float32)
    shard = build_shards(Matcher(), np.repeat(np.arange(50), photo_count), embeddings)[0]
    assert sum(array.nbytes for array in shard.values()) <= 1.5 * embeddings.nbytes


def test_prototype_selection_covers_modes_and_excludes_outliers():
    rng = np.random.default_rng(0)
    modes = np.repeat(np.eye(DIMENSIONS)[:3] * 3, 100, axis=0) + 0.2 * rng.normal(size=(300, DIMENSIONS))
    embeddings = np.vstack([modes, 3 * rng.normal(size=(5, DIMENSIONS))]).astype(np.float32)
    photos = build_shards(Matcher(), np.ones(305, int), embeddings)[0]["photos"]
    assert len(photos) == 10
    assert set((photos - 1) // 100) == {0, 1, 2}
