"""Code that several peers share."""

import numpy as np


class NearestNeighbor:
    def enroll_faces(self, features, labels):
        self.features, self.labels = np.array(features), labels

    def find_nearest(self, features):
        distances = np.linalg.norm(self.features - features, axis=1)
        return self.labels[distances.argmin()], float(distances.min())


def estimate_points(x, y, width, height):
    """Return typical positions of the eyes and the mouth in a box, for peers that report no landmarks."""
    return [[x + u * width, y + v * height] for u, v in ((0.3, 0.38), (0.7, 0.38), (0.5, 0.78))]
