"""Measuring the active version on labeled photos, through a job that is deleted afterwards."""

from collections.abc import Iterator
from dataclasses import dataclass

from faceline.errors import ConflictError, FacelineError, InvalidInputError
from faceline.evaluation import report
from faceline.evaluation.report import Evaluation
from faceline.evaluation.scoring import Comparison, assign_faces
from faceline.evaluation.sets import LabeledSet
from faceline.schemas import FileIssue, Record
from faceline.services.gallery_additions import compute_gallery_photo_id
from faceline.services.jobs import JobService, ProgressCallback
from faceline.services.models import ModelService
from faceline.services.people import PeopleService
from faceline.services.results import ResultService
from faceline.services.submission import JobOptions, SubmissionService
from faceline.sources.input_files import InputFile

TRADE_OFF_RATES = (0.1, 0.03, 0.01, 0.001, 0.0001)


@dataclass
class EvaluationService:
    _models: ModelService
    _submission: SubmissionService
    _jobs: JobService
    _results: ResultService
    _people: PeopleService

    def evaluate_set(self, labeled: LabeledSet, *, fpir: float, watch: ProgressCallback | None) -> Evaluation:
        people = self._people.list()
        enrolled = {person.name for person in people if any(photo.usable for photo in person.photos)}
        gallery_photo_ids = {int(photo.id, 16) for person in people for photo in person.photos}
        excluded_sources: list[str] = []

        def iterate_probe_files() -> Iterator[InputFile]:
            for file in labeled.iter_files():
                if file.data and compute_gallery_photo_id(file.data) in gallery_photo_ids:
                    excluded_sources.append(file.source)
                else:
                    yield file

        def score_job(watch: ProgressCallback | None = None) -> tuple[list[Record], Comparison]:
            status = self._jobs.wait(job.id, watch=watch)
            if status.error or status.state == "cancelled":
                raise FacelineError(f"The evaluation's job stopped: {status.error or 'it was cancelled'}")
            if status.model != model.name:
                raise ConflictError("The gallery changed during the evaluation; run it again.")
            records = list(self._results(job.id))
            return records, assign_faces(records, labeled.faces, enrolled)

        options = JobOptions(strangers=fpir, title="evaluation", keep_uploads=False, is_source=False)
        model = self._models.show()
        job = self._submission.submit_job(iterate_probe_files(), [], options)
        try:
            if len(excluded_sources) == len(labeled.sources):
                raise InvalidInputError(
                    "Every photo of the set is in the gallery: give other photos, or --split."
                )
            records, comparison = score_job(watch)
            trade_off = []
            for rate in sorted({fpir, *TRADE_OFF_RATES}, reverse=True) if enrolled else []:
                self._jobs.rematch(job.id, strangers=rate)  # A name depends on more than the threshold.
                threshold = self._models.get_threshold(model.name, strangers=rate)
                trade_off.append(report.compute_operating_point(score_job()[1], rate, threshold))
        finally:
            self._jobs.delete(job.id)
        return Evaluation(
            recipe=model.recipe,
            model=model.name,
            people=len(enrolled),
            photos=len(records),
            strangers=fpir,
            threshold=self._models.get_threshold(model.name, strangers=fpir),
            figures=report.compute_metrics(comparison),
            counts=comparison.count_outcomes(),
            trade_off=trade_off,
            scores=report.collect_scores(comparison),
            mistakes=report.collect_mistakes(comparison),
            left_out=excluded_sources,
            unread=[
                FileIssue(source=record.source, reason=record.error) for record in records if record.error
            ],
            records=records,
        )
