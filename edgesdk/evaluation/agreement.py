"""How far two runs of one model agree: cell by cell, and detection by detection."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgesdk.detections import Detections
from edgesdk.heads.base import CANDIDATE_COLUMNS, Head
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import Rules
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.runtimes.base import check_finite
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.system.arrays import Floats, Size

# What FP32 must hold on the same input tensor.
BOX_TOLERANCE = 0.1
SCORE_TOLERANCE = 1e-3
EXTRAS_TOLERANCE = 1e-3
"""For angles, mask coefficients and prototypes: a share of the largest of them, or of 1."""
_IOU_TIE = 0.005
_TINY_MASK = 16


class Cells(NamedTuple):
    """Every cell's corner box and class scores, in the order level, anchor, row, column."""

    boxes: Floats
    scores: Floats
    extras: Floats = np.empty((0, 0), np.float32)
    prototypes: Floats | None = None
    """Or a map's outputs before they are clipped, which can differ even where every score is 0 or 1."""


class Deviation(NamedTuple):
    """The largest differences over some cells, and the cells where they are."""

    box: float
    score: float
    box_cell: int
    score_cell: int
    extras: float = 0
    """Of the angles, or of the mask coefficients and prototypes."""

    @property
    def excess(self) -> float:
        """Above 1, the FP32 tolerances are broken."""
        return max(self.box / BOX_TOLERANCE, self.score / SCORE_TOLERANCE, self.extras / EXTRAS_TOLERANCE)

    def describe_excess(self, head: Head, size: Size) -> str:
        """Empty if no tolerance is broken."""
        faults = [
            f"{what} by {error:.4g}{unit} (limit {limit:g}) at {head.describe_cell(cell, size)}"
            for what, error, unit, limit, cell in (
                ("boxes", self.box, " px", BOX_TOLERANCE, self.box_cell),
                ("scores", self.score, "", SCORE_TOLERANCE, self.score_cell),
            )
            if error > limit
        ]
        if self.extras > EXTRAS_TOLERANCE:
            extras = "mask coefficients or prototypes" if head.finds == "masks" else "angles"
            extras = "the map" if isinstance(head, MapHead) else extras
            faults.append(f"{extras} by {self.extras:.4g} (limit {EXTRAS_TOLERANCE:g})")
        return "; ".join(faults)


def decode_cells(outputs: Mapping[str, Floats], head: Head, rules: Rules) -> Cells:
    """Decode with no threshold, by the code that `predict` uses."""
    every_class = msgspec.structs.replace(rules, multi_label=True)
    check_finite(outputs)
    rows = head.decode(outputs, every_class, np.full(head.num_classes, -1, np.float32))
    rows = rows.reshape(-1, head.num_classes, rows.shape[1])
    prototypes = outputs[PROTOTYPES][0].copy() if PROTOTYPES in head.shared_outputs else None
    if isinstance(head, MapHead):
        prototypes = np.concatenate([outputs[name] for name in sorted(outputs)], axis=None)
    return Cells(rows[:, 0, :4].copy(), rows[:, :, 4].copy(), rows[:, 0, CANDIDATE_COLUMNS:].copy(), prototypes)


def paired_cells(
    expected: Mapping[str, Floats], actual: Mapping[str, Floats], head: Head, rules: Rules
) -> tuple[Cells, Cells]:
    """The cells of two runs on one input, with those of the second in the order of the first."""
    wanted, found = decode_cells(expected, head, rules), decode_cells(actual, head, rules)
    if head.keeps_order:
        return wanted, found
    apart = np.abs(wanted.boxes[:, None] - found.boxes).max(axis=2) / BOX_TOLERANCE
    apart += np.abs(wanted.scores.max(axis=1)[:, None] - found.scores.max(axis=1)) / SCORE_TOLERANCE
    nearest = apart.argmin(axis=1)
    return wanted, Cells(found.boxes[nearest], found.scores[nearest])


def deviation(expected: Cells, actual: Cells) -> Deviation:
    pairs = (expected.boxes, actual.boxes), (expected.scores, actual.scores)
    box, score = (np.nan_to_num(np.abs(a - b).max(axis=1), nan=np.inf) for a, b in pairs)
    extras = [
        float(np.nan_to_num(np.abs(a - b).max() / max(np.abs(a).max(), 1), nan=np.inf))
        for a, b in ((expected.extras, actual.extras), (expected.prototypes, actual.prototypes))
        if a is not None and b is not None and a.size
    ]
    cells = int(box.argmax()), int(score.argmax())
    return Deviation(float(box.max()), float(score.max()), *cells, max(extras, default=0))


def outline_changes(expected: Cells, actual: Cells, cells: NDArray[np.intp], size: Size) -> Floats:
    """From 0 to 1, how much the angle or the mask of each of some cells has changed, within its expected box."""
    if not expected.extras.size:
        return np.zeros(len(cells), np.float32)
    boxes = expected.boxes[cells]
    if expected.prototypes is None or actual.prototypes is None:
        return np.asarray(np.minimum(np.abs(expected.extras[cells, 0] - actual.extras[cells, 0]), 1))
    changes = np.empty(len(cells), np.float32)
    windows = np.ceil(np.maximum(boxes, 0) * expected.prototypes.shape[2] / size[0]).astype(np.int64)
    for index, (left, top, right, bottom) in enumerate(windows.tolist()):
        wanted, found = (
            np.tanh(np.tensordot(extras[cells[index]], prototypes[:, top:bottom, left:right], 1))
            for extras, prototypes in ((expected.extras, expected.prototypes), (actual.extras, actual.prototypes))
        )
        changes[index] = np.abs(wanted - found).sum() / max((np.maximum(wanted, found) + 1).sum(), 2)
    return changes


def matches(
    first: Detections, second: Detections, *, box_tolerance: float, score_tolerance: float
) -> NDArray[np.bool_]:
    """For each pair, whether the two are one box."""
    near_score = np.abs(first.confidence[:, None] - second.confidence) <= score_tolerance
    same_outline = first.outlines.agrees_with(second.outlines, box_tolerance)
    return np.asarray(near_score & same_outline & (first.class_id[:, None] == second.class_id))


def differing(
    first: Detections, second: Detections, rules: Rules, *, box_tolerance: float, score_tolerance: float
) -> tuple[Detections, Detections]:
    """The boxes of each result that the other lacks, leaving out those that a tie at a threshold explains."""
    same = matches(first, second, box_tolerance=box_tolerance, score_tolerance=score_tolerance)
    alone = first[np.flatnonzero(~same.any(axis=1))], second[np.flatnonzero(~same.any(axis=0))]

    # A tie changes which box survives, and through it any box of a lower score.
    tied_scores = [rules.conf, *(result.confidence[-1] for result in (first, second) if result.truncated)]
    for lone, other, other_lone in ((alone[0], second, alone[1]), (alone[1], first, alone[0])):
        at_iou = np.abs(lone.outlines.box_overlaps(other.outlines) - rules.iou) <= _IOU_TIE
        swapped = np.abs(lone.confidence[:, None] - other_lone.confidence) <= score_tolerance
        rivals = lone.outlines.box_overlaps(other_lone.outlines) > (0 if rules.nms == "soft-gaussian" else rules.iou)
        one_cell = np.abs(lone.xyxy[:, None] - other_lone.xyxy).max(axis=2) <= box_tolerance  # whose classes tie
        swapped &= rivals | one_cell
        tied_scores += list(lone.confidence[at_iou.any(axis=1) | swapped.any(axis=1)])
    floor = max(tied_scores) + score_tolerance
    return alone[0][alone[0].confidence > floor], alone[1][alone[1].confidence > floor]


def has_counterpart(boxes: Detections, others: Detections, min_iou: float = 0.5) -> NDArray[np.bool_]:
    """For each box, whether the others hold one of its class in about its place."""
    overlapping = boxes.outlines.overlaps(others.outlines) >= min_iou
    identical = (boxes.xyxy[:, None] == others.xyxy).all(axis=2)  # a box clipped flat has no IoU
    if boxes.outlines.masks():
        is_tiny = np.maximum(boxes.area[:, None], others.area) < _TINY_MASK
        identical |= is_tiny & (pairwise_iou(boxes.xyxy, others.xyxy) >= min_iou)
    return np.asarray(((overlapping | identical) & (boxes.class_id[:, None] == others.class_id)).any(axis=1))
