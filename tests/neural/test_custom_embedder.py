import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from faceline.errors import InvalidInputError
from faceline.media.decoding import ArrayPage
from faceline.neural import custom_embedder
from faceline.neural.custom_embedder import load_custom_embedder
from faceline.neural.embedder import InputFormat
from faceline.neural.sface_graph import build_sface_graph
from faceline.neural.weights import SFACE
from faceline.pipeline.stages import find_faces
from faceline.recipes import create_recipe, load_recipe
from faceline.synthetic import portrait


def write_graph(path, nodes, constants=(), side=112):
    """Write a graph from "data" to its last node, with a fixed batch size of 1."""
    inputs = [helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, 3, side, side])]
    graph = helper.make_graph(
        nodes, "test", inputs, [onnx.ValueInfoProto(name=nodes[-1].output[0])], constants
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


@pytest.fixture(autouse=True)
def small_validation_set(monkeypatch):
    monkeypatch.setattr(custom_embedder, "PERSON_COUNT", 4)


@pytest.fixture(scope="module")
def paths(models, tmp_path_factory):
    """SFace as a custom embedder of each input format."""
    directory, paths = tmp_path_factory.mktemp("embedders"), {}
    sface = onnx.load_from_string(build_sface_graph((models / SFACE.name).read_bytes()).tobytes()).graph
    _, cast, *trunk = sface.node
    for input_format, gain, shift in ((InputFormat.RAW, 1, 0), (InputFormat.NORMALIZED, 127.5, 127.5)):
        nodes = [
            helper.make_node("Mul", ["data", "gain"], ["scaled"]),
            helper.make_node("Add", ["scaled", "shift"], cast.output),
        ]
        constants = [numpy_helper.from_array(np.float32(v), k) for k, v in (("gain", gain), ("shift", shift))]
        path = directory / f"{input_format}.onnx"
        paths[input_format] = write_graph(path, [*nodes, *trunk], [*constants, *sface.initializer])
    return paths


def test_contradicted_scaling_is_refused(paths):
    with pytest.raises(InvalidInputError, match="better with pixels=raw"):
        load_custom_embedder(paths[InputFormat.RAW], "normalised")


def test_undecided_validation_asks_for_the_option(paths, monkeypatch):
    monkeypatch.setattr(custom_embedder, "PERSON_COUNT", 1)
    monkeypatch.setattr(custom_embedder, "compute_d_prime", lambda *_: 5)
    with pytest.raises(InvalidInputError, match="Add the option pixels="):
        load_custom_embedder(paths[InputFormat.RAW])
    assert load_custom_embedder(paths[InputFormat.RAW], "raw").input_format is InputFormat.RAW


@pytest.mark.parametrize("input_format", [InputFormat.RAW, InputFormat.NORMALIZED])
def test_stored_custom_embedder_has_its_scaling_and_separates_people(paths, runtime, input_format):
    recipe = load_recipe(create_recipe("auto", {"embedder": str(paths[input_format])}, runtime).data)
    pages = [ArrayPage(portrait(person, shot)[0]) for shot in range(2) for person in range(30, 33)]
    aligned_faces = np.array([find_faces(recipe, page)[0][0].aligned_face for page in pages])

    first, second = recipe.compute_features(aligned_faces).reshape(2, 3, -1)

    assert recipe.data.settings["embedder"] == input_format
    assert (first @ second.T).argmax(axis=1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 1, atol=1e-5)
    assert recipe.matcher.impostors is None


def test_invalid_files_are_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    pooling = [helper.make_node("GlobalMaxPool", ["data"], ["output"])]
    for path, message in (
        (tmp_path / "absent.onnx", "Cannot read"),
        (tmp_path / "text.onnx", "not an ONNX embedder"),
        (write_graph(tmp_path / "large.onnx", pooling, side=224), "not an ONNX embedder"),
        (write_graph(tmp_path / "pooling.onnx", pooling), "does not separate people"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            load_custom_embedder(path)
