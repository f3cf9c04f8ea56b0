"""Pools with large windows.

MaxPool or AveragePool over the whole map, or a whole row or column  ->  ReduceMax or ReduceMean  (CBAM, coordinates)
MaxPool5(x), MaxPool9(x), MaxPool13(x)                               ->  three MaxPool5 in a chain  (SPP)
"""

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, dims, source
from edgesdk.converters.rewrites.parts import Sliding
from edgesdk.converters.rewrites.rule import Replacements, rule


@rule("pool as a reduction", "MaxPool", "AveragePool")
def pool_as_reduction(new: Builder, node: ir.Node) -> ir.Value | None:
    sliding, x = Sliding.of(node), source(node)
    if not sliding or any(sliding.pads) or len(node.outputs) > 1:
        return None
    axes = [axis for axis, size in enumerate(attribute(node, "kernel_shape"), 2) if size == dims(x)[axis] > 1]
    reduced = tuple(1 if axis in axes else size for axis, size in enumerate(dims(x)))
    if not axes or dims(node.outputs[0]) != reduced:
        return None
    return new.add("ReduceMax" if node.op_type == "MaxPool" else "ReduceMean", x, axes=axes)


@rule("pools in a chain", "MaxPool")
def chain_pools(new: Builder, node: ir.Node) -> Replacements | None:
    pooled, reach, chain = source(node), 0, {}
    pools = sorted(filter(_radius, pooled.consumers()), key=_radius)
    if len(pools) < 2:
        return None
    for pool in pools:
        if step := _radius(pool) - reach:
            pooled, reach = new.MaxPool(pooled, kernel_shape=[2 * step + 1] * 2, pads=[step] * 4), reach + step
            chain[pool.outputs[0]] = pooled
    return chain if len(chain) == len(pools) and node in pools else None


def _radius(node: ir.Node) -> int:
    """Of a square max-pool that keeps the map's size; 0 for any other node."""
    if node.op_type != "MaxPool" or len(node.outputs) > 1:
        return 0
    radius: int = attribute(node, "kernel_shape")[0] // 2
    is_square = attribute(node, "kernel_shape") == (2 * radius + 1,) * 2
    return radius if is_square and Sliding.of(node) == Sliding(pads=(radius,) * 4) else 0
