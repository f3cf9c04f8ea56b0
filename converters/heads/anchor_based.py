"""Converting the head of YOLOv5 and YOLOv7."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant
from edgesdk.converters.heads.kind import HeadKind, Maps, Reading
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.errors import ConversionError
from edgesdk.heads.anchor_based import FIRST_CLASS, OBJECTNESS, AnchorBased
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Array, Floats

# With fewer classes, objectness is too large a share of the last convolution for a sparse head to pay.
_MIN_SPARSE_CLASSES = 8


class AnchorBasedKind(HeadKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        (width, *others), (_, rows, per_anchor) = maps.channels, decoded.shape
        if others or per_anchor <= FIRST_CLASS or rows * per_anchor != maps.cells * width or width % per_anchor:
            return
        levels, channels, first_row = [], {}, 0
        for stride, (tensor,) in maps.names.items():
            raw = maps.values[tensor].reshape(width // per_anchor, per_anchor, -1).astype(np.float64)
            end_row = first_row + raw[:, 0].size
            sizes = decoded[0, first_row:end_row, 2:4].reshape(len(raw), -1, 2).sum(axis=1, dtype=np.float64)
            # A size is its anchor times (2 sigmoid)^2, so the anchor is their ratio.
            factors = np.square(1 + np.tanh(raw[:, 2:4] / 2)).sum(axis=2)
            anchors = np.round(sizes / np.maximum(factors, 1e-30), 3)
            name, first_row = f"level{stride}", end_row
            levels.append(Level(stride, name, name, tuple(map(tuple, anchors.tolist()))))
            channels[name] = [(tensor, 0, width)]
        yield Reading(AnchorBased(per_anchor - FIRST_CLASS, tuple(levels)), OutputReader("objectness"), channels)

    def family(self, reading: Reading) -> Family:
        if reading.head.num_classes == 1:
            raise ConversionError(
                "With one class, YOLOv7 scores by objectness alone and YOLOv5 multiplies it by the class score, and "
                "this model does not record which it is. Pass --family yolov5 or --family yolov7."
            )
        return "classic"

    def decode(self, new: Builder, head: GridHead, rules: Rules, values: ir.Value, grid: Array) -> Sequence[ir.Value]:
        centres, strides, anchors = grid[:2], grid[2:3], grid[3:]
        shares = new.Sigmoid(values)
        centre = new.Add(new.Mul(new.rows(shares, 0, 2), 2 * strides), centres - strides)
        size = new.rows(shares, 2, 2)
        half = new.Mul(new.Mul(size, size), 2 * anchors)
        objectness = new.rows(shares, OBJECTNESS, 1)
        if rules.objectness_only:
            scores = new.Concat(*[objectness] * head.num_classes, axis=0)
        else:
            scores = new.Mul(objectness, new.rows(shares, FIRST_CLASS, head.num_classes))
        return new.Sub(centre, half), new.Add(centre, half), scores

    def sparse_part(self, head: GridHead, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
        """Objectness comes from the last convolution too, and needs all that is before it."""
        is_plain = nodes[-1].op_type == "Conv" and attribute(nodes[-1], "group", 1) == 1
        return nodes[-1:] if is_plain and head.num_classes >= _MIN_SPARSE_CLASSES else ()

    def logits_name(self, new: Builder, head: GridHead, level: Level, part: Sequence[ir.Node], scores: ir.Value) -> str:
        (features, *fixed), name = part[0].inputs, f"objectness{level.stride}"
        arrays = (array for array in map(constant, fixed) if array is not None)
        rows = (array[OBJECTNESS :: FIRST_CLASS + head.num_classes] for array in arrays)
        new.like(part[0], features, *rows, name=name)
        return name
