"""The composition root for services: each is built with the repositories and services that it uses.

Services that need NumPy, OpenCV or a recipe are imported on use, so that the other commands start at once.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from faceline.jobs.types import DiscoveryJob, Job, PhotoJob, TrainingJob
from faceline.repositories import Repositories
from faceline.services.collections import CollectionService
from faceline.services.enrollment_parts import EnrollmentPartService
from faceline.services.health import HealthService
from faceline.services.job_handlers import JobHandler
from faceline.services.job_status import JobStatusReader
from faceline.services.jobs import JobService
from faceline.services.keys import KeyService
from faceline.services.listing import PhotoJobHandler
from faceline.services.models import ModelService
from faceline.services.sessions import SessionService
from faceline.services.submission import SubmissionService
from faceline.services.uploads import UploadService
from faceline.settings import Settings

if TYPE_CHECKING:
    from faceline.catalog_container import CatalogServices
    from faceline.services.catalog import CatalogService
    from faceline.services.enrollment import EnrollmentService
    from faceline.services.erasure import ErasureService
    from faceline.services.evaluation import EvaluationService
    from faceline.services.events import EventService
    from faceline.services.explanation import ExplanationService
    from faceline.services.faces import FaceService
    from faceline.services.gallery_additions import GalleryAdditionService
    from faceline.services.gallery_history import GalleryHistory
    from faceline.services.identification import IdentificationService
    from faceline.services.name_import import NameImportService
    from faceline.services.people import PeopleService
    from faceline.services.photos import PhotoService
    from faceline.services.result_export import ExportService
    from faceline.services.results import ResultService
    from faceline.services.review import ReviewService
    from faceline.services.sync import SyncService

PUBLISHED_SERVICES = {
    "jobs": "faceline.services.jobs:JobService",
    "uploads": "faceline.services.uploads:UploadService",
    "enrollment_parts": "faceline.services.enrollment_parts:EnrollmentPartService",
    "results": "faceline.services.results:ResultService",
    "exports": "faceline.services.result_export:ExportService",
    "people": "faceline.services.people:PeopleService",
    "photos": "faceline.services.photos:PhotoService",
    "faces": "faceline.services.faces:FaceService",
    "events": "faceline.services.events:EventService",
    "catalog": "faceline.services.catalog:CatalogService",
    "sources": "faceline.services.sync:SyncService",
    "names": "faceline.services.name_import:NameImportService",
    "review": "faceline.services.review:ReviewService",
    "models": "faceline.services.models:ModelService",
    "identification": "faceline.services.identification:IdentificationService",
    "explanation": "faceline.services.explanation:ExplanationService",
    "evaluation": "faceline.services.evaluation:EvaluationService",
    "health": "faceline.services.health:HealthService",
    "collections": "faceline.services.collections:CollectionService",
    "keys": "faceline.services.keys:KeyService",
}
"""The attributes of `Services` that also work over HTTP, and their classes."""


class Services:
    def __init__(self, repositories: Repositories, settings: Settings) -> None:
        self._repositories = r = repositories
        self._settings = settings
        self.statuses = JobStatusReader(r.redis, r.heartbeats, r.jobs, r.progress, r.versions)
        self.jobs = JobService(r.jobs, r.gallery, self.statuses, r.events)
        self.models = ModelService(r.pruner, r.jobs, r.versions, r.gallery, r.events, self.statuses)
        self.submission = SubmissionService(
            r.store, r.redis, r.jobs, r.input_files, r.gallery, settings.webhook_hosts
        )
        self.health = HealthService(r.store, r.heartbeats, r.leases, r.metrics, r.versions, r.people)
        self.uploads = UploadService(
            r.store, r.redis, r.jobs, self.submission, self.statuses, settings.archive_encoding
        )
        self.enrollment_parts = EnrollmentPartService(r.store)
        self.keys = KeyService(r.keys, r.collections, lambda name: r.open_collection(name).events)
        self.collections = CollectionService(
            r.collections, r.open_collection, settings.namespace, settings.source_s3_buckets
        )
        self.sessions = SessionService(r.root_store)
        self.photo_jobs = PhotoJobHandler(r.input_files, settings.archive_encoding)

    def get_job_handler(self, job: Job) -> JobHandler[Any]:
        r = self._repositories
        match job:
            case PhotoJob():
                return self.photo_jobs
            case TrainingJob():
                from faceline.services.training import TrainingHandler

                return TrainingHandler(r.store, r.jobs, r.results, r.versions, r.gallery, self.erasure)
            case DiscoveryJob():
                from faceline.services.discovery import DiscoveryHandler

                return DiscoveryHandler(r.store, r.jobs, r.results, r.gallery)
        return JobHandler()

    @cached_property
    def results(self) -> ResultService:
        from faceline.services.results import ResultService

        r = self._repositories
        return ResultService(
            r.jobs, r.results, r.input_files, r.people, lambda id_: self.faces.find_drawn_crop(id_)
        )

    @cached_property
    def exports(self) -> ExportService:
        from faceline.services.result_export import ExportService

        r = self._repositories
        return ExportService(r.jobs, r.results, r.people, self.results, self.jobs)

    @cached_property
    def erasure(self) -> ErasureService:
        from faceline.services.erasure import ErasureService

        r = self._repositories
        return ErasureService(r.store, r.cache_invalidation, r.versions, r.gallery, r.people)

    @cached_property
    def history(self) -> GalleryHistory:
        from faceline.services.gallery_history import GalleryHistory

        r = self._repositories
        return GalleryHistory(r.store, r.events, r.gallery, r.people, self.erasure)

    @cached_property
    def catalog_services(self) -> CatalogServices:
        from faceline.catalog_container import CatalogServices

        services = (self.statuses, self.results, self.erasure, self.gallery_additions, self.history)
        return CatalogServices(self._repositories, *services, self.models)

    @property
    def photos(self) -> PhotoService:
        return self.catalog_services.photos

    @property
    def faces(self) -> FaceService:
        return self.catalog_services.faces

    @property
    def events(self) -> EventService:
        return self.catalog_services.events

    @property
    def catalog(self) -> CatalogService:
        return self.catalog_services.catalog

    @cached_property
    def sources(self) -> SyncService:
        from faceline.services.sync import SyncService
        from faceline.sync.local_roots import LocalRootRepository

        r, services = self._repositories, (self.statuses, self.submission, self.uploads)
        return SyncService(
            r.catalog, r.jobs, r.input_files, r.gallery, *services,
            lambda: self.catalog_services.ingester, self._settings.archive_encoding,
            LocalRootRepository(r.store, bool(self._settings.read_in_place)),
        )  # fmt: skip

    @cached_property
    def names(self) -> NameImportService:
        from faceline.services.name_import import NameImportService

        r, catalog = self._repositories, self.catalog_services
        repositories = (r.store, r.catalog, r.jobs, r.results, r.input_files, r.gallery, r.people)
        return NameImportService(*repositories, catalog.indexer, catalog.labeler, self.sources)

    @cached_property
    def people(self) -> PeopleService:
        from faceline.services.people import PeopleService

        r = self._repositories
        getters = (lambda: self.catalog_services.people, lambda: self.catalog_services.eraser)
        return PeopleService(r.store, r.events, r.gallery, r.people, self.history, *getters)

    @cached_property
    def gallery_additions(self) -> GalleryAdditionService:
        from faceline.services.gallery_additions import GalleryAdditionService

        r = self._repositories
        return GalleryAdditionService(
            r.store, r.jobs, r.results, r.input_files, r.gallery, r.people, r.events, self.erasure
        )

    @cached_property
    def enrollment(self) -> EnrollmentService:
        from faceline.services.enrollment import EnrollmentService

        r = self._repositories
        return EnrollmentService(
            r.store, r.redis, r.jobs, r.results, r.gallery, r.people, self.jobs, self.gallery_additions
        )

    @cached_property
    def review(self) -> ReviewService:
        from faceline.services.review import ReviewService

        r = self._repositories
        getters = (lambda: self.catalog_services.people, lambda: self.catalog_services.immediate_labeler)
        return ReviewService(r.store, r.jobs, r.gallery, self.jobs, self.results, *getters)

    @cached_property
    def identification(self) -> IdentificationService:
        from faceline.coordination.search_rpc import SearchRpc
        from faceline.services.identification import IdentificationService

        r = self._repositories
        return IdentificationService(r.heartbeats, SearchRpc(r.root_redis, r.collection), r.gallery, r.people)

    @cached_property
    def explanation(self) -> ExplanationService:
        from faceline.services.explanation import ExplanationService

        r = self._repositories
        return ExplanationService(r.store, r.people, self.identification)

    @cached_property
    def evaluation(self) -> EvaluationService:
        from faceline.services.evaluation import EvaluationService

        return EvaluationService(self.models, self.submission, self.jobs, self.results, self.people)
