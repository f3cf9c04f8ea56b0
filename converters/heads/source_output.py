"""Reading a source model's own decoded output, and comparing our decoding with it."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from edgesdk.bundle.manifest import Manifest
from edgesdk.detections import Detections
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE, Cells, Deviation, deviation
from edgesdk.heads.rules import Rules
from edgesdk.inference.letterbox import Placement
from edgesdk.inference.nms import to_detections
from edgesdk.system.arrays import Floats


@dataclasses.dataclass(frozen=True)
class DecodedLayout:
    """How the source arranges its answer.

    objectness: a row a cell, of box, objectness and class scores.
    scores:     a row a cell, of box and class scores.
    best:       only the best rows, of box, score and class, from an NMS-free head.
    queries:    like scores, but in any order. It is read as the `best_rows` pairs, or else each row's best class.
    """

    kind: Literal["objectness", "scores", "best", "queries"]
    transposed: bool = False
    corners: bool = False
    """Boxes are x1, y1, x2, y2 and not centre and size."""
    best_rows: int | None = None
    arrange: Callable[[Sequence[Floats]], Floats] = operator.itemgetter(0)
    """From the source's outputs to that one array, as its own post-processing would go."""
    extras: int = 0
    """How many mask coefficients or angles end a row. The prototypes are then the second output."""
    kept: tuple[int, ...] | None = None
    """The columns of scores that are classes, if some are not."""

    def detections(
        self, outputs: Sequence[Floats], placement: Placement, manifest: Manifest, rules: Rules
    ) -> Detections:
        names, thresholds = np.array(manifest.names), np.full(len(manifest.names), rules.conf, np.float32)
        candidates = self._candidates(outputs, rules)
        found = to_detections(
            candidates,
            manifest.head,
            placement,
            names,
            rules,
            thresholds,
            lambda _: np.ascontiguousarray(outputs[1][0]),
        )
        if self.kept and self.kind == "best" and len(found) and self._least_score(outputs, rules) > rules.conf:
            return dataclasses.replace(found, truncated=True)  # spare columns took the places of further boxes
        return found

    def deviation(self, outputs: Sequence[Floats], ours: Cells, rules: Rules) -> Deviation:
        theirs = self._cells(outputs, rules)
        if not self._lists_classes:
            return deviation(theirs, ours)
        best_cells = ours.scores.max(axis=1)
        if not len(theirs.boxes):  # all are from spare columns, so all of ours must score less
            missed = float(best_cells.max()) - self._least_score(outputs, rules)
            return Deviation(0, max(missed, 0), 0, int(best_cells.argmax()))
        # The rows do not say which cells they came from, so each is compared with the cell most like it.
        labels = np.clip(np.nan_to_num(theirs.scores[:, 1]), 0, ours.scores.shape[1] - 1).astype(np.int64)
        nearest = [
            _nearest_cell(box, score, ours.boxes, ours.scores[:, label])
            for box, score, label in zip(theirs.boxes, theirs.scores[:, 0], labels, strict=True)
        ]
        found = deviation(
            theirs._replace(scores=theirs.scores[:, :1]),
            Cells(ours.boxes[nearest], ours.scores[nearest, labels, None], ours.extras[nearest], ours.prototypes),
        )
        # And nothing of ours may outscore them.
        if (missed := float(best_cells.max() - theirs.scores[:, 0].max())) > found.score:
            return Deviation(found.box, missed, nearest[found.box_cell], int(best_cells.argmax()), found.extras)
        return found._replace(box_cell=nearest[found.box_cell], score_cell=nearest[found.score_cell])

    def every_cell(self, outputs: Sequence[Floats], rules: Rules) -> Cells:
        """With the spare columns. For the best rows, `scores` are a score and a column."""
        rows = self.arrange(outputs)[0].T if self.transposed else self.arrange(outputs)[0]
        rows, extras = np.hsplit(rows, [rows.shape[1] - self.extras])
        centre, half = rows[:, :2], rows[:, 2:4] / 2
        boxes, scores = rows[:, :4] if self.corners else np.hstack([centre - half, centre + half]), rows[:, 4:]
        if self.kind == "objectness":
            scores = rows[:, 4:5] * (np.ones_like(rows[:, 5:]) if rules.objectness_only else rows[:, 5:])
            extras = extras * rows[:, 4:5]  # as YOLOv5's NMS does
        return Cells(boxes, scores, extras, outputs[1][0] if self.extras and outputs[1:] else None)

    @property
    def _lists_classes(self) -> bool:
        return self.kind in ("best", "queries")

    def _least_score(self, outputs: Sequence[Floats], rules: Rules) -> float:
        return float(self.every_cell(outputs, rules).scores[:, 0].min())

    def _cells(self, outputs: Sequence[Floats], rules: Rules) -> Cells:
        """Without the spare columns. Where rows list their class, `scores` are a score and a class."""
        boxes, scores, extras, prototypes = self.every_cell(outputs, rules)
        if self.kept and self.kind == "best":
            rows, labels = np.nonzero(scores[:, 1:] == self.kept)
            return Cells(boxes[rows], np.column_stack([scores[rows, 0], labels]), extras[rows], prototypes)
        if self.kept:
            scores = scores[:, self.kept]
        if self.kind != "queries":
            return Cells(boxes, scores, extras, prototypes)
        if self.best_rows:
            best = np.argsort(-scores, axis=None, kind="stable")[: self.best_rows]
            rows, labels = np.unravel_index(best, scores.shape)
        else:
            rows, labels = np.arange(len(scores)), scores.argmax(axis=1)
        return Cells(boxes[rows], np.column_stack([scores[rows, labels], labels]), extras[rows], prototypes)

    def _candidates(self, outputs: Sequence[Floats], rules: Rules) -> Floats:
        """What the source's own post-processing would hand to NMS."""
        boxes, scores, extras, _ = self._cells(outputs, rules)
        if self._lists_classes:
            rows = np.hstack([boxes, scores, extras])
        else:
            if rules.multi_label:
                cells, labels = np.nonzero(scores > rules.conf)
            else:
                cells, labels = np.arange(len(scores)), scores.argmax(axis=1)
            rows = np.column_stack([boxes[cells], scores[cells, labels], labels, extras[cells]])
        return np.ascontiguousarray(rows[rows[:, 4] > rules.conf], np.float32)


def _nearest_cell(box: Floats, score: float, boxes: Floats, scores: Floats) -> int:
    distance = np.abs(scores - score) / SCORE_TOLERANCE
    for side in range(4):
        distance = np.maximum(distance, np.abs(boxes[:, side] - box[side]) / BOX_TOLERANCE)
    return int(distance.argmin())
