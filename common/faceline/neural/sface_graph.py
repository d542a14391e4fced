"""Rebuilds SFace (Zhong and others, 2021) from its published file, for any batch size."""

import numpy as np

from faceline.arrays import Array, Floats, Pixels
from faceline.neural.graph_builder import MAX_WEIGHT, GraphBuilder, Layer, read_attributes, read_graph

INPUT_SIDE = 112
PIXEL_OFFSET = 128
"""The published graph computes (pixel - 127.5) / 128; an int8 zero point must be an integer."""


def build_sface_graph(weights: bytes, ranges: Floats | None = None, *, expose_inputs: bool = False) -> Pixels:
    """Return a graph from aligned faces to (n, 128) embeddings: in int8 given `ranges`, else in float32.

    `ranges` is (2, channel_count): the minimum and maximum of each input channel of each layer but the
    first. `expose_inputs` adds those tensors to the outputs, for measuring the ranges.
    """
    *convolutions, projection = layers = read_layers(weights)
    quantized = ranges is not None
    limits = [] if ranges is None else equalize_channels(layers, ranges)
    builder, layer_inputs = GraphBuilder(), []
    tensor = builder.add_input(PIXEL_OFFSET, quantized=quantized)
    for index, layer in enumerate(convolutions):
        tensor = builder.add_convolution(tensor, layer, quantized=quantized)
        layer_inputs.append(tensor)
        if quantized:
            tensor = builder.quantize_activation(tensor, *limits[index])
    # The int8 kernels keep channels last, so flattening in that order moves no data.
    tensor = builder.add_node("Flatten", builder.add_node("Transpose", tensor, perm=[0, 2, 3, 1]))
    matrix = projection.kernel.transpose(0, 2, 3, 1).reshape(len(projection.kernel), -1)
    matrix_input = builder.quantize_weights(matrix, MAX_WEIGHT) if quantized else matrix
    embedding = builder.add_node("Gemm", tensor, matrix_input, projection.bias, transB=1)
    return builder.serialize_graph([embedding, *(layer_inputs if expose_inputs else [])], INPUT_SIDE)


def read_layers(weights: bytes) -> list[Layer]:
    """Return 27 convolutions and the projection, with the block quantization of the file undone."""
    nodes, constants = read_graph(weights)
    layers: list[Layer] = []
    for node in nodes:
        inputs, attributes = [constants.get(name, np.empty(0)) for name in node.input], read_attributes(node)
        match node.op_type:
            case "DequantizeLinear":
                constants[node.output[0]] = _dequantize_blocks(inputs[0], inputs[1], inputs[2], **attributes)
            case "Reshape":
                constants[node.output[0]] = inputs[0].reshape(inputs[1])
            case "Conv":
                layers.append(
                    Layer(inputs[1], np.zeros(len(inputs[1]), np.float32), attributes["strides"][0])
                )
            case "PRelu":
                layers[-1].slopes = inputs[1].ravel()
            case "BatchNormalization":
                _, gamma, beta, mean, variance = inputs
                gain = gamma / np.sqrt(variance + attributes["epsilon"])
                shift = beta - mean * gain
                if layers[-1].slopes is None:  # After a PReLU, it is folded into the projection instead.
                    layers[-1].kernel *= gain[:, None, None, None]
                    layers[-1].bias = layers[-1].bias * gain + shift
            case "Gemm":
                kernel = inputs[1].reshape(len(inputs[1]), len(gain), 7, 7)
                layers.append(
                    Layer(kernel * gain[:, None, None], inputs[2] + kernel.sum(axis=(2, 3)) @ shift)
                )
    layers[0].kernel /= PIXEL_OFFSET
    layers[0].bias += 0.5 * layers[0].kernel.sum(axis=(1, 2, 3))
    return layers


def equalize_channels(layers: list[Layer], ranges: Floats) -> list[tuple[float, float]]:
    """Rescale `layers` in place so that the channels of each tensor have similar ranges; return its limits.

    An int8 tensor has one scale for all channels. PReLU commutes with a positive factor, so a channel can
    be divided in one layer and multiplied in the next without changing the network's output.
    """
    limits = []
    offsets = np.cumsum([len(layer.bias) for layer in layers[:-2]])
    for source, target, (low, high) in zip(layers, layers[1:], np.split(ranges, offsets, 1), strict=False):
        factors = np.maximum(-low, high)
        factors = factors.clip(factors.max() / 1000)
        if not target.is_depthwise:
            # The factors now share weight scales too, so split the imbalance between the two.
            magnitudes = np.abs(target.kernel).max(axis=(2, 3))
            columns = (magnitudes / magnitudes.mean(axis=1, keepdims=True).clip(1e-12)).max(axis=0)
            balanced = np.sqrt(factors / columns.clip(columns.max() / 100))
            factors = np.maximum(balanced, factors / np.quantile(factors / balanced, 0.99))
        source.kernel /= factors[:, None, None, None]
        source.bias /= factors
        target.kernel *= factors[:, None, None, None] if target.is_depthwise else factors[:, None, None]
        limits.append((float((low / factors).min(initial=0)), float((high / factors).max())))
    return limits


def _dequantize_blocks(
    values: Array, scales: Array, zero_points: Array, block_size: int, axis: int
) -> Floats:
    weights, extent = values.astype(np.float32), tuple(map(slice, values.shape))
    weights -= zero_points.repeat(block_size, axis)[extent]
    weights *= scales.repeat(block_size, axis)[extent]
    return weights
