"""The fourth stage task: one shard group's search. The group that finishes last merges the batch."""

from faceline.arrays import Arrays
from faceline.coordination.messages import Rerun, Stage
from faceline.coordination.search_barrier import SearchBarrier
from faceline.gallery.model_cache import Model
from faceline.jobs.events import JobEvent
from faceline.jobs.payloads import BatchResult
from faceline.pipeline.identification import identify_pages
from faceline.pipeline.page_results import (
    PageResult,
    collect_faces,
    get_file_status,
    group_by_file,
    stack_features,
)
from faceline.schemas import Status
from faceline.storage import object_keys
from faceline.storage.array_codec import read_arrays, serialize_arrays
from faceline.storage.s3_connection import start_request
from faceline_workers.celery import app
from faceline_workers.tasks.base import LeasedTask
from faceline_workers.tasks.context import StaleMessageError, TaskContext
from faceline_workers.tasks.reuse import fill_duplicates


@app.task(base=LeasedTask, name="faceline.recognise")
def recognize_faces(context: TaskContext) -> None:
    message, repositories, group = context.message, context.repositories, context.worker.group
    epoch, is_rematch = repositories.gallery.models.invalidate_if_stale(), message.rerun == Rerun.REMATCH
    if is_rematch:
        searched = repositories.results.read_result(message.job_id, message.batch_index)
    else:
        searched = context.read_stage_input(Stage.RECOGNISE, BatchResult)
    if searched is None:
        raise StaleMessageError
    faces = collect_faces(searched.pages) if _project_result(context.model, searched) else []
    matches = serialize_arrays(context.model.search_group(group, stack_features(faces)) if faces else {})
    if not (
        barrier := SearchBarrier(repositories.root_redis).add_search_result(message, group, epoch, matches)
    ):
        return
    searches = {round_index: [*map(read_arrays, matches)] for round_index, matches in barrier.items()}
    result = (
        _write_rematch(context, searched, searches[0])
        if is_rematch
        else _merge_rounds(context, searched, searches)
    )
    _finish_batch(context, result, max(searches))


def _project_result(model: Model, result: BatchResult) -> bool:
    """Move `result` into the model's feature space, if its crops allow that.

    An inbox batch from before a change of recipe has other crops; it keeps its names and its model.
    """
    if result.crop_format != model.version.crop_format:
        return False
    model.recompute_features(collect_faces(result.pages), result.feature_space_digest)
    result.model, result.feature_space_digest = model.version.name, model.version.feature_space_digest
    return True


def _identify_pages(context: TaskContext, pages: list[PageResult], searches: list[Arrays]) -> None:
    model, message = context.model, context.message
    identify_pages(
        pages,
        searches,
        model.recipe.matcher,
        model.calibration,
        fpir=message.fpir,
        unique_names=message.unique_names,
    )


def _merge_rounds(
    context: TaskContext, own: BatchResult, searches: dict[int, list[Arrays]]
) -> BatchResult | None:
    message, pages = context.message, []
    for index, round_searches in searches.items():
        part = (
            own
            if index == message.round_index
            else context.read_stage_input(Stage.RECOGNISE, BatchResult, index)
        )
        _project_result(context.model, part)
        _identify_pages(context, part.pages, round_searches)
        pages += part.pages
    files, file_count = fill_duplicates(group_by_file(pages)), len(context.entries)
    if (actual := [pages[0].file_index for pages in files]) != list(range(file_count)):
        raise RuntimeError(
            f"Batch {message.lease_key}: got file indices {actual}, expected 0..{file_count - 1}."
        )

    def merge_with(old: BatchResult | None) -> BatchResult | None:
        if old and (message.rerun != Rerun.RETRY or old.generation >= message.generation):
            return None
        if old and not _project_result(context.model, old):  # A result has one feature space.
            return old.model_copy(update={"generation": message.generation})
        pairs = zip(files, group_by_file(old.pages) if old else files, strict=True)
        merged = [page for new, previous in pairs for page in (new if _is_retryable(previous) else previous)]
        return own.model_copy(update={"pages": merged, "generation": message.generation})

    # A first result is written without a read before it; if one exists after all, `merge_with` runs again.
    cached_object = None if message.rerun else (None, None)
    return context.repositories.results.write_result(
        message.job_id, message.batch_index, merge_with, cached_object
    )


def _is_retryable(pages: list[PageResult]) -> bool:
    return get_file_status(pages) == Status.FAILED and not pages[0].superseded


def _write_rematch(context: TaskContext, searched: BatchResult, searches: list[Arrays]) -> BatchResult | None:
    message, people, revision = context.message, context.repositories.people, searched.revision

    def rename_faces(result: BatchResult | None) -> BatchResult | None:
        if result is None or result.generation >= message.generation:
            return None
        if result.revision == revision:  # Else a user corrected it during the search.
            result = searched  # Its features are in the model's space already.
        result.erase_people(people.get_tombstones().erased)  # While the old names show who was erased.
        if _project_result(context.model, result):
            if labeled := [
                face for face in collect_faces(result.pages) if face.corrected or face.rejected_ids
            ]:
                resolve_id = people.get_registry().resolve_id
                for face in labeled:
                    face.resolve_merged_ids(resolve_id)
            _identify_pages(context, result.pages, searches)
        result.generation = message.generation
        return result

    return context.repositories.results.write_result(message.job_id, message.batch_index, rename_faces)


def _finish_batch(context: TaskContext, result: BatchResult | None, last_round: int) -> None:
    """Apply an erasure or a deletion that raced with the write, delete the inputs, and publish the event."""
    repositories, message = context.repositories, context.message
    store, job_id, batch_index = repositories.store, message.job_id, message.batch_index
    job_info = start_request(lambda: store.stat_object(object_keys.get_job_key(job_id)))
    erased_ids = repositories.people.get_tombstones().erased
    if result and result.erase_people(erased_ids):
        result = repositories.results.write_result(
            job_id, batch_index, lambda stored: stored if stored and stored.erase_people(erased_ids) else None
        )
    if not result or not job_info.result():
        store.delete_objects([object_keys.get_result_key(job_id, batch_index)])
        raise StaleMessageError
    rounds = range(last_round + 1 if message.has_intermediates else 0)
    repositories.root_store.delete_objects(
        message.get_intermediate_key(stage, i) for i in rounds for stage in Stage
    )
    if not message.keep_upload and message.rerun != Rerun.REMATCH:
        store.delete_objects([object_keys.get_upload_key(job_id, batch_index)])
    repositories.job_events.publish_event(
        JobEvent(job_id=job_id, batch=(batch_index, result.compute_counts()))
    )
