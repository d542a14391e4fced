"""Rebuilds YuNet (Wu, Peng and Yu, 2023) from its published file, for any batch size and image size."""

import numpy as np

from faceline.arrays import Pixels
from faceline.neural.graph_builder import GraphBuilder, Layer, read_attributes, read_graph

NECK_NAMES = ("256", "246", "236")
"""The published names of the tensors that the heads read, for strides 8, 16 and 32."""


def build_yunet_graph(weights: bytes) -> Pixels:
    """Return a graph from images whose sides 32 divides to one (n, 16, h, w) map for each stride.

    The four heads of a stride are stacked, which fills a vector register: one channel for the class, four
    for the box, one for objectness and ten for the landmarks.
    """
    nodes, constants = read_graph(weights)
    trunk_length = 1 + [node.output[0] for node in nodes].index(NECK_NAMES[0])
    trunk, heads = nodes[:trunk_length], nodes[trunk_length:]
    constants[trunk[0].input[1]] = constants[trunk[0].input[1]][:, ::-1]  # It was trained on BGR.

    builder = GraphBuilder()
    tensors = {trunk[0].input[0]: builder.add_input()}
    for node in trunk:
        inputs = [tensors.get(name) or constants.get(name, "") for name in node.input]
        tensors[node.output[0]] = builder.add_node(node.op_type, *inputs, **read_attributes(node))

    output_names = []
    for neck_name in NECK_NAMES:
        pointwise = [node for node in heads if node.input[0] == neck_name]
        depthwise = [node for source in pointwise for node in heads if node.input[0] == source.output[0]]
        tensor = tensors[neck_name]
        for group in (pointwise, depthwise):
            kernel, bias = (np.concatenate([constants[node.input[i]] for node in group]) for i in (1, 2))
            tensor = builder.add_convolution(tensor, Layer(kernel, bias))
        output_names.append(tensor)
    return builder.serialize_graph(output_names)
