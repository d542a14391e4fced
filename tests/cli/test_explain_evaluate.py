"""`explain` and `evaluate`."""

import base64
import json
import runpy
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from faceline import JobOptions
from faceline.errors import InvalidInputError
from faceline.evaluation.explanation_plot import draw_explanation
from faceline.evaluation.explanations import Explanation
from faceline.evaluation.plots import draw_evaluation
from faceline.extraction.subspace import CLASSES
from tests.stacks import (
    get_names_by_file,
    get_photo_path,
    load_ground_truth,
    run_cli,
    start_stack,
    wait_for_job,
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, portraits):
    with start_stack(tmp_path_factory.mktemp("home")) as stack:
        stack.client.enroll(portraits / "gallery")
        yield stack


@pytest.fixture
def person_directories(portraits, tmp_path):
    """The set's photos in one subdirectory for each person, the impostors as one more."""
    for source, person in load_ground_truth(portraits).items():
        (directory := tmp_path / "set" / (person or "Not enrolled")).mkdir(parents=True, exist_ok=True)
        shutil.copy(portraits / "photos" / source, directory)
    return tmp_path / "set"


def has_content(path):
    return len(set(Image.open(path).convert("L").tobytes())) > 100


def test_explanation_matches_identify(stack, portraits):
    client, photo = stack.client, get_photo_path(portraits, "Synthetic 02")
    explanation = Explanation.model_validate_json(client.explain(photo).model_dump_json())
    assert explanation.record == client.identify(photo)
    (face,), (explained_face,) = explanation.record.faces, explanation.faces
    attempt = explanation.pages[0].attempts[-1]
    assert tuple(attempt.columns[:6]) == CLASSES
    (accepted,) = (candidate for candidate in attempt.candidates if candidate.accepted)
    assert accepted.points[2] == pytest.approx(face.mouth, abs=0.05 * face.box[2])
    assert (explained_face.line.mu, explained_face.line.person) == (face.matches[0].mu, "Synthetic 02")
    for end, source in zip(explained_face.line.ends, face.matches[0].between, strict=True):
        assert base64.b64decode(end.crop) == client.people.crop("Synthetic 02", source)


def test_explanation_covers_every_page_and_attempt(stack, portraits, tmp_path):
    impostor, scan = Image.open(get_photo_path(portraits, None)), tmp_path / "$\\frac$.tif"
    Image.new("RGB", (300, 200)).save(scan, save_all=True, append_images=[impostor])
    explanation = stack.client.explain(scan)
    blank, second = explanation.pages
    assert len(blank.attempts) == explanation.record.attempts > len(second.attempts)
    assert "below the threshold" in explanation.describe_decision(
        explanation.record.faces[0], explanation.faces[0]
    )
    draw_explanation(explanation, scan.read_bytes(), tmp_path / "out.png")
    assert has_content(tmp_path / "out.png")


def test_explain_runs_without_stack(portraits, tmp_path):
    photo, picture = get_photo_path(portraits, "Synthetic 01"), tmp_path / "why.png"
    result = run_cli(
        tmp_path / "home", "explain", photo, "--gallery", portraits / "gallery", "--out", picture, "--json"
    )
    line = json.loads(result.stdout)["faces"][0]["line"]
    assert line["person"] == "Synthetic 01" and all(end["crop"] for end in line["ends"])
    assert has_content(picture)


def test_explain_prints_tables_and_rejects_invalid_input(stack, portraits, tmp_path):
    home, photo = stack.settings.home, shutil.copy(get_photo_path(portraits, "Synthetic 03"), tmp_path)
    output = run_cli(home, "explain", photo, "--out", tmp_path / "why.png").stdout
    assert "accepted" in output and "Face 1: Synthetic 03" in output
    assert "the photo itself" in run_cli(home, "explain", photo, "--out", photo, check=False).stderr
    assert "not an image" in run_cli(home, "explain", portraits / "truth.csv", "--json", check=False).stderr


def test_evaluate_matches_reference_scorer(shared, portraits, tmp_path):
    output = run_cli(tmp_path / "home", "evaluate", portraits, "--out", tmp_path / "out").stdout
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    reference = runpy.run_path(str(shared / "tools" / "score.py"))["score"]
    assert report["figures"] == reference(tmp_path / "out" / "results.jsonl", portraits)
    assert report["figures"]["named"] > 0.8 and "--strangers" in output
    assert has_content(tmp_path / "out" / "plots.png")


def test_evaluate_uses_running_gallery_and_leaves_no_job(stack, portraits, person_directories):
    shutil.copy(
        next((portraits / "gallery" / "Synthetic 01").iterdir()),
        person_directories / "Synthetic 01" / "seen.jpg",
    )
    (person_directories / "Synthetic 02" / "cut.jpg").write_bytes(
        get_photo_path(portraits, "Synthetic 02").read_bytes()[:300]
    )
    report = json.loads(run_cli(stack.settings.home, "evaluate", person_directories, "--json").stdout)
    assert report["left_out"] == ["Synthetic 01/seen.jpg"]
    assert [photo["source"] for photo in report["unread"]] == ["Synthetic 02/cut.jpg"]
    assert (report["counts"]["named"][1], report["counts"]["strangers_named"][1]) == (19, 9)
    assert stack.client.jobs.list() == []


def test_trade_off_matches_job_at_same_fpir(stack, portraits, tmp_path):
    # An enrolled face fades into an impostor's, so that some scores fall between any two thresholds.
    client, photos = stack.client, [get_photo_path(portraits, person) for person in ("Synthetic 01", None)]
    known, impostor = (cv2.imread(str(photo)) for photo in photos)
    faces = (client.identify(photo).faces[0] for photo in photos)
    onto, start = (np.float32([*face.eyes, face.mouth]) for face in faces)
    impostor = cv2.warpAffine(impostor, cv2.getAffineTransform(start, onto), known.shape[1::-1])
    (tmp_path / "Synthetic 01").mkdir()
    for step, fraction in enumerate(np.linspace(0, 1, 20)):
        faded = cv2.addWeighted(known, 1 - fraction, impostor, fraction, 0)
        cv2.imwrite(str(tmp_path / "Synthetic 01" / f"{step}.jpg"), faded)

    named = {setting.strangers: setting.named for setting in client.evaluate(tmp_path).trade_off}
    assert named[0.1] > named[0.0001]
    for rate in (0.1, 0.0001):
        job = wait_for_job(client, client.submit(tmp_path, JobOptions(strangers=rate)))
        predicted = list(get_names_by_file(client.results(job.id)).values())
        client.jobs.delete(job.id)
        assert named[rate] == predicted.count(["Synthetic 01"]) / 20


def test_evaluate_rejects_gallery_as_probe_set(stack, portraits):
    with pytest.raises(InvalidInputError, match="--split"):
        stack.client.evaluate(portraits / "gallery")
    assert stack.client.jobs.list() == []


def test_evaluate_without_faces_reports_only_extra_detections(stack, tmp_path):
    (tmp_path / "truth.csv").write_text("source,person\n")
    Image.new("RGB", (200, 200)).save(tmp_path / "blank.png")
    evaluation = stack.client.evaluate(tmp_path)
    assert evaluation.figures == {"extra_named": 0, "extra_per_photo": 0}
    draw_evaluation(evaluation, "blank", tmp_path / "plots.png")
    assert has_content(tmp_path / "plots.png")


def test_evaluate_without_gallery_splits_set(portraits, tmp_path):
    report = json.loads(run_cli(tmp_path, "evaluate", portraits / "gallery", "--json").stdout)
    assert report["people"] == 4
    assert (report["counts"]["rank1"], report["counts"]["strangers_named"][1]) == ([8, 8], 8)


def test_evaluate_rejects_output_inside_set(person_directories, tmp_path):
    assert (
        "another directory"
        in run_cli(tmp_path, "evaluate", person_directories, "--out", person_directories, check=False).stderr
    )
