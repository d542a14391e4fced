"""The `faceline model fit-selector` command."""

from pathlib import Path
from typing import Annotated

import typer

from faceline.errors import InvalidInputError


def fit_selector(
    sets: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            file_okay=False,
            metavar="SET...",
            help="Directories containing photos/ and a truth.csv with the columns source, eye1_x, eye1_y, "
            "eye2_x, eye2_y, mouth_x and mouth_y.",
        ),
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The .npz file to write.")],
    variations: Annotated[
        int,
        typer.Option(min=300, help="The number of augmented faces. Time and memory grow with it."),
    ] = 24_000,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the augmentation and the fit.")] = 0,
) -> None:
    """Fit the eigenface recipe's detector on photos with landmarks, for the option selector=FILE."""
    import numpy as np
    from rich.console import Console

    from faceline.exports.records import open_atomically
    from faceline.training.annotations import load_annotations
    from faceline.training.detector import fit_detector

    if not out.parent.is_dir():
        raise InvalidInputError(f"Cannot write {out.name}: the directory {out.parent} does not exist.")
    datasets = [load_annotations(directory) for directory in sets]
    console = Console(stderr=True)
    weights = fit_detector(datasets, variations, seed, report_progress=console.print)
    with open_atomically(out) as file:
        np.savez_compressed(file, allow_pickle=False, **weights.to_arrays())
    console.print(f"Fitted on {sum(map(len, datasets))} photos; wrote {out}.", markup=False)
