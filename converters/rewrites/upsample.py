"""A 1x1 convolution ahead of the nearest upsampling that feeds it, where it has a quarter of the pixels to do.

Conv1x1(Concat(Upsample(a), b))  ->  Upsample(Conv1x1(a)) + Conv1x1(b)
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, dims, maker, operands, optional_constant, source
from edgesdk.converters.rewrites.parts import Convolution, channel_parts
from edgesdk.converters.rewrites.rule import rule
from edgesdk.system.arrays import Array


@rule("1x1 convolution ahead of upsampling", "Conv")
def convolve_before_upsampling(new: Builder, node: ir.Node) -> ir.Value | None:
    conv = Convolution.of(node)
    if not conv or not conv.is_pointwise:
        return None
    upsampled = [(part, channels, resize) for part, channels in channel_parts(conv.x) if (resize := _upsampler(part))]
    if not upsampled:
        return None
    part, channels, resize = upsampled[0]

    def share(bias: Array) -> list[ir.Value]:
        coarse = Convolution(source(resize), conv.weight[:, channels], bias).build(new)
        scales = optional_constant(resize, 2)
        target = [scales] if scales is not None and scales.size else [None, np.array(dims(node.outputs[0]))]
        return [new.like(resize, coarse, None, *target)]

    return conv.build_apart(new, [part], share)


def _upsampler(value: ir.Value) -> ir.Node | None:
    node = maker(value, "Resize")
    if not node or attribute(node, "mode", "nearest") != "nearest" or operands(node) != [node.inputs[0]]:
        return None
    before, after = dims(source(node)), dims(value)
    return node if before[:2] == after[:2] and np.prod(before) < np.prod(after) else None
