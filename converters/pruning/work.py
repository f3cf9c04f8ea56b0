"""An estimate of the time that a graph takes on a CPU, in multiply-adds, as its maps get narrower."""

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.nodes import attribute, dims, name_of, source
from edgesdk.converters.pruning.channels import Channels
from edgesdk.converters.pruning.layers import is_dense, is_layer, layer_name
from edgesdk.system.arrays import Array

# Activating, rounding and storing one result takes as long as this many multiply-adds.
_PER_RESULT = 32
# What is left of a 3x3 layer's time with Winograd's method.
_WINOGRAD = 0.6
# A depthwise layer waits for memory.
_DEPTHWISE = 4
# A branch that the sparse head runs only at some cells. A GPU still runs all of it.
_SPARSE = 0.15


class Work:
    def __init__(self, model: ir.Model, channels: Channels, sparse: Collection[str]) -> None:
        """`sparse` names the layers of the sparse head's branches."""
        layers = [node for node in model.graph if is_layer(node)]
        self._inputs, self._outputs = (np.array([dims(value)[1] for value in side]) for side in _sides(layers))
        self._of_inputs, self._of_outputs = (_occurrences(side, channels) for side in _sides(layers))
        shares = np.array([_SPARSE if layer_name(node) in sparse else 1 for node in layers])
        self._per_pair, self._per_output = np.array([_rates(node) for node in layers]).T * shares

    def without(self, removed: Array) -> Array:
        """The last axis of `removed` holds how many channels each group has lost."""
        inputs, outputs = self._inputs - removed @ self._of_inputs, self._outputs - removed @ self._of_outputs
        return np.asarray((outputs * (inputs * self._per_pair + self._per_output)).sum(axis=-1))


def _sides(layers: list[ir.Node]) -> tuple[list[ir.Value], list[ir.Value]]:
    return [source(node) for node in layers], [node.outputs[0] for node in layers]


def _occurrences(maps: list[ir.Value], channels: Channels) -> Array:
    """Groups x maps: how many channels the map loses with one of the group."""
    ids = [channels.ids.get(name_of(value), ()) for value in maps]
    counts = [[np.count_nonzero(np.equal(each, group[0])) for each in ids] for group in channels.groups]
    return np.array(counts, np.float64).reshape(len(channels.groups), len(maps))


def _rates(node: ir.Node) -> tuple[float, float]:
    """For each pair of an input and an output channel, and for each output channel."""
    positions, (_, reads, *kernel) = math.prod(dims(node.outputs[0])[2:]), dims(node.inputs[1])
    taps = 1.0 if node.op_type == "ConvTranspose" else math.prod(kernel)
    if not is_dense(node):
        return 0, positions * (_PER_RESULT + taps * max(reads, _DEPTHWISE))
    if kernel == [3, 3] and attribute(node, "strides", (1, 1)) == (1, 1):
        taps *= _WINOGRAD
    return positions * taps, positions * _PER_RESULT
