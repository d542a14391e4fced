"""The face_recognition package with its defaults: HOG, five-point alignment and dlib's ResNet."""

import face_recognition
from nearest_neighbor import NearestNeighbor, estimate_points


class Peer(NearestNeighbor):
    max_distance = 0.6

    def extract_faces(self, path):
        pixels = face_recognition.load_image_file(path)
        locations = face_recognition.face_locations(pixels)
        encodings = face_recognition.face_encodings(pixels, locations)
        boxes = [[left, top, right - left, bottom - top] for top, right, bottom, left in locations]
        faces = [(box, estimate_points(*box), vector) for box, vector in zip(boxes, encodings, strict=True)]
        return pixels.shape[1::-1], faces
