"""Fits the neural recipe's shipped statistics: `python -m faceline.training.neural_statistics SET...`.

A set has its images in `photos/`; no annotations are read.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from faceline.arrays import Array, Floats, Pixels
from faceline.media.decoding import ArrayPage, open_pages
from faceline.neural import STATISTICS_PATH, extractor
from faceline.neural.alignment import ArcFaceAligner
from faceline.neural.custom_embedder import generate_validation_faces
from faceline.neural.detector import Detector
from faceline.neural.search import RETRY_SCHEDULE
from faceline.neural.session import OnnxRuntimeSession
from faceline.neural.sface_graph import build_sface_graph
from faceline.neural.weights import SFACE, YUNET, read_weights
from faceline.neural.yunet_graph import build_yunet_graph
from faceline.settings import Settings

PHOTOS_PER_SET = 64
REFERENCE_FACES = slice(0, 4, 2)


def augment_photo(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Vary a studio portrait's resolution, exposure and color, as snapshots and old prints do."""
    scale = rng.uniform(0.3, 1)
    image: Array = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) / 255
    if rng.random() < 0.2:
        image = image.mean(axis=2, keepdims=True)
    gains = np.exp(rng.normal(0, 0.2)) * rng.uniform(0.9, 1.1, 3)
    return np.asarray((image ** np.exp(rng.normal(0, 0.25)) * gains * 255).clip(0, 255), np.uint8)


def destroy_identity(aligned_face: Pixels, rng: np.random.Generator) -> Pixels:
    """Blur and darken a crop until it resembles an unrecognizable face in a photo's background."""
    side = int(rng.integers(5, 11))
    image: Array = cv2.resize(aligned_face, (side, side), interpolation=cv2.INTER_AREA)
    image = cv2.resize(image, aligned_face.shape[:2], interpolation=cv2.INTER_CUBIC) * rng.uniform(0.2, 1)
    return np.asarray((image + rng.normal(0, 2, (*image.shape[:2], 1))).clip(0, 255), np.uint8)


def measure_channel_ranges(graph: Pixels, images: list[Pixels]) -> Floats:
    """Return the (2, channel_count) minima and maxima of the 4-dimensional outputs of `graph`."""
    session, extremes = OnnxRuntimeSession(graph), []
    for image in images:
        tensors = [tensor for tensor in session.run(image[None]) if tensor.ndim == 4]
        extremes += [np.concatenate([f(tensor, (0, 2, 3)) for tensor in tensors]) for f in (np.min, np.max)]
    return np.array([np.min(extremes, axis=0), np.max(extremes, axis=0)], np.float32)


def main(directories: list[Path]) -> None:
    rng, models_directory = np.random.default_rng(0), Settings.load().models
    yunet, sface = (read_weights(weights, models_directory) for weights in (YUNET, SFACE))
    detector, attempt = Detector(build_yunet_graph(yunet)), RETRY_SCHEDULE[0]
    aligned_faces = []
    for directory in directories:
        paths = sorted((directory / "photos").iterdir())
        for index in rng.permutation(len(paths))[:PHOTOS_PER_SET]:
            photo = augment_photo(open_pages(paths[index].read_bytes())[0].read_rgb(), rng)
            regions = extractor.segment_page(detector, ArcFaceAligner(), ArrayPage(photo), attempt)
            aligned_faces += [face.aligned_face for face in extractor.select_faces(regions, attempt)]

    reference_input = np.ascontiguousarray(generate_validation_faces()[1][REFERENCE_FACES])
    session = OnnxRuntimeSession(build_sface_graph(sface))
    [embeddings] = session.run(reference_input)
    direction = np.mean([session.run(destroy_identity(face, rng)[None])[0][0] for face in aligned_faces], 0)
    np.savez_compressed(
        STATISTICS_PATH,
        allow_pickle=False,
        sface_ranges=measure_channel_ranges(build_sface_graph(sface, expose_inputs=True), aligned_faces),
        reference_input=reference_input,
        reference_output=embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True),
        unrecognizable_direction=direction / np.linalg.norm(direction),
    )


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
