"""A head that scores every place of the picture: how unlike a good part it looks, or how likely each class is."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from edgesdk.heads.base import Head
from edgesdk.heads.rules import Rules
from edgesdk.options import Side
from edgesdk.shapes.heat import Heat, with_peak
from edgesdk.shapes.outlines import OutlineKind
from edgesdk.system.arrays import Floats, Shape, Size

if TYPE_CHECKING:
    from edgesdk.inference.letterbox import Placement

MAP, SCORE = "map", "score"
ANOMALY = "anomaly"
"""The one class of a model that learnt from good parts."""


class MapHead(Head, frozen=True, tag="map"):
    """`map` covers the input. It is clipped to 0..1 here, because a back end that clips may turn NaN into 0."""

    finds: ClassVar[OutlineKind] = "masks"
    columns: Side
    rows: Side
    has_score: bool = False
    """The graph also gives the frame's `score`, which is otherwise the peak of the map."""

    def outputs(self, size: Size) -> dict[str, Shape]:
        return {MAP: (1, self.num_classes, self.rows, self.columns), **({SCORE: (1, 1)} if self.has_score else {})}

    def heat(self, outputs: Mapping[str, Floats], placement: "Placement") -> Heat:
        """Without the cells that lie wholly in the padding."""
        rectangle, corners = np.array(placement.rectangle), np.array([(0, 0), placement.canvas])
        extent = tuple(((corners - rectangle[:2]) * placement.frame / rectangle[2:]).ravel().tolist())
        values, window = outputs[MAP][0].clip(0, 1), (0, 0, *placement.frame)
        heat = Heat(values, self._score(outputs, values), extent, window)
        return heat if extent == window else heat.within(window)

    def decode(self, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> Floats:
        """Single cells, with boxes in cells, for the checks that compare two runs. Detections come from `heat`."""
        values = outputs[MAP][0].clip(0, 1)
        scores = with_peak(values, self._score(outputs, values)).transpose(1, 2, 0)
        rows, columns, classes = np.nonzero(scores > thresholds)
        boxes = np.column_stack([columns, rows, columns + 1, rows + 1])
        return np.column_stack([boxes, scores[rows, columns, classes], classes]).astype(np.float32)

    def _score(self, outputs: Mapping[str, Floats], values: Floats) -> float:
        return float(outputs[SCORE].clip(0, 1).item() if self.has_score else values.max())

    def cell_counts(self, size: Size) -> list[int]:
        return [self.columns * self.rows]

    def describe(self) -> str:
        return f"a map of {self.columns}x{self.rows} cells{', and a score for the frame' if self.has_score else ''}"

    def describe_cell(self, cell: int, size: Size) -> str:
        return "row {}, column {} of the map".format(*divmod(cell, self.columns))
