"""Choosing the kernel for a convolution or a matrix product."""

import math

import numpy as np

from edgesdk.runtimes.native.operators import require
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, round_up
from edgesdk.runtimes.native.steps import Epilogue, Kind, Map, SlidingWindow, Steps
from edgesdk.runtimes.native.weights import (
    byte_panels,
    depthwise_taps,
    direct_panels,
    panel_width,
    suits_pairs,
    suits_whole_winograd,
    suits_winograd,
    whole_winograd_panels,
    winograd_panels,
)
from edgesdk.system.arrays import Array, Floats

# Each group or matrix is a step of its own. Many small ones would leave the threads waiting for one another.
_MOST_PARTS = 32


def convolve(
    steps: Steps, out: Map, source: Map, weights: Array, window: SlidingWindow, epilogue: Epilogue, isa: InstructionSet
) -> None:
    """`weights` are output channels x input channels of a group x rows x columns. For a packed source, integers."""
    inputs = weights.shape[1]
    groups = source.channels // inputs
    outputs = len(weights) // groups
    if outputs == inputs == 1:
        taps = steps.memory.constant(depthwise_taps(weights, source.packed))
        steps.slide(Kind.DEPTHWISE, out, source, taps, window, epilogue)
        return
    require(groups <= _MOST_PARTS, f"it has over {_MOST_PARTS} groups and is not depthwise")
    stride = window.stride[0]
    for group in range(groups):
        written, read = slice(group * outputs, (group + 1) * outputs), slice(group * inputs, (group + 1) * inputs)
        in_pairs = False
        if source.packed and suits_whole_winograd(weights[written], window, out.view.shape, isa):
            kind, panels = Kind.WINOGRAD, whole_winograd_panels(weights[written], stride, isa)
        elif source.packed:
            kind, panels = Kind.CONVOLVE, byte_panels(weights[written], int(source.packed.zero_point.item()), isa)
        elif suits_winograd(weights[written], window, out.view.shape):
            in_pairs = stride == 2 and suits_pairs(inputs, outputs, isa)
            kind, panels = Kind.WINOGRAD, winograd_panels(weights[written], stride, isa, in_pairs)
        else:
            in_pairs = window.is_pointwise(source.view, out.view) and suits_pairs(inputs, outputs, isa)
            kind, panels = Kind.CONVOLVE, direct_panels(weights[written], isa, in_pairs)
        own = steps.memory.constant(panels)
        steps.slide(kind, out.part(written), source.part(read), own, window, epilogue.part(written), in_pairs)


def multiply_matrices(steps: Steps, left: Floats, right: Floats, isa: InstructionSet) -> Floats:
    """As 1x1 convolutions: the rows of one matrix are pixels, and the other is copied to serve as weights."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    # Many matrices that share one partner, as in pooling by products, are the rows of one map.
    shares_left, shares_right = (each.shape[-3:-2] in ((), (1,)) for each in (left, right))
    is_stacked = math.prod(batch) > _MOST_PARTS and (shares_left or shares_right)
    parts = batch[:-1] if is_stacked else batch
    require(math.prod(parts) <= _MOST_PARTS, f"it multiplies over {_MOST_PARTS} pairs of matrices at once")
    turning_spares_work = left.strides[-2] == FLOAT_BYTES or (
        right.strides[-2] == FLOAT_BYTES and right.size > left.size
    )
    is_turned = not shares_right if is_stacked else right.strides[-1] != FLOAT_BYTES and turning_spares_work
    if is_turned:  # the copy then needs no transposition, or is of the smaller matrix
        left, right = right.swapaxes(-1, -2), left.swapaxes(-1, -2)
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    width = panel_width(columns, isa)
    padded = steps.memory.new((*right.shape[:-1], round_up(columns, width)))
    steps.copy(padded[..., :columns], right)
    # Attention's heads come out side by side, as the channels that they are about to be.
    order = [len(batch), *range(len(batch)), len(batch) + 1] if is_turned and not is_stacked else None
    out = steps.memory.new((*batch, rows, columns), order)
    lefts, rights = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (left, padded))
    if not is_stacked:
        lefts, rights = lefts[..., None, :, :], rights[..., None, :, :]
    outs = out if is_stacked else out[..., None, :, :]
    for index in np.ndindex(parts):
        panels = rights[index][0].reshape(1, depth, -1, width).transpose(2, 0, 1, 3)
        written, read = (Map(each[index].transpose(2, 0, 1)[None]) for each in (outs, lefts))
        steps.slide(Kind.CONVOLVE, written, read, panels, SlidingWindow(), Epilogue())
    return out.swapaxes(-1, -2) if is_turned else out
