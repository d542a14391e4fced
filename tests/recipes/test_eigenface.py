import json

import cv2
import numpy as np
import pytest

from faceline.errors import InvalidInputError
from faceline.extraction.alignment import align_face
from faceline.media.decoding import ArrayPage, open_pages
from faceline.pipeline.stages import find_faces
from faceline.recipes import create_recipe, load_recipe
from faceline.recognition.matcher import NO_MATCH
from faceline.synthetic.portraits import portrait
from faceline.synthetic.sets import write_set
from faceline_workers.cli.fit_background import fit_background
from tests.recognition.galleries import build_shards, identify_all

PERSON_COUNT, SHOT_COUNT = 16, 3


@pytest.fixture(scope="module")
def faces():
    """Return the person ids and the aligned faces."""
    shots = [
        portrait(person, shot, (240, 320)) for person in range(PERSON_COUNT) for shot in range(SHOT_COUNT)
    ]
    aligned_faces = [align_face(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), points) for rgb, points in shots]
    return np.repeat(np.arange(1, PERSON_COUNT + 1), SHOT_COUNT), np.stack(aligned_faces)


def extract_features(recipe, pages):
    return recipe.compute_features(np.stack([find_faces(recipe, page)[0][0].aligned_face for page in pages]))


def test_single_gallery_photo_identifies_person_under_other_lighting_and_no_impostor(shared):
    recipe, muct = create_recipe("eigenface"), shared / "data" / "muct"
    genuine_paths = [muct / "gallery/m007/i007qa-fn.jpg", muct / "photos/i007ra-fn.jpg"]
    impostor_paths = [path for path in sorted(muct.glob("gallery/*/*a-*.jpg")) if path not in genuine_paths]
    points = extract_features(
        recipe, [open_pages(path.read_bytes())[0] for path in genuine_paths + impostor_paths]
    )
    shards = build_shards(recipe.matcher, np.array([1]), points[:1])
    assert identify_all(recipe.matcher, shards, points[1:]).person_ids.tolist() == [1] + [NO_MATCH] * 49


def test_everyone_is_identified_from_one_photo_each(faces):
    (person_ids, aligned_faces), recipe = faces, create_recipe("eigenface")
    points = recipe.compute_features(aligned_faces)
    shards = build_shards(recipe.matcher, person_ids[::SHOT_COUNT], points[::SHOT_COUNT])
    assert identify_all(recipe.matcher, shards, points).person_ids.tolist() == person_ids.tolist()


@pytest.mark.parametrize(
    ("options", "dimensions"), [({}, 384), ({"features": "plain", "extraction": "plain"}, 40)]
)
def test_recipe_round_trips_through_its_data(faces, options, dimensions):
    recipe = create_recipe("eigenface", options)
    data = recipe.data
    data.settings.update(json.loads(json.dumps(data.settings, allow_nan=False)))
    loaded = load_recipe(data)
    assert loaded.compute_features(faces[1]).shape == (PERSON_COUNT * SHOT_COUNT, dimensions)
    np.testing.assert_array_equal(loaded.compute_features(faces[1]), recipe.compute_features(faces[1]))
    assert (loaded.attempt_count, loaded.matcher.settings) == (recipe.attempt_count, recipe.matcher.settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": "red"}, "no option 'colour'"),
        ({"features": "fancy"}, "gradients or plain"),
        ({"background": "missing.npz"}, "Cannot read the background"),
        ({"background": __file__}, "is not a background"),
        ({"selector": __file__}, "is not a selector"),
    ],
)
def test_invalid_option_raises_with_cause(options, message):
    with pytest.raises(InvalidInputError, match=message):
        create_recipe("eigenface", options)


@pytest.mark.parametrize("features", ["gradients", "plain"])
def test_fit_feature_space_changes_features_and_holds_out_people(faces, features):
    person_ids, aligned_faces = faces
    recipe = create_recipe("eigenface", {"features": features})
    fitted = load_recipe(
        recipe.fit_feature_space(
            lambda: [(person_ids[:7], aligned_faces[:7]), (person_ids[7:], aligned_faces[7:])]
        ).data
    )
    assert not np.allclose(
        fitted.compute_features(aligned_faces), recipe.compute_features(aligned_faces), atol=0.01
    )
    assert set(person_ids) - set(fitted.matcher.training_person_ids) == {1, 5, 9, 13}


def test_fit_feature_space_reduces_within_class_variance(faces):
    aligned_faces = faces[1]
    recipe = create_recipe("eigenface")
    within_class_variances = [
        variant.compute_features(aligned_faces).reshape(PERSON_COUNT, SHOT_COUNT, -1).var(axis=1).sum()
        for variant in (recipe, recipe.fit_feature_space(lambda: [faces]))
    ]
    assert within_class_variances[1] < within_class_variances[0]


@pytest.mark.parametrize("photo_count", [0, 9])
def test_fit_feature_space_rejects_small_gallery(faces, photo_count):
    with pytest.raises(InvalidInputError, match="8 people or more"):
        create_recipe("eigenface").fit_feature_space(
            lambda: [(faces[0][:photo_count], faces[1][:photo_count])]
        )


@pytest.mark.integration
def test_refitted_background_identifies_unseen_people(tmp_path):
    write_set(tmp_path / "set", people=44, strangers=0, gallery_shots=0, photo_shots=2)
    fit_background([tmp_path / "set"], tmp_path / "background.npz")
    recipe = create_recipe("eigenface", {"background": str(tmp_path / "background.npz")})
    pages = [ArrayPage(portrait(person, shot)[0]) for shot in (0, 1) for person in (50, 51, 52)]
    points = extract_features(recipe, pages)
    shards = build_shards(recipe.matcher, np.array([1, 2, 3]), points[:3])
    assert recipe.matcher.impostors.pair_count == 2 * 22 * 21 / 2
    assert recipe.matcher.search_shards(shards, points[3:])["people"][:, 0].tolist() == [1, 2, 3]


def test_fit_background_rejects_set_without_people(tmp_path):
    (tmp_path / "truth.csv").write_text("source,x,y,w,h\n")
    with pytest.raises(InvalidInputError, match="header row with the columns source and person"):
        fit_background([tmp_path], tmp_path / "background.npz")
