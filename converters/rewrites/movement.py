"""Following values through operators that only move them, so that a rule need not know each way to spell a move."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.nodes import RESHAPING, attribute, dims, maker, operands, optional_constant, source
from edgesdk.system.arrays import Array

_MOVES = RESHAPING | {"Slice", "Split", "SpaceToDepth"}


def moves_behind(value: ir.Value) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
    """Each earlier tensor that this one is only a rearranged part of, nearest first, with the steps from there."""
    steps: list[ir.Value] = []
    while (node := maker(value, *_MOVES)) and operands(node) == [node.inputs[0]] and all(dims(value)):
        steps = [value, *steps]
        value = source(node)
        yield value, steps


def positions(origin: ir.Value, steps: Sequence[ir.Value]) -> Array:
    """For each value of the last step, its flat position in the origin."""
    result: Array = np.arange(math.prod(dims(origin)), dtype=np.int32).reshape(dims(origin))
    for step in steps:
        node = step.producer()
        assert node is not None
        if node.op_type == "Transpose":
            result = result.transpose(attribute(node, "perm"))
        elif node.op_type == "SpaceToDepth":
            (batch, channels, height, width), size = result.shape, attribute(node, "blocksize")
            patches = result.reshape(batch, channels, height // size, size, width // size, size)
            result = patches.transpose(0, 3, 5, 1, 2, 4)
        elif node.op_type in ("Slice", "Split"):
            result = result[cut(step)]
        result = result.reshape(dims(step))
    return result


def cut(piece: ir.Value) -> tuple[slice, ...]:
    """What an output of Slice or Split takes along each axis."""
    node = piece.producer()
    assert node is not None
    taken = [slice(None)] * len(dims(piece))
    if node.op_type == "Split":
        axis = attribute(node, "axis", 0)
        start = sum(dims(earlier)[axis] for earlier in node.outputs[: piece.index()])
        taken[axis] = slice(start, start + dims(piece)[axis])
        return tuple(taken)
    starts, ends, axes, strides = (optional_constant(node, at) for at in (1, 2, 3, 4))
    assert starts is not None
    assert ends is not None
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        taken[index if axes is None else axes[index]] = slice(start, end, 1 if strides is None else int(strides[index]))
    return tuple(taken)
