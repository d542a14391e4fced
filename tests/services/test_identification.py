"""Identification on a running stack: repeated people, verification, and a job's estimate and advice."""

import io

import pytest
from PIL import Image
from rich.console import Console

from faceline.errors import InvalidInputError
from faceline.jobs.counts import JobCounts
from faceline.sources.traversal import InputFile
from faceline_workers.cli.display import print_advice, print_summary
from tests.stacks import get_photo_path, run_cli, start_stack, wait_for_job


@pytest.fixture(scope="module")
def client(tmp_path_factory, portraits):
    with start_stack(tmp_path_factory.mktemp("home")) as stack:
        stack.client.enroll(portraits / "gallery")
        yield stack.client


def save_side_by_side(path, *images):
    page = Image.new("RGB", (sum(image.width for image in images), images[0].height), "gray")
    for index, image in enumerate(images):
        page.paste(image, (sum(other.width for other in images[:index]), 0))
    page.save(path, quality=95)
    return path


@pytest.fixture(scope="module")
def couple(portraits, tmp_path_factory):
    """Synthetic 01 and, smaller, Synthetic 02."""
    large, small = (Image.open(get_photo_path(portraits, f"Synthetic 0{n}")) for n in (1, 2))
    small = small.resize((small.width * 3 // 4, small.height * 3 // 4))
    return save_side_by_side(tmp_path_factory.mktemp("couple") / "couple.jpg", large, small)


def test_a_person_is_named_each_time_they_appear_on_a_page(client, portraits, tmp_path):
    image = Image.open(get_photo_path(portraits, "Synthetic 01"))
    record = client.identify(save_side_by_side(tmp_path / "album.jpg", image, image, image))
    assert [face.person for face in record.faces] == ["Synthetic 01"] * 3


def test_verify_reports_the_compared_faces_and_accepts_a_choice(client, portraits, couple):
    single = min((portraits / "gallery" / "Synthetic 02").iterdir())
    default, chosen = client.verify(single, couple), client.verify(single, couple, second_face=2)
    assert (default.same, chosen.same) == (False, True)
    assert (chosen.first_face.face_count, chosen.second_face.face_count, chosen.second_face.number) == (
        1,
        2,
        2,
    )
    assert default.second_face.box[0] < chosen.second_face.box[0]
    for number in (0, 3):
        with pytest.raises(InvalidInputError, match="from 1 to 2"):
            client.verify(couple, single, first_face=number)


def test_verify_command_names_the_compared_face(portraits, couple, tmp_path):
    single = get_photo_path(portraits, "Synthetic 02")
    output = run_cli(tmp_path, "verify", couple, single, "--first-face", 2).stdout
    assert "couple.jpg has 2 faces. Compared face 2" in output
    assert "The same person" in output


def test_expected_wrong_is_at_most_the_names_in_doubt(client, portraits):
    status = wait_for_job(client, client.submit(portraits / "photos"))
    assert status.counts.named
    assert 0 <= status.expected_wrong < 1
    assert JobCounts(named=0, expected_wrong=4.2).estimate_wrong_names() == 0
    assert JobCounts(named=3, confident=2, expected_wrong=4.2).estimate_wrong_names() == 1
    assert JobCounts(named=30, confident=2, expected_wrong=4.2).estimate_wrong_names() == 4.2


@pytest.mark.parametrize(
    ("portrait_count", "blank_count", "is_advised"), [(20, 1, False), (2, 3, True), (20, 4, True)]
)
def test_recipe_advice_is_printed_once_for_jobs_with_hard_photos(
    client, portraits, portrait_count, blank_count, is_advised
):
    Image.new("RGB", (120, 90), "olive").save(blank := io.BytesIO(), "PNG")
    paths = sorted((portraits / "photos").iterdir())[:portrait_count]
    uploads = [InputFile(path.name, path.read_bytes()) for path in paths]
    uploads += [InputFile(f"{index}.png", blank.getvalue()) for index in range(blank_count)]
    status = wait_for_job(client, client.submit(uploads=uploads))

    console = Console(file=io.StringIO(), width=1000)
    earlier_advice = [advice.replace("0", "1") for advice in status.advice]
    print_advice(status.model_copy(update={"advice": earlier_advice}), console)
    print_summary(client, status, console)
    assert console.file.getvalue().count(status.advice[0][-40:] if is_advised else "neural") == is_advised
