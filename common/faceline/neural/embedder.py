"""Computes embeddings of aligned faces, after checking the network against its stored reference output."""

import logging
import platform
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property

import cv2
import numpy as np

from faceline.arrays import Arrays, Floats, Pixels
from faceline.errors import InferenceRuntimeError
from faceline.neural.session import CPU_PROVIDER, InferenceSession, OnnxRuntimeSession, OpenVinoSession

BATCH_SIZE = 4
MIN_REFERENCE_COSINE = 0.97
"""SFace's int8 graph reaches 0.99 when it is computed correctly."""
INT8_MACHINES = ("x86_64", "AMD64")

logger = logging.getLogger(__name__)


class InputFormat(StrEnum):
    """What a stored graph takes. The values are stored, and the last two are public."""

    SFACE = "sface"
    """The 112 px ArcFace crop, as (n, h, w, 3) bytes."""
    DLIB = "dlib"
    """dlib's 150 px chip, as (n, h, w, 3) bytes."""
    RAW = "raw"
    """The ArcFace crop, as (1, 3, h, w) floats from 0 to 255."""
    NORMALIZED = "normalised"
    """The same from -1 to 1."""


class Embedder:
    """`arrays` are stored in the model version.

    They hold `graph` and, except in versions stored by release 0.1, `reference_input` and
    `reference_output`. SFace's `graph` is int8, and its published `weights` give the float32 graph.
    """

    def __init__(self, arrays: Arrays, input_format: InputFormat, provider: str = CPU_PROVIDER) -> None:
        self.arrays, self.input_format, self._provider = arrays, input_format, provider

    def compute_embeddings(self, aligned_faces: Pixels) -> Floats:
        """Return (n, d) embeddings. SFace's keep their norm, which the matcher uses as a quality estimate."""
        return self._embed_faces(self._session, aligned_faces)

    @cached_property
    def _session(self) -> InferenceSession:
        """The fastest session that reproduces the reference output on this machine."""
        for session in self._generate_sessions():
            if "reference_output" not in self.arrays:
                return session
            actual = _normalize_rows(self._embed_faces(session, self.arrays["reference_input"]))
            cosine = (actual * self.arrays["reference_output"]).sum(axis=1).min()
            if cosine >= MIN_REFERENCE_COSINE:
                return session
            logger.warning("Rejected an embedder graph whose cosine to the reference output is %.3f.", cosine)
        raise InferenceRuntimeError(
            f"The embedder computes wrong embeddings on this machine with {self._provider}: its cosine to "
            f"the stored reference output is {cosine:.3f}, and must be at least {MIN_REFERENCE_COSINE}."
        )

    def _generate_sessions(self) -> Iterator[InferenceSession]:
        graph = self.arrays["graph"]
        if self.input_format is InputFormat.SFACE:
            if self._provider == CPU_PROVIDER and platform.machine() in INT8_MACHINES:
                yield OpenVinoSession(graph)
            from faceline.neural.sface_graph import build_sface_graph

            graph = build_sface_graph(self.arrays["weights"].tobytes())
        yield OnnxRuntimeSession(graph, self._provider)

    def _embed_faces(self, session: InferenceSession, aligned_faces: Pixels) -> Floats:
        parts = []
        for start in range(0, len(aligned_faces), BATCH_SIZE):
            batch = aligned_faces[start : start + BATCH_SIZE]
            embeddings = self._run_network(session, batch)
            if self.input_format is not InputFormat.SFACE:  # SFace gains too little for twice the time.
                mirrored = np.array([cv2.flip(aligned_face, 1) for aligned_face in batch])
                embeddings = (embeddings + self._run_network(session, mirrored)) / 2
            parts.append(embeddings)
        is_custom = self.input_format in (InputFormat.RAW, InputFormat.NORMALIZED)
        return _normalize_rows(np.concatenate(parts)) if is_custom else np.concatenate(parts)

    def _run_network(self, session: InferenceSession, aligned_faces: Pixels) -> Floats:
        if self.input_format in (InputFormat.SFACE, InputFormat.DLIB):
            return session.run(aligned_faces)[0]
        planes = aligned_faces.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        if self.input_format is InputFormat.NORMALIZED:
            planes = planes / 127.5 - 1
        # One at a time: many of these graphs fix a batch size of 1, some only in an inner Reshape.
        return np.array([session.run(face[None])[0].ravel() for face in planes], np.float32)


def _normalize_rows(embeddings: Floats) -> Floats:
    norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray(embeddings / norms.clip(np.finfo(np.float32).tiny))
