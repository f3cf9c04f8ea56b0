"""SimAM's variance, without the sum that overflows FP16 on a large map.

ReduceSum(d * d) / n  ->  ReduceMean(d * d) * (count / n)
"""

import math

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, optional_constant, source
from edgesdk.converters.rewrites.parts import read_only_by
from edgesdk.converters.rewrites.rule import rule


@rule("sum of squares as a mean", "Div", block="SimAM")
def sum_of_squares(new: Builder, node: ir.Node) -> ir.Value | None:
    if not (summing := maker(source(node), "ReduceSum")) or not read_only_by(source(node), [node]):
        return None
    squares, over, by = source(summing), optional_constant(summing, 1), constant(node.inputs[1])
    if over is None or not over.size or by is None or not by.all() or not maker(squares, "Pow", "Mul"):
        return None
    mean = new.ReduceMean(squares, axes=over.tolist(), keepdims=attribute(summing, "keepdims", 1))
    return new.Mul(mean, math.prod(dims(squares)[axis] for axis in over) / by.astype(float))
