"""What a count of errors proves, with 95% confidence. Every bound is one-sided."""

import bisect
import math

import numpy as np
from numpy.typing import ArrayLike

_RISK = 0.05
_NORMAL_QUANTILE = 1.645
_MOST_TRIALS = 10**12


def proves(errors: int, total: int, limit: float) -> bool:
    """Whether Clopper and Pearson's upper bound for the share of errors is within the limit."""
    if limit >= 1:
        return True
    if limit <= 0 or errors >= total:
        return False
    # The chance of so few errors, if their true share were the limit.
    counts = np.arange(errors + 1)
    log_ways = np.append(0, np.cumsum(np.log((total - counts[:-1]) / counts[1:])))
    chance = np.exp(log_ways + counts * math.log(limit) + (total - counts) * math.log1p(-limit)).sum()
    return bool(chance <= _RISK)


def upper_bound(errors: int, total: int) -> float:
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if proves(errors, total, middle) else (middle, high)
    return high


def most_errors(total: int, limit: float) -> int:
    """How many errors still prove the limit. It is -1 if the total is too small even with none."""
    return bisect.bisect_left(range(total + 1), True, key=lambda errors: not proves(errors, total, limit)) - 1


def more_trials(errors: int, total: int, limit: float) -> int | None:
    """How many more, all of them right, would prove the limit. None if no number would."""
    more = bisect.bisect_left(range(_MOST_TRIALS + 1), True, key=lambda more: proves(errors, total + more, limit))
    return more if more <= _MOST_TRIALS else None


def rises_clearly(before: ArrayLike, after: ArrayLike, allowed: float) -> bool:
    """Whether the errors on the same frames rise by more than `allowed` in all, and by more than chance explains.

    There is a count for each frame. For counts of 0 and 1 this is McNemar's test.
    """
    changes = np.asarray(after, np.float64) - np.asarray(before, np.float64)
    return bool(changes.sum() > max(allowed, _NORMAL_QUANTILE * math.sqrt(np.square(changes).sum())))
