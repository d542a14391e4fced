import csv
import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.errors import InvalidInputError
from faceline.media.decoding import ArrayPage, open_pages
from faceline.neural import search
from faceline.pipeline.stages import extract_file, find_faces
from faceline.recipes import create_recipe, load_recipe
from faceline.recognition.matcher import Matcher
from faceline.synthetic import portrait

MEMORY_SCRIPT = """
import json, resource, sys
from pathlib import Path
from faceline.media.decoding import open_pages
from faceline.pipeline.stages import find_faces
from faceline.recipes import RuntimeOptions, create_recipe
recipe = create_recipe("neural", runtime=RuntimeOptions(Path(sys.argv[1])))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
faces, _ = find_faces(recipe, open_pages(Path(sys.argv[2]).read_bytes())[0])
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(json.dumps([[face.points.tolist() for face in faces], growth * 1024]))
"""


def detect_faces(recipe, pixels):
    return find_faces(recipe, ArrayPage(np.ascontiguousarray(pixels)))[0]


def compute_unit_features(recipe, faces):
    features = recipe.compute_features(np.array([face.aligned_face for face in faces]))
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def render_head(person, eye_distance):
    """Return a synthetic head, whose face is 2.2 times as wide as `eye_distance`, and its points."""
    pixels, points = portrait(person, 0, (240, 320))
    scale = eye_distance / np.linalg.norm(points[1] - points[0])
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return pixels, (points + 0.5) * scale - 0.5


def compose_page(size, heads, positions):
    page = np.full((size[1], size[0], 3), 120, np.uint8)
    for (pixels, _), (x, y) in zip(heads, positions, strict=True):
        page[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return page, np.array([points + offset for (_, points), offset in zip(heads, positions, strict=True)])


def open_as_jpeg(pixels):
    return open_pages(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes())[0]


def compute_errors(faces, expected):
    """For each expected face, return the largest point error of the nearest face, in eye distances."""
    actual = np.array([getattr(face, "points", face) for face in faces])
    distances = np.linalg.norm(actual[:, None] - expected, axis=3)
    return distances.max(axis=2).min(axis=0) / np.linalg.norm(expected[:, 1] - expected[:, 0], axis=1)


def test_points_are_close_to_the_published_landmarks(recipe, shared):
    directory, errors = shared / "data" / "muct", []
    for row in list(csv.DictReader((directory / "truth.csv").read_text().splitlines()))[::17]:
        expected = [[float(row[f"{point}_{axis}"]) for axis in "xy"] for point in ("eye1", "eye2", "mouth")]
        [face], attempt_count = find_faces(
            recipe, open_pages((directory / "photos" / row["source"]).read_bytes())[0]
        )
        assert attempt_count == 1
        errors.append(compute_errors([face], np.array([expected]))[0])
    assert np.median(errors) < 0.1
    assert max(errors) < 0.25


def test_profiles_are_nameable_and_nearest_to_their_person(recipe, shared):
    directory, frontals, profiles = shared / "data" / "cfp", [], []
    rows = list(csv.DictReader((directory / "truth.csv").read_text().splitlines()))
    for person in sorted((directory / "gallery").iterdir())[:8]:
        source = next(r["source"] for r in rows if (r["person"], r["group"]) == (person.name, "profile"))
        for faces, path in ((frontals, min(person.iterdir())), (profiles, directory / "photos" / source)):
            faces.append(find_faces(recipe, open_pages(path.read_bytes())[0])[0][0])

    similarities = compute_unit_features(recipe, profiles) @ compute_unit_features(recipe, frontals).T

    assert all(face.nameable for face in profiles)
    assert (similarities.argmax(axis=1) == np.arange(8)).sum() >= 7


def test_each_face_of_a_group_of_200_is_found_once(recipe):
    heads = [render_head(index, 11 + index % 9) for index in range(20)] * 10
    positions = [(x * 131, y * 167) for y in range(10) for x in range(20)]
    page, expected = compose_page((2700, 1700), heads, positions)

    faces = detect_faces(recipe, page)

    assert len(faces) == 200
    assert compute_errors(faces, expected).max() < 0.4


def test_crowd_search_finds_faces_below_the_first_scale(recipe, monkeypatch):
    heads = [render_head(0, 24), *(render_head(person, 11) for person in range(1, 5))]
    pixels, expected = compose_page(
        (4800, 3600), heads, [(2000, 1500), *((1850 + 110 * i, 1750) for i in range(4))]
    )
    page = open_as_jpeg(pixels)

    faces, _ = find_faces(recipe, page)
    monkeypatch.setattr(search, "CROWD_INPUT_WIDTH", 0)

    assert compute_errors(faces, expected).max() < 0.4
    assert len(find_faces(recipe, page)[0]) < len(faces) == 5


@pytest.mark.parametrize(("eye_distance", "expected_reads"), [(120, ["rgb"]), (24, ["rgb", "gray"])])
def test_camera_file_is_decoded_again_only_for_a_small_face(recipe, eye_distance, expected_reads):
    head = render_head(0, eye_distance)
    page, reads = open_as_jpeg(compose_page((4000, 3000), [head], [(900, 700)])[0]), []

    class RecordingPage:
        size, orientation = page.size, page.orientation

        def read_rgb(self, scale=1):
            reads.append("rgb")
            pixels = page.read_rgb(scale)
            assert pixels.shape[1] == 2000
            return pixels

        def read_gray(self, scale=1):
            reads.append("gray")
            return page.read_gray(scale)

    [face], _ = find_faces(recipe, RecordingPage())

    assert reads == expected_reads
    from_file, from_original = compute_unit_features(recipe, [face, *detect_faces(recipe, head[0])])
    assert from_file @ from_original > 0.85


def test_50_megapixel_page_takes_less_memory_than_its_pixels(models, tmp_path):
    heads = [render_head(person, eye_distance) for person, eye_distance in enumerate((42, 60, 150, 600))]
    page, expected = compose_page((8700, 5800), heads, [(50, 50), (8000, 5000), (1200, 1300), (3500, 900)])
    cv2.imwrite(str(tmp_path / "large.jpg"), page[..., ::-1])

    output = subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT, models, tmp_path / "large.jpg"])

    points, growth_bytes = json.loads(output)
    assert len(points) == len(expected)
    assert compute_errors(points, expected).max() < 0.3
    assert growth_bytes < page.nbytes


@pytest.mark.parametrize("scale", [0.5, 2, 8])
def test_face_that_fills_the_page_is_found(recipe, scale):
    pixels, points = render_head(1, 50)
    left, top = (points.mean(axis=0) - (55, 70)).astype(int)
    page = cv2.resize(pixels[top : top + 145, left : left + 110], None, fx=scale, fy=scale)

    [face] = detect_faces(recipe, page)

    assert compute_errors([face], (points - (left, top))[None] * scale) < 0.2


@pytest.mark.parametrize("eye_distance", [30, 45, 130])
@pytest.mark.parametrize("shift", [-0.9, 0, 0.9])
def test_face_on_the_edge_between_two_tiles_is_found_once(recipe, eye_distance, shift):
    pixels, points = render_head(5, eye_distance)
    top = max(0, int(points[0, 1]) - 190)
    left = int(950 - points[:, 0].mean() + shift * eye_distance)
    page, expected = compose_page((1900, 480), [(pixels[top : top + 480], points - (0, top))], [(left, 0)])

    [face] = detect_faces(recipe, page)

    assert compute_errors([face], expected) < 0.2


@pytest.mark.parametrize("rotation", [1, 2, 3])
def test_rotated_page_gives_the_points_and_features_of_the_upright_one(recipe, rotation):
    page, expected = compose_page((700, 400), [render_head(2, 45), render_head(3, 30)], [(10, 10), (400, 60)])
    upright = compute_unit_features(recipe, detect_faces(recipe, page))
    for _ in range(rotation):
        expected = np.stack([expected[..., 1], page.shape[1] - 1 - expected[..., 0]], axis=2)
        page = np.rot90(page)

    faces = detect_faces(recipe, page)

    assert len(faces) == 2
    assert compute_errors(faces, expected).max() < 0.2
    assert (upright @ compute_unit_features(recipe, faces).T).max(axis=1).min() > 0.85


def test_tiny_and_blurred_faces_are_reported_but_not_nameable(recipe, shared):
    pixels = open_pages((shared / "data/lfw/photos/Abba_Eban_0001.jpg").read_bytes())[0].read_rgb()
    [clear] = detect_faces(recipe, pixels)
    [blurred] = detect_faces(recipe, cv2.GaussianBlur(pixels, (0, 0), 6))
    [tiny] = detect_faces(recipe, render_head(4, 6.5)[0])

    assert (clear.nameable, blurred.nameable, tiny.nameable) == (True, False, False)
    assert max(blurred.quality, tiny.quality) < 0.3 < 0.6 < clear.quality


@pytest.mark.parametrize("name", ["Naji_Sabri_0007", "Richard_Armitage_0009", "Yao_Ming_0006"])
def test_background_face_with_no_identity_left_is_not_identifiable(recipe, shared, name):
    """These three passed the crop's metrics, formed one cluster, and gave their name to other blurs."""
    [page] = extract_file(recipe, (shared / f"data/lfw/photos/{name}.jpg").read_bytes(), name)

    subject, *bystanders = sorted(page.faces, key=lambda face: -face.box[2])
    assert subject.is_identifiable and subject.quality > 0.8
    assert any(not face.is_identifiable and face.quality < 0.3 for face in bystanders)


@given(
    st.sampled_from([1, 2, 13, 14, 15, 33, 70]), st.sampled_from([1, 14, 31, 32, 100, 1900]), st.booleans()
)
def test_blank_page_of_any_size_uses_every_attempt(recipe, short_side, long_side, is_tall):
    page = ArrayPage(
        np.full((long_side, short_side, 3) if is_tall else (short_side, long_side, 3), 90, np.uint8)
    )
    assert find_faces(recipe, page) == ([], recipe.attempt_count)
    assert recipe.trace_attempt(page, 0).candidates.shape == (0, 3, 2)


def test_too_many_faces_are_refused(recipe, monkeypatch):
    monkeypatch.setattr(search, "MAX_FACES", 2)
    page, _ = compose_page((600, 200), [render_head(0, 20)] * 3, [(0, 0), (200, 0), (400, 0)])
    with pytest.raises(InvalidInputError, match="more than 2 faces"):
        detect_faces(recipe, page)


def test_trace_shows_the_selected_face(recipe):
    page = ArrayPage(portrait(0, 0)[0])
    trace, [face] = recipe.trace_attempt(page, 0), find_faces(recipe, page)[0]
    assert trace.accepted == (True,)
    assert trace.measures.shape == (1, len(trace.columns))
    np.testing.assert_array_equal(trace.candidates[0], face.points)
    np.testing.assert_array_equal(trace.eye_regions[:, :2], face.points[:2])


def test_stored_recipe_needs_no_weights_directory(recipe):
    loaded = load_recipe(replace(recipe.data, settings=json.loads(json.dumps(recipe.data.settings))))
    pixels, _ = portrait(0, 0)
    expected, actual = (compute_unit_features(each, detect_faces(each, pixels)) for each in (recipe, loaded))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": "red"}, "no option 'colour'"),
        ({"pixels": "raw"}, "embedder="),
        ({"background": __file__}, "not a background"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(InvalidInputError, match=message):
        create_recipe("neural", options)


def test_feature_space_cannot_be_fitted(recipe):
    with pytest.raises(InvalidInputError, match="nothing to fit"):
        recipe.fit_feature_space(list)


def test_background_fitted_for_dlib_is_refused_with_sface(tmp_path):
    np.savez(tmp_path / "background.npz", **Matcher().to_arrays())
    with pytest.raises(InvalidInputError, match="fitted for dlib's network"):
        create_recipe("neural", {"background": str(tmp_path / "background.npz")})
