"""Assembles ONNX graphs that take (n, height, width, 3) RGB bytes, in float32 or int8."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from faceline.arrays import Array, Floats, Pixels

INPUT_NAME = "pixels"
OPSET = 13
IR_VERSION = 8
MAX_WEIGHT = 63
"""A CPU without VNNI adds two products of bytes in 16 bits, which larger int8 weights can saturate."""
MAX_DEPTHWISE_WEIGHT = 127
"""Depthwise kernels accumulate in 32 bits on every CPU."""


@dataclass
class Layer:
    """A convolution or fully connected layer, with its batch normalization folded in."""

    kernel: Floats
    """(outputs, inputs per group, height, width)."""
    bias: Floats
    stride: int = 1
    slopes: Floats | None = None
    """Of the PReLU that follows, if any."""

    @property
    def is_depthwise(self) -> bool:
        return bool(self.kernel.shape[1] == 1)


class GraphBuilder:
    """Methods that add nodes return the name of the last node's output."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output_name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output_name], **attributes))
        return output_name

    def add_input(self, offset: int = 0, *, quantized: bool = False) -> str:
        """Add the input, minus `offset`, as (n, 3, height, width) floats."""
        tensor = self.add_node("Transpose", INPUT_NAME, perm=[0, 3, 1, 2])
        tensor = self.add_node("Cast", tensor, to=TensorProto.FLOAT)
        tensor = self.add_node("Sub", tensor, np.float32(offset)) if offset else tensor
        # OpenVINO removes a quantization of scale 1, and then runs the first convolution in float32.
        scale = 1.001
        return (
            self.quantize_activation(tensor, -offset * scale, (255 - offset) * scale) if quantized else tensor
        )

    def quantize_activation(self, tensor: str, low: float, high: float) -> str:
        """Round `tensor` to 256 levels from `low` <= 0 to `high`."""
        scale = np.float32((high - low) / 255)
        parameters = scale, np.uint8(round(-low / scale))
        tensor = self.add_node("QuantizeLinear", tensor, *parameters)
        return self.add_node("DequantizeLinear", tensor, *parameters)

    def quantize_weights(self, weights: Floats, max_weight: int) -> str:
        """Add `weights` as integers up to `max_weight`, with one scale per output channel."""
        rows = weights.reshape(len(weights), -1)
        scales = (np.abs(rows).max(axis=1).clip(1e-9) / max_weight).astype(np.float32)
        integers = np.rint(rows / scales[:, None]).astype(np.int8).reshape(weights.shape)
        return self.add_node("DequantizeLinear", integers, scales, np.zeros(len(scales), np.int8), axis=0)

    def add_convolution(self, tensor: str, layer: Layer, *, quantized: bool = False) -> str:
        max_weight = MAX_DEPTHWISE_WEIGHT if layer.is_depthwise else MAX_WEIGHT
        kernel = self.quantize_weights(layer.kernel, max_weight) if quantized else layer.kernel
        side = layer.kernel.shape[2]
        tensor = self.add_node(
            "Conv",
            tensor,
            kernel,
            layer.bias,
            kernel_shape=[side] * 2,
            pads=[side // 2] * 4,
            strides=[layer.stride] * 2,
            group=len(layer.kernel) if layer.is_depthwise else 1,
        )
        return tensor if layer.slopes is None else self.add_node("PRelu", tensor, layer.slopes[:, None, None])

    def serialize_graph(self, output_names: list[str], input_side: int | None = None) -> Pixels:
        """Return the bytes of the ONNX file. With no `input_side`, the graph accepts any image size."""
        input_shape = ["n", input_side or "height", input_side or "width", 3]
        graph = helper.make_graph(
            self._nodes,
            "faceline",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return np.frombuffer(model.SerializeToString(), np.uint8)

    def _add_constant(self, value: Array | np.generic) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def read_graph(weights: bytes) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """Return the nodes of an ONNX file, and its constants by name."""
    graph = onnx.load_from_string(weights).graph
    return list(graph.node), {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
