"""Fitting of the synthetic portraits' head model.

Optical flow registers each head to the mean head. PCA of the flows gives the shape components, and PCA
of the warped photos the texture components.
"""

from pathlib import Path

import cv2
import numpy as np

from faceline.arrays import Array
from faceline.synthetic.model import (
    HEIGHT,
    LOG_OFFSET,
    MEAN_LANDMARKS,
    SHAPE_STRIDE,
    TEXTURE_QUANTUM,
    WIDTH,
    HeadModel,
    create_coordinate_grid,
)
from faceline.training.annotations import load_annotations

TEXTURE_COMPONENT_COUNT = 24
SHAPE_COMPONENT_COUNT = 20
ALIGNMENT_ITERATIONS = 4
CLIP_STD_COUNT = 1.8
"""Residuals are clipped at this many standard deviations, which excludes individual marks such as moles."""
CANVAS = create_coordinate_grid(WIDTH, HEIGHT)
NO_INITIAL_FLOW = np.empty(0, np.float32)


def load_heads(directory: Path) -> list[Array]:
    """Return a (HEIGHT, WIDTH, 4) array for each photo: RGB, and a mask of hair and skin."""
    heads = []
    for image in load_annotations(directory):
        to_canvas, _ = cv2.estimateAffinePartial2D(
            image.landmarks[0], MEAN_LANDMARKS, ransacReprojThreshold=WIDTH
        )
        photo = cv2.warpAffine(
            image.open_page().read_rgb(),
            to_canvas,
            (WIDTH, HEIGHT),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        heads.append(np.dstack([photo, _segment_head(photo)]).astype(np.float32))
    return heads


def _segment_head(photo: Array) -> Array:
    colors = cv2.GaussianBlur(photo, (0, 0), 1).astype(int)
    warm_or_dark = (colors[..., 0] - colors[..., 2] > 16) | (colors.max(axis=2) < 105)
    opened = cv2.morphologyEx(warm_or_dark.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return cv2.fillPoly(np.zeros_like(closed), [max(contours, key=cv2.contourArea)], (1,))


def _compute_masked_mean(values: Array, mask: Array, sigma: float) -> Array:
    """Return the Gaussian mean of (h, w, channels) `values` over the pixels in the (h, w, 1) `mask`."""
    total = cv2.GaussianBlur(np.dstack([values * mask, mask]), (0, 0), sigma)
    return np.asarray(total[..., :-1] / np.maximum(total[..., -1:], 1e-20))


def _compute_flow_features(head: Array) -> Array:
    """Return the optical flow's input: local contrast, which is independent of skin tone, plus the mask."""
    gray, alpha = np.log(head[..., :3].mean(axis=2, keepdims=True) + LOG_OFFSET), head[..., 3:]
    contrast = (gray - _compute_masked_mean(gray, alpha, 9)) * alpha
    return np.asarray(70 + 80 * alpha + 90 * np.tanh(4 * contrast))[..., 0]


def _warp_by_flow(image: Array, flow: Array) -> Array:
    return cv2.remap(image, CANVAS + flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _compute_flows_to_mean(heads: list[Array]) -> Array:
    """Return (head_count, HEIGHT, WIDTH, 2) displacements from the mean head to each head."""
    feature_images = [_compute_flow_features(head) for head in heads]
    flows = np.zeros((len(heads), HEIGHT, WIDTH, 2), np.float32)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setPatchSize(12)
    solver.setPatchStride(4)
    for _ in range(ALIGNMENT_ITERATIONS):
        mean = np.mean(
            [
                _warp_by_flow(feature_image, flow)
                for feature_image, flow in zip(feature_images, flows, strict=True)
            ],
            axis=0,
        )
        target = cv2.convertScaleAbs((mean + mean[:, ::-1]) / 2)
        for flow, feature_image in zip(flows, feature_images, strict=True):
            flow[:] = cv2.GaussianBlur(
                solver.calc(target, cv2.convertScaleAbs(feature_image), NO_INITIAL_FLOW), (0, 0), 3
            )
        flows -= flows.mean(axis=0)
    return flows


def _compute_log_texture(head: Array) -> Array:
    """Return the log colors of a warped head, extrapolated over the background to avoid a halo."""
    inside = cv2.erode((head[..., 3] > 0.9).astype(np.float32), np.ones((3, 3), np.uint8))[..., None]
    colors = np.log(head[..., :3].clip(0, 255) + LOG_OFFSET)
    filled = _compute_masked_mean(colors, inside + 1e-9, 5)
    return np.asarray(np.where(inside > 0, colors, filled))


def _fit_weighted_pca(samples: Array, weight: Array, component_count: int) -> tuple[Array, Array, Array]:
    """Return the mean, the leading components under the per-pixel `weight`, and the coefficients."""
    mean, bound = samples.mean(axis=0), CLIP_STD_COUNT * samples.std(axis=0)
    centered = (samples - mean).clip(-bound, bound)
    weighted = (centered * weight).reshape(len(samples), -1)
    eigenvectors = np.linalg.eigh(weighted @ weighted.T)[1][:, : -component_count - 1 : -1]
    sqrt_count = np.sqrt(len(samples))
    return mean, np.tensordot(eigenvectors.T, centered, 1) / sqrt_count, eigenvectors * sqrt_count


def fit_head_model(directory: Path) -> HeadModel:
    heads = load_heads(directory)
    flows = _compute_flows_to_mean(heads)
    warped = [_warp_by_flow(head, flow) for head, flow in zip(heads, flows, strict=True)]
    face_distance = np.linalg.norm((CANVAS - MEAN_LANDMARKS.mean(axis=0)) / (55, 70), axis=2, keepdims=True)
    pixel_weights = (0.15 + np.exp(-(face_distance**4))).astype(np.float32)

    # Averaging with the mirror image removes partings, side lighting and many identifying details.
    def average_halves(image: Array) -> Array:
        return np.asarray((image + image[:, ::-1])[:, : WIDTH // 2] / 2)

    alpha = average_halves(np.mean([head[..., 3] for head in warped], axis=0))
    alpha_mask = ((cv2.GaussianBlur(alpha, (0, 0), 2) - 0.5) * 5 + 0.5).clip(0, 1)
    visible_mask = cv2.dilate(alpha_mask, np.ones((5, 5), np.uint8))[..., None] > 0
    halves = np.array([average_halves(_compute_log_texture(head)) for head in warped])
    texture_mean, texture_components, coefficients = _fit_weighted_pca(
        halves, average_halves(pixel_weights) * visible_mask, TEXTURE_COMPONENT_COUNT
    )

    def downsample_to_nodes(field: Array) -> Array:
        return cv2.resize(field, None, fx=1 / SHAPE_STRIDE, fy=1 / SHAPE_STRIDE, interpolation=cv2.INTER_AREA)

    # Far from the face the flow tracks hair and collars, so its weight decays to zero.
    near_weight = np.exp(-((face_distance / 1.2) ** 6))
    far_weight = (1 - near_weight) * 0.6 * ((HEIGHT - 50 - CANVAS[..., 1:]) / 70).clip(0, 1)
    flows = np.array([near_weight * flow + far_weight * cv2.GaussianBlur(flow, (0, 0), 14) for flow in flows])
    shapes = np.array([downsample_to_nodes(flow + flow[:, ::-1] * (-1, 1)) / 2 for flow in flows])
    _, shape_components, _ = _fit_weighted_pca(
        shapes, downsample_to_nodes(pixel_weights)[..., None] ** 1.5, SHAPE_COMPONENT_COUNT
    )
    return HeadModel(
        alpha_mask=(alpha_mask * 255).round().astype(np.uint8),
        texture_mean=(texture_mean * visible_mask).astype(np.float16),
        texture_components=(texture_components * visible_mask / TEXTURE_QUANTUM)
        .round()
        .clip(-127, 127)
        .astype(np.int8),
        coefficient_range=np.percentile(coefficients, [3, 97], axis=0).astype(np.float16),
        shape_components=((shape_components * 32).round() / 32).astype(np.float16),
    )
