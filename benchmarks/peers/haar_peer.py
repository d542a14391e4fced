"""OpenCV 4's Haar cascade and EigenFaceRecognizer."""

import math

import cv2
import numpy as np
from nearest_neighbor import estimate_points

CROP_SIZE = (64, 64)
MIN_FACE_SIZE = (30, 30)
COMPONENT_COUNT = 80


class Peer:
    max_distance = math.inf
    """The recognizer's default, which names every face."""

    def __init__(self):
        self.cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")
        self.recognizer = cv2.face.EigenFaceRecognizer_create(COMPONENT_COUNT)

    def extract_faces(self, path):
        gray = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        faces = []
        for box in self.cascade.detectMultiScale(gray, 1.1, 5, minSize=MIN_FACE_SIZE):
            x, y, width, height = box.tolist()
            crop = cv2.resize(gray[y : y + height, x : x + width], CROP_SIZE, interpolation=cv2.INTER_AREA)
            faces.append((box.tolist(), estimate_points(x, y, width, height), cv2.equalizeHist(crop)))
        return gray.shape[::-1], faces

    def enroll_faces(self, features, labels):
        self.recognizer.train(features, np.array(labels, np.int32))

    def find_nearest(self, features):
        return self.recognizer.predict(features)
