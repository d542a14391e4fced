"""`identify` and `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from faceline.fpir import DEFAULT_FPIR
from faceline_workers.cli import options as opt

Photo = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
FaceNumber = Annotated[int, typer.Option(metavar="N", help="The face to compare; 1 is the largest.")]


def identify_faces(
    photos: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)],
    gallery: opt.Gallery = None,
    recipe: opt.Recipe = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    unique_names: opt.UniqueNames = True,
    as_json: opt.Json = False,
) -> None:
    """Name the people in a few photos synchronously, storing nothing. With --json, one record per line."""
    from faceline_workers.cli.display import out, print_json

    with opt.open_client(gallery, recipe) as client:
        for photo in photos:
            record = client.identify(photo, strangers=strangers, unique_names=unique_names)
            if as_json:
                print_json(record)
                continue
            names = [
                f"{face.person} ({face.matches[0].score:.3f})" if face.person else "unknown"
                for face in record.faces
            ]
            out.print(f"{record.source}: {record.error or ', '.join(names) or 'no face'}")


def verify_faces(
    first: Photo,
    second: Photo,
    recipe: opt.Recipe = None,
    strangers: opt.Strangers = DEFAULT_FPIR,
    first_face: FaceNumber = 1,
    second_face: FaceNumber = 1,
    as_json: opt.Json = False,
) -> None:
    """Check whether two photos show the same person."""
    from faceline_workers.cli.display import out, print_json

    with opt.open_client(None, recipe, needs_gallery=False) as client:
        result = client.verify(
            first, second, strangers=strangers, first_face=first_face, second_face=second_face
        )
    if as_json:
        return print_json(result)
    for option, path, face in (("first", first, result.first_face), ("second", second, result.second_face)):
        if face.face_count > 1:
            x, y, width, height = map(round, face.box)
            out.print(
                f"{path.name} has {face.face_count} faces. Compared face {face.number}, {width}x{height} at "
                f"({x}, {y}) on page {face.page}; --{option}-face N selects another."
            )
    answer = "The same person" if result.same else "Not recognized as the same person"
    return out.print(f"{answer}: score {result.score:.4f}, threshold {result.threshold:.4f}.")
