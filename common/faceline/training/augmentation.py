"""Data augmentation of studio portraits: identity blends, pose, lighting, occlusion and camera effects.

The detector uses luminance only, so color casts and sepia are simulated by random channel weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from faceline.arrays import Array, Floats, Pixels
from faceline.extraction.landmarks import as_complex, compute_eye_distances
from faceline.extraction.pyramid import rescale_points
from faceline.training.backgrounds import clip_to_uint8, generate_smooth_noise, sample_random_crop

IMAGE_SIZE = 160
EYE_DISTANCE = 40
_ORIGIN = np.array([IMAGE_SIZE / 2, IMAGE_SIZE * 0.41], np.float32)
_GRID = np.stack(np.meshgrid(np.arange(IMAGE_SIZE), np.arange(IMAGE_SIZE)), axis=-1).astype(np.float32)
# Offsets from the midpoint of the eyes, in eye distances: U to the right, V downward.
_U, _V = np.moveaxis((_GRID - _ORIGIN) / EYE_DISTANCE, -1, 0).copy()


def _compute_gaussian(u: float, v: float, width: float, height: float) -> Array:
    return np.asarray(np.exp(-(((_U - u) / width) ** 2) - ((_V - v) / height) ** 2))


# Approximate depth of a head, in eye distances, for pose and lighting changes.
_DEPTH_MAP = _compute_gaussian(0, 0.4, 1.2, 1.9) + 0.25 * _compute_gaussian(0, 0.55, 0.22, 0.4)
_DEPTH_DY, _DEPTH_DX = np.gradient(_DEPTH_MAP * EYE_DISTANCE)
_NOSE_MASK = _compute_gaussian(0, 0.62, 0.6, 0.3)
_EYE_SOCKET_MASK = _compute_gaussian(-0.47, -0.02, 0.33, 0.2) + _compute_gaussian(0.47, -0.02, 0.33, 0.2)
_HEAD_RADIUS = np.hypot(_U / 1.15, (_V - 0.3) / 1.55)
_CENTER_MASK = _HEAD_RADIUS < 0.6


class NormalizedFace(NamedTuple):
    """A face with level eyes at fixed coordinates."""

    rgb: Pixels
    landmarks: Floats


def normalize_face(rgb: Pixels, landmarks: Floats) -> NormalizedFace:
    if (factor := EYE_DISTANCE / float(compute_eye_distances(landmarks))) < 1:
        rgb = np.asarray(cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))
        landmarks = rescale_points(landmarks, factor)
    left, right, _ = as_complex(landmarks)
    similarity = EYE_DISTANCE / (right - left)
    shift = complex(*_ORIGIN) - similarity * (left + right) / 2
    matrix = np.array(
        [[similarity.real, -similarity.imag, shift.real], [similarity.imag, similarity.real, shift.imag]]
    )
    normalized = cv2.warpAffine(
        rgb, matrix, (IMAGE_SIZE, IMAGE_SIZE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return NormalizedFace(np.asarray(normalized), _transform_points(landmarks, matrix))


def augment_face(
    rng: Generator, face: NormalizedFace, other: NormalizedFace, backgrounds: Sequence[Pixels]
) -> tuple[Pixels, Floats]:
    """Return a random grayscale variant of `face`, optionally blended with `other`, and its landmarks."""
    image, landmarks = _convert_to_gray(rng, face)
    if rng.random() < 0.4:
        image = _blend_faces(rng, image, landmarks, *_convert_to_gray(rng, other))
    if rng.random() < 0.2:
        image = _add_facial_hair(rng, image, landmarks)
    if rng.random() < 0.15:
        image = _add_glasses(rng, image)
    image = _add_occlusions(rng, _perturb_lighting(rng, image), backgrounds)
    image, landmarks = _perturb_pose(rng, image, landmarks)
    if rng.random() < 0.2:
        image, landmarks = _crop_tightly(rng, image, landmarks)
    if rng.random() < 0.65:
        factor = float(np.exp(rng.uniform(np.log(0.3), 0)))
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        landmarks = rescale_points(landmarks, factor)
    return simulate_camera(rng, image), landmarks


def simulate_camera(rng: Generator, image: Array) -> Pixels:
    """Apply random blur, sharpening, gamma, exposure, halftone, noise and JPEG compression."""
    image = image.astype(np.float32)
    if rng.random() < 0.5:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.3))
        image = blurred if rng.random() < 0.6 else image + rng.uniform(0.3, 1.2) * (image - blurred)
    image = cv2.pow(np.clip(image / 255, 1e-3, 1.2), float(np.exp(rng.normal(0, 0.3))))
    image = image * (255 * float(np.exp(rng.normal(-0.1, 0.25))))
    if rng.random() < 0.25:
        image = image * rng.uniform(0.4, 0.9) + rng.uniform(0, 80)
    if rng.random() < 0.08:
        image = image + rng.uniform(0.05, 0.3) * image.mean() * _generate_halftone_pattern(rng, *image.shape)
    pixels = clip_to_uint8(image + rng.exponential(1.5) * rng.standard_normal(image.shape, np.float32))
    if rng.random() < 0.3:
        _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))))
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    return pixels


def _generate_halftone_pattern(rng: Generator, height: int, width: int) -> Array:
    """Approximate scanned halftone dots by two orthogonal sinusoids."""
    wave_vector = 2 * np.pi / rng.uniform(2, 4.5) * np.exp(1j * rng.uniform(0, np.pi))
    phase = (np.arange(width) + 1j * np.arange(height)[:, None]) * wave_vector
    return np.asarray(np.sin(phase.real) + np.sin(phase.imag))


def _transform_points(landmarks: Floats, matrix: Array) -> Floats:
    return np.asarray(landmarks @ matrix[:, :2].T + matrix[:, 2], np.float32)


def _convert_to_gray(rng: Generator, face: NormalizedFace) -> tuple[Array, Floats]:
    image = cv2.transform(face.rgb, rng.dirichlet((3, 5, 1.2))[None]).astype(np.float32)
    if rng.random() < 0.7:
        image *= rng.uniform(90, 180) / (float(image[_CENTER_MASK].mean()) + 1)
    if rng.random() < 0.5:
        return image, face.landmarks
    mirrored = face.landmarks[[1, 0, 2]] * (-1, 1) + (IMAGE_SIZE - 1, 0)
    return cv2.flip(image, 1), mirrored.astype(np.float32)


def _blend_faces(
    rng: Generator, image: Array, landmarks: Floats, other: Array, other_landmarks: Floats
) -> Array:
    matrix = cv2.getAffineTransform(other_landmarks, landmarks)
    other = cv2.warpAffine(other, matrix, (IMAGE_SIZE, IMAGE_SIZE), borderMode=cv2.BORDER_REPLICATE)
    other = other * (float(image[_CENTER_MASK].mean()) + 1) / (float(other[_CENTER_MASK].mean()) + 1)
    alpha = np.clip(
        0.5 + (_V - rng.uniform(0.2, 0.8)) * 2 + 0.4 * generate_smooth_noise(rng, IMAGE_SIZE, 5), 0, 1
    )
    return np.asarray(image + alpha * (other - image))


def _perturb_lighting(rng: Generator, image: Array) -> Array:
    log_gain = rng.uniform(0, 0.25) * generate_smooth_noise(rng, IMAGE_SIZE, int(rng.integers(3, 12)))
    if rng.random() < 0.6:
        log_gain += rng.normal(0, 0.5) * _DEPTH_DX + rng.normal(0.15, 0.35) * _DEPTH_DY
    if rng.random() < 0.4:
        log_gain -= rng.uniform(0, 0.8) * _EYE_SOCKET_MASK
    if rng.random() < 0.12:  # The shadow of a hat brim.
        log_gain -= rng.uniform(0.3, 1.2) * np.clip((rng.uniform(-0.2, 0.5) - _V) * rng.uniform(2, 8), 0, 1)
    return np.asarray(image * np.exp(log_gain))


def _add_facial_hair(rng: Generator, image: Array, landmarks: Floats) -> Array:
    """Draw a mustache, a beard or both, dark or gray, without covering the lips."""
    u, v = ((landmarks[2] - _ORIGIN) / EYE_DISTANCE).tolist()
    hair_alpha = np.zeros_like(_U)
    if rng.random() < 0.85:
        curvature = rng.uniform(0.3, 1.2) * (_U - u) ** 2
        height = (_V - v + rng.uniform(0.12, 0.2) - curvature) / rng.uniform(0.08, 0.14)
        hair_alpha += 2 * np.exp(-(((_U - u) / rng.uniform(0.35, 0.55)) ** 4) - height**2)
    if rng.random() < 0.6:
        jaw = _V - v - rng.uniform(0.1, 0.3) + rng.uniform(0.4, 1.2) * (_U - u) ** 2
        hair_alpha += (
            np.clip(6 * jaw, 0, 1)
            * 2.5
            * _compute_gaussian(u, v + 0.3, rng.uniform(0.35, 1), rng.uniform(0.4, 0.7))
        )
    hair_texture = 1 + rng.uniform(0.1, 0.35) * generate_smooth_noise(
        rng, IMAGE_SIZE, int(rng.integers(40, 120))
    )
    hair_level = float(image[_CENTER_MASK].mean()) * (
        rng.uniform(0.15, 0.6) if rng.random() < 0.8 else rng.uniform(0.8, 1.3)
    )
    return np.asarray(
        image + np.clip(hair_alpha, 0, 1) * rng.uniform(0.6, 1) * (hair_level * hair_texture - image)
    )


def _add_glasses(rng: Generator, image: Array) -> Array:
    """Draw superelliptic rims, with optional tint and reflections on the lenses."""
    width, height, y_offset = rng.uniform(0.36, 0.47), rng.uniform(0.2, 0.38), rng.uniform(0, 0.14)
    dx, dy = np.abs(np.abs(_U - rng.normal(0, 0.04)) - 0.53), np.abs(_V - y_offset)
    exponent = rng.uniform(2, 4)
    signed_distance = (((dx / width) ** exponent + (dy / height) ** exponent) ** (1 / exponent) - 1) * height
    lens = np.clip(-signed_distance * EYE_DISTANCE, 0, 1)
    if rng.random() < 0.35:
        image = image * (1 - rng.uniform(0.2, 0.8) * lens)
    if rng.random() < 0.4:
        reflection = np.clip(
            2 * (generate_smooth_noise(rng, IMAGE_SIZE, int(rng.integers(16, 40))) - rng.uniform(0.5, 1.5)),
            0,
            1,
        )
        image = image + lens * reflection * rng.uniform(40, 160)
    bridge = np.where(np.abs(_U) < 0.53 - width + 0.03, np.abs(_V - y_offset + height / 2), 1)
    rim = np.clip(
        (rng.uniform(0.015, 0.045) - np.minimum(np.abs(signed_distance), bridge)) * EYE_DISTANCE, 0, 1
    )
    return np.asarray(image + rim * ((rng.uniform(0, 60) if rng.random() < 0.75 else 220) - image))


def _add_occlusions(rng: Generator, image: Array, backgrounds: Sequence[Pixels]) -> Array:
    """Replace the background, and optionally occlude the forehead or the chin."""
    if rng.random() < 0.3:
        return image
    signed_distance = _HEAD_RADIUS - rng.uniform(0.85, 1.3) + 0.08 * generate_smooth_noise(rng, IMAGE_SIZE, 7)
    if rng.random() < 0.25:
        signed_distance = np.maximum(signed_distance, rng.normal(0, 0.15) * _U - _V - rng.uniform(0.15, 0.7))
    if rng.random() < 0.15:
        u, v = rng.uniform(-1.2, 1.2), rng.uniform(1.2, 1.9)
        signed_distance = np.maximum(signed_distance, rng.uniform(0.2, 0.55) - np.hypot(_U - u, _V - v))
    alpha = np.clip(signed_distance * rng.uniform(6, 30), 0, 1)
    background = sample_random_crop(rng, backgrounds, IMAGE_SIZE) * np.float32(
        rng.uniform(0.1, 1)
    ) + rng.uniform(0, 80)
    return np.asarray(image + alpha * (background - image))


def _perturb_pose(rng: Generator, image: Array, landmarks: Floats) -> tuple[Array, Floats]:
    """Apply random yaw, pitch, elastic deformation, roll and aspect ratio."""
    displacement = np.dstack(
        [
            rng.normal(0, pose_std) * (_DEPTH_MAP - 0.8)
            + rng.uniform(0, 0.035) * generate_smooth_noise(rng, IMAGE_SIZE, 9)
            for pose_std in (0.26, 0.16)
        ]
    ) * np.float32(EYE_DISTANCE)
    displacement[..., 1] += rng.normal(0, 0.05) * EYE_DISTANCE * _NOSE_MASK
    image = cv2.remap(image, _GRID + displacement, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    warped_landmarks = landmarks
    for _ in range(5):  # Fixed-point iteration for x + displacement(x) = landmarks.
        warped_landmarks = (
            landmarks - cv2.remap(displacement, warped_landmarks[None], None, cv2.INTER_LINEAR)[0]
        )
    roll_degrees = rng.uniform(-28, 28) if rng.random() < 0.5 else rng.normal(0, 5)
    matrix = cv2.getRotationMatrix2D((IMAGE_SIZE / 2, IMAGE_SIZE / 2), roll_degrees, 1)
    stretch = rng.uniform(0.9, 1.08)
    matrix[0] = matrix[0] * stretch + (0, 0, IMAGE_SIZE / 2 * (1 - stretch))
    image = cv2.warpAffine(
        image, matrix, (IMAGE_SIZE, IMAGE_SIZE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return image, _transform_points(warped_landmarks, matrix)


def _crop_tightly(rng: Generator, image: Array, landmarks: Floats) -> tuple[Array, Floats]:
    left, top = np.maximum(landmarks.min(axis=0) - rng.uniform(0.25, 1, 2) * EYE_DISTANCE, 0).astype(int)
    right, bottom = (landmarks.max(axis=0) + rng.uniform(0.25, 0.9, 2) * EYE_DISTANCE).astype(int)
    return image[top:bottom, left:right], landmarks - np.array([left, top], np.float32)
