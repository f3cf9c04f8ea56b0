"""The wide blur that ends an anomaly model, with any enlarging before it, as two small matrix products.

Conv(Pad(Resize(x)))  ->  A x B, where the kernel is a column times a row
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, dims, maker, optional_constant, source
from edgesdk.converters.graph.resampling import along_both_axes, resize_weights
from edgesdk.converters.rewrites.parts import Convolution, Sliding
from edgesdk.converters.rewrites.rule import rule

_LEAST_TAPS = 9


@rule("blur as matrix products", "Conv")
def blur_as_products(new: Builder, node: ir.Node) -> ir.Value | None:
    conv = Convolution.of(node)
    if not conv or conv.weight.shape[:2] != (1, 1) or min(conv.weight.shape[2:]) < _LEAST_TAPS:
        return None
    padding = maker(conv.x, "Pad")
    if not padding or attribute(padding, "mode") != "reflect" or conv.sliding != Sliding() or conv.bias.any():
        return None
    if (pads := optional_constant(padding, 1)) is None:
        return None
    kernel, enlarged = conv.weight[0, 0].astype(np.float64), source(padding)
    resize = maker(enlarged, "Resize")
    coarse, matrices = source(resize) if resize else enlarged, []
    for axis, taps in ((3, kernel.sum(axis=0)), (2, kernel.sum(axis=1) / kernel.sum())):
        before, after = dims(coarse)[axis], dims(enlarged)[axis]
        weights = resize_weights(before, after)
        if resize and attribute(resize, "mode", "nearest") == "nearest":
            weights = np.eye(before, dtype=np.float32)[:, np.arange(after) * before // after]
        padded = np.pad(weights, ((0, 0), pads[axis::4].tolist()), "reflect")
        matrices.append(np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis=1) @ taps)
    return along_both_axes(new, coarse, *matrices)
