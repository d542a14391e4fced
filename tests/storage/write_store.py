"""Write the store fixtures that later releases must open, once for each stored format and recipe.

Start `FACELINE_SOURCE_S3_BUCKETS=archive faceline up --recipe RECIPE` in an empty FACELINE_HOME, then run
`python tests/storage/write_store.py`. It uses the public API alone, so that any release can run it.
"""

import json
import time
import zipfile
from pathlib import Path

import boto3

from faceline import Client, JobOptions

STORES = Path(__file__).with_name("stores")
INPUTS = STORES / "inputs"
"""Synthetic faces: a gallery of five people, and photos of four of them and of two impostors."""
EXPECTED_FILE = "expected.json"
SOURCE_BUCKET = "archive"
WEIGHTS_MARKER = b'"detector|graph"'
"""In the array table of a model artifact that holds a network. Fixtures leave those artifacts empty."""
SUBMISSIONS = {
    "upload": (INPUTS / "photos", JobOptions(idempotency_key="upload", strangers=0.005)),
    "bucket": (f"s3://{SOURCE_BUCKET}/photos", JobOptions(idempotency_key="bucket", unique_names=False)),
}


def create_source_bucket(s3):
    s3.create_bucket(Bucket=SOURCE_BUCKET)
    s3.upload_file(str(INPUTS / "photos" / "0-2.jpg"), SOURCE_BUCKET, "photos/0-2.jpg")


def populate_store(client, s3):
    """Use every feature that stores something. Return the job ids by the names in SUBMISSIONS."""
    create_source_bucket(s3)
    client.enroll(INPUTS / "gallery")
    job_ids = {name: client.jobs.wait(client.submit(*request).id).id for name, request in SUBMISSIONS.items()}
    s3.upload_file(str(INPUTS / "photos" / "1-2.jpg"), "faceline", "inbox/dropped.jpg")
    while "Contents" not in s3.list_objects_v2(Bucket="faceline", Prefix="data/inbox/index"):
        time.sleep(0.1)

    job_id = job_ids["upload"]
    face_ids = {record.source: face.id for record in client.results(job_id) for face in record.faces}
    client.people.merge("Synthetic 04", "Synthetic 03")
    client.people.erase("Synthetic 05")
    client.review.correct(face_ids["0-2.jpg"], None)
    client.review.reject(face_ids["2-2.jpg"], "Synthetic 03")
    client.review.correct(face_ids["8-0.jpg"], "Synthetic 01")
    client.jobs.wait(client.jobs.rematch(job_id).id)
    client.jobs.wait(client.review.discover(job_id).id)
    return job_ids


def read_user_data(client):
    """Return everything that a user can read from a store."""
    jobs = client.jobs.list()
    return {
        "people": [person.model_dump(mode="json") for person in client.people.list()],
        "models": [model.model_dump(mode="json") for model in client.models.list()],
        "counts": {job.id: job.counts.model_dump() for job in jobs},
        "records": {job.id: [r.model_dump(mode="json") for r in client.results(job.id)] for job in jobs},
    }


def read_objects(s3):
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="faceline")["Contents"]]
    durable_keys = [key for key in keys if not key.startswith(("open/", "scratch/")) or key == "open/inbox"]
    return {key: s3.get_object(Bucket="faceline", Key=key)["Body"].read() for key in durable_keys}


def write_fixture(client):
    s3 = boto3.client(
        "s3",
        endpoint_url=client.settings.s3_endpoint,
        aws_access_key_id=client.settings.s3_access_key,
        aws_secret_access_key=client.settings.s3_secret_key.get_secret_value(),
    )
    job_ids = populate_store(client, s3)
    objects = read_objects(s3)
    format_version = json.loads(objects["models/active.json"])["format"]
    path = STORES / f"format-{format_version}-{client.models.show().recipe}.zip"
    with zipfile.ZipFile(path, "x", zipfile.ZIP_LZMA) as archive:
        for key, data in objects.items():
            archive.writestr(key, b"" if WEIGHTS_MARKER in data else data)
        archive.writestr(EXPECTED_FILE, json.dumps({"job_ids": job_ids, **read_user_data(client)}))


if __name__ == "__main__":
    write_fixture(Client())
