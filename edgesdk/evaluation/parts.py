"""Whole parts: which bad ones get through, and which good ones are rejected. One frame is one part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edgesdk.bundle.findings import WorkingPoint
from edgesdk.datasets import Sample
from edgesdk.detections import Detections
from edgesdk.evaluation.bounds import rises_clearly
from edgesdk.evaluation.counting import Refused
from edgesdk.system.arrays import Floats

Flags = NDArray[np.bool_]

LEAST_CONF = 0.001
SHIFTS = np.linspace(-9, 9, 901)
"""The steps by which all thresholds move together, in log odds. The middle one is 0."""


class PartScore(Struct, frozen=True):
    """A bad part has a label or is marked as bad, and a part is rejected if it has any detection."""

    bad: int = 0
    bad_let_through: int = 0
    good: int = 0
    good_rejected: int = 0

    def describe(self) -> str:
        escapes = f"{self.bad_let_through} of {self.bad} bad parts let through"
        return f"{escapes}; {self.good_rejected} of {self.good} good parts rejected"


class Parts(NamedTuple):
    """Each is a column with a row for each part."""

    is_bad: Flags
    is_wrong: Flags

    @property
    def escaped(self) -> Flags:
        return self.is_bad & self.is_wrong

    @property
    def falsely_rejected(self) -> Flags:
        return ~self.is_bad & self.is_wrong

    @property
    def score(self) -> PartScore:
        columns = (self.is_bad, self.escaped, ~self.is_bad, self.falsely_rejected)
        return PartScore(*(int(column.sum()) for column in columns))


def judge_parts(results: Sequence[Detections], samples: Sequence[Sample]) -> Parts:
    """`results` are those at the working thresholds."""
    return _judged(*_bad_and_refused(results, samples), np.array([len(found) > 0 for found in results], np.bool_))


def _bad_and_refused(results: Sequence[Detections], samples: Sequence[Sample]) -> tuple[Flags, Flags]:
    is_bad = np.array([sample.is_bad for sample in samples], np.bool_)
    return is_bad, np.array([isinstance(found, Refused) for found in results], np.bool_)


def _judged(is_bad: Flags, is_refused: Flags, is_rejected: Flags) -> Parts:
    return Parts(is_bad, (is_bad != is_rejected) | is_refused)


def auroc(every: Sequence[Detections], samples: Sequence[Sample]) -> float | None:
    """The chance that a bad part's best score is over a good part's. None unless there are parts of both kinds."""
    is_bad, is_refused = _bad_and_refused(every, samples)
    scores = np.array([found.confidence.max(initial=0) for found in every], np.float64)
    scores[is_refused] = np.where(is_bad, -1, 2)[is_refused]  # wrong at every threshold
    good, bad = np.sort(scores[~is_bad]), scores[is_bad]
    if not (len(good) and len(bad)):
        return None
    return float(np.mean([np.searchsorted(good, bad, "left"), np.searchsorted(good, bad, "right")]) / len(good))


def clearly_worse(before: Parts, after: Parts, allowed: float) -> list[str]:
    """How a change is worse beyond chance, and for more than the `allowed` share of the bad or the good parts."""
    old, new, failures = before.score, after.score, []
    if rises_clearly(before.escaped, after.escaped, allowed * old.bad):
        failures.append(f"escapes rise from {old.bad_let_through} to {new.bad_let_through} of {new.bad} bad parts")
    if rises_clearly(before.falsely_rejected, after.falsely_rejected, allowed * old.good):
        failures.append(f"false rejects rise from {old.good_rejected} to {new.good_rejected} of {new.good} good parts")
    return failures


def shifted(thresholds: Floats) -> Floats:
    """A row of thresholds for each of `SHIFTS`. Those of 0 and 1 do not move."""
    weighted = thresholds * np.exp(SHIFTS)[:, None]
    moved = np.round(weighted / (weighted + 1 - thresholds), 3).clip(LEAST_CONF, 1 - LEAST_CONF)
    stays = (SHIFTS == 0)[:, None] | (thresholds == 0) | (thresholds == 1)
    return np.asarray(np.where(stays, thresholds, moved), np.float32)


def working_points(every: Sequence[Detections], samples: Sequence[Sample], rows: Floats) -> list[WorkingPoint]:
    """The errors at each row of thresholds. `every` must reach down to the lowest of them."""
    best = np.zeros((len(every), rows.shape[1]), np.float32)
    for own, found in zip(best, every, strict=True):
        np.maximum.at(own, found.class_id, found.confidence)
    is_bad, is_refused = _bad_and_refused(every, samples)
    points = []
    for row in rows:
        score = _judged(is_bad, is_refused, np.any(best > row, axis=1)).score
        points.append(WorkingPoint(as_written(row), score.bad_let_through, score.good_rejected))
    return points


def best_points(points: Sequence[WorkingPoint]) -> list[WorkingPoint]:
    """Those that no other beats in both figures, from few escapes to many. Of equal points, the middle one."""
    equal: dict[tuple[int, int], list[WorkingPoint]] = {}
    for point in points:
        equal.setdefault((point.escapes, point.false_rejects), []).append(point)
    best: list[WorkingPoint] = []
    for (_, false_rejects), same in sorted(equal.items()):
        if not best or false_rejects < best[-1].false_rejects:
            best.append(same[len(same) // 2])
    return best


def as_written(thresholds: Floats) -> list[float]:
    """0.3, and not the 0.30000001 that float32 holds."""
    return [float(str(each)) for each in thresholds]
