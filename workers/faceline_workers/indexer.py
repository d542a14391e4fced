"""The indexer process. It sleeps on Redis hints, and serves each collection that has work in turn."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from faceline.collection_names import DEFAULT_COLLECTION
from faceline.container import Services
from faceline.coordination.indexer_hints import CLUSTERING_REQUEST, DELETION_NOTICE, IndexerHint
from faceline.errors import FacelineError, NotFoundError, OutageError
from faceline.repositories import Repositories
from faceline.retry import run_forever
from faceline.services.indexer import Indexer
from faceline.settings import Settings

log = logging.getLogger(__name__)
POLL_TIMEOUT_SECONDS = 1
DEBOUNCE_SECONDS = 0.3
"""Results that arrive within this time share a transaction."""
SCAN_INTERVAL_SECONDS = 600
"""Between scans of one collection after another, in case a hint was lost."""
QUIET_SECONDS = 2
MAX_CLUSTERING_DELAY_SECONDS = 300
ERROR_DELAY_SECONDS = 5
OPEN_COLLECTION_COUNT = 32


def run_indexer(settings: Settings) -> None:
    root = Repositories(settings)

    @lru_cache(OPEN_COLLECTION_COUNT)
    def get_indexer(collection: str) -> Indexer:
        return Services(root.open_collection(collection), settings).catalog_services.indexer

    def lead() -> None:
        root.catalog.create_directory()
        with root.redis.hold_lock(root.catalog.indexer_lock_name) as lost:
            root.store.create_bucket()
            IndexerLoop(root, get_indexer).run(lost)

    def follow() -> None:
        """A host whose indexer is on standby must still zero the vectors of erased faces."""
        position = root.indexer_hints.get_last_position()
        collections = set(list_collections(root))
        while True:
            for collection in collections:
                if require_collection(root, collection):
                    get_indexer(collection).synchronize_vectors()
            time.sleep(QUIET_SECONDS)
            hints, position = root.indexer_hints.poll_hints(position, POLL_TIMEOUT_SECONDS)
            collections = {hint.collection for hint in hints}

    if settings.catalog_url:
        threading.Thread(target=run_forever, args=[follow], daemon=True).start()
    run_forever(lead)


def list_collections(root: Repositories) -> list[str]:
    return root.collections.list_names()


def require_collection(root: Repositories, name: str) -> bool:
    """Return whether the collection exists. If not, drop its catalog."""
    with suppress(NotFoundError):
        if name == DEFAULT_COLLECTION or not root.collections.get_settings(name).is_deleting:
            return True
    root.open_collection(name).catalog.drop_database()
    return False


class IndexerLoop:
    """Its state is rebuilt by a scan of the store whenever Redis was unavailable."""

    def __init__(self, root: Repositories, get_indexer: Callable[[str], Indexer]) -> None:
        self._root, self._get_indexer = root, get_indexer
        self._due_at: dict[str, float] = {}
        """When each collection that may have work gets its next step."""
        self._hints: dict[str, list[IndexerHint]] = defaultdict(list)
        self._unscanned: set[str] = set()
        self._clustering_at: dict[str, tuple[float, float]] = {}
        """The earliest and the latest time at which to cluster each collection."""
        self._clustering: Future[None] | None = None
        self._pool = ThreadPoolExecutor(1)

    def run(self, lost: threading.Event) -> None:
        hints, catalog = self._root.indexer_hints, self._root.catalog
        position, scan_at, scan_count = hints.get_last_position(), time.monotonic() + SCAN_INTERVAL_SECONDS, 0
        self._request_scans(
            [*list_collections(self._root), *(path.name for path in catalog.directory.glob("*/"))]
        )
        while not lost.is_set():
            now = time.monotonic()
            timeout = min([POLL_TIMEOUT_SECONDS, *(due_at - now for due_at in self._due_at.values())])
            new_hints, position = hints.poll_hints(position, max(timeout, 0))
            for hint in new_hints:
                self._accept_hint(hint)
            if not catalog.directory.is_dir():
                catalog.create_directory()
                self._request_scans(list_collections(self._root))
            if now > scan_at:
                names, scan_at, scan_count = (
                    list_collections(self._root),
                    now + SCAN_INTERVAL_SECONDS,
                    scan_count + 1,
                )
                self._request_scans([names[scan_count % len(names)]])
            for collection, due_at in list(self._due_at.items()):
                if due_at <= time.monotonic():
                    self._serve_collection(collection, position)
            self._start_clustering()

    def _request_scans(self, collections: list[str]) -> None:
        self._unscanned.update(collections)
        self._due_at.update(dict.fromkeys(collections, 0))

    def _accept_hint(self, hint: IndexerHint) -> None:
        due_at = time.monotonic() + (DEBOUNCE_SECONDS if hint.job_id else 0)
        self._due_at[hint.collection] = min(due_at, self._due_at.get(hint.collection, due_at))
        self._hints[hint.collection].append(hint)
        if hint.batch_index == CLUSTERING_REQUEST:
            self._clustering_at[hint.collection] = (0, 0)
        elif hint.batch_index == DELETION_NOTICE:
            self._root.open_collection(hint.collection).catalog.drop_database()
            self._forget_collection(hint.collection)

    def _forget_collection(self, collection: str) -> None:
        for table in (self._due_at, self._hints, self._clustering_at):
            table.pop(collection, None)

    def _serve_collection(self, collection: str, position: bytes) -> None:
        try:
            if not require_collection(self._root, collection):
                self._forget_collection(collection)
                return
            indexer = self._get_indexer(collection)
            database = indexer.open_database()
            if collection in self._unscanned:
                indexer.scan_store(database)
                self._unscanned.discard(collection)
            indexer.apply_hints(database, self._hints[collection])
            del self._hints[collection]
            hints = self._root.open_collection(collection).indexer_hints
            hints.acknowledge_hints(self._root.catalog.indexer_lock_name, position)
            if not (indexer.run_step(database) or indexer.warm_cache(database)):
                del self._due_at[collection]
                now = time.monotonic()
                _, deadline = self._clustering_at.get(collection, (0, now + MAX_CLUSTERING_DELAY_SECONDS))
                self._clustering_at[collection] = (now + QUIET_SECONDS, deadline)
        except Exception as error:  # One collection's fault must not stop the others.
            is_outage = isinstance(error, OutageError)
            log.warning(
                "%s: %s", collection, error, exc_info=not (is_outage or isinstance(error, FacelineError))
            )
            if not is_outage:
                message = str(error) if isinstance(error, FacelineError) else "its log has the cause."
                self._root.open_collection(collection).indexer_hints.report_error(message)
            self._due_at[collection] = time.monotonic() + (
                POLL_TIMEOUT_SECONDS if is_outage else ERROR_DELAY_SECONDS
            )

    def _start_clustering(self) -> None:
        """A first clustering can take minutes, so it has its own thread."""
        if self._clustering and not self._clustering.done():
            return
        for collection, times in self._clustering_at.items():
            if min(times) <= time.monotonic() and collection not in self._due_at:
                del self._clustering_at[collection]
                self._clustering = self._pool.submit(self._cluster_collection, collection)
                return

    def _cluster_collection(self, collection: str) -> None:
        try:
            if require_collection(self._root, collection):
                indexer = self._get_indexer(collection)
                indexer.cluster_faces(indexer.open_database())
        except Exception as error:
            log.warning(
                "%s: clustering failed: %s", collection, error, exc_info=not isinstance(error, OutageError)
            )
            time.sleep(ERROR_DELAY_SECONDS)
            self._root.indexer_hints.publish_hint(collection=collection)
