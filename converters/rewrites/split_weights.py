"""Splitting weights and not tensors: in gnConv, and for attention's queries, keys and values.

Split(Activation(Conv(x, W)))  ->  Activation(Conv(x, W[first])), Activation(Conv(x, W[second]))

The cut is carried back through depthwise and grouped convolutions, concatenations and reshapes into heads.
A map whose pieces are all joined again, as in C2f, stays whole: back ends cut it without a copy.
"""

import itertools
import math

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, operands, source
from edgesdk.converters.rewrites.movement import moves_behind, positions
from edgesdk.converters.rewrites.parts import (
    ELEMENTWISE,
    Convolution,
    channel_parts,
    is_map,
    join_channels,
    joins_channels,
    per_channel,
    read_only_by,
)
from edgesdk.converters.rewrites.rule import Declined, Replacements, rule
from edgesdk.system.arrays import Array

# Below these, the nodes that a cut through a grouped convolution adds cost a CPU more than the copy that it saves.
MIN_VALUES_FOR_A_NODE = 8192
MIN_MEAN_WIDTH = 8


class _Indivisible(Exception):
    pass


def _known_block(node: ir.Node) -> str | None:
    """gnConv splits the result of a depthwise convolution, and multiplies each part by another map."""
    writer = source(node).producer()
    while writer and writer.op_type in ("Mul", "Add", "BatchNormalization") and len(operands(writer)) == 1:
        writer = operands(writer)[0].producer()
    is_depthwise = writer is not None and writer.op_type == "Conv" and attribute(writer, "group", 1) > 1
    readers = (reader for part in node.outputs for reader in part.consumers())
    is_multiplied = any(reader.op_type == "Mul" and len(set(operands(reader))) == 2 for reader in readers)
    return "gnConv" if is_depthwise and is_multiplied else None


@rule("weights split in place of a tensor", "Split", "Slice", block=_known_block)
def split_weights(new: Builder, node: ir.Node) -> Replacements | None:
    cutters = [reader for reader in source(node).consumers() if reader.op_type in ("Split", "Slice")]
    pieces = [piece for cutter in cutters for piece in cutter.outputs if piece.uses() or piece.is_graph_output()]
    if all(any(map(joins_channels, piece.consumers())) for piece in pieces):
        return None
    selector = _Selector(new, cutters)
    try:
        replacements = {piece: selector.piece(piece) for piece in pieces}
    except _Indivisible:
        return None
    if not selector.repeats_no_work():
        return None
    if widths := selector.grouped_widths:
        values, added = math.prod(dims(source(node))), len(new.nodes) - len(selector.built)
        if values < MIN_VALUES_FOR_A_NODE * added or np.mean(widths) < MIN_MEAN_WIDTH:
            raise Declined("the tensor is so small that copying it is faster")
    return replacements


class _Selector:
    """Builds what computes only some channels of a map."""

    def __init__(self, new: Builder, cutters: list[ir.Node]) -> None:
        self._new, self._cutters = new, cutters
        self.built: dict[ir.Value, dict[tuple[int, ...], ir.Value]] = {}
        self._passed: list[ir.Value] = []
        self.grouped_widths: list[int] = []

    def piece(self, piece: ir.Value) -> ir.Value:
        """A piece is whole channels of a map, with their pixels along its last axes or, flattened, its last but one."""
        for x, steps in moves_behind(piece):
            pixels = math.prod(dims(x)[2:])
            if not is_map(x) or maker(x, "Reshape", "Transpose") or math.prod(dims(piece)) % (dims(x)[0] * pixels):
                continue
            taken = positions(x, steps)
            for swapped in (False, True)[: taken.ndim - 1]:
                upright = taken.swapaxes(-1, -2) if swapped else taken
                rows = upright.reshape(dims(x)[0], -1, pixels)
                channels = rows[0, :, 0] // pixels
                if channels.max() < dims(x)[1] and (rows == positions(x, [])[:, channels].reshape(rows.shape)).all():
                    self._passed += steps[:-1]
                    result = self._channels(x, channels)
                    if upright.shape != (dims(x)[0], len(channels), *dims(x)[2:]):
                        result = self._new.Reshape(result, upright.shape)
                    order = [*range(taken.ndim - 2), taken.ndim - 1, taken.ndim - 2]
                    return self._new.Transpose(result, perm=order) if swapped else result
        raise _Indivisible

    def repeats_no_work(self) -> bool:
        values = [*self.built, *self._passed]
        nodes = {*self._cutters, *filter(None, (value.producer() for value in values))}
        taken = ([*itertools.chain(*selections)] for selections in self.built.values())
        is_disjoint = all(len(set(channels)) == len(channels) for channels in taken)
        return bool(self.built) and is_disjoint and all(read_only_by(value, nodes) for value in values)

    def _channels(self, value: ir.Value, channels: Array) -> ir.Value:
        key = tuple(channels.tolist())
        if key == tuple(range(dims(value)[1])):
            return value
        if key not in self.built.setdefault(value, {}):
            self.built[value][key] = self._build(value, channels)
        return self.built[value][key]

    def _build(self, value: ir.Value, channels: Array) -> ir.Value:
        node = value.producer()
        if conv := Convolution.of(node):
            return self._convolution(conv, channels)
        if joins_channels(node) and (np.diff(channels) > 0).all():
            shares = [(part, channels[np.isin(channels, filled)] - filled[0]) for part, filled in channel_parts(value)]
            return join_channels(self._new, [self._channels(part, share) for part, share in shares if len(share)])
        if node is not None and node.op_type in ELEMENTWISE:
            return self._new.like(node, *(self._operand(operand, value, channels) for operand in node.inputs))
        raise _Indivisible

    def _convolution(self, conv: Convolution, channels: Array) -> ir.Value:
        chosen = conv.but(weight=conv.weight[channels], bias=conv.bias[channels])
        if conv.group > 1:
            outputs, inputs = len(conv.weight) // conv.group, conv.weight.shape[1]
            groups = channels[::outputs, None] // outputs
            if not np.array_equal(channels, (groups * outputs + np.arange(outputs)).ravel()):
                raise _Indivisible
            x = self._channels(conv.x, (groups * inputs + np.arange(inputs)).ravel())
            chosen = chosen.but(x=x, group=len(groups))
            self.grouped_widths.append(len(channels))
        return chosen.build(self._new)

    def _operand(self, operand: ir.Value | None, result: ir.Value, channels: Array) -> ir.Value | Array | None:
        numbers = constant(operand)
        if operand is None or (numbers is not None and numbers.size == 1):
            return operand
        if numbers is None and dims(operand) == dims(result):
            return self._channels(operand, channels)
        if numbers is not None and (vector := per_channel(numbers, dims(result)[1])) is not None:
            return vector[channels, None, None]
        raise _Indivisible
