"""Which nodes must stay in FP32, and why."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.nodes import RESHAPING, constant, dims, maker, operands
from edgesdk.converters.graph.running import Layerwise
from edgesdk.system.arrays import Array

HEADROOM = 16
"""How many times larger, or smaller, than on the measured frames a tensor may get."""
_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST_NORMAL = float(np.finfo(np.float16).tiny)

_MOVING = RESHAPING | {"Slice", "Split", "Gather", "Expand", "Pad"}
_MEANS = {"ReduceMean", "GlobalAveragePool", "AveragePool"}
_SUMS = {"ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceProd", "CumSum"}
_PRODUCTS = {"Mul", "MatMul", "Einsum"}
_NORMALISING = {"LayerNormalization", "InstanceNormalization", "LpNormalization", "MeanVarianceNormalization"}
_CHOOSING = {"ArgMax", "ArgMin", "Hardmax", "TopK", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BOUNDED = ("Sigmoid", "HardSigmoid", "Softmax", "Tanh", "Cast")

Peaks = dict[ir.Value, list[float]]
"""For each float tensor, its largest magnitude on each input."""
Hazards = Iterator[tuple[ir.Node, str]]


def unmeasurable(graph: ir.Graph) -> Hazards:
    """What no sample of frames can rule out: one flat patch gives a zero divisor, and one near tie another choice."""
    for node in graph:
        divides = node.op_type == "Div" and constant(node.inputs[1]) is None
        if divides or node.op_type in ("Reciprocal", "Log", "Sqrt") or _is_root_or_inverse(node):
            yield from ((part, "division by a small number") for part in _with_its_terms(node))
        elif node.op_type in _NORMALISING:
            yield node, "division by a small number"
        elif node.op_type in _CHOOSING:
            yield from ((part, "near ties") for part in _with_its_scores(node))
        for value in node.inputs:
            array = constant(value)
            if array is not None and array.dtype == np.float32 and array.size:
                # Weights do not change with the frame, so they need no headroom.
                peak = np.abs(array).max()
                if peak > _LARGEST or 0 < peak < _SMALLEST_NORMAL:
                    yield node, "a constant out of range"


def decoding(graph: ir.Graph) -> Hazards:
    """All that comes after the last layers with weights. In FP16, a pixel past 1024 has no fraction."""
    after: set[ir.Node] = set()
    for node in reversed(graph):
        readers = (reader for value in node.outputs for reader in value.consumers())
        if node.op_type not in ("Conv", "MatMul", "Gemm") and after.issuperset(readers):
            after.add(node)
            yield node, "the decoding of boxes"


def measured(peaks: Peaks, usual: int) -> Hazards:
    """Tensors that come close to FP16's limits. Inputs after the first `usual` are flat, and rightly give zeros."""
    for value, seen in peaks.items():
        node, peak = value.producer(), float(np.max(seen))
        assert node is not None
        if not peak * HEADROOM < _LARGEST:
            yield from _around(value, "overflow")
        elif 0 < max(seen[:usual]) < _SMALLEST_NORMAL * HEADROOM:
            yield from _around(value, "underflow")
        elif node.op_type in _MEANS and peak * _terms(node) * HEADROOM > _LARGEST:
            yield node, "overflow"  # a GPU may hold the sum in FP16 before it divides


def suspected(graph: ir.Graph, *, spares_attention: bool = False) -> Hazards:
    """What is known to leave FP16's range in some models, for when there are no frames to measure on."""
    unbounded: set[ir.Value] = set()
    for node in graph:
        grows = node.op_type in _SUMS | {"Pow", "Exp"} or _is_open_product(node)
        grows = grows and not (spares_attention and node.op_type == "MatMul" and _ends_in_softmax(node))
        passes_on = node.op_type in _MOVING | _MEANS | {"Add", "Sub", "Mul", "Concat"}
        if grows or (passes_on and unbounded.intersection(node.inputs) and not _is_residual(node)):
            unbounded.update(node.outputs)
            for value in node.outputs:
                yield from _around(value, "possible overflow")
        elif node.op_type in _MEANS:
            yield node, "possible overflow"


def _around(value: ir.Value, reason: str) -> Hazards:
    """A tensor stays in FP32 only if its maker and its readers do."""
    return ((node, reason) for node in (value.producer(), *value.consumers()) if node is not None)


def _terms(mean: ir.Node) -> float:
    return math.prod(dims(mean.inputs[0])) / max(math.prod(dims(mean.outputs[0])), 1)


def _is_root_or_inverse(node: ir.Node) -> bool:
    exponent = constant(node.inputs[1]) if node.op_type == "Pow" else None
    return exponent is not None and bool((exponent < 1).any())


def _is_residual(node: ir.Node) -> bool:
    return node.op_type == "Add" and len(operands(node)) == 2


def _is_open_product(node: ir.Node) -> bool:
    """A product of two run-time tensors, neither of which is bounded, as a sigmoid's output is."""
    return node.op_type in _PRODUCTS and len(operands(node)) > 1 and not any(map(_is_bounded, operands(node)))


def _ends_in_softmax(node: ir.Node) -> bool:
    def leads_there(reader: ir.Node) -> bool:
        only_scales = reader.op_type in _MOVING | {"Mul", "Div", "Add"} and len(operands(reader)) == 1
        return reader.op_type == "Softmax" or (only_scales and _ends_in_softmax(reader))

    readers = node.outputs[0].consumers()
    return bool(readers) and all(map(leads_there, readers))


def _is_bounded(value: ir.Value) -> bool:
    while node := maker(value, *_MOVING):
        value = operands(node)[0]
    if (shifted := maker(value, "Add")) and len(operands(shifted)) == 1:  # GELU's 1 + erf
        return maker(operands(shifted)[0], "Erf", "Tanh") is not None
    return maker(value, *_BOUNDED) is not None


def _with_its_terms(division: ir.Node) -> Iterable[ir.Node]:
    """The sums and products behind a quotient. Were only the divisor to round to zero, it would be infinite."""
    found, waiting = {division: None}, operands(division)
    while waiting:
        node = waiting.pop().producer()
        if node is None or node in found:
            continue
        with_constant = node.op_type in ("Add", "Sub", "Mul", "Div", "Max", "Clip") and len(operands(node)) == 1
        if with_constant or _is_open_product(node) or node.op_type in _MOVING | _MEANS | _SUMS | {"Pow", "Sqrt"}:
            found[node] = None
            waiting += operands(node)
    return found


def _with_its_scores(choice: ir.Node) -> Iterator[ir.Node]:
    """Back to the layer that computes the scores to choose among."""
    yield choice
    for value in operands(choice):
        if value.dtype == ir.DataType.FLOAT and (node := value.producer()):
            passes_on = node.op_type in _MOVING | {"Softmax", "ReduceMax", "Concat"}
            yield from _with_its_scores(node) if passes_on else [node]


def measure(model: ir.Model, inputs: Iterable[Array]) -> tuple[Peaks, list[dict[str, Array]]]:
    """The peaks, and the graph's outputs for each input."""
    run = Layerwise(model)
    peaks: Peaks = {}
    outputs: list[dict[str, Array]] = []
    for tensor in inputs:
        outputs.append({})
        for value, array in run(tensor):
            if array.dtype == np.float32:
                peaks.setdefault(value, []).append(float(max(array.max(initial=0), -array.min(initial=0))))
            if value.is_graph_output():
                outputs[-1][value.name or ""] = array.copy()
    return peaks, outputs
