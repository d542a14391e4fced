"""The catalog's speed on a generated archive: `python -m benchmarks.catalog --photos 100000`.

It needs the weights of the `neural` recipe. With `--home`, the archive is generated once and kept.
"""

import argparse
import gc
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import threadpoolctl
from sqlalchemy import select

from benchmarks.catalog.archive import (
    BATCH_FILES,
    JOB_FILES,
    GeneratedArchive,
    create_newcomer_photo,
    format_name,
)
from benchmarks.speed.stacks import FACELINE, format_table, get_cpu_seconds, measure_seconds, wait_until_idle
from faceline import Client, Settings
from faceline.catalog import tables
from faceline.catalog.derivation import count_cluster_faces
from faceline.catalog.schemas import PhotoFilter
from faceline.sources.traversal import InputFile
from faceline_workers import GC_THRESHOLD
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.stack import start_persistent_stack

REPETITIONS = 5
NEW_PHOTO_COUNT = 1000
NEWCOMER_NAME = "Newcomer"


class CatalogBenchmark:
    def __init__(self, stack, photo_count):
        self.stack, self.photo_count, self.rows = stack, photo_count, []
        stack.client.models.ensure("neural")
        self.archive = GeneratedArchive(stack.repositories, photo_count)
        if not stack.repositories.people.get_registry().people:
            self.archive.enroll_gallery()
        titles = {job.title for job in stack.repositories.jobs.list_jobs()}
        for first in range(0, photo_count, JOB_FILES):
            if str(first) not in titles:  # An interrupted generation resumes.
                self.archive.write_job(first, min(JOB_FILES, photo_count - first))

    def record(self, work, value, unit):
        self.rows.append([work, value, unit])
        print(f"{work}: {value:,.1f} {unit}", flush=True)

    def start_processes(self):
        stack, (port,) = self.stack, find_free_ports(0)
        stack.repositories.catalog.create_directory()
        stack.start_workers(1)
        stack.start("reconciler")
        stack.start("indexer")
        stack.start("api", "127.0.0.1", port)
        self.client = Client(Settings(url=f"http://127.0.0.1:{port}", api_key=stack.settings.api_key))
        stack.wait_until(lambda: self.client.catalog.status().indexer_running, "the API and the indexer")

    def measure_rebuild(self):
        self.stack.repositories.catalog.drop_database()
        started, cpu_seconds = time.perf_counter(), get_cpu_seconds(self.stack)["indexer"]
        samples = []
        self.stack.client.catalog.wait(watch=lambda status: samples.append((time.perf_counter(), status)))
        self.record("Rebuild", self.photo_count / (time.perf_counter() - started), "photos/s")
        # After an earlier run the gallery has changed, so the rebuild also checks every name.
        listed_at = next(seconds for seconds, status in samples if status.photos >= self.photo_count)
        self.record(
            "Rebuild, until every photo is listed", self.photo_count / (listed_at - started), "photos/s"
        )
        self.record(
            "Rebuild, CPU time of the indexer", get_cpu_seconds(self.stack)["indexer"] - cpu_seconds, "s"
        )

    def seed_clusters(self):
        """Give each unknown face its true cluster, in place of a first clustering, which takes minutes."""
        child = self.stack.supervisor.stop("indexer")
        repositories, batches, faces = self.stack.repositories, tables.batches, tables.faces
        first_photos = {
            job.id: int(job.title) for job in repositories.jobs.list_jobs() if job.kind == "photos"
        }
        statement = select(tables.jobs.c.id, batches.c.batch_index, batches.c.first_row, batches.c.row_count)
        statement = statement.where(tables.jobs.c.number == batches.c.job_number).order_by(
            batches.c.first_row
        )
        with repositories.catalog.open_database().write(is_bulk=True) as connection:
            unknown_rows = set(connection.scalars(select(faces.c.row).where(faces.c.cluster_id.is_not(None))))
            first_rows, values = {}, []
            for job_id, batch_index, first_row, row_count in connection.execute(statement).all():
                identities = self.archive.get_identities(first_photos[job_id] + batch_index * BATCH_FILES)
                for row, identity in enumerate(identities[:row_count].tolist(), first_row):
                    if row in unknown_rows:
                        values.append((first_rows.setdefault(identity, row), row))
            connection.exec_driver_sql("UPDATE faces SET cluster_id = ? WHERE row = ?", values)
            connection.execute(tables.clusters.delete())
            count_cluster_faces(connection, first_rows.values())
        self.stack.supervisor.start(child.name, child.command, child.environment)

    def measure_request(self, work, operation):
        operation()
        self.record(
            work, 1000 * statistics.median(measure_seconds(operation) for _ in range(REPETITIONS)), "ms"
        )

    def measure_queries(self):
        client, common, second = self.client, format_name(0), format_name(1)
        filters = {
            "no filter": {},
            "the most frequent person": {"person": [common]},
            "two frequent people together": {"person": [common, second]},
            "one year": {"from": "2010-01-01", "to": "2010-12-31"},
            "unknown faces": {"unknown": True},
            "one job": {"job": client.jobs.list()[-1].id},
            "a prefix of one month": {"prefix": "archive/2010/07"},
            "a prefix of the oldest quarter": {"prefix": "archive/200"},
            "a prefix of all photos": {"prefix": "archive/"},
            "a person and a wide prefix": {"person": [common], "prefix": "archive/200"},
            "unknown faces and a wide prefix": {"unknown": True, "prefix": "archive/200"},
        }
        for name, fields in filters.items():
            photo_filter = PhotoFilter(**fields)
            self.measure_request(
                f"First 100 photos, {name}", lambda f=photo_filter: client.photos.page(f, limit=100)
            )
            self.measure_request(f"Count, {name}", lambda f=photo_filter: client.photos.count(f))
        self.measure_request("People with counts", client.people.summaries)
        self.measure_request("A person's faces", lambda: client.people.faces(common, limit=100))
        self.measure_request("Review queue", client.review.queue)
        self.measure_request("Status", client.catalog.status)
        photo = create_newcomer_photo(1)
        self.measure_request(
            f"Search by face ({len(client.search(photo))} hits)", lambda: client.search(photo)
        )

    def measure_enrollment(self):
        uploads = [InputFile(f"{shot}.jpg", create_newcomer_photo(shot)) for shot in range(4)]
        report, started = self.client.enroll(uploads=uploads, person=NEWCOMER_NAME), time.perf_counter()
        samples = []

        def sample_count(_):
            samples.append(
                (
                    time.perf_counter() - started,
                    self.client.photos.count(PhotoFilter(person=NEWCOMER_NAME)).count,
                )
            )

        while self.stack.repositories.catalog.is_indexer_running and not self.is_checked():
            sample_count(None)
            time.sleep(0.2)
        self.client.catalog.wait(watch=sample_count)
        count = samples[-1][1]
        self.record(
            f"A new person, all {count:,} photos listed", next(s for s, n in samples if n == count), "s"
        )
        self.record(
            "A new person, 95% of those listed", next(s for s, n in samples if n >= 0.95 * count), "s"
        )
        self.record("A new person, every record current", time.perf_counter() - started, "s")
        return report.event_id

    def is_checked(self):
        return not self.client.catalog.status().unchecked_batches

    def measure_labels(self):
        """Each label is made while the indexer works on the one before."""
        seconds, event_ids = [], []
        for record in self.client.photos.page(PhotoFilter(unknown=True), limit=2 * REPETITIONS).items:
            face = next(face for face in record.faces if not face.person)
            started = time.perf_counter()
            event_ids.append(self.client.faces.name(format_name(7), [face.id]).event_id)
            assert format_name(7) in [face.person for face in self.client.photos.show(record.photo_id).faces]
            seconds.append(time.perf_counter() - started)
            time.sleep(0.3)
        self.record("A label, acknowledged and read back", 1000 * statistics.median(seconds), "ms")
        self.record("A label, the slowest of ten", 1000 * max(seconds), "ms")
        return event_ids

    def measure_clustering(self):
        job = self.archive.write_job(self.photo_count, NEW_PHOTO_COUNT)
        seconds = measure_seconds(lambda: self.client.catalog.wait(clusters=True))
        self.record(f"Indexing and clustering {NEW_PHOTO_COUNT:,} new photos", seconds, "s")
        return job.id

    def measure_export(self, suffix):
        with tempfile.TemporaryDirectory() as directory:
            command = [FACELINE, "photos", "list", "--out", f"{directory}/photos{suffix}"]
            environment = os.environ | self.stack.settings.to_environment()
            seconds = measure_seconds(lambda: subprocess.run(command, env=environment, check=True))
        self.record(f"Export of every record to {suffix}", seconds, "s")

    def measure_memory(self):
        memory = psutil.Process(self.stack.supervisor.children["api"].process.pid).memory_info()
        self.record("The API's memory, without mapped files", (memory.rss - memory.shared) / 1e6, "MB")

    def run(self, skip_rebuild, first_clustering, export_suffixes):
        self.start_processes()
        if not skip_rebuild:
            self.measure_rebuild()
            if first_clustering:
                seconds = measure_seconds(lambda: self.client.catalog.wait(clusters=True))
                self.record("The first clustering", seconds, "s")
            else:
                self.seed_clusters()
        self.client.catalog.wait(clusters=True)
        wait_until_idle(self.stack)
        self.measure_queries()
        job_id = self.measure_clustering()
        event_ids = [self.measure_enrollment()]
        wait_until_idle(self.stack)
        event_ids += self.measure_labels()
        self.measure_memory()
        for suffix in export_suffixes:
            wait_until_idle(self.stack)
            self.measure_export(suffix)
        self.client.jobs.delete(job_id)  # So that a kept home serves another run.
        for event_id in event_ids:
            self.client.events.undo(event_id)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--home", type=Path, help="A directory that keeps the archive of this size.")
    parser.add_argument("--generate-only", action="store_true")
    parser.add_argument("--skip-rebuild", action="store_true", help="Use the catalog of an earlier run.")
    parser.add_argument("--first-clustering", action="store_true", help="Do not seed the true clusters.")
    parser.add_argument("--export", nargs="*", default=[".jsonl"], metavar="SUFFIX")
    arguments = parser.parse_args()
    gc.set_threshold(GC_THRESHOLD)
    threadpoolctl.threadpool_limits(1)  # Idle BLAS threads spin on the cores that are being measured.
    with (
        tempfile.TemporaryDirectory() as directory,
        start_persistent_stack(Settings(home=arguments.home or Path(directory))) as stack,
    ):
        benchmark = CatalogBenchmark(stack, arguments.photos)
        if not arguments.generate_only:
            benchmark.run(arguments.skip_rebuild, arguments.first_clustering, arguments.export)
            print(format_table(f"{arguments.photos:,} photos", ["Work", "Measured", "Unit"], benchmark.rows))


if __name__ == "__main__":
    main()
