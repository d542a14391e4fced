"""Inject faults into a real stack under load, and compare all that it stores with a fault-free run."""

import math
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.chaos.faults import FaultInjector, mount_resizable_disk
from benchmarks.chaos.load import LoadGenerator
from benchmarks.chaos.proxy import start_fault_proxy
from faceline import Client, JobOptions, Settings
from faceline.coordination.messages import ShardGroup, Stage
from faceline.jobs.types import INBOX
from faceline.retry import poll_until, retry_on_outage
from faceline.schemas import Record
from faceline.storage.object_keys import INTERMEDIATE_PREFIX
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.stack import Stack, start_persistent_stack

TIMEOUT_SECONDS = 600
ORPHAN_TIMEOUT_SECONDS = 120
PER_JOB_KEY_TYPES = ("barrier", "crashes", "dispatches", "job-progress", "job-error")
LABEL_COLLECTION = "labels"
"""Labels change the gallery and so other faces' names, which is why they get a collection of their own."""
LABELED_PHOTO_COUNT = 24
WORKER_LAYOUTS = {
    "local": [(tuple(Stage), ShardGroup(0, 1))] * 2,
    "remote": [
        ((Stage.SEGMENT, Stage.SELECT, Stage.RECOGNISE), ShardGroup(0, 2)),
        ((Stage.CANDIDATES, Stage.RECOGNISE), ShardGroup(1, 2)),
    ],
}
"""By hand-over: every stage's input stays in memory, or every stage's input goes through the store."""


@dataclass
class ChaosReport:
    counts: Counter[str] = field(default_factory=Counter)
    """Injected `faults`, and acknowledged `photos` and `labels`."""
    errors: Counter[str] = field(default_factory=Counter)
    """By kind, such as `records lost`."""
    orphaned_keys: list[str] = field(default_factory=list)
    recovery_seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By fault: seconds from its end until a photo submitted after it had its record."""


def run_fault_injection(
    set_directory: Path,
    home: Path,
    *,
    hand_over: str,
    fault_count: int | None,
    min_photo_count: int,
    seed: int,
    recipe: str = "eigenface",
    max_seconds: float = math.inf,
) -> ChaosReport:
    """`fault_count` None injects each kind of fault once. No fault starts after `max_seconds`."""
    photos, rng, report = sorted((set_directory / "photos").iterdir()), random.Random(seed), ChaosReport()
    with (
        mount_resizable_disk(home / "servers") as is_resizable,
        start_persistent_stack(Settings(home=home)) as servers,
        start_fault_proxy(servers.settings.s3_endpoint, seed=seed) as proxy,
    ):
        stack = Stack(servers.settings.model_copy(update={"s3_endpoint": proxy.url}), servers.supervisor)
        client, label_client = stack.client, _start_processes(stack, hand_over, recipe)
        client.enroll(set_directory / "gallery")
        baseline_job = client.jobs.wait(client.submit(photos).id)
        expected = {record.source: _summarize_record(record) for record in client.results(baseline_job.id)}
        label_job = label_client.jobs.wait(label_client.submit(photos[:LABELED_PHOTO_COUNT]).id)
        face_ids = [face.id for record in label_client.results(label_job.id) for face in record.faces]

        load, deadline = LoadGenerator(photos), time.monotonic() + max_seconds
        kinds = FaultInjector(stack, proxy, home / "servers" if is_resizable else None, rng).list_faults()
        fault_count = fault_count or len(kinds)
        job_size = math.ceil(min_photo_count / fault_count)
        faults = [fault for _ in range(0, fault_count, len(kinds)) for fault in rng.sample(kinds, len(kinds))]
        with ThreadPoolExecutor(3) as pool:
            producers = [
                pool.submit(load.upload_to_inbox, servers.repositories.store),
                pool.submit(load.write_labels, label_client, face_ids, random.Random(seed)),
            ]
            try:
                for number, fault in enumerate(faults[:fault_count], 1):
                    if time.monotonic() > deadline:
                        break
                    for producer in filter(Future.done, producers):
                        producer.result()
                    # Each fault strikes while a new job is being uploaded or processed.
                    upload = pool.submit(load.submit_job, client, number * job_size, job_size)
                    time.sleep(rng.uniform(0.1, 0.5))
                    fault()
                    upload.result()
                    seconds = _measure_recovery(stack, photos[0], f"probe {number}")
                    report.counts["faults"] += 1
                    report.recovery_seconds[fault.__name__].append(seconds)
                    print(f"{number:3} {fault.__name__:20} resumed in {seconds:4.1f} s", file=sys.stderr)
            finally:
                load.stop_event.set()
            for producer in producers:
                producer.result()

        _check_photos(report, client, load, expected)
        _check_labels(report, label_client, load)
        report.orphaned_keys = _find_orphaned_keys(stack)
    report.errors = +report.errors  # Drops the zeros.
    return report


def _start_processes(stack: Stack, hand_over: str, recipe: str) -> Client:
    """Return a client of LABEL_COLLECTION."""
    stack.client.models.ensure(recipe)
    stack.client.collections.create(LABEL_COLLECTION, recipe=recipe)
    for stages, group in WORKER_LAYOUTS[hand_over]:
        stack.start_workers(1, stages, group)
    for role in ("reconciler", "intake", "indexer"):
        stack.start(role)
    stack.start("api", "127.0.0.1", *find_free_ports(0))
    return Client(stack.settings, collection=LABEL_COLLECTION)


def _measure_recovery(stack: Stack, photo: Path, key: str) -> float:
    started_at, client = time.monotonic(), stack.client
    job = retry_on_outage(lambda: client.submit(photo, JobOptions(idempotency_key=key)))
    client.jobs.wait(job.id, timeout=TIMEOUT_SECONDS)
    stack.wait_until(stack.is_complete, "every process")
    return time.monotonic() - started_at


def _summarize_record(record: Record) -> tuple:
    return record.status, record.attempts, [(face.person, face.box) for face in record.faces]


def _check_photos(
    report: ChaosReport, client: Client, load: LoadGenerator, expected: dict[str, tuple]
) -> None:
    def compare_records(subject: str, sources: Iterable[str], records: Iterable[tuple[str, Record]]) -> None:
        submitted, received = Counter(sources), Counter()
        for source, record in records:
            received[source] += 1
            report.errors[f"{subject} changed"] += _summarize_record(record) != expected[Path(source).name]
        report.errors[f"{subject} lost"] += (submitted - received).total()
        report.errors[f"{subject} duplicated"] += (received - submitted).total()

    poll_until(
        lambda: client.jobs.status(INBOX).counts.total >= len(load.sources_by_job[INBOX]), TIMEOUT_SECONDS
    )
    for job_id in load.sources_by_job:
        client.jobs.wait(job_id, timeout=TIMEOUT_SECONDS)
    client.catalog.wait(timeout=TIMEOUT_SECONDS)
    for job_id, sources in load.sources_by_job.items():
        report.counts["photos"] += len(sources)
        compare_records("records", sources, ((record.source, record) for record in client.results(job_id)))
    compare_records(
        "catalog photos",
        (source for sources in load.sources_by_job.values() for source in sources),
        (
            (source, photo)
            for photo in client.photos.list()
            for source in photo.sources
            if source not in expected
        ),
    )


def _check_labels(report: ChaosReport, client: Client, load: LoadGenerator) -> None:
    client.catalog.wait(timeout=TIMEOUT_SECONDS)
    event_count = sum(event.action == "label" for event in client.events.list())
    report.counts["labels"] = load.label_count
    report.errors["labels lost"] = max(load.label_count - event_count, 0)
    report.errors["labels duplicated"] = max(event_count - load.label_count, 0)
    job_records = (record for job in client.jobs.list() for record in client.results(job.id))
    for records in (client.photos.list(), job_records):
        names = {face.id: face.person for record in records for face in record.faces if face.corrected}
        report.errors["labels changed"] += len(names.items() ^ load.names_by_face.items())


def _find_orphaned_keys(stack: Stack) -> list[str]:
    """Return the intermediate objects and per-job Redis keys that remain after garbage collection."""
    repositories, deadline = stack.repositories, time.monotonic() + ORPHAN_TIMEOUT_SECONDS
    while True:
        with repositories.redis.translate_errors() as redis:
            keys = [key.decode() for key in redis.keys("faceline:*")]
        orphaned_keys = [
            key for key in keys if key.split(":")[1] in PER_JOB_KEY_TYPES and not key.endswith(INBOX)
        ]
        orphaned_keys += [info.key for info in repositories.store.list_objects(INTERMEDIATE_PREFIX)]
        if not orphaned_keys or time.monotonic() > deadline:
            return orphaned_keys
        time.sleep(1)
