"""Both papers' experiments, through the product's own code.

    python -m benchmarks.papers DATA [--plot FILE]

Recognition follows Li and Lu on ORL, their "Cambridge" set: five photos of each person enrolled and five
used as probes, here over 20 random splits. The plain methods fit eigenfaces on the unaligned crops of the
enrolled photos. The default detects the face first; a photo without a detection is an error.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.extraction_table import format_extraction_tables
from faceline.media.decoding import open_pages
from faceline.pipeline.stages import find_faces
from faceline.recipes import create_recipe
from faceline.recognition.descriptors import compute_gray_levels
from faceline.recognition.eigenfaces import Eigenfaces, Scatter
from faceline.recognition.matcher import PLAIN_MATCHING, Matcher

SPLIT_COUNT = 20
ENROLLED_PHOTO_COUNT = 5
EIGENFACE_COUNTS = (5, 10, 20, 30, 40, 60, 80)
RULES = ("class center", "nearest neighbor", "feature line")


def load_orl(data):
    """Return the pages and their person ids."""
    directories = sorted(path for path in (data / "orl").iterdir() if path.is_dir())
    files = [
        (person, path)
        for person, directory in enumerate(directories, 1)
        for path in sorted(directory.iterdir())
    ]
    return [open_pages(path.read_bytes(), path.name)[0] for _, path in files], np.array([p for p, _ in files])


def generate_splits(people):
    """Yield a mask of the enrolled photos for each random split."""
    rng = np.random.default_rng(0)
    for _ in range(SPLIT_COUNT):
        is_enrolled = np.zeros(len(people), bool)
        for person in np.unique(people):
            is_enrolled[rng.choice(np.flatnonzero(people == person), ENROLLED_PHOTO_COUNT, replace=False)] = (
                True
            )
        yield is_enrolled


def find_top_matches(matcher, people, points, queries):
    return matcher.search_shards([matcher.build_shard(people, np.arange(len(people)), points)], queries)[
        "people"
    ][:, 0]


def classify_queries(rule, people, points, queries):
    if rule == "nearest neighbor":
        # Each photo is enrolled as a person of its own, and so is a point.
        return people[find_top_matches(Matcher(PLAIN_MATCHING), np.arange(len(people)), points, queries)]
    settings = replace(PLAIN_MATCHING, centroid_weight=1 if rule == "class center" else 0)
    return find_top_matches(Matcher(settings), people, points, queries)


def measure_plain_errors(pages, people):
    """Return the mean error rate by (use of mirror images, rule, eigenface count)."""
    crops = np.stack([page.read_gray() for page in pages])
    vectors, mirrored = compute_gray_levels(crops), compute_gray_levels(crops[:, :, ::-1])
    errors = defaultdict(list)
    for is_enrolled in generate_splits(people):
        for mirror in (False, True):
            images = [vectors[is_enrolled], mirrored[is_enrolled]][: 1 + mirror]
            gallery, person_ids = np.stack(images, axis=1).reshape(-1, vectors.shape[1]), people[is_enrolled]
            person_ids = np.repeat(person_ids, len(images))
            eigenfaces = Eigenfaces.fit(
                Scatter.from_batches([(person_ids, gallery)]), max(EIGENFACE_COUNTS), whiten=False
            )
            points, queries = eigenfaces.transform(gallery), eigenfaces.transform(vectors[~is_enrolled])
            for count in EIGENFACE_COUNTS:
                for rule in RULES:
                    predictions = classify_queries(rule, person_ids, points[:, :count], queries[:, :count])
                    errors[mirror, rule, count].append(np.mean(predictions != people[~is_enrolled]))
    return {key: np.mean(values) for key, values in errors.items()}


def measure_default_errors(pages, people):
    """Return the fraction of photos without a detection, and the error rate with and without those photos."""
    recipe = create_recipe("eigenface")
    faces = [find_faces(recipe, page)[0] for page in pages]
    found = np.array([bool(photo) for photo in faces])
    points, person_ids = (
        recipe.compute_features(np.stack([photo[0].aligned_face for photo in faces if photo])),
        people[found],
    )
    error_count = probe_count = miss_count = 0
    for is_enrolled in generate_splits(people):
        is_gallery = is_enrolled[found]
        error_count += np.sum(
            find_top_matches(recipe.matcher, person_ids[is_gallery], points[is_gallery], points[~is_gallery])
            != person_ids[~is_gallery]
        )
        probe_count, miss_count = (
            probe_count + np.sum(~is_gallery),
            miss_count + np.sum(~is_enrolled & ~found),
        )
    return (
        1 - found.mean(),
        (error_count + miss_count) / (probe_count + miss_count),
        error_count / probe_count,
    )


def plot_errors(errors, default, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for color_index, rule in enumerate(RULES):
        for mirror, style in ((False, "-"), (True, "--")):
            curve = [100 * errors[mirror, rule, count] for count in EIGENFACE_COUNTS]
            axes.plot(EIGENFACE_COUNTS, curve, f"C{color_index}{style}", label=rule + ", mirrored" * mirror)
    axes.axhline(100 * default, color="black", label="Faceline's default")
    axes.set(xlabel="Eigenfaces", ylabel="Error on ORL (%)", ylim=(0, None))
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path, help="also draw the ORL errors in this file")
    arguments = parser.parse_args()
    print(
        f"## Extraction\n\n{format_extraction_tables(arguments.data)}\n\n## Recognition: error on ORL\n",
        flush=True,
    )

    pages, people = load_orl(arguments.data)
    errors = measure_plain_errors(pages, people)
    print(f"| Eigenfaces | Mirror images | {' | '.join(map(str.capitalize, RULES))} | Line / center |")
    print("|---" * 6 + "|")
    for mirror in (False, True):
        for count in EIGENFACE_COUNTS:
            row = [errors[mirror, rule, count] for rule in RULES]
            cells = " | ".join(f"{error:.1%}" for error in row)
            print(f"| {count} | {'yes' if mirror else 'no'} | {cells} | {row[-1] / row[0]:.2f} |")
    miss_rate, error, error_when_found = measure_default_errors(pages, people)
    print(
        f"\nDefault recipe: {error:.2%} error. It finds no face in {miss_rate:.2%} of the photos, "
        f"and errs on {error_when_found:.2%} of the others."
    )
    if arguments.plot:
        plot_errors(errors, error, arguments.plot)


if __name__ == "__main__":
    main()
