"""Choosing which maps of an INT8 graph are stored in bytes. Any other quantised map holds dequantised floats."""

from collections.abc import Sequence

import numpy as np

from edgesdk.runtimes.native.fusion import is_depthwise
from edgesdk.runtimes.native.operators import Operator, Value
from edgesdk.runtimes.native.program import InstructionSet
from edgesdk.runtimes.native.steps import PACKED_CHANNELS, QuantParams
from edgesdk.runtimes.native.weights import suits_winograd

# Without VNNI, a processor adds pairs of products in 16 bits.
_LARGEST_WEIGHT = 64
_WINOGRAD_CHANNELS = 32
# These only move or pick values, so bytes can pass through them.
_CARRIERS = ("Concat", "Slice", "Upsample", "MaxPool")


def pack_maps(operators: Sequence[Operator], isa: InstructionSet) -> None:
    """Sets `Value.packed` on the maps that reach an integer convolution, and on the slices of those."""
    possible: dict[Value, QuantParams] = {}
    # Only a depthwise layer can read bytes that have a scale for each channel.
    others = (each for each in operators if each.kind != "Conv" or not is_depthwise(each))
    need_one_scale = {value for operator in others for value in operator.inputs}
    for operator in operators:
        quantisation = _quantisation_of(operator, possible)
        if quantisation and (quantisation.scale.size == 1 or operator.output not in need_one_scale):
            possible[operator.output] = quantisation
    for operator in reversed(operators):
        if takes_bytes(operator, isa) or (operator.kind in _CARRIERS and operator.output.packed):
            for value in operator.inputs:
                value.packed = possible.get(value)
    for operator in operators:
        if operator.kind == "Slice" and operator.inputs[0].packed:
            operator.output.packed = possible.get(operator.output)


def takes_bytes(operator: Operator, isa: InstructionSet) -> bool:
    """Whether it is a convolution that can read bytes, and gains by it."""
    if operator.kind != "Conv" or not (quantised := operator.inputs[1].quantised):
        return False
    if is_depthwise(operator):  # it multiplies floats, but reads a quarter of the memory
        return True
    integers = quantised[0]
    # Without a dot product, bytes are at best twice as fast as floats, and Winograd's method in floats saves more.
    if not (isa.has_dot_product or isa.multiplies_halves) and isa.lanes > 1 and integers.shape[1] >= _WINOGRAD_CHANNELS:
        window = operator.options["window"]
        if window.stride[0] == 1 and suits_winograd(integers, window, operator.output.shape):
            return False
    return not integers.shape[1] % PACKED_CHANNELS and bool(np.abs(integers).max() <= _LARGEST_WEIGHT)


def _quantisation_of(operator: Operator, possible: dict[Value, QuantParams]) -> QuantParams | None:
    """That of its result, if it is the same for all pixels and the channels fill whole words."""
    shape = operator.output.shape
    if len(shape) != 4 or shape[1] % PACKED_CHANNELS:
        return None
    if quantisation := operator.epilogue.quantisation:
        return quantisation if quantisation.is_by_channel else None
    if operator.kind not in _CARRIERS or not all(value in possible for value in operator.inputs):
        return None
    if operator.kind == "Slice" and ((own := operator.options["index"][1]).start % PACKED_CHANNELS or own.step > 1):
        return None
    first, *others = (possible[value] for value in operator.inputs)
    return first if all(map(first.equals, others)) else None
