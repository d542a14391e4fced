"""Loading of the `.npz` files that `faceline model fit-...` writes and recipe options refer to."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np

from faceline.arrays import Arrays
from faceline.errors import InvalidInputError

T = TypeVar("T")


def load_fitted_file(recipe_name: str, path: str | Path, kind: str, build: Callable[[Arrays], T]) -> T:
    """Return `build` applied to the arrays in `path`. Raise InvalidInputError if either step fails."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return build(dict(np.load(file)))
    except OSError as error:
        raise InvalidInputError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(
            f"{path} is not a {kind} of the {recipe_name} recipe; `faceline model fit-{kind}` writes one."
        ) from error
