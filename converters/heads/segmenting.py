"""Converting the heads of YOLOv5-seg, and of YOLOv8-seg and later."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.heads.anchor_based import AnchorBasedKind
from edgesdk.converters.heads.anchor_free import AnchorFreeKind
from edgesdk.converters.heads.extras import anchor_free_readings, with_extras
from edgesdk.converters.heads.kind import Maps, Reading
from edgesdk.heads.anchor_based import OBJECTNESS
from edgesdk.heads.grid import GridHead
from edgesdk.heads.segmenting import PROTOTYPES, AnchorBasedMasks, AnchorFreeMasks, Prototypes
from edgesdk.system.arrays import Floats


class AnchorFreeMasksKind(AnchorFreeKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        if prototypes := _prototypes(maps):
            for reading in anchor_free_readings(maps, decoded, prototypes.count):
                yield _with_prototypes(reading, AnchorFreeMasks, maps, prototypes)

    def other_outputs(self, new: Builder, head: GridHead, values: ir.Value) -> dict[str, ir.Value]:
        return {"coefficients": _coefficients(new, head, values)}


class AnchorBasedMasksKind(AnchorBasedKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        """Each anchor's coefficients follow its classes, in the same map."""
        prototypes, per_anchor = _prototypes(maps), decoded.shape[2]
        if not prototypes or maps.channels[1:] or maps.channels[0] % per_anchor or per_anchor <= prototypes.count:
            return
        starts, own = range(0, maps.channels[0], per_anchor), per_anchor - prototypes.count
        tensors = {stride: tensor for stride, (tensor,) in maps.names.items()}
        values = {name: np.hstack([maps.values[name][:, at : at + own] for at in starts]) for name in tensors.values()}
        for plain in super().readings(maps._replace(channels=(len(starts) * own,), values=values), decoded[..., :own]):
            channels = {
                level.scores: [(tensors[level.stride], at, at + own) for at in starts] for level in plain.head.levels
            }
            extras = {stride: [(name, at + own, at + per_anchor) for at in starts] for stride, name in tensors.items()}
            reading = with_extras(plain._replace(channels=channels), prototypes.count, extras)
            yield _with_prototypes(reading, AnchorBasedMasks, maps, prototypes)

    def family(self, reading: Reading) -> Family:
        return "yolov5"

    def other_outputs(self, new: Builder, head: GridHead, values: ir.Value) -> dict[str, ir.Value]:
        return {"coefficients": new.Mul(_coefficients(new, head, values), new.Sigmoid(new.rows(values, OBJECTNESS, 1)))}


def _prototypes(maps: Maps) -> Prototypes | None:
    if not maps.prototypes:
        return None
    _, count, height, _ = maps.values[maps.prototypes].shape
    return None if maps.input_height % height else Prototypes(count, maps.input_height // height)


def _with_prototypes(
    reading: Reading, kind: type[AnchorFreeMasks | AnchorBasedMasks], maps: Maps, prototypes: Prototypes
) -> Reading:
    plain, channels = reading.head, {**reading.channels, PROTOTYPES: [(maps.prototypes, 0, prototypes.count)]}
    return Reading(kind(plain.num_classes, plain.levels, plain.bins, prototypes), reading.reader, channels)


def _coefficients(new: Builder, head: GridHead, values: ir.Value) -> ir.Value:
    return new.rows(values, sum(head.values(head.levels[0]).values()) - head.extras, head.extras)
