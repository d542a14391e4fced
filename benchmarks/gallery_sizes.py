"""The false positive identification rate at each gallery size, pooled over seeded choices of people.

    python -m benchmarks.gallery_sizes DATA/SET... [--recipe neural] [--people 1 10] [--photos 5]

Everyone who is not enrolled is an impostor, and a missed face counts as not named. Where a set has too few
people for a size, two thirds of them are enrolled beside synthetic people with the set's covariances.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.labeled_features import UNLABELED, load_labeled_features, sample_people
from faceline.fpir import DEFAULT_FPIR
from faceline.recipes import RuntimeOptions, create_recipe
from faceline.recognition.matcher import NO_MATCH
from faceline.settings import Settings

TRIAL_COUNT, PADDED_TRIAL_COUNT = 40, 3
MAX_CHILD_AGE = 12


def select_children(faces):
    """FG-NET's file names hold the age: 001a05.jpg is person 1 at 5."""
    is_child = np.array([int(source[4:6]) <= MAX_CHILD_AGE for source in faces.sources])
    return SimpleNamespace(**{name: values[is_child] for name, values in vars(faces).items()})


def iterate_trials(matcher, faces, person_count, photo_count, fpir):
    """Yield, for each random gallery, whether each query's person is enrolled, is named, and is right."""
    rng = np.random.default_rng(0)
    person_ids = np.unique(faces.identities, return_inverse=True)[1]
    is_found, is_labeled = faces.features.any(axis=1), faces.identities != UNLABELED
    is_enrollable = is_found & is_labeled & (faces.groups != "profile")
    candidates = np.flatnonzero(np.bincount(person_ids[is_enrollable]) > photo_count)
    real_count = min(person_count, 2 * len(candidates) // 3)
    for _ in range(TRIAL_COUNT if real_count == person_count else PADDED_TRIAL_COUNT):
        enrolled_ids = rng.permutation(candidates)[:real_count]
        rows = np.concatenate(
            [
                rng.permutation(np.flatnonzero(is_enrollable & (person_ids == i)))[:photo_count]
                for i in enrolled_ids
            ]
        )
        gallery_ids, features = person_ids[rows], faces.features[rows]
        if real_count < person_count:
            padding, owners = sample_people(
                matcher, faces, np.full(person_count - real_count, photo_count), rng
            )
            gallery_ids, features = (
                np.r_[gallery_ids, len(person_ids) + owners],
                np.vstack([features, padding]),
            )
        shards = [matcher.build_shard(gallery_ids, np.arange(len(features)), features)]
        query_rows = np.setdiff1d(np.flatnonzero(is_labeled), rows)
        queries = faces.features[query_rows]
        matches, calibration = matcher.search_shards(shards, queries), matcher.fit_calibration(shards)
        predicted = matcher.identify_faces(
            queries, matches, calibration, fpir=fpir, is_identifiable=is_found[query_rows], page_ids=None
        ).person_ids
        expected = person_ids[query_rows]
        yield np.stack([np.isin(expected, enrolled_ids), predicted != NO_MATCH, predicted == expected])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--recipe", default="neural")
    parser.add_argument("--people", type=int, nargs="+", default=[1, 2, 5, 10])
    parser.add_argument("--photos", type=int, default=5, help="gallery photos for each person")
    parser.add_argument("--strangers", type=float, default=DEFAULT_FPIR)
    parser.add_argument("--children", action="store_true", help="use only FG-NET's photos up to age 12")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the features between runs")
    arguments = parser.parse_args()
    recipe = create_recipe(arguments.recipe, {}, RuntimeOptions.from_settings(Settings.load()))

    print("`named` / `strangers_named` by the number of people enrolled.\n")
    print(f"| Set | {' | '.join(f'{count:,}' for count in arguments.people)} |")
    print("|---" * (1 + len(arguments.people)) + "|")
    for directory in arguments.sets:
        faces, cells = load_labeled_features(recipe, directory, arguments.cache), []
        faces = select_children(faces) if arguments.children else faces
        for person_count in arguments.people:
            trials = iterate_trials(
                recipe.matcher, faces, person_count, arguments.photos, arguments.strangers
            )
            is_enrolled, is_named, is_right = np.hstack(list(trials))
            cells.append(f"{is_right[is_enrolled].mean():.3f} / {is_named[~is_enrolled].mean():.4f}")
        print(f"| `{directory.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
