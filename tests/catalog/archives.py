"""Helpers that fill a catalog and read it back."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image

from faceline import JobOptions
from faceline.sources.traversal import InputFile
from tests.stacks import TIMEOUT_SECONDS, load_ground_truth, wait_for_job

SEARCHED_BYTES = 16 << 20
"""Past this, the segments of a small catalog are holes."""
STRICT = JobOptions(strangers=1e-4)
ADA, BOB, CY = "Synthetic 01", "Synthetic 02", "Synthetic 03"


def read_photos(portraits, person):
    """Return the bytes of `person`'s photos, or with None those of the strangers."""
    truth = load_ground_truth(portraits)
    return [
        (portraits / "photos" / source).read_bytes() for source in sorted(truth) if truth[source] == person
    ]


def submit_files(client, files, options=STRICT):
    """Submit a mapping of source to bytes, and wait until the catalog is current."""
    job = wait_for_job(
        client, client.submit(uploads=[InputFile(*item) for item in files.items()], options=options)
    )
    wait_for_catalog(client)
    return job


def wait_for_catalog(client, **options):
    return client.catalog.wait(timeout=TIMEOUT_SECONDS, **options)


def enroll_people(client, portraits, *people):
    return [client.enroll(portraits / "gallery" / person, person=person) for person in people]


def list_sources(client, **filters):
    return [record.source for record in client.photos.list(**filters)]


def get_photo(client, source):
    (record,) = (record for record in client.photos.list() if source in record.sources)
    return record


def get_names(client):
    return {source: [face.person for face in r.faces] for r in client.photos.list() for source in r.sources}


def read_answers(client):
    """All that a rebuild must reproduce. Scores depend on the version that last scored a face."""
    volatile = {"model": True, "faces": {"__all__": {"matches"}}}
    return {
        "photos": [record.model_dump(exclude=volatile) for record in client.photos.list()],
        "unknown": list_sources(client, unknown=True),
        "people": [(p.id, p.name, p.photo_count, p.face_count) for p in client.people.summaries().items],
        "events": [event.model_dump() for event in client.events.list()],
        "gallery": client.people.list(),
    }


def add_comment(jpeg, text):
    """Return the same picture with a JPEG comment, as a caption editor would."""
    return jpeg[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text.encode() + jpeg[2:]


def compose_photo(*jpegs, taken_at=None):
    """Return a JPEG of these pictures side by side."""
    images = [Image.open(io.BytesIO(jpeg)) for jpeg in jpegs]
    canvas = Image.new("RGB", (sum(image.width for image in images), images[0].height))
    for index, image in enumerate(images):
        canvas.paste(image, (index * images[0].width, 0))
    exif, output = Image.Exif(), io.BytesIO()
    if taken_at:
        exif.get_ifd(0x8769)[0x9003] = taken_at
    canvas.save(output, "JPEG", quality=95, exif=exif)
    return output.getvalue()


def find_files_containing(directory, snippets):
    found = []
    for path in Path(directory).rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            data = file.read(SEARCHED_BYTES)
            found += [path] if any(snippet in data for snippet in snippets) else []
    return found
