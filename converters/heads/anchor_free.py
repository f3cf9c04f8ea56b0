"""Converting the head of YOLOv6, and of YOLOv8 and later."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.heads.kind import HeadKind, Maps, Reading
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Array, Floats

_Span = tuple[int, int, int]
"""Which of a stride's maps, and the range of its channels."""


class AnchorFreeKind(HeadKind):
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        _, rows, columns = decoded.shape
        for boxes, scores in _spans(maps.channels, rows, columns):
            classes = scores[2] - scores[1]
            readers = [
                OutputReader("scores", transposed, corners)
                for transposed, shape in ((True, (4 + classes, maps.cells)), (False, (maps.cells, 4 + classes)))
                for corners in (False, True)
                if shape == (rows, columns)
            ]
            readers += [OutputReader("best", corners=True, best_rows=rows)] if columns == 6 else []
            # YOLOv6 has a column of ones in the place of objectness.
            readers += [OutputReader("objectness")] if (rows, columns) == (maps.cells, 5 + classes) else []
            levels = tuple(Level(stride, f"scores{stride}", f"boxes{stride}") for stride in maps.names)
            channels = {
                name: [(maps.names[level.stride][which], start, end)]
                for level in levels
                for name, (which, start, end) in ((level.boxes, boxes), (level.scores, scores))
            }
            if boxes[2] % 4 == 0:
                yield from (Reading(AnchorFree(classes, levels, boxes[2] // 4), each, channels) for each in readers)

    def family(self, reading: Reading) -> Family:
        return "yolov6" if reading.reader.kind == "objectness" else "ultralytics"

    def decode(self, new: Builder, head: GridHead, rules: Rules, values: ir.Value, grid: Array) -> Sequence[ir.Value]:
        centres, strides = grid[:2], grid[2:3]
        sides = new.rows(values, head.num_classes, 4 * head.bins)
        if head.bins > 1:
            weights = new.Softmax(new.Reshape(sides, [4, head.bins, -1]), axis=1)
            sides = new.ReduceSum(new.Mul(weights, np.arange(head.bins, dtype=float)[:, None]), [1], keepdims=0)
        sides, scores = new.Mul(sides, strides), new.Sigmoid(new.rows(values, 0, head.num_classes))
        return new.Sub(centres, new.rows(sides, 0, 2)), new.Add(centres, new.rows(sides, 2, 2)), scores

    def logits_name(self, new: Builder, head: GridHead, level: Level, part: Sequence[ir.Node], scores: ir.Value) -> str:
        return level.scores


def _spans(channels: tuple[int, ...], rows: int, columns: int) -> list[tuple[_Span, _Span]]:
    """Where the boxes and the scores may be: in a map each, or one after the other in the same."""
    if len(channels) == 2:
        return [((first, 0, channels[first]), (1 - first, 0, channels[1 - first])) for first in (0, 1)]
    edges = {channels[0] + 4 - rows, channels[0] + 4 - columns, 4, 64} if len(channels) == 1 else set()
    return [((0, 0, edge), (0, edge, channels[0])) for edge in sorted(edges) if 0 < edge < channels[0]]
