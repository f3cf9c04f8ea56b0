"""The gate: what INT8 costs against the float model, and whether that is within the budget."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgesdk.bundle.findings import ClassDrop, Drop, Gate
from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.errors import DatasetError
from edgesdk.evaluation.changes import CLASS_DROP
from edgesdk.evaluation.curves import Ranking, rank_by_class
from edgesdk.system.arrays import Floats

# A class with this many boxes must not lose more than `CLASS_DROP`.
CLASS_BOXES = 20
_RESAMPLES = 200


def check_enough_boxes(labelled: LabelledSet, max_drop: float) -> None:
    """One box must weigh no more than half the budget."""
    boxes, needed = sum(int((~sample.crowd).sum()) for sample in labelled.samples), math.ceil(2 / max_drop - 1e-9)
    if boxes < needed:
        raise DatasetError(
            f"Too few boxes to judge INT8: the {len(labelled.samples)} frames set aside for the gate hold {boxes}, "
            f"and a budget of {max_drop:g} needs at least {needed}. Give more frames with defects in --data."
        )


class Scored:
    """One model's results on the gate's frames, as they are and under each resampling of the frames."""

    def __init__(
        self, every: Sequence[Detections], working: Sequence[Detections], labelled: LabelledSet, conf: ArrayLike
    ) -> None:
        rankings = rank_by_class(every, labelled)
        at_threshold = rankings if working is every else rank_by_class(working, labelled)
        self.labelled, self.thresholds = labelled, np.broadcast_to(np.asarray(conf, np.float32), len(rankings))
        self.boxes, self.found, self.precision = np.stack(
            [_figures(rankings, at_threshold, self.thresholds, weights) for weights in _weights(len(every))], axis=1
        )


def _weights(frames: int) -> NDArray[np.int64]:
    """The same for both models, so that their difference is paired. The first row is the set as it is."""
    resampled = np.random.default_rng(0).multinomial(frames, np.full(frames, 1 / frames), _RESAMPLES)
    return np.vstack([np.ones(frames, np.int64), resampled])


def _figures(
    rankings: Sequence[Ranking], at_threshold: Sequence[Ranking], thresholds: Floats, weights: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Boxes, boxes found and average precision, by class."""
    return np.array(
        [
            [weights @ ranking.boxes_by_frame for ranking in rankings],
            [ranking.found(conf, weights) for ranking, conf in zip(at_threshold, thresholds, strict=True)],
            [ranking.average_precision(weights) if ranking.boxes else 0 for ranking in rankings],
        ],
        np.float64,
    )


def judge(before: Scored, after: Scored, max_drop: float, margin: float | None) -> Gate:
    def drops(classes: slice) -> tuple[Drop, Drop]:
        boxes = before.boxes[:, classes]
        present = boxes.any(axis=1)
        return (
            _drop(
                *(s.precision[present, classes].sum(axis=1) / (boxes[present] > 0).sum(axis=1) for s in (before, after))
            ),
            _drop(*(s.found[present, classes].sum(axis=1) / boxes[present].sum(axis=1) for s in (before, after))),
        )

    map50, recall = drops(slice(None))
    classes = [
        ClassDrop(name, int(boxes), *drops(slice(index, index + 1)))
        for index, (name, boxes) in enumerate(zip(before.labelled.names, before.boxes[0], strict=True))
        if boxes
    ]
    checks = [("mAP50", map50, max_drop), ("recall at the working threshold", recall, max_drop)]
    for one in classes:
        if one.boxes >= CLASS_BOXES:
            limit = max(CLASS_DROP, max_drop)
            checks += [(f"AP50 of {one.name}", one.map50, limit), (f"recall of {one.name}", one.recall, limit)]
    return Gate(
        failures=[
            f"{figure} drops from {drop.before:.3f} to {drop.after:.3f}, by more than {limit:g}"
            for figure, drop, limit in checks
            if drop.fall > limit + 1e-9
        ],
        max_drop=max_drop,
        thresholds=[round(conf, 6) for conf in before.thresholds.tolist()],
        frames=len(before.labelled.samples),
        boxes=int(before.boxes[0].sum()),
        margin=margin,
        map50=map50,
        recall=recall,
        classes=classes,
    )


def _drop(before: NDArray[np.float64], after: NDArray[np.float64]) -> Drop:
    low, high = np.percentile(before - after, [2.5, 97.5]).tolist()
    return Drop(float(before[0]), float(after[0]), low, high)
