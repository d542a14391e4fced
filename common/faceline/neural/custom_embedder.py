"""Validates a user's ONNX embedder on synthetic people.

An ONNX file does not say how its input is scaled, and a wrongly scaled input still produces numbers, so
both scalings are tried.
"""

from pathlib import Path

import numpy as np

from faceline.arrays import Arrays, Floats, Ids, Pixels
from faceline.errors import FacelineError, InvalidInputError
from faceline.neural.alignment import ARCFACE_SIDE, align_on_eyes_and_mouth
from faceline.neural.embedder import Embedder, InputFormat
from faceline.neural.session import CPU_PROVIDER
from faceline.neural.transforms import ImagePyramid, to_complex
from faceline.synthetic import portrait

INPUT_FORMATS = (InputFormat.RAW, InputFormat.NORMALIZED)
MAX_FILE_BYTES = 1 << 30
PERSON_COUNT, PHOTOS_PER_PERSON = 12, 2
MIN_D_PRIME = 2.0
MIN_D_PRIME_RATIO = 1.3
"""A scaling is chosen when its d' is this many times the other's."""
MAX_EQUIVALENT_DISTANCE = 0.05
"""If the two scalings give embeddings this close, the choice does not matter."""


def load_custom_embedder(path: Path, pixels: str | None = None, provider: str = CPU_PROVIDER) -> Embedder:
    """The option `pixels` decides the scaling if validation cannot, and is refused if it contradicts it."""
    if pixels not in (None, *INPUT_FORMATS):
        raise InvalidInputError(f"pixels must be {' or '.join(INPUT_FORMATS)}, not {pixels!r}.")
    arrays = {"graph": _read_graph(path)}
    person_ids, faces = generate_validation_faces()
    try:
        embeddings = {key: Embedder(arrays, key, provider).compute_embeddings(faces) for key in INPUT_FORMATS}
    except FacelineError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        raise InvalidInputError(
            f"{path} is not an ONNX embedder of (1, 3, {ARCFACE_SIDE}, {ARCFACE_SIDE}) floats: {error}"
        ) from error
    d_primes = {key: compute_d_prime(embeddings[key], person_ids) for key in INPUT_FORMATS}
    worse, better = sorted(INPUT_FORMATS, key=d_primes.__getitem__)
    if d_primes[better] < MIN_D_PRIME:
        raise InvalidInputError(
            f"{path} does not separate people, with RGB pixels from 0 to 255 or from -1 to 1. "
            "Is it a face embedder that takes the ArcFace alignment?"
        )
    is_decided = d_primes[better] > MIN_D_PRIME_RATIO * d_primes[worse]
    if is_decided and pixels == worse:
        raise InvalidInputError(f"{path} separates people far better with pixels={better} than {worse}.")
    max_distance = np.linalg.norm(embeddings[better] - embeddings[worse], axis=1).max()
    if not is_decided and pixels is None and max_distance > MAX_EQUIVALENT_DISTANCE:
        raise InvalidInputError(
            f"Cannot determine the input scaling of {path}. Add the option pixels=raw (0 to 255, as SFace) "
            "or pixels=normalised (-1 to 1, as ArcFace and AuraFace)."
        )
    input_format = InputFormat(pixels or better)
    reference: Arrays = {"reference_input": faces[:1], "reference_output": embeddings[input_format][:1]}
    return Embedder(arrays | reference, input_format, provider)


def compute_d_prime(embeddings: Floats, person_ids: Ids) -> float:
    """Return the gap between mean impostor and genuine distances, in pooled standard deviations."""
    first, second = np.triu_indices(len(embeddings), 1)
    distances = np.linalg.norm(embeddings[first] - embeddings[second], axis=1)
    is_genuine = person_ids[first] == person_ids[second]
    genuine, impostor = distances[is_genuine], distances[~is_genuine]
    pooled_std = np.sqrt((genuine.var() + impostor.var()) / 2)
    return float((impostor.mean() - genuine.mean()) / pooled_std) if pooled_std > 0 else 0.0


def generate_validation_faces() -> tuple[Ids, Pixels]:
    """Return person ids and ArcFace crops of synthetic portraits."""
    person_ids, faces = np.arange(PERSON_COUNT).repeat(PHOTOS_PER_PERSON), []
    for index, person_id in enumerate(person_ids.tolist()):
        pixels, points = portrait(person_id, index % PHOTOS_PER_PERSON, (240, 320))
        faces.append(align_on_eyes_and_mouth(ImagePyramid(pixels), to_complex(points)[None]))
    return person_ids, np.concatenate(faces)


def _read_graph(path: Path) -> Pixels:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"The embedder {path} exceeds the limit of {MAX_FILE_BYTES >> 20} MB.")
        return np.frombuffer(path.read_bytes(), np.uint8)
    except OSError as error:
        raise InvalidInputError(f"Cannot read the embedder {path}: {error.strerror}.") from error
