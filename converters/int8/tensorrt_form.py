"""Writing an INT8 graph in the form that TensorRT 8.6, 10 and 11 all take, and fuse."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder, new_constant
from edgesdk.converters.graph.halves import HALF_SUFFIX, lower
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import constant, maker, name_of, operands, source
from edgesdk.converters.int8.mixing import roundings

_MOVING = ("Concat", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Transpose")
_ELEMENTWISE = ("Add", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "Relu", "Sigmoid", "Softplus", "Tanh")


def for_tensorrt(model: ir.Model, float_nodes: Mapping[str, ir.Node], guarded: ir.Model | None) -> ir.Model:
    """Changes `model`. `float_nodes` are those of the FP32 graph, by output, and `guarded` is that graph in FP16."""
    layers = [node for node in model.graph if node.op_type == "Conv" and maker(source(node, 1), "DequantizeLinear")]
    residuals = _free_the_branch_of_each_residual(model, layers)
    for number, (node, position) in enumerate([*((layer, 0) for layer in layers), *residuals]):
        _round_at_input(model, node, position, Builder(f"int8/input{number}/"))
    for layer in layers:
        _with_float_weights(model, layer, float_nodes[name_of(layer.outputs[0])])
    tidy(model)
    if guarded is None:
        return model
    names = {name_of(node.outputs[0]) for node in guarded.graph}
    in_fp32 = {node for node in model.graph if name_of(node.outputs[0]) + HALF_SUFFIX not in names}
    return lower(model, in_fp32 | _fused(model, layers))


def _free_the_branch_of_each_residual(model: ir.Model, layers: Collection[ir.Node]) -> list[tuple[ir.Node, int]]:
    """A sum joins its convolution's kernel if only its other input is rounded. Returns those other inputs."""
    pairs, others = roundings(model), []
    for node in (node for node in model.graph if node.op_type == "Add" and len(operands(node)) == 2):
        for position in (1, 0):
            value = source(node, position)
            if value in pairs and len(value.uses()) == 1 and _ends_layer(branch := source(pairs[value][0]), layers):
                node.replace_input_with(position, branch)
                others.append((node, 1 - position))
                break
    return others


def _ends_layer(value: ir.Value, layers: Collection[ir.Node]) -> bool:
    while node := maker(value, *_ELEMENTWISE[1:]):
        value = operands(node)[0]
    return value.producer() in layers


def _round_at_input(model: ir.Model, node: ir.Node, position: int, new: Builder) -> None:
    """Behind a slice or a concatenation, the same rounding again changes no value. TensorRT looks for it there."""
    value = source(node, position)
    if maker(value, "DequantizeLinear"):
        return
    pending, found = [value], []
    while pending:
        if moving := maker(earlier := pending.pop(), *_MOVING):
            pending += operands(moving)
        else:
            found.append(maker(earlier, "DequantizeLinear"))
    if all(found):
        scale, zero = max((each.inputs[1:] for each in found if each), key=lambda pair: _number(pair[0]))
        node.replace_input_with(position, new.DequantizeLinear(new.QuantizeLinear(value, scale, zero), scale, zero))
        model.graph.insert_before(node, new.nodes)


def _number(value: ir.Value | None) -> float:
    array = constant(value)
    assert array is not None
    return float(array.item())


def _with_float_weights(model: ir.Model, layer: ir.Node, original: ir.Node) -> None:
    """TensorRT 8 takes no integer constant: it rounds the weights itself."""
    dequantise, weights = source(layer, 1).producer(), constant(original.inputs[1])
    assert dequantise is not None
    assert weights is not None
    new = Builder(f"{name_of(layer.outputs[0])}/weights/")
    values = new_constant(weights, f"{name_of(layer.outputs[0])}/weights")
    dequantise.replace_input_with(0, new.QuantizeLinear(values, *dequantise.inputs[1:], axis=0))
    model.graph.insert_before(dequantise, new.nodes)


def _fused(model: ir.Model, layers: Collection[ir.Node]) -> set[ir.Node]:
    """What happens inside the INT8 kernels. At opset 17 its type must be FP32, and a cast would cut a kernel in two."""
    fused = set(layers)
    for node in model.graph:
        follows = node.op_type in _MOVING + _ELEMENTWISE and fused.issuperset(
            each.producer() for each in operands(node)
        )
        if follows or node.op_type.endswith("uantizeLinear") or model.graph.inputs[0] in node.inputs:
            fused.add(node)
    return fused
