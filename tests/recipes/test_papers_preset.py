import pytest
from PIL import Image

from faceline.extraction.config import PAPER_SETTINGS
from faceline.recipes import create_recipe
from faceline.recognition.matcher import PLAIN_MATCHING
from faceline.synthetic import portrait
from tests.stacks import load_ground_truth, read_jsonl, run_cli


def test_preset_selects_the_unmodified_methods_and_explicit_options_override_it():
    recipe = create_recipe("eigenface", {"preset": "papers"})
    assert recipe.data.settings["extraction"] == PAPER_SETTINGS.model_dump(mode="json", by_alias=True)
    assert recipe.matcher.settings == PLAIN_MATCHING
    assert recipe.compute_features(portrait(0, 0, (128, 128))[0][None, ..., 0]).shape == (1, 40)
    overridden = create_recipe("eigenface", {"preset": "papers", "features": "gradients"})
    assert overridden.data.settings == recipe.data.settings | {"features": "gradients"}


@pytest.mark.integration
def test_preset_runs_through_the_workers(portraits, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    expected = {source: person for source, person in load_ground_truth(portraits).items() if person}
    for source in expected:
        (photos / source).write_bytes((portraits / "photos" / source).read_bytes())
    Image.open(photos / next(iter(expected))).convert("L").save(photos / "gray.jpg")
    arguments = ["--gallery", portraits / "gallery", "--recipe", "eigenface", "--set", "preset=papers"]
    run_cli(tmp_path / "home", "run", photos, *arguments, "--workers", 1, "--out", tmp_path / "out.jsonl")

    records = {record["source"].rpartition("/")[2]: record for record in read_jsonl(tmp_path / "out.jsonl")}
    # Color segmentation alone finds nothing in a grayscale photo, in any of its three attempts.
    assert (records["gray.jpg"]["status"], records["gray.jpg"]["attempts"]) == ("no_face", 3)
    top_matches = {
        source: record["faces"][0]["matches"][0]["person"]
        for source, record in records.items()
        if record["faces"]
    }
    assert sum(person == expected[source] for source, person in top_matches.items()) > len(expected) / 2
