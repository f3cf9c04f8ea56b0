"""Converting the head of YOLOX."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import name_of
from edgesdk.converters.heads.kind import HeadKind, Maps, Reading
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.heads.anchor_based import FIRST_CLASS, OBJECTNESS
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.heads.yolox import Yolox
from edgesdk.system.arrays import Array, Floats, Shape


class YoloxKind(HeadKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        classes = decoded.shape[2] - FIRST_CLASS
        if len(maps.channels) != 3 or decoded.shape[1] != maps.cells:
            return
        levels = tuple(Level(at, f"boxes{at}", f"boxes{at}", classes=f"classes{at}") for at in maps.names)
        grids = {stride: maps.values[names[0]].shape[2:] for stride, names in maps.names.items()}
        for order in itertools.permutations(range(3)):
            if [maps.channels[at] for at in order] != [4, 1, classes]:
                continue
            channels: dict[str, Sequence[tuple[str, int, int]]] = {}
            for level in levels:
                *box, scores = ((maps.names[level.stride][at], 0, maps.channels[at]) for at in order)
                channels |= {level.boxes: box, level.classes: [scores]}
            # Its exporter leaves the decoding of boxes to the caller, unless told otherwise.
            for reader in (OutputReader("objectness"), OutputReader("objectness", arrange=_decoder(grids))):
                yield Reading(Yolox(classes, levels), reader, channels)

    def family(self, reading: Reading) -> Family:
        return "yolox"

    def decode(self, new: Builder, head: GridHead, rules: Rules, values: ir.Value, grid: Array) -> Sequence[ir.Value]:
        centres, strides = grid[:2], grid[2:3]
        centre = new.Add(new.Mul(new.rows(values, 0, 2), strides), centres - strides / 2)
        half = new.Mul(new.Exp(new.rows(values, 2, 2)), strides / 2)
        shares = new.Sigmoid(new.rows(values, OBJECTNESS, 1 + head.num_classes))
        scores = new.Mul(new.rows(shares, 0, 1), new.rows(shares, 1, head.num_classes))
        return new.Sub(centre, half), new.Add(centre, half), scores

    def logits_name(self, new: Builder, head: GridHead, level: Level, part: Sequence[ir.Node], scores: ir.Value) -> str:
        """Objectness comes from the branch of the boxes, so that of the classes can wait."""
        return name_of(new.Slice(scores, [OBJECTNESS], [FIRST_CLASS], [1], name=f"objectness{level.stride}"))


def _decoder(grids: Mapping[int, Shape]) -> Callable[[Sequence[Floats]], Floats]:
    cells = np.vstack([[(x, y, stride) for y, x in np.ndindex(grid)] for stride, grid in grids.items()])
    corners, strides = np.hsplit(cells.astype(np.float32), [2])

    def decode(outputs: Sequence[Floats]) -> Floats:
        raw = outputs[0]
        with np.errstate(over="ignore"):
            return np.dstack([(raw[..., :2] + corners) * strides, np.exp(raw[..., 2:4]) * strides, raw[..., 4:]])

    return decode
