"""`client.models`: listing, training, activating and pruning model versions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from faceline.access import DIRECT_KEY_ID, Permission, get_key_id
from faceline.catalog.events import Event, EventLog
from faceline.endpoints import endpoint
from faceline.errors import InvalidInputError, NotFoundError
from faceline.fpir import DEFAULT_FPIR, validate_fpir
from faceline.gallery.pruning import VersionPruner
from faceline.gallery.repository import GalleryRepository
from faceline.gallery.versions import (
    DEFAULT_SHARD_COUNT,
    DRAFT_PREFIX,
    MAX_SHARD_COUNT,
    ModelManifest,
    ModelRegistry,
)
from faceline.jobs.repository import JobRepository
from faceline.jobs.types import JobState, TrainingJob, create_job_id
from faceline.schemas import Fpir, JobStatus, ModelInfo
from faceline.services.job_status import JobStatusReader

DEFAULT_KEEP_COUNT = 3
ACTIVE_ALIAS = "active"
ModelInfos = list[ModelInfo]
VersionNames = list[str]


@dataclass
class ModelService:
    _pruner: VersionPruner
    _jobs: JobRepository
    _versions: ModelRegistry
    _gallery: GalleryRepository
    _events: EventLog
    _statuses: JobStatusReader

    def ensure(
        self, recipe: str | None = None, options: Mapping[str, str] | None = None, shards: int | None = None
    ) -> ModelInfo:
        """Return the active version. A store that has none gets an empty one of `recipe`."""
        shard_count = _get_shard_count(shards, DEFAULT_SHARD_COUNT)
        return self.show(self._gallery.get_or_create_active_name(recipe, options, shard_count))

    @endpoint(
        "GET",
        "/models",
        Permission.READ,
        "list_models",
        sort_key=lambda model: (-int(model.name.removeprefix("v")),),
    )
    def list(self) -> ModelInfos:
        """List the versions, newest first."""
        active_name = self._gallery.get_or_create_active_name()
        return [_describe_version(v, active_name) for v in self._versions.list_versions() if not v.is_draft]

    def show(self, name: str | None = None) -> ModelInfo:
        """Describe a version; by default, the active one."""
        return self.get_version(name or ACTIVE_ALIAS)

    @endpoint("GET", "/models/{version}", Permission.READ, "show_model")
    def get_version(self, name: str) -> ModelInfo:
        """Describe a version, or the active one for the name `active`."""
        active_name = self._gallery.get_or_create_active_name()
        version = self._get_published_version(active_name if name == ACTIVE_ALIAS else name)
        return _describe_version(version, active_name)

    @endpoint("GET", "/models/{version}/threshold", Permission.READ, "get_threshold")
    def get_threshold(self, name: str, *, strangers: Fpir = DEFAULT_FPIR) -> float:
        """Return the score that a face must pass to be named, at the false positive rate `strangers`."""
        validate_fpir(strangers)
        model = self._gallery.models.get_current_model(self.get_version(name).name)
        return model.calibration.get_threshold(strangers)

    @endpoint("POST", "/models/train", Permission.ADMIN, "train_model", status_code=202, body_name="Training")
    def train(
        self,
        *,
        recipe: str | None = None,
        options: Mapping[str, str] | None = None,
        shards: int | None = None,
        fit: bool | None = None,
    ) -> JobStatus:
        """Start a job that rebuilds the model from the stored gallery photos and activates it.

        What is not given stays as in the active version, but `recipe` and `options` start from the recipe's
        defaults. `fit` fits the feature space on the gallery.
        """
        if get_key_id() != DIRECT_KEY_ID:
            _reject_file_options(options or {})
        active = self._versions.get_version(self._gallery.get_or_create_active_name(recipe))
        is_same_recipe = recipe is None and not options
        new_recipe = (
            self._gallery.upgrade_recipe(self._gallery.models.get_recipe(active.unfitted_space_digest))
            if is_same_recipe
            else self._gallery.create_recipe(recipe or active.recipe, options)
        )
        job_id = create_job_id()
        job = TrainingJob(
            id=job_id,
            state=JobState.LISTING,
            title=f"train {new_recipe.data.name}",
            model=DRAFT_PREFIX + job_id,
            source_version=active.name,
            shard_count=_get_shard_count(shards, len(active.shard_digests)),
            fit=is_same_recipe and bool(active.training_person_ids) if fit is None else fit,
        )
        with self._gallery.hold_lock():
            draft = self._gallery.models.put_recipe(new_recipe)
            self._versions.overwrite_version(draft.model_copy(update={"name": job.model}))
            self._jobs.create_job(job)
        self._events.append_event(Event(action="train", subject=job_id))
        return self._statuses.get_status(job_id)

    @endpoint("POST", "/models/{version}/activate", Permission.ADMIN, "activate_model")
    def activate(self, name: str) -> ModelInfo:
        """Make a version the active one, which also rolls back. Running jobs keep their version."""
        with self._gallery.hold_lock():
            self._versions.activate_version(self._get_published_version(name).name)
        self._events.append_event(Event(action="activate", model=name))
        return self.show(name)

    @endpoint("POST", "/models/prune", Permission.ADMIN, "prune_models", body_name="Pruning")
    def prune(self, keep: int = DEFAULT_KEEP_COUNT) -> VersionNames:
        """Remove all versions but the newest `keep`, the active one and those in use. Return their names."""
        if keep < 0:
            raise InvalidInputError(f"The number of versions to keep is 0 or more, not {keep}.")
        self._gallery.get_or_create_active_name()
        with self._gallery.hold_lock():
            names = self._pruner.prune_to_count(self._gallery.models, keep)
        self._events.append_event(Event(action="prune", count=len(names)))
        return names

    def _get_published_version(self, name: str) -> ModelManifest:
        if (version := self._versions.get_version(name)).is_draft:
            raise NotFoundError(f"There is no model version {name!r}.")
        return version


def _reject_file_options(options: Mapping[str, str]) -> None:
    """An HTTP caller must not make the server read its own disk."""
    for name, value in options.items():
        if not re.fullmatch(r"[\w.,+-]{0,100}", value) or (value and Path(value).exists()):
            raise InvalidInputError(
                f"The option {name!r} names a file, which needs direct access to the servers."
            )


def _get_shard_count(requested: int | None, default: int) -> int:
    if requested is not None and not 1 <= requested <= MAX_SHARD_COUNT:
        raise InvalidInputError(f"A gallery has from 1 to {MAX_SHARD_COUNT} shards, not {requested}.")
    return requested or default


def _describe_version(version: ModelManifest, active_name: str) -> ModelInfo:
    return ModelInfo(
        active=version.name == active_name,
        fitted=bool(version.training_person_ids),
        shards=len(version.shard_digests),
        people=version.person_count,
        photos=version.photo_count,
        **version.model_dump(include=set(ModelInfo.model_fields)),
    )
