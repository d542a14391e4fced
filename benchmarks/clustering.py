"""Clustering with nobody enrolled.

    python -m benchmarks.clustering DATA/SET... [--recipe neural] [--faces 1000000] [--cache DIRECTORY]

Precision and recall are pairwise, over the labeled faces of a set's gallery and photos. A missed face counts
against recall. `--faces` also measures time and memory on that many synthetic faces with the last set's
covariances, and an update that adds 1,000 more.
"""

import argparse
import json
import resource
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.labeled_features import UNLABELED, load_labeled_features, sample_people
from faceline.recipes import RuntimeOptions, create_recipe
from faceline.recognition.clustering import UNASSIGNED, update_clusters
from faceline.settings import Settings

UPDATE_SIZE = 1000


def count_pairs(*labels):
    """Return the number of pairs of rows that agree in every array of `labels`."""
    counts = np.unique(np.stack(labels), axis=1, return_counts=True)[1]
    return int(np.sum(counts * (counts - 1) // 2))


def compute_pairwise_metrics(cluster_ids, person_ids):
    correct_count = count_pairs(cluster_ids, person_ids)
    precision, recall = (correct_count / max(count_pairs(ids), 1) for ids in (cluster_ids, person_ids))
    return {"precision": round(precision, 4), "recall": round(recall, 4)}


def measure_accuracy(matcher, faces):
    is_found, is_labeled = faces.features.any(axis=1), faces.identities != UNLABELED
    page_ids, person_ids = (
        np.unique(values, return_inverse=True)[1] for values in (faces.sources, faces.identities)
    )
    cluster_ids = -1 - np.arange(len(is_found))
    unassigned = np.full(is_found.sum(), UNASSIGNED)
    cluster_ids[is_found] = update_clusters(matcher, faces.features[is_found], unassigned, page_ids[is_found])
    return {
        "faces": int(is_found.sum()),
        **compute_pairwise_metrics(cluster_ids[is_labeled], person_ids[is_labeled]),
    }


def measure_scale(matcher, faces, face_count):
    rng = np.random.default_rng(0)
    photo_counts = np.minimum(rng.zipf(2, face_count), face_count // 1000 + 1)
    photo_counts = photo_counts[np.cumsum(photo_counts) <= face_count]
    features, person_ids = sample_people(matcher, faces, photo_counts, rng)
    cluster_ids, page_ids = np.full(len(features), UNASSIGNED), np.arange(len(features))
    report = {"faces": len(features)}
    with threadpool_limits(1):
        for name in ("cpu_seconds", "update_cpu_seconds"):
            cluster_ids[rng.integers(len(features), size=UPDATE_SIZE)] = UNASSIGNED
            start_time = time.process_time()
            cluster_ids = update_clusters(matcher, features, cluster_ids, page_ids)
            report[name] = round(time.process_time() - start_time, 1)
    report["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return report | compute_pairwise_metrics(cluster_ids, person_ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--recipe", default="neural")
    parser.add_argument("--faces", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the features between runs")
    arguments = parser.parse_args()
    recipe = create_recipe(arguments.recipe, {}, RuntimeOptions.from_settings(Settings.load()))
    for directory in arguments.sets:
        faces = load_labeled_features(recipe, directory, arguments.cache)
        print(directory.name, json.dumps(measure_accuracy(recipe.matcher, faces)), flush=True)
    if arguments.faces:
        print("synthetic", json.dumps(measure_scale(recipe.matcher, faces, arguments.faces)))


if __name__ == "__main__":
    main()
