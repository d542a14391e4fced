"""The composition root for the catalog's services. It is imported on use: SQLAlchemy loads slowly."""

from faceline.catalog.ingestion import Ingester
from faceline.catalog.migration import ResultMigration
from faceline.catalog.naming import NameUpdater
from faceline.catalog.originals import OriginalReader
from faceline.catalog.write_back import ResultWriter
from faceline.repositories import Repositories
from faceline.services.catalog import CatalogService
from faceline.services.catalog_people import CatalogPeople
from faceline.services.drawn_faces import DrawnFaceEmbedder
from faceline.services.erasure import ErasureService
from faceline.services.events import EventService
from faceline.services.face_search import FaceSearch
from faceline.services.faces import FaceService
from faceline.services.gallery_additions import GalleryAdditionService
from faceline.services.gallery_history import GalleryHistory
from faceline.services.immediate_labels import ImmediateLabeler
from faceline.services.indexer import Indexer
from faceline.services.job_status import JobStatusReader
from faceline.services.label_gallery import LabelGallery
from faceline.services.labeling import Labeler
from faceline.services.models import ModelService
from faceline.services.person_erasure import PersonEraser
from faceline.services.person_faces import PersonFaceFinder
from faceline.services.photo_deletion import PhotoDeleter
from faceline.services.photos import PhotoService
from faceline.services.region_analysis import RegionAnalyzer
from faceline.services.reprocessing import Reprocessor
from faceline.services.results import ResultService
from faceline.services.retired_photos import RetiredPhotoFinder


class CatalogServices:
    def __init__(
        self,
        r: Repositories,
        statuses: JobStatusReader,
        results: ResultService,
        erasure: ErasureService,
        additions: GalleryAdditionService,
        history: GalleryHistory,
        models: ModelService,
    ) -> None:
        catalog, hints = r.catalog, r.indexer_hints
        migration = ResultMigration(catalog, r.jobs, r.results, r.input_files)
        self.ingester = ingester = Ingester(r.store, r.results, r.people, migration, r.blocklist)
        self.originals = originals = OriginalReader(catalog, r.jobs, r.input_files)
        names = NameUpdater(r.store, r.gallery)
        writer = ResultWriter(r.store, r.results, r.gallery)
        analyzer = RegionAnalyzer(originals)
        label_gallery = LabelGallery(r.store, r.gallery, originals, analyzer, additions)
        reprocessor = Reprocessor(r.store, hints, r.jobs, r.input_files, r.gallery, models)
        self.indexer = indexer = Indexer(
            r.store,
            hints,
            catalog,
            r.versions,
            r.gallery,
            r.people,
            ingester,
            names,
            writer,
            label_gallery,
            reprocessor,
            r.analyses,
            DrawnFaceEmbedder(r.results, r.gallery, analyzer),
        )
        self.labeler = labeler = Labeler(catalog, r.people, ingester)
        self.immediate_labeler = ImmediateLabeler(catalog, r.people, labeler, label_gallery, indexer)
        deleter = PhotoDeleter(r.store, catalog, r.jobs, r.results, r.people, erasure, ingester, indexer)
        self.photos = PhotoService(r.store, catalog, r.events, r.jobs, r.people, originals, deleter)
        search = FaceSearch(r.store, catalog, r.events, r.gallery, r.people)
        self.faces = FaceService(catalog, r.people, originals, labeler, search, results)
        self.events = EventService(catalog, r.events, r.people, history)
        self.catalog = CatalogService(
            catalog,
            hints,
            r.jobs,
            r.versions,
            r.gallery,
            r.people,
            r.blocklist,
            statuses,
            indexer,
            reprocessor,
        )
        self.people = CatalogPeople(r.store, catalog, r.gallery, r.people)
        finder = PersonFaceFinder(r.store, r.versions, r.gallery)
        repositories = (r.store, r.redis, catalog, r.jobs, r.results, r.gallery, r.people)
        retired_photos = RetiredPhotoFinder(r.versions, r.gallery)
        self.eraser = PersonEraser(*repositories, r.blocklist, finder, retired_photos, erasure, indexer)
