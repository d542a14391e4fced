import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceline.errors import FacelineError
from faceline.extraction.alignment import align_face
from faceline.extraction.config import PAPER_SETTINGS, ExtractionSettings
from faceline.extraction.extractor import PortraitExtractor
from faceline.extraction.landmarks import compute_eye_distances, compute_landmark_errors
from faceline.extraction.pyramid import rescale_points
from faceline.extraction.subspace import CLASSES
from faceline.extraction.weights import load_default_weights
from faceline.media.decoding import ArrayPage
from faceline.pipeline.stages import find_faces
from faceline.synthetic.portraits import portrait
from faceline.training.annotations import load_annotations
from faceline.training.backgrounds import generate_collage, generate_text_page, generate_texture

DEFAULT_EXTRACTOR = PortraitExtractor(ExtractionSettings(), load_default_weights())
PAPER_EXTRACTOR = PortraitExtractor(PAPER_SETTINGS, load_default_weights())
MAX_ERROR = 0.12


class CountingPage(ArrayPage):
    read_count = 0

    def read_gray(self, scale=1.0):
        self.read_count += 1
        return super().read_gray(scale)


def detect_faces(rgb, extractor=DEFAULT_EXTRACTOR):
    return find_faces(extractor, ArrayPage(np.ascontiguousarray(rgb)))


def convert_to_rgb(gray):
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)


def generate_clutter(seed, width, height):
    rng = np.random.default_rng([7, seed])
    return convert_to_rgb(
        cv2.resize(generate_collage(rng, [generate_texture(rng) for _ in range(3)]), (width, height))
    )


def paste_face(scene, person, eye_distance, center, roll=0):
    """Draw a synthetic head in `scene`, and return its landmarks."""
    rgb, points = portrait(person, 0)
    factor = eye_distance / float(compute_eye_distances(points))
    rgb, points = (
        cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA),
        rescale_points(points, factor),
    )
    centroid, (dx, dy) = points.mean(axis=0), points[1] - points[0]
    matrix = cv2.getRotationMatrix2D(centroid.tolist(), roll + np.degrees(np.arctan2(dy, dx)), 1)
    matrix[:, 2] += center - centroid
    mask = np.zeros(scene.shape[:2], np.uint8)
    cv2.ellipse(mask, (center, (2.7 * eye_distance, 3.8 * eye_distance), -roll), 1, cv2.FILLED)
    scene[mask > 0] = cv2.warpAffine(rgb, matrix, mask.shape[::-1])[mask > 0]
    return cv2.transform(points[None], matrix)[0]


@settings(max_examples=30)
@given(st.integers(0, 99), st.floats(28, 200), st.floats(-25, 25), st.booleans())
@pytest.mark.integration
def test_first_attempt_detects_any_size_and_roll_in_color_or_gray(person, size, roll, gray):
    scene = generate_clutter(person, 640, 480)
    ground_truth = paste_face(scene, person, size, (300, 240), roll)
    [face], attempt_count = detect_faces(
        convert_to_rgb(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY)) if gray else scene
    )
    assert attempt_count == 1
    assert compute_landmark_errors(face.points, ground_truth) < MAX_ERROR


def test_each_face_of_a_group_is_detected_once():
    scene = generate_clutter(0, 900, 500)
    centers = [(75 + 150 * column, 85 + 165 * row) for column in range(6) for row in range(3)]
    ground_truths = [
        paste_face(scene, person, 38, center, person - 9) for person, center in enumerate(centers)
    ]
    faces, _ = detect_faces(scene)
    assert len(faces) == len(ground_truths)
    assert all(
        min(compute_landmark_errors(face.points, ground_truth) for face in faces) < MAX_ERROR
        for ground_truth in ground_truths
    )


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_page_is_detected_by_last_attempt_and_aligned_upright(quarter_turns):
    rgb, ground_truth = portrait(quarter_turns, 0)
    [upright], _ = detect_faces(rgb)
    for _ in range(quarter_turns):
        rgb, ground_truth = (
            np.rot90(rgb),
            np.column_stack([ground_truth[:, 1], rgb.shape[1] - 1 - ground_truth[:, 0]]),
        )
    [face], attempt_count = detect_faces(rgb)
    assert attempt_count == DEFAULT_EXTRACTOR.attempt_count
    assert compute_landmark_errors(face.points, ground_truth) < MAX_ERROR
    assert np.abs(face.aligned_face.astype(int) - upright.aligned_face).mean() < 3


def test_tight_crop_is_detected_and_box_is_clipped_to_page():
    rgb, ground_truth = portrait(3, 1)
    crop = align_face(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), ground_truth)[16:, 18:110]
    [face], _ = detect_faces(convert_to_rgb(crop))
    assert compute_landmark_errors(face.points, np.array([[22, 32], [70, 32], [46, 84]])) < MAX_ERROR
    assert (face.box[:2] >= 0).all() and (face.box[:2] + face.box[2:] <= (92, 112)).all()


def test_halftone_print_is_detected():
    rgb, ground_truth = portrait(4, 0)
    rows, columns = np.indices(rgb.shape[:2])
    dots = 128 + 64 * (np.sin(0.75 * (columns + rows)) + np.sin(0.75 * (columns - rows)))
    [face], _ = detect_faces(convert_to_rgb(np.uint8(255) * (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) > dots)))
    assert compute_landmark_errors(face.points, ground_truth) < 0.25


def test_landmarks_are_stable_under_resizing():
    rgb, _ = portrait(5, 0)
    [face], _ = detect_faces(rgb)
    for factor in (0.4, 0.73, 5):
        [resized], _ = detect_faces(cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))
        assert compute_landmark_errors(rescale_points(resized.points, 1 / factor), face.points) < 0.025


@pytest.mark.parametrize(("eye_distance", "read_count"), [(60, 1), (170, 0)])
def test_select_faces_decodes_page_only_for_small_faces(eye_distance, read_count):
    scene = generate_clutter(1, 1280, 960)
    paste_face(scene, 6, eye_distance, (700, 400))
    page = CountingPage(scene)
    [face], _ = find_faces(DEFAULT_EXTRACTOR, page)
    assert page.read_count == read_count
    expected = align_face(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY), face.points)
    assert np.abs(face.aligned_face.astype(int) - expected).mean() < (0.1 if read_count else 5)


def test_tiny_face_is_detected_but_not_identifiable():
    scene = np.full((60, 60, 3), 200, np.uint8)
    paste_face(scene, 7, 13, (30, 30))
    assert [face.nameable for face in detect_faces(scene)[0]] == [False]
    assert [face.nameable for face in detect_faces(portrait(7, 0)[0])[0]] == [True]


@pytest.mark.integration
def test_clutter_and_text_rarely_give_false_positives():
    rng = np.random.default_rng(7)
    pages = [generate_clutter(seed, 320, 240) for seed in range(50)] + [
        convert_to_rgb(generate_text_page(rng)) for _ in range(50)
    ]
    assert np.mean([len(detect_faces(page)[0]) for page in pages]) <= 0.02


@pytest.mark.parametrize("extractor", [DEFAULT_EXTRACTOR, PAPER_EXTRACTOR])
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 40000), (15, 16), (16, 16), (23, 900), (40000, 300)])
def test_degenerate_page_shapes_give_no_faces_and_no_error(extractor, shape):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 1), np.uint8).repeat(3, axis=2)
    assert detect_faces(rgb, extractor) == ([], extractor.attempt_count)
    assert not any(extractor.trace_attempt(ArrayPage(rgb), 0).accepted)


def test_face_at_end_of_panorama_is_detected():
    scene = generate_clutter(2, 6000, 500)
    ground_truth = paste_face(scene, 8, 45, (5900, 200))
    assert [
        compute_landmark_errors(face.points, ground_truth) < MAX_ERROR for face in detect_faces(scene)[0]
    ] == [True]


def test_stage_outputs_are_small_and_accepted_read_only():
    page = ArrayPage(portrait(9, 0)[0])
    [expected], _ = find_faces(DEFAULT_EXTRACTOR, page)

    def serialize_and_load(arrays, max_bytes):
        assert sum(array.nbytes for array in arrays.values()) < max_bytes
        return {k: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape) for k, a in arrays.items()}

    [regions] = DEFAULT_EXTRACTOR.segment_pages([page], 0)
    [candidates] = DEFAULT_EXTRACTOR.propose_candidates([serialize_and_load(regions, 90_000)], 0)
    [[face]] = DEFAULT_EXTRACTOR.select_faces([serialize_and_load(candidates, 50_000)], 0, [page])
    assert np.array_equal(face.points, expected.points) and np.array_equal(
        face.aligned_face, expected.aligned_face
    )


def test_trace_contains_regions_and_metrics_of_accepted_face():
    rgb, ground_truth = portrait(10, 0)
    trace = DEFAULT_EXTRACTOR.trace_attempt(ArrayPage(rgb), 0)
    assert trace.columns[: len(CLASSES)] == CLASSES
    assert trace.measures.shape == (len(trace.candidates), len(trace.columns))
    assert trace.accepted[0] and trace.measures[0, : len(CLASSES)].argmin() == 0
    assert compute_landmark_errors(trace.candidates[0], ground_truth) < MAX_ERROR
    assert np.linalg.norm(
        trace.eye_regions[:, :2] - ground_truth[0], axis=1
    ).min() < 0.2 * compute_eye_distances(ground_truth)


def test_paper_settings_detect_most_color_portraits_and_no_gray_one():
    portraits = [portrait(person, 0) for person in range(20)]
    found = [
        any(
            compute_landmark_errors(face.points, ground_truth) < 0.25
            for face in detect_faces(rgb, PAPER_EXTRACTOR)[0]
        )
        for rgb, ground_truth in portraits
    ]
    assert np.mean(found) > 0.5
    assert detect_faces(portraits[0][0][..., [1, 1, 1]], PAPER_EXTRACTOR)[0] == []


@pytest.mark.parametrize("extraction_settings", [ExtractionSettings(), PAPER_SETTINGS])
def test_settings_round_trip_through_json(extraction_settings):
    assert (
        ExtractionSettings(**extraction_settings.model_dump(mode="json", by_alias=True))
        == extraction_settings
    )


def test_unknown_weights_format_is_rejected():
    with pytest.raises(FacelineError, match="format 2"):
        PortraitExtractor(PAPER_SETTINGS, load_default_weights() | {"format": np.array([2])})


def test_unseen_muct_people_are_extracted(shared):
    photos = load_annotations(shared / "data" / "muct")[::3]
    found = [(find_faces(DEFAULT_EXTRACTOR, photo.open_page())[0], photo.landmarks[0]) for photo in photos]
    assert (
        np.mean(
            [
                len(faces) == 1 and compute_landmark_errors(faces[0].points, ground_truth) <= 0.25
                for faces, ground_truth in found
            ]
        )
        >= 0.99
    )
