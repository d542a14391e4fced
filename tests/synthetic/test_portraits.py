import csv
from itertools import combinations

import cv2
import numpy as np
import pytest
from PIL import Image

from faceline.extraction.alignment import align_face
from faceline.recipes import create_recipe
from faceline.synthetic import portrait, write_set
from faceline.synthetic.model import load_head_model
from faceline.synthetic.portraits import DISTINCT_SEEDS
from faceline.training import head_model


def compute_gray_vector(person, shot):
    pixels, points = portrait(person, shot)
    gray = align_face(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), points)[20:120, 24:104].astype(float)
    return ((gray - gray.mean()) / gray.std()).ravel()


def test_portrait_is_deterministic_and_varies_by_shot():
    assert np.array_equal(portrait(3, 1)[0], portrait(3, 1)[0])
    assert np.abs(portrait(3, 1)[1] - portrait(3, 2)[1]).max() > 1


@pytest.mark.parametrize("size", [(480, 640), (121, 161), (900, 400)])
def test_eye_landmarks_lie_on_dark_pixels_at_any_size(size):
    for person in range(8):
        pixels, points = portrait(person, person, size)
        assert (pixels.shape, pixels.dtype) == ((size[1], size[0], 3), np.uint8)
        aligned_face = align_face(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), points)
        assert (
            aligned_face[45:52, [38, 40, 42, 86, 88, 90]].mean() < 0.75 * aligned_face[62:70, [40, 88]].mean()
        )


def test_gray_levels_separate_identities():
    first, second = (np.array([compute_gray_vector(person, shot) for person in range(40)]) for shot in (0, 1))
    assert ((first @ second.T).argmax(axis=0) == np.arange(40)).mean() >= 0.9


def test_distinct_seeds_give_no_false_match():
    recipe = create_recipe("eigenface")

    def compute_shot_features(shot):
        photos = (portrait(person, shot) for person in range(len(DISTINCT_SEEDS)))
        aligned_faces = [
            align_face(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), points) for pixels, points in photos
        ]
        return recipe.compute_features(np.stack(aligned_faces))

    def is_match(one, other):
        return recipe.matcher.verify_pair(one, other, fpir=0.01)[0]

    first = compute_shot_features(0)
    assert all(map(is_match, first, compute_shot_features(1)))
    assert not any(is_match(*pair) for pair in combinations(first, 2))


def test_yunet_detects_synthetic_faces(shared):
    weights = shared / "models" / "face_detection_yunet_2023mar.onnx"
    detector = cv2.FaceDetectorYN.create(str(weights), "", (240, 320), 0.85)
    for person in range(20):
        pixels, points = portrait(person, 0, (240, 320))
        (found,) = detector.detect(pixels[..., ::-1].copy())[1]
        assert np.abs(found[4:8] - points[:2].ravel()).max() < 0.2 * np.linalg.norm(points[1] - points[0])


def test_write_set_creates_gallery_photos_and_ground_truth(tmp_path):
    write_set(tmp_path, people=2, strangers=1, gallery_shots=3, photo_shots=2)
    ground_truth = list(csv.DictReader((tmp_path / "truth.csv").read_text().splitlines()))
    assert [row["person"] for row in ground_truth] == ["Synthetic 01"] * 2 + ["Synthetic 02"] * 2 + [""] * 2
    assert sorted(path.name for path in (tmp_path / "gallery").iterdir()) == ["Synthetic 01", "Synthetic 02"]
    assert len({path.read_bytes() for path in tmp_path.rglob("*.jpg")}) == 12
    pixels, points = portrait(2, 4)
    assert (
        np.abs(
            np.asarray(Image.open(tmp_path / "photos" / ground_truth[-1]["source"]), float) - pixels
        ).mean()
        < 2
    )
    assert float(ground_truth[-1]["mouth_y"]) == pytest.approx(points[2, 1], abs=0.06)


def test_fit_head_model_reproduces_shipped_model(shared, monkeypatch):
    heads = head_model.load_heads(shared / "data" / "london-train")[:30]
    monkeypatch.setattr(head_model, "load_heads", lambda directory: heads)
    monkeypatch.setattr(head_model, "ALIGNMENT_ITERATIONS", 1)
    fitted, shipped = head_model.fit_head_model(shared), load_head_model()
    assert (fitted.texture_components.shape, fitted.shape_components.shape) == (
        shipped.texture_components.shape,
        shipped.shape_components.shape,
    )
    face = np.s_[140:260, 110:]
    assert np.corrcoef(fitted.texture_mean[face].ravel(), shipped.texture_mean[face].ravel())[0, 1] > 0.95
