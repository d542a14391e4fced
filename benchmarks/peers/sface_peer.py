"""OpenCV 5's FaceDetectorYN and FaceRecognizerSF, with SFace in float32."""

import math

import cv2
import numpy as np
from nearest_neighbor import NearestNeighbor

MAX_SIDE = 1280
MIN_SCORE = 0.8
MIN_COSINE = 0.363
"""The threshold that OpenCV documents for SFace."""
READ_FLAGS = {1: cv2.IMREAD_COLOR, 2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4}


class Peer(NearestNeighbor):
    max_distance = math.sqrt(2 - 2 * MIN_COSINE)

    def __init__(self, detector_path, embedder_path, reduction=1):
        """With `reduction`, JPEG files are decoded at that fraction of their size."""
        self.reduction = reduction
        self.detector = cv2.FaceDetectorYN.create(detector_path, "", (320, 320), MIN_SCORE)
        self.recognizer = cv2.FaceRecognizerSF.create(embedder_path, "")

    def extract_faces(self, path):
        image = cv2.imread(str(path), READ_FLAGS[self.reduction])
        scale = min(1, MAX_SIDE / max(image.shape))
        resized = cv2.resize(image, None, fx=scale, fy=scale) if scale < 1 else image
        self.detector.setInputSize(resized.shape[1::-1])
        _, rows = self.detector.detect(resized)
        faces = []
        for row in [] if rows is None else rows / np.float32(scale):
            embedding = self.recognizer.feature(self.recognizer.alignCrop(image, row))[0]
            box, landmarks = row[:4] * self.reduction, row[4:14].reshape(5, 2) * self.reduction
            points = [*landmarks[:2].tolist(), landmarks[3:].mean(axis=0).tolist()]
            faces.append((box.tolist(), points, embedding / np.linalg.norm(embedding)))
        return [side * self.reduction for side in image.shape[1::-1]], faces
