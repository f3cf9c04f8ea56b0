"""Following channels through a graph, to find those that can go, and which must go together.

A dense layer starts new channels. A sum or a product of two maps makes their channels one. Splits, concatenations,
pools and depthwise layers pass channels on. Whatever else reads a map needs all of it, so that map stays whole.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk.converters.graph.nodes import attribute, dims, name_of, operands, source
from edgesdk.converters.pruning.layers import is_dense, is_depthwise
from edgesdk.converters.pruning.operators import POINTWISE, REDUCTIONS, SPATIAL, integers, reduced_axes, slices
from edgesdk.converters.rewrites.parts import is_map, joins_channels

Ids = NDArray[np.int64]
_NEEDED = 0
"""The id of every channel that must stay."""


class Channels:
    def __init__(self, model: ir.Model) -> None:
        self._parents = [_NEEDED]
        self._ids: dict[ir.Value, Ids] = {}
        for node in model.graph:
            self._follow(node)
        for output in model.graph.outputs:
            self._keep_whole(output)
        roots = np.array([self._root(each) for each in range(len(self._parents))])
        self.ids = {name_of(value): roots[ids] for value, ids in self._ids.items()}
        """For each map, an id for each channel. Channels with one id stay or go together."""
        self.groups = self._groups()
        """The ids that can go, grouped by the maps that they lie in."""

    def kept(self, removed: Ids) -> dict[str, Ids]:
        """For each map, the places of the channels that stay."""
        return {name: np.flatnonzero(~np.isin(ids, removed)) for name, ids in self.ids.items()}

    def _groups(self) -> list[Ids]:
        maps: dict[int, list[str]] = defaultdict(list)
        for name, ids in self.ids.items():
            for each in ids[ids != _NEEDED].tolist():
                maps[each].append(name)
        groups = defaultdict(list)
        for each, names in maps.items():
            groups[tuple(names)].append(each)
        return [np.array(group) for group in groups.values()]

    def _follow(self, node: ir.Node) -> None:
        results = self._results(node) if all(map(is_map, (*operands(node), *node.outputs))) else None
        if results is None:
            for value in operands(node):
                self._keep_whole(value)
        else:
            self._ids.update(zip(node.outputs, results, strict=True))

    def _results(self, node: ir.Node) -> list[Ids] | None:
        width = dims(node.outputs[0])[1]
        if is_dense(node):
            self._of(source(node))
            first = len(self._parents)
            self._parents += range(first, first + width)
            return [first + np.arange(width)]
        if node.op_type in POINTWISE:
            # A map of one channel is spread over all the others, however many stay.
            alike = [self._of(value) for value in operands(node) if dims(value)[1] == width]
            for other in alike[1:]:
                self._join(alike[0], other)
            return alike[:1] or None
        if joins_channels(node) and len(operands(node)) == len(node.inputs):
            return [np.concatenate([self._of(value) for value in operands(node)])]
        if operands(node) != [node.inputs[0]]:
            return None
        ids = self._of(source(node))
        if node.op_type == "Split" and attribute(node, "axis", 0) % 4 == 1:
            return np.split(ids, np.cumsum([dims(output)[1] for output in node.outputs])[:-1])
        if node.op_type == "Slice" and (part := slices(node).get(1, range(width))).step == 1:
            return [ids[part.start : part.stop]]
        return [ids] if width == len(ids) and _treats_channels_apart(node) else None

    def _of(self, value: ir.Value) -> Ids:
        return self._ids.setdefault(value, np.full(dims(value)[1], _NEEDED))

    def _keep_whole(self, value: ir.Value) -> None:
        if value in self._ids:
            self._join(self._ids[value], np.full_like(self._ids[value], _NEEDED))

    def _join(self, first: Ids, second: Ids) -> None:
        for pair in zip(first.tolist(), second.tolist(), strict=True):
            lower, higher = sorted(map(self._root, pair))
            self._parents[higher] = lower

    def _root(self, each: int) -> int:
        while self._parents[each] != each:
            each = self._parents[each]
        return each


def _treats_channels_apart(node: ir.Node) -> bool:
    if node.op_type in REDUCTIONS:
        return 1 not in reduced_axes(node)
    if node.op_type == "Pad":
        return integers(node, 1)[1::4] == [0, 0]
    return node.op_type in (*SPATIAL, "BatchNormalization", "InstanceNormalization") or is_depthwise(node)
