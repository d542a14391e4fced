"""The rebuilt graphs agree with the published ones, on every instruction set and provider."""

import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from faceline.errors import FacelineError
from faceline.neural import sface_graph
from faceline.neural.custom_embedder import generate_validation_faces
from faceline.neural.detector import Detector
from faceline.neural.embedder import Embedder, InputFormat
from faceline.neural.session import OnnxRuntimeSession, OpenVinoSession
from faceline.neural.transforms import ImagePyramid
from faceline.neural.weights import SFACE, YUNET
from faceline.neural.yunet_graph import build_yunet_graph
from faceline.recipes import load_recipe
from faceline.synthetic import portrait

AVX2_SCRIPT = """
import sys, numpy as np
from faceline.neural.session import OpenVinoSession
arrays = np.load(sys.argv[1])
np.save(sys.argv[2], OpenVinoSession(arrays["graph"]).run(arrays["faces"])[0])
"""


def compute_cosines(first, second):
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.fixture(scope="module")
def faces():
    return generate_validation_faces()[1][-6:]


@pytest.fixture(scope="module")
def published_embeddings(models, faces):
    model = onnx.load(models / SFACE.name)
    del model.graph.input[1:]  # The file also lists its weights as inputs.
    session = OnnxRuntimeSession(np.frombuffer(model.SerializeToString(), np.uint8))
    return np.concatenate(
        [session.run(face.transpose(2, 0, 1)[None].astype(np.float32))[0] for face in faces]
    )


def test_float_graph_matches_the_published_sface(models, faces, published_embeddings):
    [actual] = OnnxRuntimeSession(sface_graph.build_sface_graph((models / SFACE.name).read_bytes())).run(
        faces
    )
    np.testing.assert_allclose(actual, published_embeddings, atol=0.01)


def test_default_features_are_close_to_the_published_sface(recipe, faces, published_embeddings, caplog):
    assert compute_cosines(recipe.compute_features(faces), published_embeddings).min() > 0.985
    assert not caplog.records


def test_features_do_not_depend_on_the_batch(recipe, faces):
    separate = [recipe.compute_features(face[None])[0] for face in faces]
    np.testing.assert_allclose(recipe.compute_features(faces), separate, atol=1e-5)


def test_int8_graph_is_correct_without_vnni(recipe, faces, published_embeddings, tmp_path):
    np.savez(tmp_path / "input.npz", graph=recipe.data.parts["embedder"]["graph"], faces=faces)
    command = [sys.executable, "-c", AVX2_SCRIPT, tmp_path / "input.npz", tmp_path / "output.npy"]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)

    actual = np.load(tmp_path / "output.npy")
    assert compute_cosines(actual, published_embeddings).min() > 0.985
    assert compute_cosines(actual, recipe.compute_features(faces)).min() > 0.99


def test_large_page_is_searched_without_bfloat16(models):
    script = f"""
import numpy as np
from pathlib import Path
from faceline.neural.detector import Detector
from faceline.neural.transforms import ImagePyramid
from faceline.neural.yunet_graph import build_yunet_graph
from faceline.synthetic import portrait
detector = Detector(build_yunet_graph(Path({str(models / YUNET.name)!r}).read_bytes()))
page = np.pad(portrait(0, 0, (240, 320))[0], [(0, 0), (0, 600), (0, 0)])
print(detector.detect_faces(ImagePyramid(page), np.array([0, 0, 840, 320]), 1).scores[0])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    assert float(output) > 0.85


def test_wrong_int8_output_falls_back_to_the_float_graph(
    recipe, faces, published_embeddings, monkeypatch, caplog
):
    monkeypatch.setattr(OpenVinoSession, "run", lambda _, inputs: [np.ones((len(inputs), 128), np.float32)])
    monkeypatch.setattr("platform.machine", lambda: "x86_64")

    np.testing.assert_allclose(
        load_recipe(recipe.data).compute_features(faces), published_embeddings, atol=0.01
    )
    assert "reference output" in caplog.text


def test_embedder_that_never_matches_its_reference_is_an_error(recipe, faces):
    arrays = recipe.data.parts["embedder"]
    embedder = Embedder(arrays | {"reference_output": -arrays["reference_output"]}, InputFormat.SFACE)
    with pytest.raises(FacelineError, match="wrong embeddings on this machine"):
        embedder.compute_embeddings(faces)


def test_other_provider_gets_the_float_graph(recipe, runtime, faces, published_embeddings, monkeypatch):
    monkeypatch.setattr("faceline.neural.embedder.CPU_PROVIDER", "none")  # The CPU stands in for a GPU.
    np.testing.assert_allclose(
        load_recipe(recipe.data, runtime).compute_features(faces), published_embeddings, atol=0.01
    )


def test_unknown_provider_is_an_error_that_lists_the_choices(recipe, runtime, faces):
    with pytest.raises(FacelineError, match=r"Abacus.*CPUExecutionProvider"):
        load_recipe(recipe.data, replace(runtime, execution_provider="Abacus")).compute_features(faces)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_listed_provider_that_does_not_start_is_an_error(recipe, monkeypatch):
    """As with onnxruntime-gpu and no CUDA libraries: the session is created, on the CPU."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    session = OnnxRuntimeSession(recipe.data.parts["detector"]["graph"], "CUDAExecutionProvider")
    with pytest.raises(FacelineError, match="could not start it"):
        session.run(np.zeros((1, 32, 32, 3), np.uint8))


def test_rebuilt_detector_matches_opencv(models):
    pixels, _ = portrait(0, 0, (192, 224))
    opencv = cv2.FaceDetectorYN.create(str(models / YUNET.name), "", (192, 224))
    [expected] = opencv.detect(pixels[..., ::-1].copy())[1]

    detector = Detector(build_yunet_graph((models / YUNET.name).read_bytes()))
    actual = detector.detect_faces(ImagePyramid(pixels), np.array([0, 0, 192, 224]), 1)

    np.testing.assert_allclose([*actual.boxes[0], actual.scores[0]], [*expected[:4], expected[-1]], atol=1e-2)
