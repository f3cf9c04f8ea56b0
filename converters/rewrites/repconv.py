"""RepConv's parallel branches, as one convolution.

Conv3x3(x) + Conv1x1(x) + BatchNorm(x)  ->  Conv3x3(x)
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import dims, source
from edgesdk.converters.rewrites.parts import Affine, Convolution, Sliding, read_only_by
from edgesdk.converters.rewrites.rule import rule


@rule("parallel branches as one convolution", "Add", block="RepConv")
def repconv(new: Builder, node: ir.Node) -> ir.Value | None:
    first, second = source(node), source(node, 1)
    if dims(first) != dims(second) or not all(read_only_by(value, [node]) for value in (first, second)):
        return None
    for main, side in ((first, second), (second, first)):
        if not (large := Convolution.of(main.producer())):
            continue
        small = Convolution.of(side.producer()) or _as_convolution(Affine.of(side.producer()), large.group)
        if not small or (small.x, small.group, small.sliding.strides) != (large.x, large.group, large.sliding.strides):
            continue
        # Where the small kernel lies within the large one.
        top, left = np.subtract(large.sliding.pads[:2], small.sliding.pads[:2])
        bottom, right = np.subtract(large.weight.shape[2:], small.weight.shape[2:]) - (top, left)
        if min(top, left, bottom, right) >= 0 and large.sliding.dilations == small.sliding.dilations == (1, 1):
            padded = np.pad(small.weight.astype(np.float64), [(0, 0), (0, 0), (top, bottom), (left, right)])
            return large.but(weight=large.weight + padded, bias=large.bias + small.bias).build(new)
    return None


def _as_convolution(affine: Affine | None, group: int) -> Convolution | None:
    if affine is None or len(affine.scale) % group:
        return None
    weight = np.tile(np.eye(len(affine.scale) // group), (group, 1)) * affine.scale[:, None]
    return Convolution(affine.x, weight[:, :, None, None], affine.shift, Sliding(), group)
