"""Writing a graph with fewer channels. It has the same nodes, so splits and concatenations still need no copy."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import attribute, constant, dims, name_of, operands, source
from edgesdk.converters.pruning.channels import Ids
from edgesdk.converters.pruning.layers import is_dense, layer_name, set_constant
from edgesdk.converters.pruning.operators import POINTWISE, integers, slices
from edgesdk.system.arrays import Array


def narrowed(model: ir.Model, kept: Mapping[str, Ids]) -> ir.Model:
    """A copy in which each map has only these channels. The weights that stay are as they were."""
    result = model.clone()
    for old, new in zip(model.graph, result.graph, strict=True):
        maps = [value for value in (*operands(old), *old.outputs) if value.name in kept]
        if all(len(kept[name_of(value)]) == dims(value)[1] for value in maps):
            continue
        for position, array in _constants(old, kept).items():
            set_constant(new, position, np.ascontiguousarray(array))
        if attribute(old, "group", 1) > 1:
            new.attributes["group"] = ir.AttrInt64("group", len(kept[layer_name(old)]))
        for value in new.outputs:
            batch, _, rows, columns = dims(value)
            value.shape = ir.Shape((batch, len(kept[name_of(value)]), rows, columns))
    return tidy(result)


def _constants(node: ir.Node, kept: Mapping[str, Ids]) -> dict[int, Array]:
    """The node's constant inputs that change, by position."""
    outputs = kept[layer_name(node)]
    given = {place: array for place, value in enumerate(node.inputs) if (array := constant(value)) is not None}
    if node.op_type in POINTWISE:
        by_channel = {place: array for place, array in given.items() if array.ndim >= 3 and array.shape[-3] > 1}
        return {place: array.take(outputs, axis=-3) for place, array in by_channel.items()}
    inputs = kept[name_of(source(node))]
    if is_dense(node):
        first, second = (outputs, inputs) if node.op_type == "Conv" else (inputs, outputs)
        return {place: array[first][:, second] if place == 1 else array[outputs] for place, array in given.items()}
    if node.op_type in ("Conv", "BatchNormalization", "InstanceNormalization"):
        return {place: array[outputs] for place, array in given.items()}
    if node.op_type == "Split":
        return {1: np.array([len(kept[name_of(output)]) for output in node.outputs], np.int64)}
    if node.op_type == "Resize" and (sizes := integers(node, 3)):
        return {3: np.array([sizes[0], len(outputs), *sizes[2:]], np.int64)}
    if node.op_type == "Slice" and (part := slices(node).get(1)):
        place = [axis % 4 for axis in integers(node, 3) or range(4)].index(1)
        starts, ends = given[1].copy(), given[2].copy()
        starts[place], ends[place] = np.searchsorted(inputs, [part.start, part.stop])
        return {1: starts, 2: ends}
    return {}
