"""The models and recipes that one process holds for all collections, under one memory limit."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faceline.gallery.model_cache import Model
    from faceline.recipes.base import Recipe

MAX_VERSIONS_PER_COLLECTION = 4
MAX_RECIPE_COUNT = 4


class LoadedModels:
    """The least recently used go first. The model in use stays, even if it alone is past `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._lock = max_bytes, threading.RLock()
        self._models: OrderedDict[str, OrderedDict[tuple[str, int], Model]] = OrderedDict()
        self._recipes: OrderedDict[str, Recipe] = OrderedDict()

    def get_model(self, collection: str, key: tuple[str, int], load: Callable[[], Model]) -> Model:
        with self._lock:
            model = self._models.get(collection, {}).get(key)  # type: ignore[call-overload]
        loaded: Model = model or load()
        with self._lock:
            versions = self._models.setdefault(collection, OrderedDict())
            loaded = versions.setdefault(key, loaded)
            versions.move_to_end(key)
            self._models.move_to_end(collection)
            if len(versions) > MAX_VERSIONS_PER_COLLECTION:
                versions.popitem(last=False)
        return loaded

    def get_recipe(self, digest: str, load: Callable[[], Recipe]) -> Recipe:
        """Collections with equal recipes share one instance, and so one inference session."""
        recipe = self._recipes.get(digest) or load()
        with self._lock:
            recipe = self._recipes.setdefault(digest, recipe)
            self._recipes.move_to_end(digest)
            if len(self._recipes) > MAX_RECIPE_COUNT:
                self._recipes.popitem(last=False)
        return recipe

    def enforce_limit(self) -> None:
        """Call after a model has loaded shards."""
        with self._lock:
            entries = [(versions, key) for versions in self._models.values() for key in versions]
            excess_bytes = sum(versions[key].shard_bytes for versions, key in entries) - self._max_bytes
            for versions, key in entries[:-1]:
                if excess_bytes <= 0:
                    break
                excess_bytes -= versions.pop(key).shard_bytes

    def drop_collection(self, collection: str) -> None:
        """Recipes go too, since a fitted one is derived from gallery photos."""
        with self._lock:
            self._models.pop(collection, None)
            self._recipes.clear()

    def drop_all(self) -> None:
        with self._lock:
            self._models.clear()
            self._recipes.clear()
