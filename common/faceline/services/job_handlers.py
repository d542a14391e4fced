"""The interface between the scheduler and the work that is particular to one kind of job."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from faceline.jobs.batch_writer import BatchWriter
from faceline.jobs.types import Job

J = TypeVar("J", bound=Job)


class JobHandler(Generic[J]):
    """Each method may run more than once for one job."""

    def add_files(self, job: J, writer: BatchWriter) -> Iterator[bool]:
        """In the LISTING state: add the files after `writer.cursor`. After each, yield if it can pause."""
        return iter(())

    def finalize_job(self, job: J) -> str | None:
        """In the FINALIZING state: run the last step, and return the job's model version."""
        return job.model

    def clean_up_job(self, job: J) -> None:
        """After the job has ended: delete what only the running job needed."""
