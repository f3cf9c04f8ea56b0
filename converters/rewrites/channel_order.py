"""A model's order of channels, such as BGR, folded into the convolutions that read it.

Conv(Gather(x, order), W)  ->  Conv(x, W[:, inverse of order])
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, source
from edgesdk.converters.rewrites.parts import Convolution, is_map
from edgesdk.converters.rewrites.rule import Replacements, rule


@rule("order of channels folded into a convolution", "Gather")
def fold_channel_order(new: Builder, node: ir.Node) -> Replacements | None:
    x, order, value = source(node), constant(node.inputs[1]), node.outputs[0]
    if not is_map(x) or attribute(node, "axis") != 1 or order is None or sorted(order.ravel()) != [*range(dims(x)[1])]:
        return None
    readers = {reader.outputs[0]: conv for reader in value.consumers() if (conv := Convolution.of(reader))}
    if len(readers) < len(value.uses()) or any(conv.group > 1 for conv in readers.values()):
        return None
    return {old: conv.but(x=x, weight=conv.weight[:, np.argsort(order)]).build(new) for old, conv in readers.items()}
