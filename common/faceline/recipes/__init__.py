"""The registry of recipes: each is one way to detect faces and compute their features."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from faceline.errors import DownloadError, InvalidInputError

if TYPE_CHECKING:
    from faceline.recipes.base import Recipe, RecipeData
    from faceline.settings import Settings

AUTO = DEFAULT_RECIPE = "auto"
# Resolved on use, because each recipe has slow imports.
RECIPES = {
    "eigenface": "faceline.recipes.eigenface:EigenfaceRecipe",
    "neural": "faceline.recipes.neural:NeuralRecipe",
}
AUTO_TIMEOUT_SECONDS = 4
"""For each of a file's two addresses, so that a machine with no network waits less than 10 seconds."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RuntimeOptions:
    """What a recipe needs from the local machine. A model version stores none of it."""

    models_directory: Path | None = None
    execution_provider: str = "CPUExecutionProvider"
    default_recipe: str = AUTO
    download_timeout_seconds: float = 30

    @classmethod
    def from_settings(cls, settings: Settings) -> RuntimeOptions:
        return cls(settings.models, settings.execution_provider, settings.recipe)


DEFAULT_RUNTIME = RuntimeOptions()


def create_recipe(
    name: str = AUTO, options: Mapping[str, str] | None = None, runtime: RuntimeOptions = DEFAULT_RUNTIME
) -> Recipe:
    name = runtime.default_recipe if name == AUTO else name
    if name == AUTO:
        return _create_best_available(options or {}, runtime)
    return _get_recipe_class(name).from_options(options or {}, runtime)


def load_recipe(data: RecipeData, runtime: RuntimeOptions = DEFAULT_RUNTIME) -> Recipe:
    return _get_recipe_class(data.name).from_data(data, runtime)


def upgrade_recipe(recipe: Recipe, runtime: RuntimeOptions) -> Recipe:
    """Return the SFace recipe in place of one that has dlib's network, and any other recipe unchanged."""
    if recipe.data.settings.get("embedder") != "dlib":
        return recipe
    try:
        return create_recipe("neural", {}, replace(runtime, download_timeout_seconds=AUTO_TIMEOUT_SECONDS))
    except DownloadError as error:
        logger.warning("The model keeps dlib's network instead of moving to SFace. %s", error)
        return recipe


def _create_best_available(options: Mapping[str, str], runtime: RuntimeOptions) -> Recipe:
    """Return the recipe that `options` belong to; with none, `neural` if its weights can be obtained."""
    if options.keys() & {"embedder", "pixels"}:
        return create_recipe("neural", options, runtime)
    if options:
        try:
            return create_recipe("eigenface", options, runtime)
        except InvalidInputError:
            if options.keys() != {"background"}:  # Both recipes have this option, so the file decides.
                raise
            return create_recipe("neural", options, runtime)
    try:
        return create_recipe("neural", {}, replace(runtime, download_timeout_seconds=AUTO_TIMEOUT_SECONDS))
    except DownloadError as error:
        logger.warning("Using the eigenface recipe, which suits portraits only. %s", error)
        return create_recipe("eigenface", {}, runtime)


def _get_recipe_class(name: str) -> type[Recipe]:
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}; choose from {AUTO}, {', '.join(RECIPES)}.")
    recipe_class: type[Recipe] = resolve_name(RECIPES[name])
    return recipe_class
