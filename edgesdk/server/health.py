"""Whether parts are being inspected."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

_SEVERAL, _GRACE_SECONDS, _RECENT_SECONDS = 3, 2, 5
# A station that holds its frames back while the status is 503 must get a chance to send a good one.
_FAILING_SECONDS = 60


class Problem(NamedTuple):
    message: str
    is_failing: bool = False
    """No part is being inspected there."""


Checks = Mapping[str, Callable[[], Problem | None]]


def problems_of(checks: Checks) -> dict[str, Problem]:
    return {topic: problem for topic, check in checks.items() if (problem := check())}


def status_of(problems: Iterable[Problem]) -> str:
    failing = [problem.is_failing for problem in problems]
    return "failing" if any(failing) else "degraded" if failing else "ok"


class Misses:
    """The frames of one model that were not inspected. One among good ones is no problem of the line."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._times: deque[float] = deque(maxlen=_SEVERAL)
        self._in_a_row, self._since, self._cause = 0, 0.0, ""

    def add(self, cause: str, count: int = 1) -> None:
        with self._lock:
            self._times.extend([self._clock()] * min(count, _SEVERAL))
            self._since = self._since if self._in_a_row else self._times[-1]
            self._in_a_row, self._cause = self._in_a_row + count, cause

    def end_run(self) -> None:
        with self._lock:
            self._in_a_row = 0

    def problem(self) -> Problem | None:
        with self._lock:
            now, count = self._clock(), self._in_a_row
            if count and now - self._since > _GRACE_SECONDS:
                frames = f"{count} frames were" if count > 1 else "frame was"
                is_failing = count >= _SEVERAL and now - self._times[-1] < _FAILING_SECONDS
                return Problem(f"The last {frames} not inspected. {self._cause}", is_failing)
            if len(self._times) == _SEVERAL and now - self._times[0] < _RECENT_SECONDS:
                return Problem(f"Some frames are not being inspected. {self._cause}")
            return None
