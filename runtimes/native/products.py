"""Choosing the kernel for a convolution or a matrix product."""

import math

import numpy as np

from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, round_up
from edgesdk.runtimes.native.steps import Ending, Kind, Steps, Window
from edgesdk.runtimes.native.weights import direct_panels, panel_width, suits_winograd, winograd_panels
from edgesdk.system.arrays import Floats

# Each group or matrix is a step of its own. Many small ones would leave the threads waiting for one another.
_MOST_PARTS = 32


def convolve(
    steps: Steps, out: Floats, source: Floats, weights: Floats, window: Window, ending: Ending, isa: InstructionSet
) -> None:
    """`weights` are groups x output channels x input channels x rows x columns."""
    groups, outputs, inputs = weights.shape[:3]
    if outputs == inputs == 1:
        taps = steps.memory.constant(weights[:, 0, 0].transpose(1, 2, 0))
        steps.slide(Kind.WINDOW, out, source, taps, window, ending)
        return
    if groups > _MOST_PARTS:
        raise UnsupportedGraphError(f"it has over {_MOST_PARTS} groups and is not depthwise")
    stride = window.stride[0]
    is_plain = (*window.kernel, *window.dilation, window.stride[1]) == (3, 3, 1, 1, stride) and stride <= 2
    for group, own in enumerate(weights):
        written, read = slice(group * outputs, (group + 1) * outputs), slice(group * inputs, (group + 1) * inputs)
        if is_plain and suits_winograd(own, stride, out[:, written].shape):
            kind, panels = Kind.WINOGRAD, winograd_panels(own, stride, isa)
        else:
            kind, panels = Kind.CONVOLVE, direct_panels(own, isa)
        own_ending = ending._replace(
            bias=None if ending.bias is None else ending.bias[written],
            addend=None if ending.addend is None else ending.addend[:, written],
        )
        steps.slide(kind, out[:, written], source[:, read], steps.memory.constant(panels), window, own_ending)


def multiply_matrices(steps: Steps, left: Floats, right: Floats, isa: InstructionSet) -> Floats:
    """As 1x1 convolutions: the rows of one matrix are pixels, and the other is copied to serve as weights."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if math.prod(batch) > _MOST_PARTS:
        raise UnsupportedGraphError(f"it multiplies over {_MOST_PARTS} pairs of matrices at once")
    is_turned = right.strides[-1] != FLOAT_BYTES and left.strides[-2] == FLOAT_BYTES
    if is_turned:  # which spares the copy a transposition
        left, right = right.swapaxes(-1, -2), left.swapaxes(-1, -2)
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    width = panel_width(columns, isa)
    padded = steps.memory.new((*right.shape[:-1], round_up(columns, width)))
    steps.copy(padded[..., :columns], right)
    # Attention's heads come out side by side, as the channels that they are about to be.
    order = [len(batch), *range(len(batch)), len(batch) + 1] if is_turned else None
    out = steps.memory.new((*batch, rows, columns), order)
    lefts, rights = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (left, padded))
    for index in np.ndindex(batch):
        panels = rights[index].reshape(1, depth, -1, width).transpose(2, 0, 1, 3)
        steps.slide(
            Kind.CONVOLVE, out[index].T[None, :, None], lefts[index].T[None, :, None], panels, Window(), Ending()
        )
    return out.swapaxes(-1, -2) if is_turned else out
