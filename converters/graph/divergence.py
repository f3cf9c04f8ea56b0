"""Finding the first layer at which two forms of one network part."""

from collections.abc import Callable

import onnx_ir as ir

from edgesdk.converters.graph.nodes import layer
from edgesdk.converters.graph.running import Layerwise
from edgesdk.system.arrays import Array, relative_error

EXACT = 1e-4
"""The relative error within which two FP32 computations count as the same."""


def first_divergence(
    reference: ir.Model, changed: ir.Model, tensor: Array, tolerance: float, original_name: Callable[[str], str] = str
) -> str | None:
    """The first layer of `changed` that writes a tensor unlike the one of the same name in `reference`."""
    awaited = {original_name(value.name or "") for node in changed.graph for value in node.outputs}
    shared = awaited & {value.name for node in reference.graph for value in node.outputs}
    references, ahead = Layerwise(reference)(tensor), {}
    for value, array in Layerwise(changed)(tensor):
        name, node = original_name(value.name or ""), value.producer()
        if name not in shared or node is None:
            continue
        shared.remove(name)
        while name not in ahead:
            passed, values = next(references)
            if passed.name == name or passed.name in shared:
                ahead[passed.name] = values
        if relative_error(ahead.pop(name), array) > tolerance:
            return layer(node)
    return None
