"""`faceline model download`."""

from pathlib import Path
from typing import Annotated

import typer


def download_weights(
    directory: Annotated[Path, typer.Argument(file_okay=False, help="Where to put the two files.")],
) -> None:
    """Save the neural recipe's weights, for a machine with no internet access."""
    from faceline.neural.weights import SFACE, YUNET, read_weights, write_atomically
    from faceline.settings import Settings

    for weights in (YUNET, SFACE):
        print(write_atomically(directory / weights.name, read_weights(weights, Settings.load().models)))
    print("Copy the directory to the other machine, and set FACELINE_MODELS to it there.")
