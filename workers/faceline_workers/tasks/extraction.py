"""The first three stage tasks: segment, candidates and select."""

from itertools import compress

from faceline.coordination.messages import Rerun, Stage
from faceline.jobs.events import JobEvent
from faceline.jobs.payloads import BatchResult, StagePayload
from faceline.jobs.types import PhotoJob
from faceline.pipeline.page_results import PageResult, StoredFace, collect_faces, stack_features
from faceline.pipeline.stages import PendingPages
from faceline.storage.s3_connection import start_request
from faceline_workers.celery import app
from faceline_workers.tasks.base import LeasedTask
from faceline_workers.tasks.context import TaskContext
from faceline_workers.tasks.reuse import reuse_analyses


@app.task(base=LeasedTask, name="faceline.segment")
def segment_batch(context: TaskContext) -> None:
    reused_space_digest = ""
    if context.message.round_index:
        pages = context.read_stage_input(Stage.SEGMENT, StagePayload).pages
    else:
        message, results = context.message, context.repositories.results
        existing = start_request(lambda: results.read_result_header(message.job_id, message.batch_index))
        if not message.track_crashes:  # Else each file is read in isolation: its size may be the cause.
            context.prefetch_files()
        if (result := existing.result()) and _announce_existing_result(context, result):
            return
        pages = [
            PageResult(
                file_index=index, source=entry.source, ref=entry.ref, status=entry.status, error=entry.error
            )
            for index, entry in enumerate(context.entries)
        ]
        if photo_ids := context.hash_prefetched_files():
            version = context.model.version
            pages = reuse_analyses(pages, photo_ids, version, context.repositories.analyses, results)
            reused_space_digest = version.feature_space_digest
    _send_pending(
        context, Stage.CANDIDATES, context.create_extraction().run_segment(pages), reused_space_digest
    )


@app.task(base=LeasedTask, name="faceline.candidates")
def propose_candidates(context: TaskContext) -> None:
    pending, reused_space_digest = _read_pending(context, Stage.CANDIDATES)
    _send_pending(
        context, Stage.SELECT, context.create_extraction().run_candidates(pending), reused_space_digest
    )


@app.task(base=LeasedTask, name="faceline.select")
def select_faces(context: TaskContext) -> None:
    """Send accepted pages to `recognise`, and re-queue rejected ones to `segment` for their next attempt."""
    message, version = context.message, context.model.version
    blocked_entries = start_request(context.repositories.blocklist.get_entries)
    pending, reused_space_digest = _read_pending(context, Stage.SELECT)
    # An erasure may have refitted the version since `segment`.
    context.model.recompute_features(collect_faces(pending.active), reused_space_digest)
    finished, requeued = context.create_extraction().run_select(pending)
    if blocked_entries.result() and (faces := collect_faces(finished)):
        _erase_blocked_faces(context, faces)
    if not requeued or collect_faces(finished):
        partial_result = BatchResult(
            pages=finished,
            model=version.name,
            feature_space_digest=version.feature_space_digest,
            crop_format=version.crop_format,
            recipe_digest=version.unfitted_space_digest,
        )
        rounds = (*message.partial_result_rounds, message.round_index)
        message = message.copy_with(partial_result_rounds=rounds, is_final_round=not requeued)
        message, finished = context.send_to_stage(Stage.RECOGNISE, partial_result, message), []
    if requeued:  # Finished pages without a face travel along, which saves a search.
        message = message.copy_with(round_index=message.round_index + 1)
        context.send_to_stage(Stage.SEGMENT, StagePayload(pages=finished + requeued), message)


def _erase_blocked_faces(context: TaskContext, faces: list[StoredFace]) -> None:
    """Apply `people erase --block-future` before the embeddings leave this process."""
    repositories = context.repositories
    space = context.model.version.feature_space_digest
    is_blocked = repositories.blocklist.find_blocked_faces(space, stack_features(faces))
    # A block does not apply to the gallery's own photos, which enrollment and training jobs analyze.
    if is_blocked.any() and isinstance(repositories.jobs.find_job(context.message.job_id), PhotoJob):
        for face in compress(faces, is_blocked):
            face.erase_face()


def _announce_existing_result(context: TaskContext, result: BatchResult) -> bool:
    """Return True if the batch needs no work, because only the event for its result was lost."""
    message = context.message
    counts = result.compute_counts()
    if message.rerun == Rerun.RETRY and result.generation < message.generation and counts.failed:
        return False
    context.repositories.job_events.publish_event(
        JobEvent(job_id=message.job_id, batch=(message.batch_index, counts))
    )
    return True


def _read_pending(context: TaskContext, stage: Stage) -> tuple[PendingPages, str]:
    payload = context.read_stage_input(stage, StagePayload)
    return PendingPages(payload.pages, payload.deferred_pages), payload.reused_space_digest


def _send_pending(
    context: TaskContext, stage: Stage, pending: PendingPages, reused_space_digest: str
) -> None:
    payload = StagePayload(
        pages=pending.active, deferred_pages=pending.deferred, reused_space_digest=reused_space_digest
    )
    context.send_to_stage(stage, payload, context.message)
