"""The gate: what INT8 costs against the float model, and whether that is within the budget."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle.findings import CLASS_BOXES, ClassDrop, Drop, Gate, Pruning
from edgesdk.bundle.sign_off import Targets
from edgesdk.datasets import LabelledSet
from edgesdk.errors import DatasetError
from edgesdk.evaluation.acceptance import accept
from edgesdk.evaluation.changes import CLASS_DROP
from edgesdk.evaluation.curves import Scored
from edgesdk.evaluation.parts import clearly_worse, judge_parts


def check_enough_boxes(labelled: LabelledSet, max_drop: float, change: str = "INT8") -> None:
    """One box must weigh no more than half the budget."""
    boxes, needed = sum(int((~sample.crowd).sum()) for sample in labelled.samples), math.ceil(2 / max_drop - 1e-9)
    if boxes < needed:
        raise DatasetError(
            f"Too few boxes to judge {change}: the {len(labelled.samples)} frames set aside for the gate hold {boxes}, "
            f"and a budget of {max_drop:g} needs at least {needed}. Give more frames with defects in --data."
        )


def judge(before: Scored, after: Scored, max_drop: float, margin: float | None, pruning: Pruning | None = None) -> Gate:
    """What `pruning` has already cost the model of `before` counts against the same budget."""

    def drops(classes: slice) -> tuple[Drop, Drop]:
        map50 = drop_between(before.map50(classes), after.map50(classes))
        return map50, drop_between(before.recall(classes), after.recall(classes))

    map50, recall = drops(slice(None))
    classes = [
        ClassDrop(name, int(boxes), *drops(slice(index, index + 1)))
        for index, (name, boxes) in enumerate(zip(before.labelled.names, before.boxes[0], strict=True))
        if boxes
    ]
    spent, failures = _spent_by(pruning) if pruning else {}, []
    for figure, drop, limit in limited_drops(map50, recall, classes, max_drop):
        if drop.fall + spent.get(figure, 0) > limit + 1e-9:
            reference = " together with pruning" if figure in spent else ""
            failures.append(
                f"{figure} drops from {drop.before:.3f} to {drop.after:.3f}, by more than {limit:g}{reference}"
            )
    if margin is None:  # only labels say which parts are good
        failures += worse_parts(before, after, max_drop)
    return Gate(
        failures=failures,
        max_drop=max_drop,
        thresholds=[round(conf, 6) for conf in before.thresholds.tolist()],
        frames=len(before.labelled.samples),
        boxes=int(before.boxes[0].sum()),
        margin=margin,
        map50=map50,
        recall=recall,
        classes=classes,
    )


def worse_parts(before: Scored, after: Scored, max_drop: float) -> list[str]:
    samples = before.labelled.samples
    return clearly_worse(judge_parts(before.working, samples), judge_parts(after.working, samples), max_drop)


def limited_drops(
    map50: Drop, recall: Drop, classes: Sequence[ClassDrop], max_drop: float
) -> Iterator[tuple[str, Drop, float]]:
    """Each figure that is judged, with its limit."""
    yield "mAP50", map50, max_drop
    yield "recall at the working threshold", recall, max_drop
    for one in classes:
        if one.boxes >= CLASS_BOXES:
            yield f"AP50 of {one.name}", one.map50, max(CLASS_DROP, max_drop)
            yield f"recall of {one.name}", one.recall, max(CLASS_DROP, max_drop)


def _spent_by(pruning: Pruning) -> dict[str, float]:
    """A gain by pruning counts only on the frames and at the settings that showed it."""
    gate = pruning.gates[0].plain
    falls = {name: drop.fall for name, drop, _ in limited_drops(gate.map50, gate.recall, gate.classes, gate.max_drop)}
    return falls if pruning.is_current else {name: max(fall, 0) for name, fall in falls.items()}


def lost_targets(before: Scored, after: Scored, targets: Targets) -> list[str]:
    """The targets that the float model meets on the gate's frames, and the changed one does not."""
    if not targets:
        return []
    old, new = (accept(targets, side.working, side.labelled, None).checks for side in (before, after))
    return [
        f"it misses a target ({check.describe().rstrip('.')})"
        for earlier, check in zip(old, new, strict=True)
        if check.outcome == "failed" and earlier.outcome != "failed"
    ]


def drop_between(before: NDArray[np.float64], after: NDArray[np.float64]) -> Drop:
    low, high = np.percentile(before - after, [2.5, 97.5]).tolist()
    return Drop(float(before[0]), float(after[0]), low, high)
