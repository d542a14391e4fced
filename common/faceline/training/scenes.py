"""The detector's training images: augmented faces, and images without an upright face."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from faceline.arrays import Array, Floats, Pixels
from faceline.extraction.landmarks import as_complex, compute_eye_distances, compute_landmark_errors
from faceline.extraction.pyramid import Pyramid, build_pyramid, rescale_points
from faceline.extraction.refinement.blobs import detect_dark_blobs, propose_from_blobs
from faceline.training.annotations import AnnotatedImage
from faceline.training.augmentation import NormalizedFace, augment_face, normalize_face, simulate_camera
from faceline.training.backgrounds import generate_collage, generate_text_page, generate_texture

BACKGROUND_EYE_DISTANCE = 50
COLLAGES_PER_FACE = 0.25
TEXT_PAGES_PER_FACE = 0.04
ROTATED_PER_FACE = 0.15
MIN_BLOB_CONTRAST = 0.04
MAX_POSITIVE_EYE_ERROR = 0.2
MIN_NEGATIVE_ERROR = 0.55


class Scene(NamedTuple):
    pyramid: Pyramid
    ground_truth: Floats | None
    """(3, 2): the landmarks of the only upright face, or None."""
    blobs: Floats

    @classmethod
    def from_image(cls, image: Pixels, ground_truth: Floats | None = None) -> "Scene":
        pyramid = build_pyramid(image)
        return cls(pyramid, ground_truth, detect_dark_blobs(pyramid, MIN_BLOB_CONTRAST))

    def propose_candidates(self) -> Floats:
        return propose_from_blobs(self.blobs, 0)

    def compute_errors(self, landmarks: Floats) -> Floats:
        return (
            np.full(len(landmarks), np.inf, np.float32)
            if self.ground_truth is None
            else compute_landmark_errors(landmarks, self.ground_truth)
        )

    def is_negative(self, landmarks: Floats) -> Array:
        return self.compute_errors(landmarks) > MIN_NEGATIVE_ERROR

    def propose_positives(self) -> Floats:
        if self.ground_truth is None:
            return np.empty((0, 3, 2), np.float32)
        landmarks = self.propose_candidates()
        # The mouth is predicted from the eyes, so only the eye errors are tested.
        eye_errors = np.abs(as_complex(landmarks) - as_complex(self.ground_truth))[:, :2].max(axis=1)
        return np.asarray(
            landmarks[eye_errors < MAX_POSITIVE_EYE_ERROR * compute_eye_distances(self.ground_truth)]
        )


def generate_scenes(
    rng: Generator, datasets: Sequence[Sequence[AnnotatedImage]], face_count: int
) -> list[Scene]:
    normalized_faces: list[NormalizedFace] = []
    backgrounds: list[Pixels] = []
    weights: list[float] = []
    for photos in datasets:
        for photo in photos:
            rgb = photo.open_page().read_rgb()
            normalized_faces += [normalize_face(rgb, points) for points in photo.landmarks]
            backgrounds.append(_mask_faces(rgb, photo.landmarks))
            # Small data sets are oversampled, because they add other people and another camera.
            weights += [len(photos) ** -0.6] * len(photo.landmarks)
    textures = [generate_texture(rng) for _ in range(max(8, face_count // 16))]
    sources = textures + [backgrounds[i] for i in rng.integers(len(backgrounds), size=len(textures))]

    def sample_augmented_faces(count: int) -> list[tuple[Pixels, Floats]]:
        index_pairs = rng.choice(len(normalized_faces), (count, 2), p=np.divide(weights, sum(weights)))
        return [
            augment_face(rng, normalized_faces[face], normalized_faces[other], sources)
            for face, other in index_pairs
        ]

    scenes = [Scene.from_image(image, points) for image, points in sample_augmented_faces(face_count)]
    for image, _ in sample_augmented_faces(int(face_count * ROTATED_PER_FACE)):
        scenes.append(Scene.from_image(np.rot90(image, rng.choice([1, 2, 2, 3])).copy()))
    for _ in range(int(face_count * COLLAGES_PER_FACE)):
        scenes.append(Scene.from_image(simulate_camera(rng, generate_collage(rng, sources))))
    # Archives include documents, and lines of text resemble brows, eyes and a mouth.
    scenes += [
        Scene.from_image(simulate_camera(rng, generate_text_page(rng)))
        for _ in range(int(face_count * TEXT_PAGES_PER_FACE))
    ]
    return scenes


def _mask_faces(rgb: Pixels, landmarks: Floats) -> Pixels:
    """Return the image in grayscale, with each face covered by a uniform disc."""
    factor = min(1.0, BACKGROUND_EYE_DISTANCE / float(compute_eye_distances(landmarks).max()))
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    gray = cv2.resize(gray, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    for points in rescale_points(landmarks, factor):
        x, y = np.clip(points.mean(axis=0), 0, np.subtract(gray.shape[::-1], 1)).astype(int).tolist()
        cv2.circle(gray, (x, y), int(0.9 * compute_eye_distances(points)), (int(gray[y, x]),), cv2.FILLED)
    return np.asarray(cv2.normalize(gray, gray, 0, 255, cv2.NORM_MINMAX))
