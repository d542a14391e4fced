"""An index of users' jobs by creation time, so that listing the newest reads no other."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from faceline.errors import InvalidInputError
from faceline.jobs.types import Job, PhotoJob, TrainingJob
from faceline.storage.object_keys import JOB_ORDER_PREFIX
from faceline.storage.object_store import ObjectStore

COMPLETE_KEY = JOB_ORDER_PREFIX + "-complete"
"""Sorts first. It is absent from a store of format 1, whose jobs are indexed on the first listing."""
CURSOR_PATTERN = re.compile(r"[0-9]{17}-[0-9a-z]{1,16}")


def get_job_cursor(job_id: str, created: datetime) -> str:
    """Cursors sort from the newest job to the oldest."""
    return f"{10**17 - round(created.timestamp() * 1e6):017}-{job_id}"


def _get_keys(jobs: Iterable[Job]) -> list[str]:
    listed_jobs = (job for job in jobs if isinstance(job, PhotoJob | TrainingJob))
    return [JOB_ORDER_PREFIX + get_job_cursor(job.id, job.created) for job in listed_jobs]


class JobOrder:
    def __init__(self, store: ObjectStore, list_all_jobs: Callable[[], list[Job]]) -> None:
        self._store, self._list_all_jobs = store, list_all_jobs

    def add_jobs(self, jobs: Iterable[Job]) -> None:
        self._store.put_objects((key, b"") for key in _get_keys(jobs))

    def remove_jobs(self, jobs: Iterable[Job]) -> None:
        self._store.delete_objects(_get_keys(jobs))

    def iterate_cursors(self, after: str | None) -> Iterator[str]:
        """An entry may have no job, after an interrupted creation or deletion."""
        if after and not CURSOR_PATTERN.fullmatch(after):
            raise InvalidInputError(f"{after!r} is not a cursor of this list.")
        if not self._store.stat_object(COMPLETE_KEY) and (jobs := self._list_all_jobs()):
            self.add_jobs(jobs)
            self._store.put_object(COMPLETE_KEY, b"")
        entries = self._store.list_objects(
            JOB_ORDER_PREFIX, JOB_ORDER_PREFIX + after if after else COMPLETE_KEY
        )
        return (entry.key.removeprefix(JOB_ORDER_PREFIX) for entry in entries)
