import csv
import math
import random
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from faceline.evaluation.report import collect_mistakes, compute_metrics, compute_wilson_interval
from faceline.evaluation.scoring import assign_faces
from faceline.schemas import Face, Match, Record
from faceline.sources.truth import BOX, POINTS, TrueFace, read_truth

ENROLLED = ["A", "B", "C"]


def create_face(x=0, y=0, size=100, best=None, score=0.9, named=True):
    matches = (
        [Match(person=best, person_id="id:1", score=score, distance=1, mu=0, between=("", ""))]
        if best
        else []
    )
    return Face(
        id="",
        box=(x, y, size, size),
        eyes=((x + 0.3 * size, y + 0.4 * size), (x + 0.7 * size, y + 0.4 * size)),
        mouth=(x + 0.5 * size, y + 0.8 * size),
        page=1,
        quality=1,
        person=best if named else None,
        matches=matches,
    )


def create_record(source, *faces):
    return Record(source=source, status="done" if faces else "no_face", model="v1", faces=faces)


def write_random_set(directory, rng):
    """Crowded photos with misses, near misses, extras, wrong names and tied scores."""
    for path in ("photos", *(f"gallery/{person}" for person in ENROLLED)):
        (directory / path).mkdir(parents=True)
    rows, records = [], []
    for source in (f"{index}.jpg" for index in range(rng.choice([1, 5, 400]))):
        (directory / "photos" / source).touch()
        faces = []
        for _ in range(rng.randrange(4)):
            true_face = create_face(rng.uniform(0, 150), rng.uniform(0, 150))
            person = rng.choice([*ENROLLED, "", "not enrolled"])
            points = (
                [*true_face.eyes[1], *true_face.eyes[0], *true_face.mouth] if rng.random() < 0.7 else [""] * 6
            )
            rows.append([source, person, rng.choice(["front", "side"]), *true_face.box, *points])
            for _ in range(rng.choice([0, 1, 1, 1, 2])):
                x, y = (side + rng.gauss(0, rng.choice([5, 40])) for side in true_face.box[:2])
                best = rng.choice([None, *ENROLLED, *[person] * 4 * (person in ENROLLED)])
                faces.append(create_face(x, y, 100, best, round(rng.random(), 2), rng.random() < 0.6))
        records.append(create_record(source, *faces))
    with (directory / "truth.csv").open("w") as file:
        csv.writer(file).writerows([["source", "person", "group", *BOX, *POINTS], *rows])
    (directory / "results.jsonl").write_text("".join(f"{found.model_dump_json()}\n" for found in records))
    return records


@pytest.mark.parametrize("seed", range(20))
def test_metrics_match_reference_scorer(shared, tmp_path, seed):
    records = write_random_set(tmp_path, random.Random(seed))
    ground_truth = read_truth((tmp_path / "truth.csv").read_bytes(), [found.source for found in records])
    reference = runpy.run_path(str(shared / "tools" / "score.py"))["score"]
    assert compute_metrics(assign_faces(records, ground_truth, ENROLLED)) == reference(
        tmp_path / "results.jsonl", tmp_path
    )


def test_label_without_box_is_assigned_to_largest_face():
    photo = create_record("1.jpg", create_face(size=50, best="A"), create_face(size=90, best="B"))
    comparison = assign_faces([photo], [TrueFace("1.jpg", "A")], ENROLLED)
    figures = compute_metrics(comparison)
    assert (figures["named"], figures["misnamed"], figures["extra_named"]) == (0, 1, 1)
    assert [(m.kind, m.person, m.best_match) for m in collect_mistakes(comparison)] == [
        ("misnamed", "A", "B")
    ]


def test_labels_without_boxes_prefer_their_matching_faces():
    photo = create_record(
        "1.jpg",
        create_face(size=90, best="B"),
        create_face(size=80, best="C", named=False),
        create_face(size=70, best="A"),
    )
    ground_truth = [TrueFace("1.jpg", person) for person in (None, "A", "B", "C")]
    assignments = assign_faces([photo], ground_truth, ENROLLED).assignments
    assert [assignment.best_person for assignment in assignments] == [None, "A", "B", "C"]


def test_failed_photo_counts_as_miss():
    failed = Record(source="1.jpg", status="failed", error="truncated", model="v1")
    ground_truth = [TrueFace("1.jpg", "A"), TrueFace("2.jpg", "A")]
    counts = assign_faces(
        [failed, create_record("2.jpg", create_face(best="A"))], ground_truth, ENROLLED
    ).count_outcomes()
    assert counts["found.all"] == counts["named"] == (1, 2)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_interval_matches_scipy(total, fraction):
    count = math.floor(fraction * total)
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(count, total) == pytest.approx(tuple(expected), abs=1e-4)
