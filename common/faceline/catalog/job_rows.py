"""Storing a job's document in SQL, and queuing its results that the catalog lacks."""

from typing import NamedTuple

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.batches import delete_job, queue_batches
from faceline.catalog.database import Database
from faceline.jobs.types import Job, PhotoJob


class FetchedJob(NamedTuple):
    job_id: str
    job: Job | None
    """None if it was deleted."""
    etag: str | None
    result_etags: dict[int, str]
    """By batch index."""


def store_job(database: Database, fetched: FetchedJob) -> None:
    job_id, job, etag, etags = fetched
    jobs, batches = tables.jobs, tables.batches
    with database.write() as connection:
        old = connection.execute(select(jobs).where(jobs.c.id == job_id)).first()
        created = job and round(job.created.timestamp() * 1e6)
        if old and old.created != created:
            delete_job(connection, old)
            old = None
        if job is None:
            return
        values = {"etag": (etag or "").strip('"'), "is_open": not job.ended, "fpir": job.fpir}
        if old:
            connection.execute(jobs.update().where(jobs.c.id == job_id), values)
            indexed = select(batches.c.batch_index, batches.c.etag).where(batches.c.job_number == old.number)
            etags = dict(etags.items() - set(map(tuple, connection.execute(indexed) if etags else ())))
        else:
            values |= {"id": job_id, "created": created, "unique_names": job.unique_names}
            values |= {
                "has_photos": isinstance(job, PhotoJob),
                "is_source": getattr(job, "is_source", False),
            }
            connection.execute(jobs.insert(), values)
        pending = tables.pending_batches
        queued = connection.scalars(select(pending.c.batch_index).where(pending.c.job_id == job_id))
        queue_batches(connection, ((job_id, index) for index in sorted(etags.keys() - set(queued))))
