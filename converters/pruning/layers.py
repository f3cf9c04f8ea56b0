"""The convolutions of a graph, which are the layers that pruning narrows and trains."""

import onnx_ir as ir

from edgesdk.converters.graph.builder import new_constant
from edgesdk.converters.graph.nodes import attribute, constant, dims, name_of
from edgesdk.converters.rewrites.parts import Sliding
from edgesdk.system.arrays import Array


def is_layer(node: ir.Node) -> bool:
    """A 2-D convolution with fixed weights."""
    has_fixed_weights = all(constant(value) is not None for value in node.inputs[1:] if value)
    return node.op_type in ("Conv", "ConvTranspose") and has_fixed_weights and Sliding.of(node) is not None


def is_dense(node: ir.Node) -> bool:
    """A layer whose every output reads every input, so that it can be fitted to any choice of both."""
    if not is_layer(node) or attribute(node, "group", 1) != 1:
        return False
    if node.op_type == "Conv":
        return True
    kernel, (rows, columns) = dims(node.inputs[1])[2:], dims(node.inputs[0])[2:]
    is_square_block = kernel == attribute(node, "strides") == kernel[::-1]
    return is_square_block and dims(node.outputs[0])[2:] == (rows * kernel[0], columns * kernel[1])


def is_depthwise(node: ir.Node) -> bool:
    channels = dims(node.inputs[0])[1:2], dims(node.outputs[0])[1:2], (attribute(node, "group", 1),)
    return node.op_type == "Conv" and is_layer(node) and len(set(channels)) == 1 and not is_dense(node)


def layer_name(node: ir.Node) -> str:
    """That of its output, which is unique and outlasts pruning."""
    return name_of(node.outputs[0])


def set_constant(node: ir.Node, position: int, array: Array) -> None:
    """The node gets a constant of its own, since other nodes may share the one that it had."""
    name = f"{layer_name(node)}/pruned{position}"
    assert node.graph is not None
    if earlier := node.graph.initializers.get(name):
        earlier.const_value, earlier.shape = ir.tensor(array, name=name), ir.Shape(array.shape)
        return
    node.resize_inputs(max(len(node.inputs), position + 1))
    node.replace_input_with(position, new_constant(array, name))
