"""SPD and Focus, in any spelling and channel order.

Conv kxk (SpaceToDepth(x))             ->  Conv 2kx2k, stride 2 (x)
Conv kxk (Concat(SpaceToDepth(x), y))  ->  Conv 2kx2k, stride 2 (x) + Conv kxk (y)
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.rewrites.movement import moves_behind, positions
from edgesdk.converters.rewrites.parts import Convolution, Sliding, channel_parts, is_map
from edgesdk.converters.rewrites.rule import Declined, rule
from edgesdk.system.arrays import Array


class _Stacked(NamedTuple):
    """Neighbouring parts of a map that together hold every pixel of `x`, a patch in each position."""

    x: ir.Value
    size: int
    parts: list[ir.Value]
    channels: Array
    taps: Array
    """For each of those channels: the channel of `x`, and the row and column within a patch."""


@rule("space-to-depth folded into a convolution", "Conv", block="SPD-Conv or Focus")
def fold_space_to_depth(new: Builder, node: ir.Node) -> ir.Value | None:
    if not (conv := Convolution.of(node)) or not (stacks := list(_stacks(conv.x))):
        return None
    if conv.group > 1 or conv.sliding.dilations != (1, 1):
        raise Declined("the convolution is grouped or dilated")

    def strided(stack: _Stacked, bias: Array) -> ir.Value:
        outputs, _, height, width = conv.weight.shape
        weight: Array = np.zeros((dims(stack.x)[1], stack.size, stack.size, outputs, height, width))
        weight[tuple(stack.taps.T)] = conv.weight[:, stack.channels].swapaxes(0, 1)
        weight = weight.transpose(3, 0, 4, 1, 5, 2).reshape(outputs, -1, height * stack.size, width * stack.size)
        strides, pads = (tuple(stack.size * n for n in sizes) for sizes in (conv.sliding.strides, conv.sliding.pads))
        return Convolution(stack.x, weight, bias, Sliding(strides, pads)).build(new)

    parts = [part for stack in stacks for part in stack.parts]
    return conv.build_apart(new, parts, lambda bias: [strided(s, bias if s is stacks[0] else 0 * bias) for s in stacks])


def _stacks(value: ir.Value) -> Iterator[_Stacked]:
    sampled = [(part, channels, *found) for part, channels in channel_parts(value) for found in [_sampling(part)]]
    for x, run in itertools.groupby(sampled, key=lambda entry: entry[2]):
        if x is not None:
            parts, channels, _, taps = zip(*run, strict=True)
            size, all_taps = dims(x)[2] // dims(value)[2], np.vstack(taps)
            if len(np.unique(all_taps, axis=0)) == len(all_taps) == dims(x)[1] * size**2:
                yield _Stacked(x, size, list(parts), np.concatenate(channels), all_taps)


def _sampling(part: ir.Value) -> tuple[ir.Value, Array] | tuple[None, None]:
    """The larger map of whose patches each channel of this one takes one pixel, and which pixel."""
    batch, _, rows, columns = dims(part)
    for x, steps in moves_behind(part):
        size = dims(x)[2] // rows if is_map(x) else 0
        if size > 1 and (dims(x)[0], *dims(x)[2:]) == (batch, rows * size, columns * size):
            taken = positions(x, steps)
            corners = positions(x, [])[:, :1, ::size, ::size]
            taps = np.stack(np.unravel_index(taken[0, :, 0, 0], dims(x)), axis=1)
            if (taken == corners + taken[:1, :, :1, :1]).all() and not taps[:, 0].any() and taps[:, 2:].max() < size:
                return x, taps[:, 1:]
    return None, None
