"""The threads on which all models inspect, and the queue before them."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from edgesdk.server.health import Problem
from edgesdk.server.refusals import Refusal

Result = TypeVar("Result")

_STUCK_SECONDS, _STUCK_FACTOR = 5, 3


class Workers:
    def __init__(self, threads: int, queue: int) -> None:
        self._pool, self._queue = ThreadPoolExecutor(threads, "edgesdk"), queue
        self._admitted = self.jobs = 0
        self._busy_since: dict[int, float] = {}
        self._usual_seconds = 0.0

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self._admitted >= self._queue:
            raise Refusal("busy", f"{self._queue} requests are waiting already (--max-queue). Try again.")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def run(self, job: Callable[[], Result]) -> Result:
        self.jobs += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, self._timed, job)
        finally:
            self.jobs -= 1

    def problem(self) -> Problem | None:
        now = time.monotonic()
        seconds = now - min(self._busy_since.copy().values(), default=now)
        if seconds > max(_STUCK_SECONDS, _STUCK_FACTOR * self._usual_seconds):
            return Problem(f"One frame has taken {seconds:.0f} s so far. The back end may hang.", is_failing=True)
        return None

    def close(self) -> None:
        self._pool.shutdown()

    def _timed(self, job: Callable[[], Result]) -> Result:
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            return job()
        finally:
            seconds = time.monotonic() - self._busy_since.pop(threading.get_ident())
            self._usual_seconds = max(seconds, 0.99 * self._usual_seconds)  # the slowest of the last frames
