"""Labels on faces that have no usable crop: drawn ones, and those of an earlier recipe."""

import io

import pytest
from PIL import Image

from faceline.sources.input_files import InputFile
from tests.catalog.archives import (
    ADA,
    BOB,
    enroll_people,
    get_photo,
    read_photos,
    submit_files,
    wait_for_catalog,
)
from tests.stacks import get_repositories, start_stack, wait_for_job


@pytest.fixture(scope="module")
def stack(tmp_path_factory, models):
    with start_stack(
        tmp_path_factory.mktemp("home"), roles=("reconciler", "indexer"), models=models
    ) as stack:
        yield stack


def count_gallery_photos(client):
    return get_repositories(client).gallery.get_active_version().photo_count


def test_a_drawn_face_becomes_searchable_and_joins_the_gallery(client, portraits):
    first, second, _ = read_photos(portraits, ADA)
    submit_files(client, {"portrait.jpg": first})
    x, y, width, height = get_photo(client, "portrait.jpg").faces[0].box
    client.photos.delete([get_photo(client, "portrait.jpg").photo_id])
    canvas, output = Image.new("RGB", (6000, 4000), "gray"), io.BytesIO()
    canvas.paste(Image.open(io.BytesIO(first)), (4000, 1000))
    canvas.save(output, "JPEG", quality=95)
    job = submit_files(client, {"wide.jpg": output.getvalue()})
    photo = get_photo(client, "wide.jpg")
    assert photo.faces == []

    client.faces.draw(photo.photo_id, ADA, (4000 + x - 5, 1000 + y + 5, width, height))
    wait_for_catalog(client)

    (face,) = get_photo(client, "wide.jpg").faces
    assert (face.person, face.label) == (ADA, "user")
    assert face.box == pytest.approx((4000 + x, 1000 + y, width, height), abs=0.15 * width)
    assert [hit.face.id for hit in client.search(second)] == [face.id]
    assert [[face.person for face in record.faces] for record in client.results(job.id)] == [[ADA]]
    assert count_gallery_photos(client) == 1
    client.faces.clear([face.id])
    wait_for_catalog(client)
    assert count_gallery_photos(client) == 0


def test_a_name_on_a_photo_of_an_earlier_recipe_joins_the_gallery(client, portraits):
    enroll_people(client, portraits, ADA)
    first, second, _ = read_photos(portraits, BOB)
    submit_files(client, {"old.jpg": first})
    wait_for_job(client, client.models.train(recipe="neural"))
    assert wait_for_catalog(client).outdated_photos == 1
    photo_count = count_gallery_photos(client)

    client.faces.name(BOB, [get_photo(client, "old.jpg").faces[0].id])
    wait_for_catalog(client)

    assert count_gallery_photos(client) == photo_count + 1
    job = wait_for_job(client, client.submit(uploads=[InputFile("new.jpg", second)]))
    assert next(client.results(job.id)).faces[0].matches[0].person == BOB
