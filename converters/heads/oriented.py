"""Converting the head of YOLOv8-obb and later."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import get_args

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.heads.anchor_free import AnchorFreeKind
from edgesdk.converters.heads.extras import anchor_free_readings
from edgesdk.converters.heads.kind import Maps, Reading
from edgesdk.heads.grid import GridHead
from edgesdk.heads.oriented import AngleForm, Oriented
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Array, Floats


class OrientedKind(AnchorFreeKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        for plain, reader, channels in anchor_free_readings(maps, decoded, 1):
            for form in get_args(AngleForm):
                head = Oriented(plain.num_classes, plain.levels, plain.bins, form)
                yield Reading(head, dataclasses.replace(reader, corners=False), channels)

    def decode(self, new: Builder, head: GridHead, rules: Rules, values: ir.Value, grid: Array) -> Sequence[ir.Value]:
        first, last, scores = super().decode(new, head, rules, values, grid)
        offset, angle = new.Sub(new.Mul(new.Add(first, last), 0.5), grid[:2]), _angle(new, head, values)
        at_right_angle = new.Concat(new.Neg(new.rows(offset, 1, 1)), new.rows(offset, 0, 1), axis=0)
        shift = new.Sub(new.Add(new.Mul(offset, new.Cos(angle)), new.Mul(at_right_angle, new.Sin(angle))), offset)
        return new.Add(first, shift), new.Add(last, shift), scores

    def other_outputs(self, new: Builder, head: GridHead, values: ir.Value) -> dict[str, ir.Value]:
        return {"angles": _angle(new, head, values)}


def _angle(new: Builder, head: GridHead, values: ir.Value) -> ir.Value:
    assert isinstance(head, Oriented)
    raw = new.rows(values, head.num_classes + 4 * head.bins, 1)
    return raw if head.angle == "raw" else new.Mul(new.Sub(new.Sigmoid(raw), 0.25), math.pi)
