"""Counting a static graph's arithmetic and weights. A multiply-add is two FLOPs; element-wise work is not counted."""

import math

import onnx_ir as ir

from edgesdk.bundle.manifest import Cost
from edgesdk.converters.graph.nodes import attribute, dims

_WEIGHTED = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "PRelu"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
}
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div"}


def count_cost(model: ir.Model) -> Cost:
    weights = (
        value
        for value in model.graph.initializers.values()
        if value.dtype == ir.DataType.FLOAT
        if any(node.op_type in _WEIGHTED or _is_channel_weight(value, node) for node in value.consumers())
    )
    return Cost(sum(map(node_flops, model.graph)), sum(math.prod(dims(value)) for value in weights))


def node_flops(node: ir.Node) -> int:
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"):
        return 0
    inputs, output = [dims(value) for value in node.inputs if value], dims(node.outputs[0])
    if node.op_type == "Conv":  # its weight is outputs x (inputs / groups) x kernel
        return 2 * math.prod(output) * math.prod(inputs[1][1:])
    if node.op_type == "ConvTranspose":
        return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])
    if node.op_type == "MatMul":
        return 2 * math.prod(output) * inputs[0][-1]
    if node.op_type == "Gemm":
        return 2 * math.prod(inputs[0]) * output[1]
    terms = attribute(node, "equation").replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, inputs, strict=True):
        before, _, after = term.partition("...")
        unnamed = [str(axis) for axis in range(len(shape) - len(before) - len(after), 0, -1)]
        for axis, size in zip([*before, *unnamed, *after], shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 1))
    return 2 * math.prod(sizes.values()) if len(terms) > 1 else 0


def _is_channel_weight(value: ir.Value, node: ir.Node) -> bool:
    """Tells a learned scale or bias on a feature map from the grids and anchors of box decoding."""
    on_feature_map = len(dims(node.outputs[0])) == 4
    return node.op_type in _ELEMENTWISE and on_feature_map and sum(size > 1 for size in dims(value)) == 1
