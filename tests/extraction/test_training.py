import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.errors import InvalidInputError
from faceline.extraction.config import ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.landmarks import compute_landmark_errors
from faceline.media.decoding import ArrayPage
from faceline.pipeline.stages import find_faces
from faceline.synthetic.portraits import portrait
from faceline.synthetic.sets import write_set
from faceline.training import augmentation
from faceline.training.annotations import load_annotations
from faceline.training.perceptron import TrainingExamples, fit_regressor
from faceline.training.scenes import generate_scenes
from faceline_workers.cli.fit_selector import fit_selector

HEADER = "source,eye1_x,eye1_y,eye2_x,eye2_y,mouth_x,mouth_y"


@pytest.fixture(scope="module")
def annotated_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("annotated")
    write_set(directory, people=0, strangers=12, gallery_shots=0, photo_shots=1)
    return directory


@pytest.mark.integration
def test_detector_fitted_on_few_photos_generalizes(annotated_set, tmp_path):
    fit_selector([annotated_set], tmp_path / "selector.npz", variations=600)
    extractor = PortraitExtractor(ExtractionSettings(), dict(np.load(tmp_path / "selector.npz")))
    for rgb, ground_truth in (portrait(person, 0) for person in range(50, 55)):
        assert (
            compute_landmark_errors(find_faces(extractor, ArrayPage(rgb))[0][0].points, ground_truth) < 0.25
        )


def test_generate_scenes_is_deterministic(annotated_set):
    def get_scene_bytes(seed):
        scenes = generate_scenes(np.random.default_rng(seed), [load_annotations(annotated_set)], 20)
        return b"".join(scene.pyramid.pixels.tobytes() for scene in scenes)

    assert get_scene_bytes(1) == get_scene_bytes(1) != get_scene_bytes(2)


@given(st.integers(0, 2**32 - 1), st.integers(0, 2))
def test_perturb_pose_moves_landmarks_with_pixels(seed, point):
    points = np.array([[60, 66], [100, 66], [80, 108]], np.float32)
    grid = np.moveaxis(np.indices((augmentation.IMAGE_SIZE,) * 2)[::-1], 0, -1)
    blob = np.exp(-((grid - points[point]) ** 2).sum(axis=2) / 1.5).astype(np.float32)
    image, predicted = augmentation._perturb_pose(np.random.default_rng(seed), blob, points)
    assert (grid * image[..., None]).sum(axis=(0, 1)) / image.sum() == pytest.approx(
        predicted[point], abs=0.5
    )


def test_fit_regressor_learns_offsets_and_labels_and_ignores_nan():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (4000, 8)).astype(np.float32)
    offsets, labels = (features[:, :6] - 3) * 0.03, (features[:, 7] > 3).astype(np.float32)
    examples = TrainingExamples(features, offsets.copy(), labels.copy())
    examples.offsets[::2], examples.labels[::3] = np.nan, np.nan
    regressor = fit_regressor(rng, np.ones(2, np.float32), 32, examples, epoch_count=60)
    outputs = regressor.compute_outputs(features)
    assert np.abs(outputs[:, :6] - offsets).mean() < 0.25 * np.abs(offsets).mean()
    assert np.mean((outputs[:, 6] > 0) == labels) > 0.95


@pytest.fixture
def two_photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / "photos" / name).touch()


@pytest.mark.usefixtures("two_photos")
def test_load_annotations_accepts_bom_crlf_and_either_eye_order(tmp_path):
    rows = [HEADER, "a.jpg,10,10,30,10,20,30", "a.jpg,80,10,60,10,70,30", "b.jpg,,,,,,"]
    (tmp_path / "truth.csv").write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    [photo] = load_annotations(tmp_path)
    assert photo.landmarks.tolist() == [[[10, 10], [30, 10], [20, 30]], [[60, 10], [80, 10], [70, 30]]]


@pytest.mark.parametrize(
    ("csv_text", "cause"),
    [
        (None, "Cannot read .*truth.csv"),
        ("source,x,y", "needs a header row with .* eye1_x"),
        (HEADER, "has no row with eye"),
        (f"{HEADER}\na.jpg,10,10,30,10", "line 2: .* must all be numbers"),
        (f"{HEADER}\na.jpg,10,10,30,10,20,10", "must form a triangle"),
        (f"{HEADER}\na.jpg,.4,.4,.6,.4,.5,.7", "must be in pixels"),
        (f"{HEADER}\nmissing.jpg,10,10,30,10,20,30", "Cannot read .*missing.jpg"),
    ],
)
@pytest.mark.usefixtures("two_photos")
def test_invalid_annotations_raise_with_cause(tmp_path, csv_text, cause):
    if csv_text:
        (tmp_path / "truth.csv").write_text(csv_text)
    with pytest.raises(InvalidInputError, match=cause):
        fit_selector([tmp_path], tmp_path / "selector.npz")
    assert not (tmp_path / "selector.npz").exists()
