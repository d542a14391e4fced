"""Exact top-5 search on one core, beside the bare matrix product, a pass over memory, and faiss.

    python -m benchmarks.search [--prototypes 1000000] [--without-faiss]

People are drawn from the shipped background's statistics, five photos each; half the queries are
impostors. faiss is installed into an environment of its own in the user's cache.
"""

import argparse
import json
import os
import subprocess
import tempfile
import timeit
import venv
from functools import partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from threadpoolctl import threadpool_info, threadpool_limits

from faceline.recipes import create_recipe
from faceline.recognition.descriptors import normalize_rows
from faceline.recognition.matcher import PLAIN_MATCHING, Matcher, MatcherSettings

PHOTOS_PER_PERSON = 5
QUERY_BATCH_SIZE = 256
SINGLE_QUERIES = 10
REPEATS = 3
SHARD_COUNTS = (1, 8, 64)
CASES = (
    ("default", MatcherSettings(), 384),
    ("default", MatcherSettings(), 128),
    ("paper's", PLAIN_MATCHING, 128),
    ("paper's", PLAIN_MATCHING, 40),
)


def sample_gallery(prototypes, dimensions):
    """Return person ids, features and queries. The within-class variance of each component is 1."""
    rng = np.random.default_rng(0)
    variances = create_recipe("eigenface").data.parts["eigenfaces"]["variances"][:dimensions]
    between_class_std = np.sqrt(np.maximum(variances - 1, 0))

    def sample_photos(centroids):
        return normalize_rows(centroids + rng.standard_normal(centroids.shape, np.float32))

    count = prototypes // PHOTOS_PER_PERSON
    centroids = between_class_std * rng.standard_normal((count + QUERY_BATCH_SIZE, dimensions), np.float32)
    person_ids = np.repeat(np.arange(count), PHOTOS_PER_PERSON)
    query_ids = np.where(
        np.arange(QUERY_BATCH_SIZE) % 2,
        count + np.arange(QUERY_BATCH_SIZE),
        rng.integers(count, size=QUERY_BATCH_SIZE),
    )
    return person_ids + 1, sample_photos(centroids[person_ids]), sample_photos(centroids[query_ids])


def time_operation(operation):
    operation()
    return min(timeit.repeat(operation, number=1, repeat=REPEATS))


def compute_matrix_product(features, queries, rows):
    out, columns = np.empty((rows, len(queries)), np.float32), np.ascontiguousarray(queries.T)
    for start in range(0, len(features), rows):
        block = features[start : start + rows]
        np.matmul(block, columns, out=out[: len(block)])


def search_one_by_one(matcher, shards, queries):
    for query in queries:
        matcher.search_shards(shards, query[None])


def install_faiss():
    home = user_cache_path("faceline") / "peers" / "faiss"
    python = home / "bin" / "python"
    if not python.exists():
        venv.create(home, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "faiss-cpu", "threadpoolctl"], check=True)
    return python


def run_faiss(python, features, queries):
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in ("points.npy", "queries.npy")]
        for file, array in zip(files, (features, queries), strict=True):
            np.save(file, array)
        script = Path(__file__).with_name("faiss_peer.py")
        # faiss brings an old OpenBLAS that falls back to a slow kernel on new processors: give it ours.
        kernel = next(pool["architecture"] for pool in threadpool_info() if "numpy" in pool["filepath"])
        command = [python, "-P", script, *files, str(REPEATS)]
        return json.loads(subprocess.check_output(command, env=os.environ | {"OPENBLAS_CORETYPE": kernel}))


def measure_search(settings, dimensions, prototypes, python):
    """Return milliseconds per query by method, the shard size over the raw size, and faiss's report."""
    matcher = Matcher(settings)
    person_ids, features, queries = sample_gallery(prototypes, dimensions)
    times = {}
    for count in reversed(SHARD_COUNTS):
        groups = (np.flatnonzero(person_ids % count == shard) for shard in range(count))
        shards = [matcher.build_shard(person_ids[rows], rows + 1, features[rows]) for rows in groups]
        times[count] = time_operation(partial(matcher.search_shards, shards, queries)) / QUERY_BATCH_SIZE
    times["one"] = (
        time_operation(partial(search_one_by_one, matcher, shards, queries[:SINGLE_QUERIES])) / SINGLE_QUERIES
    )
    # Each baseline takes the faster of its variants.
    times["bare"] = (
        min(time_operation(partial(compute_matrix_product, features, queries, rows)) for rows in (512, 4096))
        / QUERY_BATCH_SIZE
    )
    times["pass"] = min(
        time_operation(partial(np.matmul, features, queries[0])), time_operation(features.max)
    )
    peer = run_faiss(python, features, queries) if python else None
    times["faiss"] = peer["seconds"] / QUERY_BATCH_SIZE if peer else np.nan
    size = sum(array.nbytes for array in shards[0].values()) / features.nbytes
    return {name: 1000 * value for name, value in times.items()}, size, peer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--prototypes", type=int, default=1_000_000)
    parser.add_argument("--without-faiss", action="store_true")
    arguments = parser.parse_args()
    python = None if arguments.without_faiss else install_faiss()

    print(f"Milliseconds a query, {arguments.prototypes:,} prototypes, one thread.\n")
    print(
        f"| Rule | Dimensions | Batch of {QUERY_BATCH_SIZE} | Bare product | Ours / product "
        "| faiss | faiss / ours | 8 shards | 64 shards | One query | Memory pass | Ours / pass | Size / raw |"
    )
    print("|---" * 13 + "|")
    with threadpool_limits(1):
        for rule, settings, dimensions in CASES:
            ms, size, peer = measure_search(settings, dimensions, arguments.prototypes, python)
            batch = ms[1], ms["bare"], ms[1] / ms["bare"], ms["faiss"], ms["faiss"] / ms[1], ms[8], ms[64]
            cells = (*batch, ms["one"], ms["pass"], ms["one"] / ms["pass"], size)
            print(f"| {rule} | {dimensions} | {' | '.join(f'{cell:.3g}' for cell in cells)} |", flush=True)
    for pool in threadpool_info():
        if "numpy" in pool["filepath"]:
            print(f"\nOur BLAS: {pool['internal_api']} {pool['version']} ({pool.get('architecture')})")
    if peer:
        print(f"faiss {peer['version']}'s BLAS: {peer['blas'] or 'not visible to threadpoolctl'}")


if __name__ == "__main__":
    main()
