"""Narrowing a network step by step, for as long as it holds the budget on the frames that choose."""

import logging
import math
from collections.abc import Callable
from time import monotonic

from edgesdk.converters.pruning.pruner import Candidate, Pruner

logger = logging.getLogger(__name__)

# Each step divides the work by this much. A step that fails is followed by the next in the row.
_STEPS = (2, 1.4, 1.15)
# A network with this share of the gain of one that failed would fail too.
_NEARLY = 0.93
_STEP_WITH_TRAINING = 1.15
# The first spell of training takes this share of the time that is left, and each further one twice as long.
_FIRST_SPELL = 0.15
# More rounds of refitting gain less than distilling does.
_MOST_ROUNDS = 6


class Descent:
    def __init__(self, pruner: Pruner, holds: Callable[[Candidate], bool], seconds: float) -> None:
        self._pruner, self._holds, self._deadline = pruner, holds, monotonic() + seconds
        self._held = [pruner.whole]
        self._seconds_to_narrow = self._seconds_to_check = 0.0

    def run(self) -> list[Candidate]:
        """The networks that hold the budget, from the widest to the narrowest. Untrained ones are tried first."""
        failed, too_far = None, math.inf
        for step in _STEPS:
            while self._held[-1].gain * step < too_far and (candidate := self._narrowed(step)):
                if not self._check(candidate):
                    failed, too_far = candidate, _NEARLY * candidate.gain
        while candidate := failed or self._narrowed(_STEP_WITH_TRAINING):
            if not ((not failed and self._check(candidate)) or self._train_until_it_holds(candidate)):
                break
            failed = None
        return self._held[1:]

    def _seconds_left(self) -> float:
        return self._deadline - monotonic() - self._seconds_to_check

    def _narrowed(self, step: float) -> Candidate | None:
        """None if there is no time or no channel left. The first step is taken in any case."""
        if self._seconds_to_narrow and self._seconds_to_narrow > self._seconds_left():
            return None
        last, start = self._held[-1], monotonic()
        logger.info("Choosing channels for %.1f times less work, and fitting the layers again.", last.gain * step)
        candidate = self._pruner.narrowed(last, 1 / step)
        self._seconds_to_narrow = monotonic() - start
        return candidate

    def _check(self, candidate: Candidate) -> bool:
        start = monotonic()
        if holds := self._holds(candidate):
            self._held.append(candidate)
        self._seconds_to_check = monotonic() - start
        return holds

    def _train_until_it_holds(self, candidate: Candidate) -> bool:
        seconds = max(_FIRST_SPELL * self._seconds_left(), 4 * self._seconds_to_check)
        while (left := self._seconds_left()) > 2 * self._seconds_to_check:
            if not _can_be_refitted(candidate) and _can_be_refitted(self._held[-1]):
                # Distilling may take all the time that is left, and then this one goes to the gate.
                self._held[-1] = _refitted(self._pruner, self._held[-1], left / 2)
                left = self._seconds_left()
            candidate = trained(self._pruner, candidate, seconds if 2 * seconds < left else left)
            if self._check(candidate):
                return True
            seconds *= 2
        return False


def trained(pruner: Pruner, candidate: Candidate, seconds: float) -> Candidate:
    """After more rounds of refitting or, if it has had them all, after distilling."""
    if _can_be_refitted(candidate):
        return _refitted(pruner, candidate, seconds)
    logger.info("Distilling from the source model for %d s, on the %s.", seconds, pruner.processor)
    return pruner.distilled(candidate, seconds)


def _can_be_refitted(candidate: Candidate) -> bool:
    return 0 < candidate.rounds < _MOST_ROUNDS


def _refitted(pruner: Pruner, candidate: Candidate, seconds: float) -> Candidate:
    deadline, needed = monotonic() + seconds, 0.0
    while _can_be_refitted(candidate) and (start := monotonic()) + needed < deadline:
        logger.info("Fitting the layers on other pictures: round %d.", candidate.rounds + 1)
        candidate = pruner.refitted(candidate)
        needed = monotonic() - start
    return candidate
