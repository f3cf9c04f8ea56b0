"""EfficientViT's linear attention, in both spellings, without the row of ones that carries its divisor.

out = Pad(V, 1) K' Q  ->  out = Concat(V K', sum(K)') Q,  and then in both  out[:-1] / (out[-1:] + eps)

Pixels then lie along the last axis, as they do in the map, so nothing large is padded or transposed. Guarded
FP16 keeps the products and the division in FP32.
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, operands, optional_constant, source
from edgesdk.converters.rewrites.movement import cut
from edgesdk.converters.rewrites.parts import read_only_by
from edgesdk.converters.rewrites.rule import Replacements, rule


@rule("linear attention without padding", "Div", block="EfficientViT attention")
def linear_attention(new: Builder, node: ir.Node) -> Replacements | None:
    if not (guarded := maker(source(node, 1), "Add")):
        return None
    numerator, divisor, eps = source(node), source(guarded), source(guarded, 1)
    cutters = [cutter for piece in (numerator, divisor) if (cutter := maker(piece, "Slice", "Split"))]
    if len(cutters) < 2 or operands(cutters[0]) != operands(cutters[1]) or len(operands(cutters[0])) > 1:
        return None
    both, small = source(cutters[0]), constant(eps)
    outer = maker(both, "MatMul")
    if not outer or small is None or small.size > 1 or not read_only_by(both, cutters):
        return None
    # Pixels last, the product is (V K') Q. Pixels first, it is the transpose of that.
    axis = -2 if dims(numerator)[-1] == dims(both)[-1] else -1
    first, second = (0, 1) if axis == -2 else (1, 0)
    summary, query = source(outer, first), source(outer, second)
    if not (inner := maker(summary, "MatMul")) or not _cut_off_last(both, numerator, divisor, axis):
        return None
    padded, key = source(inner, first), source(inner, second)
    if (value := _without_ones(padded, axis)) is None:
        return None

    swap = _swap(len(dims(both)))
    if axis == -1:
        query, value = _transposed(new, query), _transposed(new, value)
    key = _transposed(new, key) if axis == -2 else _pixels_last(new, key)
    # One product for both: given two that share Q, TensorRT for RTX fails on maps of 16 pixels or fewer.
    sums = new.MatMul(value, new.Transpose(key, perm=swap)), new.Transpose(new.ReduceSum(key, [-1]), perm=swap)
    product, width = new.MatMul(new.Concat(*sums, axis=-2), query), dims(numerator)[axis]
    weighted, total = new.Slice(product, [0], [width], [-2]), new.Slice(product, [width], [width + 1], [-2])
    result, old = new.Div(weighted, new.Add(total, eps)), node.outputs[0]
    if axis == -2:
        return {old: result}
    back = [reader for reader in old.consumers() if _is_swap(reader)]
    if len(back) == 1 and read_only_by(old, back):
        return {back[0].outputs[0]: result}
    return {old: new.Transpose(result, perm=swap)}


def _cut_off_last(both: ir.Value, numerator: ir.Value, divisor: ir.Value, axis: int) -> bool:
    whole = [range(size) for size in dims(both)]
    for piece, share in ((numerator, slice(-1)), (divisor, slice(-1, None))):
        expected = list(whole)
        expected[axis] = whole[axis][share]
        if [indices[taken] for indices, taken in zip(whole, cut(piece), strict=True)] != expected:
            return False
    return True


def _without_ones(padded: ir.Value, axis: int) -> ir.Value | None:
    rank = len(dims(padded))
    if pad := maker(padded, "Pad"):
        is_right = np.all(optional_constant(pad, 1) == np.eye(2 * rank)[axis])
        fill = optional_constant(pad, 2) if is_right and attribute(pad, "mode", "constant") == "constant" else None
    elif (pad := maker(padded, "Concat")) and len(pad.inputs) == 2 and attribute(pad, "axis") in (axis, rank + axis):
        fill = constant(pad.inputs[1]) if dims(pad.inputs[1])[axis] == 1 else None
    else:
        return None
    return source(pad) if fill is not None and (fill == 1).all() else None


def _swap(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _is_swap(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and attribute(node, "perm") == _swap(len(dims(node.outputs[0])))


def _transposed(new: Builder, value: ir.Value) -> ir.Value:
    """Undoes a transpose where there is one."""
    if (swap := maker(value, "Transpose")) and _is_swap(swap):
        return source(swap)
    if relu := maker(value, "Relu"):
        return new.Relu(_transposed(new, source(relu)))
    return new.Transpose(value, perm=_swap(len(dims(value))))


def _pixels_last(new: Builder, key: ir.Value) -> ir.Value:
    """The key is so already, but by way of two transposes."""
    swap = maker(key, "Transpose")
    return _transposed(new, source(swap)) if swap and _is_swap(swap) else key
