"""faiss's exact search over points, run by `benchmarks.search` in an environment of its own.

python faiss_peer.py POINTS.npy QUERIES.npy REPEATS
"""

import json
import sys
import timeit

import faiss
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits


def main(points_file, queries_file, repeats):
    points, queries = np.load(points_file), np.load(queries_file)
    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)
    faiss.cvar.distance_compute_blas_threshold = 1  # By default it would scan once for each query.
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: index.search(queries, 5), number=1, repeat=int(repeats)))
    kernels = [
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas" and "faiss" in pool["filepath"].rsplit("site-packages", 1)[-1]
    ]
    print(json.dumps({"seconds": seconds, "blas": ", ".join(kernels), "version": faiss.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
