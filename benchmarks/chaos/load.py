"""The producers that keep a stack busy, and remember what it has acknowledged."""

import random
import sys
import threading
from functools import partial
from pathlib import Path

from benchmarks.workload import generate_distinct_photos
from faceline import Client, JobOptions
from faceline.jobs.types import INBOX
from faceline.retry import retry_on_outage
from faceline.storage.object_keys import INBOX_PREFIX
from faceline.storage.object_store import ObjectStore

INBOX_INTERVAL_SECONDS = 2
FIRST_INBOX_INDEX = 10**9
LABEL_INTERVAL_SECONDS = 2
LABEL_NAMES = ("Ada", "Grace", "Edsger")


class LoadGenerator:
    """Its methods run in threads, and repeat a call only after OutageError. `stop_event` ends the loops."""

    def __init__(self, photos: list[Path]) -> None:
        self._photos, self.stop_event = photos, threading.Event()
        self.sources_by_job: dict[str, list[str]] = {INBOX: []}
        self.names_by_face: dict[str, str] = {}
        self.label_count = 0

    def submit_job(self, client: Client, first_index: int, photo_count: int) -> None:
        files = list(generate_distinct_photos(self._photos, photo_count, first_index))
        options = JobOptions(idempotency_key=str(first_index))
        job = retry_on_outage(partial(client.submit, uploads=files, options=options))
        self.sources_by_job[job.id] = [file.source for file in files]

    def upload_to_inbox(self, store: ObjectStore) -> None:
        for file in generate_distinct_photos(self._photos, sys.maxsize // 2, FIRST_INBOX_INDEX):
            if self.stop_event.wait(INBOX_INTERVAL_SECONDS):
                return
            retry_on_outage(partial(store.put_object, INBOX_PREFIX + file.source, file.data))
            self.sources_by_job[INBOX].append(f"s3://{store.bucket}/{INBOX_PREFIX}{file.source}")

    def write_labels(self, client: Client, face_ids: list[str], rng: random.Random) -> None:
        """Every label changes a face's name, so the event log must gain exactly one entry for each."""
        while not self.stop_event.wait(LABEL_INTERVAL_SECONDS):
            face_id = rng.choice(face_ids)
            name = rng.choice([name for name in LABEL_NAMES if name != self.names_by_face.get(face_id)])
            retry_on_outage(partial(client.faces.name, name, [face_id]))
            self.names_by_face[face_id] = name
            self.label_count += 1
