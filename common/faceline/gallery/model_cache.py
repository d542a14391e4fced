"""Model versions loaded into a process, with each artifact held once."""

import hashlib
import json
import mmap
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from faceline.arrays import Array, Arrays, Floats
from faceline.coordination.messages import ShardGroup
from faceline.gallery.loaded_models import LoadedModels
from faceline.gallery.versions import ModelManifest, ModelRegistry
from faceline.pipeline.features import compute_crop_features
from faceline.pipeline.page_results import StoredFace
from faceline.recipes import RuntimeOptions, load_recipe
from faceline.recipes.base import Recipe, RecipeData
from faceline.recognition.matcher import Calibration
from faceline.storage import array_codec
from faceline.storage.documents import Document

MIN_MAPPED_BYTES = 256 << 10
"""Each memory map holds a file descriptor, so small files are read instead."""
CACHE_FILE_TTL_SECONDS = 600


class RecipeHeader(Document):
    name: str
    settings: str


class Artifact(dict[str, Array]):
    """A plain dict does not support weak references."""


class ModelCache:
    """Given a `directory`, artifacts are memory maps of files in it, which a host's processes share."""

    def __init__(
        self,
        versions: ModelRegistry,
        get_epoch: Callable[[], int],
        runtime: RuntimeOptions,
        loaded: LoadedModels,
        collection: str,
        directory: Path | None = None,
    ) -> None:
        self._versions, self._get_epoch, self._runtime = versions, get_epoch, runtime
        self.loaded, self._collection, self._directory = loaded, collection, directory
        self.epoch: int | None = None
        self._artifacts: WeakValueDictionary[str, Artifact] = WeakValueDictionary()

    def get_model(self, name: str | None) -> "Model":
        """Return the model as of the last `invalidate_if_stale`."""
        key = (name or "", self.invalidate_if_stale() if self.epoch is None else self.epoch)
        return self.loaded.get_model(
            self._collection, key, lambda: Model(self, self._versions.get_version(key[0]))
        )

    def get_current_model(self, name: str | None) -> "Model":
        self.invalidate_if_stale()
        return self.get_model(name)

    def get_recipe(self, digest: str) -> Recipe:
        return self.loaded.get_recipe(digest, lambda: self._load_recipe(digest))

    def invalidate_if_stale(self) -> int:
        """Drop all that was loaded before the last erasure, and return the erasure epoch."""
        if (epoch := self._get_epoch()) != self.epoch:
            if self.epoch is not None:
                self.loaded.drop_collection(self._collection)
            for path in self._directory.glob("*") if self._directory else ():
                if path.name != str(epoch):
                    shutil.rmtree(path, ignore_errors=True)
            self.epoch = epoch
        return epoch

    def get_arrays(self, digest: str) -> Arrays:
        if (artifact := self._artifacts.get(digest)) is None:
            artifact = self._artifacts[digest] = Artifact(
                array_codec.read_arrays(self._fetch_artifact(digest))
            )
        return artifact

    def put_arrays(self, arrays: Arrays, header: bytes = b"") -> str:
        return self._versions.put_artifact(array_codec.serialize_arrays(arrays, header))

    def put_recipe(self, recipe: Recipe) -> ModelManifest:
        """Store `recipe`, and return a manifest for it that has no gallery."""
        data = recipe.data
        header = RecipeHeader(name=data.name, settings=json.dumps(data.settings, sort_keys=True))
        digest = self.put_arrays(array_codec.flatten_groups(data.parts), header.to_json())
        return ModelManifest(
            recipe=data.name,
            feature_space_digest=digest,
            unfitted_space_digest=digest,
            crop_format="-".join(map(str, (data.name, *recipe.aligned_face_shape))),
            recipe_hint=recipe.fallback_hint,
            calibration_digest=self.put_arrays(recipe.matcher.fit_calibration([]).to_arrays()),
        )

    def _load_recipe(self, digest: str) -> Recipe:
        data = self._fetch_artifact(digest)
        header = RecipeHeader.from_json(array_codec.read_header(data))
        parts = array_codec.unflatten_groups(array_codec.read_arrays(data))
        return load_recipe(RecipeData(header.name, json.loads(header.settings), parts), self._runtime)

    def _fetch_artifact(self, digest: str) -> array_codec.Buffer:
        if self._directory is None:
            return self._versions.get_artifact(digest)
        path = self._directory / str(self.epoch) / digest
        with suppress(OSError, ValueError):
            if hashlib.sha256(mapped := _map_file(path)).hexdigest() == digest:
                return mapped
        data = self._versions.get_artifact(digest)
        with suppress(OSError):  # A full or read-only disk only costs memory.
            _write_cache_file(path, data)
            return _map_file(path)
        return data


def _map_file(path: Path) -> array_codec.Buffer:
    with path.open("rb") as file:
        if path.stat().st_size < MIN_MAPPED_BYTES:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _write_cache_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old_path in path.parent.iterdir():  # Existing memory maps stay valid after the unlink.
        if old_path.stat().st_mtime < time.time() - CACHE_FILE_TTL_SECONDS:
            old_path.unlink(missing_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
        file.write(data)
        file.flush()
        if path.exists() and path.read_bytes() != data:
            path.unlink()
        path.hardlink_to(file.name)  # The first writer's file stays, so that all map the same pages.


class Model:
    def __init__(self, cache: ModelCache, version: ModelManifest) -> None:
        self._cache, self.version = cache, version
        self._shards: dict[ShardGroup, list[Arrays]] = {}
        self.shard_bytes = 0

    @property
    def recipe(self) -> Recipe:
        return self._cache.get_recipe(self.version.feature_space_digest)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.from_arrays(self._cache.get_arrays(self.version.calibration_digest))

    def get_shards(self, group: ShardGroup) -> list[Arrays]:
        if group not in self._shards:
            digests = self.version.shard_digests[group.group_index :: group.group_count]
            self._shards[group] = [*map(self._cache.get_arrays, digests)]
            self.shard_bytes += sum(array.nbytes for shard in self._shards[group] for array in shard.values())
            self._cache.loaded.enforce_limit()
        return self._shards[group]

    def search_group(self, group: ShardGroup, features: Floats) -> Arrays:
        return self.recipe.matcher.search_shards(self.get_shards(group), features)

    def recompute_features(self, faces: list[StoredFace], feature_space_digest: str) -> None:
        """Move `faces` from that feature space into this model's. Their crop formats must be equal."""
        if feature_space_digest == self.version.feature_space_digest or not faces:
            return
        zeros = np.zeros(self.recipe.feature_count, np.float32)
        features = compute_crop_features(self.recipe, [face.crop for face in faces if face.crop])
        for face in faces:
            face.features = next(features) if face.crop else zeros
