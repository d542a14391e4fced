"""`faceline.Client`: every operation, once. The command line, the HTTP API and the console call it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from faceline.collection_names import DEFAULT_COLLECTION
from faceline.container import Services
from faceline.endpoints import Photo, read_photo
from faceline.errors import OutageError
from faceline.fpir import DEFAULT_FPIR
from faceline.jobs.types import Job, Source
from faceline.repositories import Repositories
from faceline.schemas import EnrollmentReport, JobStatus, Record, VerificationResult
from faceline.services.health import Health
from faceline.services.jobs import ProgressCallback
from faceline.services.submission import JobOptions, partition_sources
from faceline.settings import Settings
from faceline.sources.galleries import read_gallery
from faceline.sources.names_table import NamesTable, read_names
from faceline.sources.traversal import InputFile, walk_sources

if TYPE_CHECKING:
    from faceline.catalog.schemas import SearchHit
    from faceline.evaluation.explanations import Explanation
    from faceline.evaluation.report import Evaluation
    from faceline.evaluation.sets import LabeledSet
    from faceline.remote.transport import HttpTransport
    from faceline.services.catalog import CatalogService
    from faceline.services.collections import CollectionService
    from faceline.services.events import EventService
    from faceline.services.faces import FaceService
    from faceline.services.jobs import JobService
    from faceline.services.keys import KeyService
    from faceline.services.models import ModelService
    from faceline.services.name_import import NameImportService
    from faceline.services.people import PeopleService
    from faceline.services.photos import PhotoService
    from faceline.services.result_export import ExportService
    from faceline.services.results import ResultService
    from faceline.services.review import ReviewService
    from faceline.services.sync import SyncService
    from faceline.services.uploads import UploadService
    from faceline.sync.execution import SyncCallback
    from faceline.sync.schemas import SyncReport

Sources = str | Path | Source | Sequence[str | Path | Source]


class Client:
    """Every operation, on one collection. Safe across threads.

    With FACELINE_URL it uses HTTP alone. Otherwise it reaches Redis and the object store directly, at the
    addresses in the `FACELINE_*` variables or those of the stack of `faceline up`.
    """

    def __init__(self, settings: Settings | None = None, collection: str | None = None) -> None:
        self.settings = settings = settings or Settings.load()
        collection = collection or settings.collection
        self._transport: HttpTransport | None = None
        if settings.url:
            from faceline.remote import services, transport

            self._transport = transport.HttpTransport(settings, collection)
            self._services = cast(Services, services.RemoteServices(self._transport))
        else:
            self._repositories = Repositories(settings).for_collection(collection or DEFAULT_COLLECTION)
            self._services = Services(self._repositories, settings)

    def for_collection(self, name: str) -> Client:
        """Return a client for another collection. With direct access, it shares this one's connections."""
        if self._transport:
            return Client(self.settings, name)
        client = copy(self)
        client._repositories = self._repositories.for_collection(name)
        client._services = Services(client._repositories, self.settings)
        return client

    def get_service(self, name: str) -> Any:
        """Return the service that PUBLISHED_SERVICES lists as `name`. The API's routes call it."""
        return getattr(self._services, name)

    @property
    def jobs(self) -> JobService:
        return self._services.jobs

    @property
    def uploads(self) -> UploadService:
        return self._services.uploads

    @property
    def models(self) -> ModelService:
        return self._services.models

    @property
    def collections(self) -> CollectionService:
        return self._services.collections

    @property
    def keys(self) -> KeyService:
        return self._services.keys

    @property
    def photos(self) -> PhotoService:
        return self._services.photos

    @property
    def faces(self) -> FaceService:
        return self._services.faces

    @property
    def events(self) -> EventService:
        return self._services.events

    @property
    def catalog(self) -> CatalogService:
        return self._services.catalog

    @property
    def results(self) -> ResultService:
        return self._services.results

    @property
    def exports(self) -> ExportService:
        return self._services.exports

    @property
    def people(self) -> PeopleService:
        return self._services.people

    @property
    def review(self) -> ReviewService:
        return self._services.review

    @property
    def sources(self) -> SyncService:
        return self._services.sources

    @property
    def names(self) -> NameImportService:
        return self._services.names

    def sync(
        self,
        source: str | Path,
        *,
        import_names: bool = False,
        allow_empty: bool = False,
        watch: SyncCallback | None = None,
        watch_job: ProgressCallback | None = None,
    ) -> SyncReport:
        """Send what changed in a directory or an `s3://` prefix. `catalog.wait` waits for the analysis.

        `import_names` waits for it, calling `watch_job`, and then labels faces from the photos' metadata.
        """
        from faceline.services.sync import open_directory

        tree = open_directory(source, self.settings.archive_encoding, is_local=self._reads_in_place)
        if not tree and self._transport:
            report = self.sources.sync_bucket(str(source), allow_empty=allow_empty)
        else:
            tree = tree or self.sources.open_bucket(str(source))
            report = self.sources.sync_tree(tree, allow_empty=allow_empty, watch=watch)
        if import_names:
            if report.job:
                self.jobs.wait(report.job, watch=watch_job)
            self.catalog.wait()  # An earlier sync's job may still run.
            report.names = self.names.import_tree(tree) if tree else self.names.import_bucket(str(source))
        return report

    def submit(
        self,
        sources: Sources = (),
        options: JobOptions | None = None,
        *,
        uploads: Iterable[InputFile] = (),
        pace: Callable[[Job], None] | None = None,
        in_place: bool = False,
    ) -> JobStatus:
        """Start a job on files, directories, archives and `s3://` prefixes, once all uploads are stored.

        `uploads` are files already in memory. `pace` is called after each batch is stored, and may block.
        With `in_place`, workers on this host read image files by path, so the files must stay unchanged.
        """
        paths, remote = partition_sources(_to_sequence(sources))
        title = ", ".join([*(path.absolute().name for path in paths), *(source.uri for source in remote)])
        in_place = in_place and self._reads_in_place
        items = chain(walk_sources(paths, self.settings.archive_encoding, in_place=in_place), uploads)
        options = (options or JobOptions()).with_default_title(title)
        job = self._services.submission.submit_job(items, remote, options, pace)
        return self.jobs.status(job.id)

    def enroll(
        self,
        sources: Sources = (),
        *,
        person: str | None = None,
        names: str | Path | bytes | NamesTable | None = None,
        uploads: Iterable[InputFile] = (),
        keep_photos: bool = True,
        watch: ProgressCallback | None = None,
    ) -> EnrollmentReport:
        """Add photos to the gallery, named by their directories, by the table `names`, or all as `person`.

        Without `keep_photos`, the gallery cannot be trained on or shown later.
        """
        if self._transport:
            from faceline.remote.enrollment import send_enrollment

            return send_enrollment(
                self._transport,
                self._services.enrollment_parts,
                _to_sequence(sources),
                uploads,
                person,
                names,
                keep_photos,
                watch,
                self.settings.archive_encoding,
            )
        table = names if isinstance(names, NamesTable | None) else read_names(read_photo(names)[0])
        # Each source is a gallery of its own: walked together, their directory names would become people.
        items = chain(*(self._read_source(source) for source in _to_sequence(sources)), uploads)
        photos = read_gallery(items, names=table, person=person)
        return self._services.enrollment.enroll_photos(photos, keep_photos=keep_photos, watch=watch)

    def identify(self, photo: Photo, *, strangers: float = DEFAULT_FPIR, unique_names: bool = True) -> Record:
        """Name the people in one photo now, storing nothing."""
        return self._services.identification.identify_photo(photo, fpir=strangers, unique_names=unique_names)

    def search(self, photo: Photo, *, face: int | None = None, limit: int = 100) -> list[SearchHit]:
        """Find the other photos that show a face of `photo`. `face` counts from 1, the largest first."""
        return self.faces.search(photo, face=face, limit=limit).hits

    def verify(
        self,
        first: Photo,
        second: Photo,
        *,
        strangers: float = DEFAULT_FPIR,
        first_face: int = 1,
        second_face: int = 1,
    ) -> VerificationResult:
        """Whether a face of each photo is one person. Faces are numbered from 1, largest first."""
        return self._services.identification.verify_photos(
            first, second, fpir=strangers, first_face=first_face, second_face=second_face
        )

    def explain(
        self, photo: Photo, *, strangers: float = DEFAULT_FPIR, unique_names: bool = True
    ) -> Explanation:
        """As `identify`, with what each attempt saw and each face's nearest feature line."""
        return self._services.explanation.explain_photo(photo, fpir=strangers, unique_names=unique_names)

    def evaluate(
        self,
        labelled: str | Path | LabeledSet,
        *,
        strangers: float = DEFAULT_FPIR,
        watch: ProgressCallback | None = None,
    ) -> Evaluation:
        """Measure the active version on a directory of labeled photos, leaving no job behind."""
        from faceline.evaluation.sets import LabeledSet

        labelled = labelled if isinstance(labelled, LabeledSet) else LabeledSet.read(Path(labelled))
        return self._services.evaluation.evaluate_set(labelled, fpir=strangers, watch=watch)

    def health(self, *, thorough: bool = False) -> Health:
        """What runs and what is missing. An outage is one of its `problems`, never an exception.

        `thorough` also lists the store, to see that every artifact of the active version is there.
        """
        try:
            return self._services.health.check_health(thorough=thorough)
        except OutageError as outage:
            return Health(problems=[f"No status: {outage}. Check FACELINE_URL."])

    @property
    def _reads_in_place(self) -> bool:
        return bool(self.settings.read_in_place) and not self._transport

    def _read_source(self, source: str | Path | Source) -> Iterator[InputFile]:
        paths, remote = partition_sources([source])
        if remote:
            return self._services.photo_jobs.download_source(remote[0])
        return walk_sources(paths, self.settings.archive_encoding)


def _to_sequence(sources: Sources) -> Sequence[str | Path | Source]:
    return [sources] if isinstance(sources, str | Path | Source) else sources
