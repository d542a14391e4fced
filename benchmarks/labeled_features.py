"""The features of a public data set's faces, with identities for everyone, as workers compute them."""

import csv
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from faceline.pipeline.page_results import collect_faces
from faceline.pipeline.stages import extract_file

UNLABELED = ""
GALLERY_GROUP = "gallery"


def parse_identity(path):
    """truth.csv leaves impostors unnamed, but the sets' file names say who they are."""
    if path.parent.parent.name == "orl":
        return path.parent.name
    name = path.stem.rpartition("_")[0]  # LFW's Ada_Lovelace_0001; the others start with a number.
    return name or path.stem[: 4 if path.stem[0].isalpha() else 3]


def iterate_labeled_photos(directory):
    """Yield each photo's path, group and face box. Without a box, the central face is the labeled one."""
    truth_path = directory / "truth.csv"
    for path in sorted(directory.glob("gallery/*/*" if truth_path.exists() else "*/*")):
        yield path, GALLERY_GROUP, None
    if truth_path.exists():
        for row in csv.DictReader(truth_path.read_text(encoding="utf-8").splitlines()):
            yield directory / "photos" / row["source"], row["group"], [float(row[key]) for key in "xywh"]


def extract_labeled_features(recipe, directory):
    """Return a row for each bystander and each labeled face; the features of a missed face are zero."""
    rows = []
    for path, group, box in iterate_labeled_photos(directory):
        (page,) = extract_file(recipe, path.read_bytes(), path.name)
        faces = [face for face in collect_faces([page]) if face.is_identifiable]
        x, y, width, height = box or (0, 0, *page.size)
        centers = np.reshape([np.mean(face.landmarks, axis=0) for face in faces], (-1, 2))
        offsets = np.abs((centers - (x, y)) / (width, height) - 0.5).max(axis=1)
        subject = faces.pop(offsets.argmin()) if offsets.min(initial=1) <= 0.5 else None
        rows.append((path.name, parse_identity(path), group, subject.features if subject else 0))
        rows += [(path.name, UNLABELED, group, face.features) for face in faces]
    sources, identities, groups, features = zip(*rows, strict=True)
    features = np.array(np.broadcast_arrays(*features), np.float32)
    return {"sources": sources, "identities": identities, "groups": groups, "features": features}


def load_labeled_features(recipe, directory, cache_directory=None):
    """As `extract_labeled_features`, reusing a file in `cache_directory` if there is one."""
    cache_path = cache_directory and Path(cache_directory, f"{recipe.data.name}-{directory.name}.npz")
    if cache_path and cache_path.exists():
        return SimpleNamespace(**np.load(cache_path))
    arrays = {
        name: np.asarray(values) for name, values in extract_labeled_features(recipe, directory).items()
    }
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, **arrays)
    return SimpleNamespace(**arrays)


def sample_people(matcher, faces, photo_counts, rng):
    """Return features of invented people, Gaussian with the set's between- and within-person covariances."""
    is_usable = (faces.identities != UNLABELED) & faces.features.any(axis=1)
    points, identities = matcher.normalize_features(faces.features[is_usable]), faces.identities[is_usable]
    classes = [points[identities == identity] for identity in np.unique(identities)]
    # Residuals about a sample mean are too small by the factor sqrt((n - 1) / n).
    residuals = [
        (rows - rows.mean(axis=0)) * np.sqrt(len(rows) / (len(rows) - 1)) for rows in classes if len(rows) > 1
    ]
    within = np.cov(np.concatenate(residuals).T)
    between = np.cov(points.T) - within
    within_root, between_root = (
        (vectors * np.sqrt(np.maximum(values, 0))).T.astype(np.float32)
        for values, vectors in map(np.linalg.eigh, (within, between))
    )
    owners, dimensions = np.arange(len(photo_counts)).repeat(photo_counts), points.shape[1]
    centroids = rng.standard_normal((len(photo_counts), dimensions), np.float32) @ between_root
    centroids += points.mean(axis=0)
    features = centroids[owners]
    for block in np.array_split(features, 1 + len(features) // 10_000):
        block += rng.standard_normal(block.shape, np.float32) @ within_root
    features *= matcher.median_magnitude or 1
    return features, owners
