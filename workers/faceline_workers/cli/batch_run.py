"""The steps of `faceline run`."""

import time
from dataclasses import dataclass
from pathlib import Path

from faceline.client import Client
from faceline.errors import FacelineError, IdempotencyConflictError, InvalidInputError
from faceline.exports.files import check_output
from faceline.jobs.batch_writer import MAX_BATCH_FILES
from faceline.jobs.types import Job
from faceline.retry import retry_on_outage
from faceline.schemas import JobStatus
from faceline.services.submission import JobOptions, partition_sources
from faceline.settings import Settings
from faceline.sources.traversal import count_files
from faceline_workers.cli import START_TIME, display
from faceline_workers.cli.catalog import wait_for_catalog
from faceline_workers.cli.sync import print_import_report
from faceline_workers.local.stack import ResumeKey, Stack, count_cores, start_ephemeral_stack

MAX_STAGED_BATCHES_PER_WORKER = 4


@dataclass(frozen=True)
class BatchRun:
    photos: list[str]
    out: Path
    job: JobOptions
    gallery: str | None
    names: Path | None
    recipe: str | None
    recipe_options: dict[str, str]
    shards: int | None
    sheet: Path | None
    embeddings: bool = False

    def execute(self, workers: int | None) -> None:
        expected = self._validate_arguments()
        try:
            self._run_on_stack(workers or count_cores(), expected)
        except KeyboardInterrupt:
            display.err.print("Interrupted. The same command resumes.")
            raise

    def _run_on_stack(self, workers: int, expected: int | None) -> None:
        resume = ResumeKey(self._get_run_identity(), self._get_gallery_fingerprint())
        with start_ephemeral_stack(
            Settings.load(files=()), workers=workers, resume=resume, fork=True
        ) as stack:
            client = stack.client
            client.models.ensure(self.recipe, self.recipe_options, self.shards)
            if self.gallery:
                display.enroll_with_progress(
                    client, [self.gallery], names=self.names, check=stack.check, require=True
                )
            status = self._run_job(stack, workers, expected)
            if self.job.keep_sidecars:
                stack.repositories.catalog.create_directory()
                print_import_report(client.names.import_job(status.id))
                wait_for_catalog(client)  # This process does the indexer's work.
                status = client.jobs.status(status.id)
            try:
                retry_on_outage(lambda: self._write_outputs(client, status))
            except (OSError, InvalidInputError) as error:
                raise FacelineError(
                    f"{error}. The work is kept: run again, with another --out if necessary."
                ) from None
            retry_on_outage(lambda: display.print_summary(client, status))
        seconds = time.monotonic() - START_TIME
        display.out.print(
            f"Took {seconds:.1f} s. Wrote {' and '.join(map(str, filter(None, [self.out, self.sheet])))}."
        )
        if status.counts.failed and not status.counts.done + status.counts.no_face:
            failed = display.format_count(status.counts.failed, "file")
            raise FacelineError(f"No photo could be read: {failed} failed, for the causes listed above.")

    def _write_outputs(self, client: Client, status: JobStatus) -> None:
        client.exports.records(status.id, self.out, embeddings=self.embeddings)
        if self.sheet:
            from faceline.exports.contact_sheet import write_sheet

            write_sheet(client.results.crops(status.id), self.sheet, title=status.title)

    def _validate_arguments(self) -> int | None:
        """Raise on invalid arguments before any server starts. Return the estimated file count."""
        if self.names and not self.gallery:
            raise InvalidInputError("--names describes the photos of --gallery: give that too.")
        check_output(self.out)
        if self.sheet:
            from faceline.exports.contact_sheet import check_sheet

            check_sheet(self.sheet)
        count_files(partition_sources([self.gallery] if self.gallery else [])[0])
        paths, remote = partition_sources(self.photos)
        files = count_files(paths)
        return None if remote or files is None else min(files, self.job.sample or files)

    def _get_run_identity(self) -> str:
        """Return the key under which a run resumes. It excludes the output paths and the worker count."""
        sources = [s if "://" in s else str(Path(s).resolve()) for s in (*self.photos, self.gallery or "://")]
        names = self.names and self.names.resolve()
        return ascii((sources, names, self.job, self.recipe, self.recipe_options, self.shards))

    def _get_gallery_fingerprint(self) -> str:
        roots = [Path(path) for path in (self.gallery, self.names) if path]
        files = sorted(file for root in roots for file in (root, *root.rglob("*")) if file.is_file())
        return ascii([(file.name, file.parent.name, file.stat().st_mtime_ns) for file in files])

    def _run_job(self, stack: Stack, workers: int, expected: int | None) -> JobStatus:
        client = stack.client
        with display.progress_bar("Naming", expected, stack.check) as watch:

            def apply_backpressure(job: Job) -> None:
                """Block while the number of staged files exceeds the window."""
                window = (
                    MAX_STAGED_BATCHES_PER_WORKER
                    * workers
                    * min(job.file_count / job.batch_count, MAX_BATCH_FILES)
                )
                while True:
                    watch(status := retry_on_outage(lambda: client.jobs.status(job.id)))
                    if status.counts.pending <= window:
                        return
                    time.sleep(0.05)

            try:
                status = client.submit(self.photos, self.job, pace=apply_backpressure, in_place=True)
            except IdempotencyConflictError as conflict:
                display.err.print("The photos have changed since the interrupted run; restarting.")
                client.jobs.delete(conflict.job_id)
                status = client.submit(self.photos, self.job, pace=apply_backpressure, in_place=True)
            if status.state == "cancelled":  # Listing a source failed, and may succeed now.
                client.jobs.retry(status.id)
            status = client.jobs.wait(status.id, watch=watch)
        if status.error:
            raise FacelineError(status.error)
        return status
