import unicodedata

import pytest

from faceline.errors import InvalidInputError
from faceline.evaluation.sets import LabeledSet
from faceline.sources.truth import TrueFace, read_truth

SOURCES = ["a/Zoë.jpg", "a/2.jpg", "b/2.jpg"]
CANONICAL_CSV = "source,person,x,y,w,h\na/Zoë.jpg,Zoë,1.5,2,30,40\nb/2.jpg,,,,,\n"


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"\xff\xd8\xff\xe0" + path.encode() if path.endswith("jpg") else b"text")
    return root


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV.encode(),
        CANONICAL_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
        CANONICAL_CSV.replace(",", ";").replace("1.5", "1,5").encode(),
        CANONICAL_CSV.replace("source,person", "Source, Person ").encode() + b",,,,,\n\n",
        CANONICAL_CSV.replace("b/", "photos\\b\\").replace("a/Z", "Z").encode(),
        unicodedata.normalize("NFD", CANONICAL_CSV).encode(),
    ],
)
def test_read_truth_accepts_spreadsheet_dialects(content):
    assert read_truth(content, SOURCES) == [
        TrueFace("a/Zoë.jpg", "Zoë", box=(1.5, 2, 30, 40)),
        TrueFace("b/2.jpg", None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header row"),
        ("file,name\n", "source and person"),
        ("source,person\n9.jpg,A", "line 2: no photos are called '9.jpg'"),
        ("source,person\n2.jpg,A", "line 2: 2 photos"),
        ("source,person\na/2.jpg,Doe, Jo", "too many cells"),
        ("source,person,x,y,w,h\na/2.jpg,A,1,2,3,", "must all be numbers"),
        ("source,person,x,y,w,h\na/2.jpg,A,1,2,3,nan", "must all be numbers"),
        ("source,person,x,y,w,h\na/2.jpg,A,1,2,3,0", "above 0"),
    ],
)
def test_invalid_table_raises_with_cause(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_truth(text.encode(), SOURCES)


def test_subdirectories_are_labels_and_excluded_files_are_skipped(tmp_path):
    create_files(
        tmp_path,
        "A/1.jpg",
        "A/old/2.jpg",
        "A/notes.txt",
        "A/._1.jpg",
        "B/1.jpg",
        "gallery/A/9.jpg",
        "out/plots.jpg",
    )
    labeled_set = LabeledSet.read(tmp_path, excluded_directory=tmp_path / "out")
    assert {face.source: face.person for face in labeled_set.faces} == {
        "A/1.jpg": "A",
        "A/old/2.jpg": "A",
        "B/1.jpg": "B",
    }
    assert {item.source for item in labeled_set.iter_files()} == labeled_set.sources
    assert labeled_set.gallery == tmp_path / "gallery"


@pytest.mark.parametrize(
    ("paths", "cause"),
    [(["notes.txt"], "no photo"), (["1.jpg"], "no labels"), (["photos/1.jpg"], "no labels")],
)
def test_directory_without_photos_or_labels_is_rejected(tmp_path, paths, cause):
    with pytest.raises(InvalidInputError, match=cause):
        LabeledSet.read(create_files(tmp_path, *paths))


def test_split_is_seeded_disjoint_and_keeps_impostors(tmp_path):
    labeled_set = LabeledSet.read(
        create_files(tmp_path, *(f"P{p}/{n}.jpg" for p in range(8) for n in range(2 * p + 1)))
    )
    gallery, probes = labeled_set.split(seed=1)
    enrolled = {face.person for face in gallery.faces}
    assert (
        gallery.sources.isdisjoint(probes.sources) and gallery.sources | probes.sources == labeled_set.sources
    )
    assert len(enrolled) == 6 and len({face.person for face in probes.faces}) == 8
    for person in enrolled:
        assert sum(face.person == person for face in gallery.faces) == min(5, int(person[1]))
    assert labeled_set.split(seed=1)[0] == gallery != labeled_set.split(seed=2)[0]


def test_split_requires_a_person_with_two_photos(tmp_path):
    with pytest.raises(InvalidInputError, match="two photos"):
        LabeledSet.read(create_files(tmp_path, "A/1.jpg", "B/1.jpg")).split(seed=0)
