"""Reading a source model's own decoded output, and holding our decoding against it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesdk.detections import Detections
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE, Cells, Deviation, deviation
from edgesdk.heads.rules import Rules
from edgesdk.inference.letterbox import Placement
from edgesdk.inference.nms import to_detections
from edgesdk.system.arrays import Floats


@dataclass(frozen=True)
class DecodedLayout:
    """How the source arranges its answer.

    objectness: a row a cell, of box, objectness and class scores.
    scores:     a row a cell, of box and class scores.
    best:       only the best rows, of box, score and class, from an NMS-free head.
    """

    kind: Literal["objectness", "scores", "best"]
    transposed: bool = False
    corners: bool = False
    """Boxes are x1, y1, x2, y2 and not centre and size."""
    best_rows: int | None = None
    arrange: Callable[[Sequence[Floats]], Floats] = operator.itemgetter(0)
    """From the source's outputs to that one array, as its own post-processing would go."""

    def cells(self, output: Floats, rules: Rules) -> Cells:
        rows = output[0].T if self.transposed else output[0]
        centre, half = rows[:, :2], rows[:, 2:4] / 2
        boxes = rows[:, :4] if self.corners else np.hstack([centre - half, centre + half])
        if self.kind == "scores":
            return Cells(boxes, rows[:, 4:])
        return Cells(boxes, rows[:, 4:5] * (np.ones_like(rows[:, 5:]) if rules.objectness_only else rows[:, 5:]))

    def candidates(self, output: Floats, rules: Rules) -> Floats:
        """What the source's own post-processing would hand to NMS."""
        if self.kind == "best":
            rows = output[0]
        else:
            boxes, scores = self.cells(output, rules)
            if rules.multi_label:
                cells, labels = np.nonzero(scores > rules.conf)
            else:
                cells, labels = np.arange(len(scores)), scores.argmax(axis=1)
            rows = np.column_stack([boxes[cells], scores[cells, labels], labels])
        return np.ascontiguousarray(rows[rows[:, 4] > rules.conf], np.float32)

    def detections(self, output: Floats, placement: Placement, names: Sequence[str], rules: Rules) -> Detections:
        thresholds = np.full(len(names), rules.conf, np.float32)
        return to_detections(self.candidates(output, rules), placement, np.array(names), rules, thresholds)

    def deviation(self, output: Floats, ours: Cells, rules: Rules) -> Deviation:
        if self.kind != "best":
            return deviation(self.cells(output, rules), ours)
        # The rows do not say which cells they came from, so each is held against the cell most like it.
        rows = output[0]
        labels = np.clip(np.nan_to_num(rows[:, 5]), 0, ours.scores.shape[1] - 1).astype(np.int64)
        nearest = [
            _nearest_cell(row, ours.boxes, ours.scores[:, label]) for row, label in zip(rows, labels, strict=True)
        ]
        found = deviation(
            Cells(rows[:, :4], rows[:, 4:5]), Cells(ours.boxes[nearest], ours.scores[nearest, labels, None])
        )
        # And nothing of ours may outscore them.
        best_cells = ours.scores.max(axis=1)
        if (missed := float(best_cells.max() - rows[:, 4].max())) > found.score:
            return Deviation(found.box, missed, nearest[found.box_cell], int(best_cells.argmax()))
        return found._replace(box_cell=nearest[found.box_cell], score_cell=nearest[found.score_cell])


def _nearest_cell(row: Floats, boxes: Floats, scores: Floats) -> int:
    distance = np.abs(scores - row[4]) / SCORE_TOLERANCE
    for side in range(4):
        distance = np.maximum(distance, np.abs(boxes[:, side] - row[side]) / BOX_TOLERANCE)
    return int(distance.argmin())
