"""`faceline model fit-background`."""

from pathlib import Path
from typing import Annotated

import typer

from faceline.errors import InvalidInputError
from faceline.recipes import RuntimeOptions, create_recipe
from faceline_workers.cli import options as opt


def fit_background(
    sets: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            file_okay=False,
            metavar="SET...",
            help="Directories with photos/ and a truth.csv with the columns source, person, x, y, w and h.",
        ),
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The .npz file to write.")],
    recipe: Annotated[str, typer.Option(help="eigenface or neural.")] = "eigenface",
    set_: opt.RecipeOptions = None,
) -> None:
    """Fit a recipe's background statistics on people outside your gallery, for its option background=FILE."""
    import numpy as np
    from rich.console import Console
    from rich.progress import track

    from faceline.pipeline.stages import find_faces
    from faceline.recipes import eigenface
    from faceline.recognition.matcher import EMBEDDING_MATCHING, Matcher
    from faceline.settings import Settings
    from faceline.training.face_space import fit_eigenface_background
    from faceline.training.labeled_faces import load_labeled_faces

    if not out.parent.is_dir():
        raise InvalidInputError(f"Cannot write {out.name}: the directory {out.parent} does not exist.")
    loaded_recipe = create_recipe(
        recipe, opt.parse_recipe_options(set_), RuntimeOptions.from_settings(Settings.load())
    )
    console = Console(stderr=True)
    names, aligned_faces = [], []
    for directory in sets:
        faces = load_labeled_faces(directory, lambda page: find_faces(loaded_recipe, page)[0])
        for name, face in track(faces, description="Detecting faces", console=console, transient=True):
            if name and face and face.nameable:
                names.append(name)
                aligned_faces.append(face.aligned_face)
    if not aligned_faces:
        raise InvalidInputError("No face was found in a box of truth.csv that names its person.")

    unique_names, person_ids = np.unique(names, return_inverse=True)
    if loaded_recipe.data.name == eigenface.NAME:
        arrays = fit_eigenface_background(person_ids, np.stack(aligned_faces))
    else:
        features = loaded_recipe.compute_features(np.stack(aligned_faces))
        arrays = Matcher(EMBEDDING_MATCHING).fit_impostors(features, person_ids).to_arrays()
    with out.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    console.print(
        f"Fitted on {len(aligned_faces)} faces of {len(unique_names)} people; wrote {out}.", markup=False
    )
