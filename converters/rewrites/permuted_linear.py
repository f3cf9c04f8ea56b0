"""The MLPs of HorNet and GAM, with no permutes around them.

Permute to channels last, LayerNorm, Linear, activation, Linear, permute back  ->  the same on the map itself

Linear becomes a 1x1 convolution. LayerNorm becomes means over the channels: ONNX's own operator takes only the last
axis, and on a CPU the permutes cost several times what it saves.
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, operands, optional_constant, source
from edgesdk.converters.rewrites.parts import ELEMENTWISE, Convolution, read_only_by
from edgesdk.converters.rewrites.rule import Declined, rule
from edgesdk.system.arrays import Array

_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class _NotPerPixel(Exception):
    pass


@rule("permuted Linear and LayerNorm on the map itself", "Transpose")
def permuted_linear(new: Builder, node: ir.Node) -> ir.Value | None:
    if attribute(node, "perm") != _TO_CHANNELS_FIRST:
        return None
    translator = _Translator(new, dims(source(node))[:3])
    try:
        result = translator.on_map(source(node))
    except _NotPerPixel:
        return None
    nodes = {node, *filter(None, (value.producer() for value in translator.done))}
    if not all(read_only_by(value, nodes) for value in translator.done):
        raise Declined("another layer reads the permuted tensor")
    return result


class _Translator:
    """Takes tensors that hold a row of channels for each pixel, in whatever shape, and gives them as maps."""

    def __init__(self, new: Builder, pixels: tuple[int, ...]) -> None:
        self._new, self._pixels = new, pixels
        self.done: dict[ir.Value, ir.Value] = {}

    def on_map(self, value: ir.Value) -> ir.Value:
        node = value.producer()
        if node is None or not dims(value) or np.prod(dims(value)[:-1]) != np.prod(self._pixels):
            raise _NotPerPixel
        if value not in self.done:
            self.done[value] = self._translate(node, dims(value))
        return self.done[value]

    def _translate(self, node: ir.Node, shape: tuple[int, ...]) -> ir.Value:
        if node.op_type == "Transpose" and (attribute(node, "perm"), shape[:3]) == (_TO_CHANNELS_LAST, self._pixels):
            return source(node)
        if node.op_type in ELEMENTWISE:
            return self._new.like(node, *map(self._operand, node.inputs))
        if operands(node) != list(node.inputs[:1]):
            raise _NotPerPixel
        if node.op_type in ("Reshape", "Flatten"):
            return self.on_map(source(node))
        if node.op_type == "MatMul" or (node.op_type == "Gemm" and not attribute(node, "transA")):
            return self._linear(node)
        if node.op_type == "LayerNormalization" and attribute(node, "axis", -1) in (-1, len(shape) - 1):
            return self._normalised(node)
        if node.op_type == "ReduceMean" and attribute(node, "axes") in ((-1,), (len(shape) - 1,)) and shape[-1] == 1:
            return self._new.ReduceMean(self.on_map(source(node)), axes=[1])
        raise _NotPerPixel

    def _operand(self, value: ir.Value | None) -> ir.Value | Array | None:
        numbers = constant(value)
        if numbers is None:
            return value and self.on_map(value)
        return value if numbers.ndim == 0 else _vector(numbers)[:, None, None]

    def _linear(self, node: ir.Node) -> ir.Value:
        matrix, bias = constant(node.inputs[1]), optional_constant(node, 2)
        if matrix is None or matrix.ndim != 2:
            raise _NotPerPixel
        weight = attribute(node, "alpha", 1) * (matrix if attribute(node, "transB") else matrix.T)
        bias = np.zeros(len(weight)) + (0 if bias is None else attribute(node, "beta", 1) * _vector(bias))
        return Convolution(self.on_map(source(node)), weight[:, :, None, None], bias).build(self._new)

    def _normalised(self, node: ir.Node) -> ir.Value:
        new, x = self._new, self.on_map(source(node))
        centred = new.Sub(x, new.ReduceMean(x, axes=[1]))
        variance = new.ReduceMean(new.Mul(centred, centred), axes=[1])
        result = new.Div(centred, new.Sqrt(new.Add(variance, attribute(node, "epsilon", 1e-5))))
        for operator, numbers in zip(("Mul", "Add"), filter(None, node.inputs[1:]), strict=False):
            result = new.add(operator, result, self._operand(numbers))
        return result


def _vector(numbers: Array) -> Array:
    if numbers.size not in (1, *numbers.shape[-1:]):
        raise _NotPerPixel
    return numbers.ravel()
