"""Choosing thresholds for the targets, with a margin that holds on new frames.

The margin is that of a sign-off: here the thresholds make so few errors that the 95% bound is within each target. So
they hold the target on new frames of the same kind 19 times in 20. Without that much evidence, no threshold rises.
"""

import functools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edgesdk.bundle.findings import TradeOff, WorkingPoint
from edgesdk.bundle.sign_off import Targets
from edgesdk.bundle.summary import trade_off_rows
from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import VerificationError
from edgesdk.evaluation.acceptance import Acceptance, Check, accept
from edgesdk.evaluation.bounds import most_errors, proves, upper_bound
from edgesdk.evaluation.counting import over_thresholds, scorable
from edgesdk.evaluation.curves import Ranking, rank_by_class
from edgesdk.evaluation.parts import (
    LEAST_CONF,
    SHIFTS,
    as_written,
    best_points,
    judge_parts,
    shifted,
    working_points,
)
from edgesdk.evaluation.scores import inspect_images
from edgesdk.system.arrays import Floats
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.progress import logged_progress

logger = logging.getLogger(__name__)

_LEAST_EVIDENCE = 10
"""However loose the target, a threshold does not rise on fewer defects of its class."""
_MOST_ROUNDS, _LOWERING = 8, 0.7
_SHOWN_POINTS = 2
"""On each side of the chosen one."""


class Suggestion(Struct, frozen=True):
    """A class's threshold for its recall target. The figures are None where it cannot be reached."""

    name: str
    conf: float | None = None
    recall: float | None = None
    precision: float | None = None


class _Range(NamedTuple):
    """For one class."""

    start: float
    highest: float


def tune(
    detector: Detector, labelled: LabelledSet, targets: Targets, is_fixed: NDArray[np.bool_]
) -> tuple[list[float], TradeOff]:
    """The thresholds for a detector's classes, confirmed by a run at them. Those that are fixed stay as they are."""
    labelled, own = scorable(labelled, detector), detector.thresholds
    step = logged_progress("Choosing thresholds", len(labelled.samples))
    every = inspect_images(detector, labelled.samples, step).every
    chosen = choose_thresholds(every, labelled, targets, own, is_fixed)
    planned = accept(targets, over_thresholds(every, chosen), labelled, None)

    # Tiles and merging join other boxes at another threshold, so what counts is a run at these very thresholds.
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        predict = functools.partial(detector.predict, conf=as_written(chosen), bulk=True)
        results = list(ordered_map(predict, [sample.image for sample in labelled.samples], detector.workers))
        acceptance = accept(targets, results, labelled, None)
        is_short = _short_classes(planned, acceptance, detector.names) & ~is_fixed & (chosen > LEAST_CONF)
        if not is_short.any() or not rounds_left:
            break
        chosen = np.where(is_short, np.round(chosen * _LOWERING, 3).clip(LEAST_CONF), chosen).astype(np.float32)

    score = judge_parts(results, labelled.samples).score
    point = WorkingPoint(as_written(chosen), score.bad_let_through, score.good_rejected)
    trade_off = TradeOff(score.bad, score.good, point, _other_points(every, labelled, chosen, point))
    if acceptance.failures:
        table = "".join(f"\n  {text}" for _, text in trade_off_rows(trade_off))
        raise VerificationError(
            f"No thresholds meet the targets on these frames. {' '.join(acceptance.failures)} A threshold rises only "
            f"where enough bad parts show that to be safe. Loosen a target, add parts, or give --conf.{table}"
        )
    for warning in (*acceptance.doubts, *filter(None, map(_lack_of_margin, acceptance.checks))):
        logger.warning("%s", warning)
    return point.thresholds, trade_off


def choose_thresholds(
    every: Sequence[Detections], labelled: LabelledSet, targets: Targets, own: Floats, is_fixed: NDArray[np.bool_]
) -> Floats:
    """Each class gets the threshold for its recall. Then all move together, for the escapes and the false rejects.

    If no thresholds meet the targets, these are the ones for recall.
    """
    rankings, bad = rank_by_class(every, labelled), sum(sample.is_bad for sample in labelled.samples)
    if targets.recall:
        _check_reachable(rankings, labelled, targets)
    # A set without classes, or without boxes, says the same about every class of the model.
    classes = range(len(own)) if labelled.has_classes else [0] * len(own)
    is_by_class = labelled.has_classes and len(own) > 1
    # Without a target for false rejects, no margin is worth more than half of the good parts.
    good = len(every) - bad
    half = good / 2 if targets.max_false_rejects is None else good
    for has_margin, most_rejects in ((True, half), (False, half), (False, good)):
        ranges = []
        for index, conf, stays in zip(classes, as_written(own), is_fixed, strict=True):
            ranking, recall = rankings[index], targets.recall_of(labelled.names[index])
            if stays:
                ranges.append(_Range(conf, conf))
            elif recall and ranking.boxes:
                ranges.append(_range_for_recall(ranking, recall, conf, has_margin))
            else:
                evidence = ranking.boxes if is_by_class else bad
                may_rise = not recall and _is_enough(evidence, targets.max_escapes)
                ranges.append(_Range(conf, 1 if may_rise else conf))
        start, highest = np.array(ranges, np.float32).T
        rows = np.where(is_fixed, own, np.minimum(shifted(start), highest))
        points = working_points(every, labelled.samples, rows)
        best = _best_shift(points, np.asarray((rows > own).any(axis=1)), targets, bad, good, most_rejects)
        if best is not None:
            return np.asarray(rows[best])
    return np.asarray(start)


def suggest_thresholds(
    every: Sequence[Detections], labelled: LabelledSet, targets: Targets, own: Floats
) -> list[Suggestion]:
    """What `configure` would choose for the recall alone, for each class that has boxes and a target."""
    suggestions = []
    for name, ranking, conf in zip(labelled.names, rank_by_class(every, labelled), as_written(own), strict=False):
        if ranking.boxes and (recall := targets.recall_of(name)):
            if ranking.threshold_for(recall) is None:
                suggestions.append(Suggestion(name))
                continue
            conf = _range_for_recall(ranking, recall, conf, has_margin=True).start
            hits = ranking.hits[ranking.scores > np.float32(conf)]
            suggestions.append(Suggestion(name, conf, float(hits.sum() / ranking.boxes), float(hits.mean())))
    return suggestions


def _range_for_recall(ranking: Ranking, recall: float, own: float, has_margin: bool) -> _Range:
    needed = ranking.boxes - max(most_errors(ranking.boxes, 1 - recall), 0)
    # A margin that is out of reach is not worth the false alarms of coming close to it.
    has_margin = has_margin and needed <= int(ranking.hits.sum())
    highest = ranking.threshold_for(needed / ranking.boxes if has_margin else recall)
    assert highest is not None
    if not (has_margin and _is_enough(ranking.boxes, 1 - recall)):
        return _Range(min(highest, own), min(highest, own))
    # It rises only as far as that removes false alarms. The rest is more margin, for free.
    alarms = ranking.scores[~ranking.hits & (ranking.scores <= np.float32(highest))]
    return _Range(min(highest, max(own, math.ceil(float(alarms.max(initial=0)) * 1000) / 1000)), highest)


def _is_enough(evidence: int, limit: float | None) -> bool:
    return evidence >= _LEAST_EVIDENCE and (limit is None or proves(0, evidence, limit))


def _best_shift(
    points: Sequence[WorkingPoint], rises: NDArray[np.bool_], targets: Targets, bad: int, good: int, most_rejects: float
) -> int | None:
    """The index of the point that suits the targets best. None if each is beyond one."""
    escapes, rejects = np.array([(point.escapes, point.false_rejects) for point in points]).T
    is_possible, costs = rejects <= most_rejects, []
    for errors, total, limit in ((escapes, bad, targets.max_escapes), (rejects, good, targets.max_false_rejects)):
        if limit is not None and limit < 1 and total:
            is_possible &= errors <= limit * total + 1e-9
            bounds = {count: upper_bound(count, total) for count in set(errors[is_possible].tolist())}
            costs.append(np.array([bounds.get(count, 1) for count in errors.tolist()]) / max(limit, 1e-9))
    if targets.max_escapes is not None:
        # The margin for escapes comes first. It is given up only to meet another target, and then nothing rises.
        has_margin = escapes <= most_errors(bad, targets.max_escapes)
        is_possible &= has_margin if (is_possible & has_margin).any() else ~rises
    if not is_possible.any():
        return None
    if len(costs) == 2:
        # Both bounds are as far within their targets as they can be, in the middle of the range that gives that.
        best = _least(is_possible, np.maximum(*costs), np.minimum(*costs))
        return int(best[len(best) // 2])
    # With one target, the thresholds move no further than its margin needs, or than removes false rejects.
    shortfall = [np.maximum(cost, 1) for cost in costs]
    savings = [rejects] if costs and targets.max_escapes is not None else []
    return int(_least(is_possible, *shortfall, *savings, np.abs(SHIFTS))[0])


def _least(is_possible: NDArray[np.bool_], *costs: NDArray[np.float64]) -> NDArray[np.intp]:
    """The indices with the least first cost, and among those with the least second one, and so on."""
    indices = np.flatnonzero(is_possible)
    for cost in costs:
        indices = indices[cost[indices] == cost[indices].min()]
    return indices


def _check_reachable(rankings: Sequence[Ranking], labelled: LabelledSet, targets: Targets) -> None:
    short: dict[float, list[str]] = {}
    for name, ranking in zip(labelled.names, rankings, strict=True):
        if ranking.boxes and (recall := targets.recall_of(name)) and ranking.threshold_for(recall) is None:
            best = math.floor(ranking.hits.sum() / ranking.boxes * 1000) / 1000
            short.setdefault(recall, []).append(f"{name} reaches {best:.3f} at best")
    if short:
        reasons = (f"No threshold gives a recall of {recall:g}: {', '.join(each)}." for recall, each in short.items())
        raise VerificationError(f"{' '.join(reasons)} Lower --recall, or train with more examples of these classes.")


def _short_classes(planned: Acceptance, reached: Acceptance, names: Sequence[str]) -> NDArray[np.bool_]:
    """Those whose defects the run misses more often than planned, and than the margin allows."""
    is_short = np.zeros(len(names), np.bool_)
    for plan, check in zip(planned.checks, reached.checks, strict=True):
        if check.figure != "false rejects" and check.errors > plan.errors and _lack_of_margin(check):
            is_short |= [name == check.class_name or check.class_name not in names for name in names]
    return is_short


def _lack_of_margin(check: Check) -> str | None:
    if proves(check.errors, check.total, 1 - check.target if check.figure == "recall" else check.target):
        return None
    return f"{check.title}: {check.measured} here. That leaves no margin, so {check.wanted} may not hold on new frames."


def _other_points(
    every: Sequence[Detections], labelled: LabelledSet, chosen: Floats, own: WorkingPoint
) -> list[WorkingPoint]:
    """The best of them that are nearest to the chosen one."""
    points = best_points(working_points(every, labelled.samples, shifted(chosen)))
    others = [each for each in points if (each.escapes, each.false_rejects) != (own.escapes, own.false_rejects)]
    lower, higher = (
        [each for each in others if each.thresholds < own.thresholds],
        [each for each in others if each.thresholds > own.thresholds],
    )
    return lower[-_SHOWN_POINTS:] + higher[:_SHOWN_POINTS]
