"""Deleting old model versions, with the artifacts and gallery photos that only they hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING

from faceline.collection_names import split_qualified_id
from faceline.coordination.leases import LeaseTable
from faceline.coordination.messages import BatchMessage
from faceline.gallery.versions import ModelManifest, ModelRegistry
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import Job, JobState, PhotoJob, TrainingJob
from faceline.storage.object_keys import GALLERY_PHOTOS_PREFIX
from faceline.storage.object_store import ObjectStore

if TYPE_CHECKING:
    from faceline.gallery.model_cache import ModelCache

AUTOMATIC_KEEP_COUNT = 20
"""Automatic pruning also runs once in this many versions."""
RETENTION = timedelta(days=30)
MIN_ORPHAN_AGE = timedelta(hours=1)
"""A younger artifact may belong to a publisher whose lock was lost in a Redis restart."""


def select_retained_names(versions: Sequence[ModelManifest], now: datetime) -> set[str]:
    """Of `versions`, newest first, select those that a rollback or an undo may need."""
    names = {version.name for version in versions[:AUTOMATIC_KEEP_COUNT]}
    # Search and erasure need a version of each feature space that stored faces may be in.
    names.update({version.feature_space_digest: version.name for version in reversed(versions)}.values())
    for newer, version in pairwise(versions):
        is_last_of_day = newer.created.date() != version.created.date()
        precedes_loss = newer.photo_count <= version.photo_count  # A removal, merge, training or rollback.
        if now - newer.created < RETENTION and (is_last_of_day or precedes_loss):
            names.add(version.name)
    return names


@dataclass
class VersionPruner:
    """The caller must hold the gallery lock."""

    _store: ObjectStore
    _leases: LeaseTable
    _jobs: JobRepository
    _versions: ModelRegistry
    _collection: str

    def prune_to_count(self, models: ModelCache, keep_count: int) -> list[str]:
        """Keep the newest `keep_count` versions, and those of open, cancelled and retryable jobs."""
        versions = self._versions.list_versions()
        newest_names = [version.name for version in versions if not version.is_draft][:keep_count]
        return self._delete_versions(models, versions, self._jobs.list_jobs(), newest_names)

    def prune_automatically(self, models: ModelCache) -> list[str]:
        """It reads no finished job: one retried after its version has gone uses the active version."""
        versions = self._versions.list_versions()
        keys = map(split_qualified_id, self._jobs.list_open_job_keys())
        jobs = (self._jobs.find_job(job_id) for collection, job_id in keys if collection == self._collection)
        names = select_retained_names(
            [version for version in versions if not version.is_draft], datetime.now(UTC)
        )
        return self._delete_versions(models, versions, filter(None, jobs), names)

    def _delete_versions(
        self,
        models: ModelCache,
        versions: list[ModelManifest],
        jobs: Iterable[Job],
        retained_names: Iterable[str],
    ) -> list[str]:
        kept_names = self._get_names_in_use(jobs).union(retained_names)
        pruned = [version for version in versions if version.name not in kept_names]
        kept_keys = _get_photo_keys(models, (version for version in versions if version.name in kept_names))
        orphan_keys = _get_photo_keys(models, pruned) - kept_keys
        for version in pruned:
            self._versions.delete_version(version.name)
        pruned_keys = {key for version in pruned for key in version.get_artifact_keys()}
        cutoff = datetime.now(UTC) - MIN_ORPHAN_AGE
        self._store.delete_objects(
            artifact.key
            for artifact in self._versions.list_unused_artifacts()
            if artifact.key in pruned_keys or (artifact.modified and artifact.modified < cutoff)
        )
        if orphan_keys:
            keys = (info.key for info in self._store.list_objects(GALLERY_PHOTOS_PREFIX))
            self._store.delete_objects(key for key in keys if key.partition(".")[0] in orphan_keys)
        return [version.name for version in pruned if not version.is_draft]

    def _get_names_in_use(self, jobs: Iterable[Job]) -> set[str | None]:
        names = {self._versions.get_active_name()}
        for job in jobs:
            is_retryable = isinstance(job, PhotoJob) and (
                job.state == JobState.CANCELLED or job.counts.failed
            )
            if is_retryable or not job.ended:
                names |= {job.model, job.source_version if isinstance(job, TrainingJob) else None}
        leases = (lease for lease in self._leases.list_leases() if lease.collection == self._collection)
        return names.union(lease.model for lease in leases if isinstance(lease, BatchMessage))


def _get_photo_keys(models: ModelCache, versions: Iterable[ModelManifest]) -> set[str]:
    from faceline.gallery.table import GalleryTable

    digests = {digest for version in versions for digest in version.table_digests}
    tables = (GalleryTable.from_arrays(models.get_arrays(digest)) for digest in digests)
    return {key for table in tables for key in table.iterate_photo_keys()}
