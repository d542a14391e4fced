"""Publishing the location of each analysis to Redis, because workers have no access to the catalog."""

from sqlalchemy import select

from faceline.catalog import tables
from faceline.catalog.database import Database
from faceline.coordination.analysis_index import AnalysisIndex

FILES_PER_STEP = 5000


def publish_analyses(database: Database, index: AnalysisIndex) -> bool:
    """Publish one group of the files that `index` lacks. Return False if there was none."""
    files, batches, jobs = tables.files, tables.batches, tables.jobs
    statement = (
        select(files.c.id, batches.c.views, files.c.photo_key, jobs.c.id, batches.c.batch_index)
        .join_from(files, batches, batches.c.id == files.c.batch_id)
        .join(jobs, jobs.c.number == batches.c.job_number)
        .where(files.c.id > index.get_position(database.generation))
    )
    with database.read() as connection:
        rows = connection.execute(statement.order_by(files.c.id).limit(FILES_PER_STEP)).all()
    if rows:
        entries = ((crop_format, key, (job_id, batch)) for _, crop_format, key, job_id, batch in rows)
        index.add_entries(entries, database.generation, rows[-1][0])
    return bool(rows)
