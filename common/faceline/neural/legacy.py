"""The alignment of model versions stored by release 0.1, whose galleries and thresholds depend on it.

A cascade of linear regressions, stored in the version, predicts eight landmarks: dlib's five, the eyes and
the mouth. The first step reads YuNet's backbone features, and the others read gradient histograms.
"""

import cv2
import numpy as np

from faceline.arrays import Arrays, Floats, Pixels
from faceline.extraction.refinement.hog import pool_orientation_histograms
from faceline.neural.alignment import ARCFACE_SIDE, align_on_eyes_and_mouth, get_eyes_and_mouth
from faceline.neural.detections import Detections
from faceline.neural.detector import CROP_SIDE, get_crop_transforms
from faceline.neural.quality import estimate_yaw
from faceline.neural.session import InferenceSession
from faceline.neural.transforms import HALF_PIXEL, ImagePyramid, Points, SimilarityTransforms, to_complex

DLIB_LANDMARKS, EYES_AND_MOUTH = slice(0, 5), slice(5, 8)
CHIP_SIDE = 150
CHIP_PADDING = 0.25
UNIT_TEMPLATE = np.array(
    [0.8596 + 0.2135j, 0.6461 + 0.2290j, 0.1206 + 0.2137j, 0.3341 + 0.2291j, 0.4901 + 0.6278j]
)
"""dlib's landmarks: the four eye corners and the base of the nose."""
CHIP_TEMPLATE = (UNIT_TEMPLATE - HALF_PIXEL) / (1 + 2 * CHIP_PADDING) * CHIP_SIDE + HALF_PIXEL
DESCRIPTOR_CELLS = slice(3, 9)
GRADIENT_CROP_SIZE = (58, 58)
GRADIENT_REDUCTION = 2
PROFILE_YAW = 0.38
"""The regressions were fitted on no face beyond this."""


class RegressionAligner:
    quality_knots = np.array([[4, 13, 40], [0.15, 0.29, 0.48], [0.5, PROFILE_YAW, 0.1], [0.6, 0.84, 0.93]])

    def __init__(self, detector_session: InferenceSession, regressions: Arrays, *, is_dlib: bool) -> None:
        self._session, self._regressions = detector_session, regressions
        self.side = CHIP_SIDE if is_dlib else ARCFACE_SIDE

    def align_faces(self, pyramid: ImagePyramid, faces: Detections) -> tuple[Points, Pixels]:
        rows = [faces.select_rows(slice(row, row + 1)) for row in range(len(faces.scores))]
        landmarks = np.concatenate([self._predict_landmarks(pyramid, face) for face in rows])
        if self.side == CHIP_SIDE:
            transforms = SimilarityTransforms.fit_in_image(CHIP_TEMPLATE, landmarks[:, DLIB_LANDMARKS])
            aligned_faces = pyramid.sample_crops(transforms, (CHIP_SIDE, CHIP_SIDE))
        else:
            aligned_faces = align_on_eyes_and_mouth(pyramid, landmarks[:, EYES_AND_MOUTH])
        is_profile = estimate_yaw(faces.landmarks)[:, None] > PROFILE_YAW
        points = np.where(is_profile, get_eyes_and_mouth(faces.landmarks), landmarks[:, EYES_AND_MOUTH])
        return points, aligned_faces

    def _predict_landmarks(self, pyramid: ImagePyramid, face: Detections) -> Points:
        transform = get_crop_transforms(face)
        backbone = self._session.run(pyramid.sample_crops(transform, (CROP_SIDE, CROP_SIDE)))[-1]
        landmarks = self._apply_regression(0, transform, backbone[..., DESCRIPTOR_CELLS, DESCRIPTOR_CELLS])
        for index in range(1, len(self._regressions)):
            template = CHIP_TEMPLATE / GRADIENT_REDUCTION
            transform = SimilarityTransforms.fit_in_image(template, landmarks[:, DLIB_LANDMARKS])
            [crop] = pyramid.sample_crops(transform, GRADIENT_CROP_SIZE, border=cv2.BORDER_REPLICATE)
            gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
            landmarks = self._apply_regression(index, transform, pool_orientation_histograms(gray[None]))
        return landmarks

    def _apply_regression(self, index: int, transform: SimilarityTransforms, features: Floats) -> Points:
        matrix = self._regressions[str(index)]  # (feature_count + 1, 16), with the intercept last.
        coordinates = features.ravel() @ matrix[:-1] + matrix[-1]
        return transform.to_image_coordinates(to_complex(coordinates.reshape(1, -1, 2)))
