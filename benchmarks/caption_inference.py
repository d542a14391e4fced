"""Names without boxes: `python -m benchmarks.caption_inference SET [--photos N] [--cache DIRECTORY]`.

The photos of everyone who appears in SET more than once are joined at random in pairs and threes, with their
bystanders, and only each joined photo's names are given.
A name on a bystander counts as wrong. Time is measured on `--photos` photos of invented people.
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.labeled_features import UNLABELED, load_labeled_features, sample_people
from benchmarks.speed.stacks import format_table
from faceline.recipes import RuntimeOptions, create_recipe
from faceline.recognition.caption_inference import NO_NAME, infer_names
from faceline.settings import Settings

SEED_COUNT = 5
PHOTOS_PER_NAME = 10


def join_photos(rows_by_photo, people, rng):
    """Return lists of face rows, each from two or three photos of different people."""
    pending, joined = [rows_by_photo[index] for index in rng.permutation(len(rows_by_photo))], []
    while pending:
        group, size = [], rng.integers(2, 4)
        for index in range(len(pending) - 1, -1, -1):
            if len(group) == size:
                break
            if people[pending[index][0]] not in [people[rows[0]] for rows in group]:
                group.append(pending.pop(index))
        joined.append([row for rows in group for row in rows])
    return joined


def measure_accuracy(faces, missing_fraction, seed):
    """Return the numbers of true faces, correct names, names given and suggestions."""
    rng, counts = np.random.default_rng(seed), Counter(faces.identities)
    ids = {name: index for index, name in enumerate(counts) if name != UNLABELED and counts[name] > 1}
    people = np.array([ids.get(name, NO_NAME) for name in faces.identities])
    rows_by_photo = defaultdict(list)
    for row, photo in enumerate(np.cumsum(faces.identities != UNLABELED)):
        rows_by_photo[photo].append(row)  # The labeled face, then its bystanders.
    joined = join_photos([rows for rows in rows_by_photo.values() if people[rows[0]] != NO_NAME], people, rng)
    captions = [
        [p for p in people[rows] if p != NO_NAME and rng.random() >= missing_fraction] for rows in joined
    ]
    rows, photos = np.concatenate(joined), np.repeat(np.arange(len(joined)), [*map(len, joined)])
    true_count = (people[rows] != NO_NAME).sum()
    has_caption = np.array([*map(bool, captions)])[photos]  # An import does not see the other photos.
    is_used = faces.features[rows].any(axis=1) & has_caption
    features, people, photos = (
        faces.features[rows][is_used],
        people[rows][is_used],
        photos[is_used],
    )

    result = infer_names(features, photos, captions)
    is_correct = result.is_confident & (result.name_ids == people)
    suggestion_count = (~result.is_confident & (result.name_ids != NO_NAME)).sum()
    return true_count, is_correct.sum(), result.is_confident.sum(), suggestion_count


def measure_seconds(matcher, faces, photo_count):
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, photo_count // PHOTOS_PER_NAME + 1)
    photos = np.repeat(np.arange(photo_count), rng.integers(2, 4, photo_count))
    features, people = sample_people(
        matcher, faces, rng.multinomial(len(photos), weights / weights.sum()), rng
    )
    order = rng.permutation(len(photos))
    captions = [names.tolist() for names in np.split(people[order], np.flatnonzero(np.diff(photos)) + 1)]
    started = time.process_time()
    result = infer_names(features[order], photos, captions)
    return photo_count, len(photos), time.process_time() - started, float(result.is_confident.mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the set's features")
    arguments = parser.parse_args()
    recipe = create_recipe("neural", runtime=RuntimeOptions.from_settings(Settings.load()))
    faces, rows = load_labeled_features(recipe, arguments.set, arguments.cache), []
    for missing_fraction in (0, 0.1):
        totals = np.sum(
            [measure_accuracy(faces, missing_fraction, seed) for seed in range(SEED_COUNT)],
            axis=0,
        )
        face_count, correct_count, named_count, suggestion_count = totals.tolist()
        ratios = (correct_count / face_count, correct_count / named_count, suggestion_count / face_count)
        rows.append(
            (f"{missing_fraction:.0%}", face_count // SEED_COUNT, *(f"{ratio:.3f}" for ratio in ratios))
        )
    columns = ["Names missing", "Faces", "Named correctly", "Precision", "Sent to review"]
    print(format_table(arguments.set.name, columns, rows))
    if arguments.photos:
        row = measure_seconds(recipe.matcher, faces, arguments.photos)
        print(format_table("Scale", ["Photos", "Faces", "CPU seconds", "Confident"], [row]))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
