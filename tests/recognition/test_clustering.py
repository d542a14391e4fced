import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.errors import ConflictError, InvalidInputError
from faceline.recognition import clustering, neighbors
from faceline.recognition.clustering import UNASSIGNED, cluster_faces, update_clusters
from faceline.recognition.linkage import LARGE_CLUSTER_SIZE
from faceline.recognition.matcher import Matcher
from faceline.recognition.neighbors import NEIGHBOR_COUNT, find_nearest_neighbors

DIMENSIONS = 32


def sample_faces(sizes, seed=0, within_class_std=0.3):
    rng = np.random.default_rng(seed)
    person_ids = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    embeddings = rng.normal(size=(len(sizes), DIMENSIONS))[person_ids] + rng.normal(
        0, within_class_std, (len(person_ids), DIMENSIONS)
    )
    return embeddings.astype(np.float32), person_ids


MATCHER = Matcher().fit_impostors(*sample_faces([2] * 300, seed=99))


def test_clusters_are_sorted_by_size_and_faces_by_centroid_distance():
    embeddings, person_ids = sample_faces([3, 40, 1, 7, 1])
    clusters = cluster_faces(MATCHER, embeddings, np.arange(len(embeddings)))
    assert [person_ids[rows].tolist() for rows in clusters] == [[1] * 40, [3] * 7, [0] * 3]
    for rows in clusters:
        assert (np.diff(np.linalg.norm(embeddings[rows] - embeddings[rows].mean(axis=0), axis=1)) >= 0).all()


def test_distance_scale_comes_from_the_matcher():
    embeddings, _ = sample_faces([5, 4, 3])
    background, person_ids = sample_faces([2] * 300, seed=99)
    clusters = cluster_faces(
        Matcher().fit_impostors(background * 100, person_ids), embeddings * 100, np.arange(12)
    )
    assert [len(rows) for rows in clusters] == [5, 4, 3]


def test_bursts_longer_than_the_neighbor_list_are_merged():
    embeddings, _ = sample_faces([4])
    bursts = embeddings.repeat(3 * NEIGHBOR_COUNT, axis=0)
    assert [len(rows) for rows in cluster_faces(MATCHER, bursts, np.arange(len(bursts)))] == [len(bursts)]


def test_chaining_does_not_merge_two_people():
    (one, other), _ = sample_faces([1, 1], within_class_std=0)
    embeddings = np.array([*[one] * 10, *[other] * 10, *np.linspace(one, other, 8)], np.float32)
    clusters = cluster_faces(MATCHER, embeddings, np.arange(len(embeddings)))
    assert sorted((0 in rows, 10 in rows) for rows in clusters[:2]) == [(False, True), (True, False)]


def test_large_clusters_of_similar_people_stay_separate():
    (one,), _ = sample_faces([1])
    other = one + np.exp(MATCHER.impostors.get_log_quantile(1e-3)) / np.sqrt(DIMENSIONS)
    for photos, sizes in ((2, [4]), (LARGE_CLUSTER_SIZE, [LARGE_CLUSTER_SIZE] * 2)):
        embeddings = np.array([one, other], np.float32).repeat(photos, axis=0)
        assert [len(rows) for rows in cluster_faces(MATCHER, embeddings, np.arange(len(embeddings)))] == sizes


def test_dense_population_is_not_mixed():
    embeddings, person_ids = sample_faces([5] * 40 + [1] * 800)
    clusters = cluster_faces(MATCHER, embeddings * 0.8, np.arange(len(embeddings)))
    pure, mixed = (
        sum(len(g) for g in clusters if (len(set(person_ids[g])) > 1) == bad) for bad in (False, True)
    )
    assert pure > 160
    assert mixed < 40


def test_own_photos_do_not_raise_the_density_penalty():
    embeddings, person_ids = sample_faces([900, 60, 40], within_class_std=0.5)
    embeddings[::10] += np.random.default_rng(1).normal(0, 0.6, (100, DIMENSIONS))
    largest = cluster_faces(MATCHER, embeddings, np.arange(len(embeddings)))[0]
    assert set(person_ids[largest]) == {0}
    assert len(largest) > 780


@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.integers(1, 30), st.integers(0, 100))
def test_clusters_are_disjoint_and_respect_pages(sizes, page_count, seed):
    embeddings, _ = sample_faces(sizes, seed)
    page_ids = np.random.default_rng(seed).integers(page_count, size=len(embeddings))
    clusters = [rows.tolist() for rows in cluster_faces(MATCHER, embeddings, page_ids)]
    assert clusters == [rows.tolist() for rows in cluster_faces(MATCHER, embeddings, page_ids)]
    assert all(len(set(page_ids[rows])) == len(rows) >= 2 for rows in clusters)
    assert len(set().union(*clusters)) == sum(map(len, clusters))


@given(st.integers(1, 60), st.floats(20, 120), st.integers(0, 100))
def test_neighbors_match_the_reference_formula(count, limit, seed):
    embeddings, _ = sample_faces([1] * count, seed)
    variances = np.random.default_rng(seed).uniform(0, 5, count).astype(np.float32)
    plain = np.square(embeddings[:, None] - embeddings).sum(axis=2) + variances[:, None] + variances
    np.fill_diagonal(plain, np.inf)
    expected = np.sort(np.hstack([plain, np.full((count, NEIGHBOR_COUNT), limit)]), axis=1)[
        :, :NEIGHBOR_COUNT
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "BLOCK_SIZE", 16)
        graph = find_nearest_neighbors(embeddings, variances, np.arange(count), limit)
    costs, rows = graph.costs, graph.indices
    np.testing.assert_allclose(costs, expected, rtol=1e-4)
    np.testing.assert_allclose(
        np.where(rows < 0, limit, np.take_along_axis(plain, rows, 1)), expected, rtol=1e-4
    )


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_faces_give_no_cluster(count):
    assert cluster_faces(MATCHER, np.zeros((count, DIMENSIONS), np.float32), np.arange(count)) == []


def test_missing_impostor_statistics_raise():
    with pytest.raises(ConflictError, match="fit-background"):
        cluster_faces(Matcher(), sample_faces([2])[0], np.arange(2))


def test_too_many_faces_are_rejected(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_FACES", 9)
    count = 10
    with pytest.raises(InvalidInputError, match="At most"):
        cluster_faces(MATCHER, np.zeros((count, 1), np.float32), np.arange(count))


def count_pairs(*labels):
    counts = np.unique(np.stack(labels), axis=1, return_counts=True)[1]
    return np.sum(counts * (counts - 1))


def test_inverted_file_gives_the_clusters_of_exact_search(monkeypatch):
    embeddings, person_ids = sample_faces([100] + [4] * 500 + [1] * 1000)
    arguments = MATCHER, embeddings, np.full(len(embeddings), UNASSIGNED), np.arange(len(embeddings))
    exact = update_clusters(*arguments)
    monkeypatch.setattr(neighbors, "MAX_EXACT_SIZE", 100)
    approximate = update_clusters(*arguments)
    assert count_pairs(approximate, person_ids) >= 0.99 * count_pairs(person_ids)
    assert count_pairs(approximate, exact) >= 0.99 * count_pairs(approximate)


@pytest.mark.parametrize("old_count", [60, 2000], ids=["all clusters", "nearby clusters"])
def test_update_adds_new_faces_and_keeps_existing_ids(old_count):
    embeddings, person_ids = sample_faces([6] * (old_count // 5) + [3])
    is_new = person_ids == person_ids.max()
    is_new[np.unique(person_ids, return_index=True)[1][:10]] = True
    page_ids = np.arange(len(embeddings))
    updated = update_clusters(MATCHER, embeddings, np.where(is_new, UNASSIGNED, 7 * person_ids), page_ids)
    is_known = person_ids < person_ids.max()
    assert updated[is_known].tolist() == (7 * person_ids[is_known]).tolist()
    (new_id,) = set(updated[~is_known])
    assert new_id > updated[is_known].max()


def test_update_merges_into_the_largest_cluster_unless_a_page_is_shared():
    embeddings, _ = sample_faces([9], within_class_std=0.1)
    cluster_ids = np.array([3, 3, 5, 5, 5, 5, 8, 8, UNASSIGNED])
    updated = update_clusters(MATCHER, embeddings, cluster_ids, np.array([0, 1, 2, 3, 4, 5, 6, 7, 8]))
    assert updated.tolist() == [5] * 9
    updated = update_clusters(MATCHER, embeddings, cluster_ids, np.array([0, 1, 2, 3, 4, 5, 6, 7, 2]))
    assert updated[8] != updated[2]
