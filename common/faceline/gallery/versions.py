"""Model versions: immutable manifests of content-addressed artifacts, and the pointer to the active one."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count

from pydantic import Field

from faceline.errors import FacelineError, NotFoundError
from faceline.storage.documents import Document
from faceline.storage.object_keys import (
    ACTIVE_VERSION_KEY,
    ARTIFACTS_PREFIX,
    VERSIONS_PREFIX,
    get_version_key,
)
from faceline.storage.object_store import ObjectInfo, ObjectStore

DEFAULT_SHARD_COUNT = 8
MAX_SHARD_COUNT = 4096
DRAFT_PREFIX = "draft-"
VERSION_NAME_PATTERN = re.compile(r"v[0-9]{1,12}|draft-[0-9a-f]{16}")


class ModelManifest(Document):
    """Each digest names an artifact."""

    name: str = ""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    note: str = ""

    recipe: str
    feature_space_digest: str = Field(alias="space")
    """The recipe's settings and parameters. Features are comparable if their digests are equal."""
    unfitted_space_digest: str = Field(alias="unfitted_space")
    training_person_ids: list[int] = Field(default=[], alias="fitted_on")
    """The people whose photos the feature space was fitted on."""
    crop_format: str = Field(alias="views")
    recipe_hint: str | None = Field(default=None, alias="advice")
    """Shown to a user whose photos the recipe mostly rejects or confuses."""

    shard_digests: list[str] = Field(default=[], alias="shards")
    table_digests: list[str] = Field(default=[], alias="rosters")
    """Each shard's gallery table, with every photo; the shard itself keeps only prototypes."""
    calibration_digest: str = Field(default="", alias="calibration")
    person_count: int = Field(default=0, alias="people")
    photo_count: int = Field(default=0, alias="photos")
    held_out_accuracy: float | None = None
    threshold: float = 1
    """At the default false positive identification rate."""
    lowest_supported_rate: float = 1

    @property
    def is_draft(self) -> bool:
        """A draft has a recipe and no gallery. Only its training job uses it."""
        return self.name.startswith(DRAFT_PREFIX)

    def get_artifact_keys(self) -> set[str]:
        digests = (self.feature_space_digest, self.unfitted_space_digest, self.calibration_digest)
        return {ARTIFACTS_PREFIX + digest for digest in (*digests, *self.shard_digests, *self.table_digests)}


class ActiveVersionPointer(Document):
    active: str
    max_version_number: int = Field(alias="highest")


class ModelRegistry:
    def __init__(self, store: ObjectStore) -> None:
        self._store = store

    def get_pointer(self) -> tuple[ActiveVersionPointer | None, str | None]:
        """Return the pointer and its ETag."""
        data, etag = self._store.get_with_etag(ACTIVE_VERSION_KEY)
        return (ActiveVersionPointer.from_json(data) if data else None), etag

    def get_active_name(self) -> str | None:
        pointer, _ = self.get_pointer()
        return pointer.active if pointer else None

    def get_version(self, name: str) -> ModelManifest:
        is_valid = VERSION_NAME_PATTERN.fullmatch(name)
        if is_valid and (version := ModelManifest.from_store(self._store, get_version_key(name))):
            return version
        raise NotFoundError(
            f"There is no model version {name!r}; `faceline model list` shows those there are."
        )

    def list_versions(self) -> list[ModelManifest]:
        """Newest first, drafts included."""
        versions = map(ModelManifest.from_json, self._store.read_prefix(VERSIONS_PREFIX))
        return sorted(versions, key=lambda version: (len(version.name), version.name), reverse=True)

    def publish_version(
        self, version: ModelManifest, pointer: ActiveVersionPointer | None, etag: str | None
    ) -> ModelManifest | None:
        """Number, store and activate `version`. Return None if the pointer has changed since `etag`."""
        for number in count(pointer.max_version_number + 1 if pointer else 1):
            version = version.model_copy(update={"name": f"v{number}", "created": datetime.now(UTC)})
            if self._store.create_object(get_version_key(version.name), version.to_json()):
                break
        new_pointer = ActiveVersionPointer(active=version.name, max_version_number=number)
        if self._store.put_if_unchanged(ACTIVE_VERSION_KEY, new_pointer.to_json(), etag):
            return version
        self.delete_version(version.name)
        return None

    def activate_version(self, name: str) -> None:
        def move_pointer(data: bytes | None) -> bytes:
            number = ActiveVersionPointer.from_json(data).max_version_number if data else 0
            return ActiveVersionPointer(active=name, max_version_number=max(number, int(name[1:]))).to_json()

        self._store.update_object(ACTIVE_VERSION_KEY, move_pointer)

    def overwrite_version(self, version: ModelManifest) -> None:
        """For drafts, and for erasure, which is the one exception to immutability."""
        self._store.put_object(get_version_key(version.name), version.to_json())

    def delete_version(self, name: str) -> None:
        self._store.delete_objects([get_version_key(name)])

    def put_artifact(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._store.put_object(ARTIFACTS_PREFIX + digest, data)
        return digest

    def get_artifact(self, digest: str) -> bytes:
        data = self._store.get_object(ARTIFACTS_PREFIX + digest)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            cause = "is missing" if data is None else "does not match its hash"
            raise FacelineError(
                f"Model artifact {digest[:12]} {cause}; activate another version, or restore it."
            )
        return data

    def list_unused_artifacts(self) -> Iterator[ObjectInfo]:
        """The caller must hold the gallery lock, since artifacts are stored before their manifest."""
        artifacts = list(self._store.list_objects(ARTIFACTS_PREFIX))
        used_keys = {key for version in self.list_versions() for key in version.get_artifact_keys()}
        return (artifact for artifact in artifacts if artifact.key not in used_keys)
