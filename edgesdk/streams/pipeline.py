"""Capture, inspection and the caller's own work, side by side, in order and in bounded memory."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from edgesdk.errors import SourceError
from edgesdk.streams.capture import POLL_SECONDS
from edgesdk.streams.feeds import Arrival, Feed
from edgesdk.streams.results import StreamResult
from edgesdk.system.handover import Handover

# How long a stream that ends waits for its reader. A caller's iterable that is blocked cannot be woken.
_READER_SECONDS = 2


class Pipeline:
    """A thread of its own reads the feed, so that a result never waits for the frame after it."""

    def __init__(
        self, inspect: Callable[[Arrival], StreamResult], workers: int, backlog: int | None, owner: Handover[Any]
    ) -> None:
        """With a `backlog`, the feed is live: beyond that many waiting frames, the oldest is dropped."""
        self._inspect, self._backlog, self._owner = inspect, backlog, owner
        # What is in flight ages while the caller works, so a live feed gets no more than overlap needs.
        self._room = 2 if backlog else 2 * workers
        self._pool = ThreadPoolExecutor(workers, "edgesdk")
        self._waiting: deque[Arrival] = deque()
        self._in_flight: deque[Future[StreamResult]] = deque()
        self._changed = threading.Condition()
        self._ending = self._exhausted = False
        self._failure: BaseException | None = None
        self._last_arrival = math.inf

    def stopped(self) -> bool:
        return self._ending or self._owner.is_closed

    def run(self, feed: Feed, deadline: float | None = None) -> Generator[StreamResult, None, None]:
        """The feed's own error comes after the results of the frames before it."""
        self._last_arrival = time.monotonic()
        reader = threading.Thread(target=self._read, args=(feed,), name="edgesdk-reader", daemon=True)
        reader.start()
        try:
            while self._await_frame(deadline or math.inf):
                result = self._in_flight[0].result()
                with self._changed:
                    self._in_flight.popleft()
                    self._dispatch()
                yield result
            if self._failure:
                raise self._failure
        finally:
            with self._changed:
                self._ending = True
                self._waiting.clear()
                self._changed.notify_all()
            self._pool.shutdown(cancel_futures=True)
            reader.join(_READER_SECONDS)

    def _await_frame(self, deadline: float) -> bool:
        with self._changed:
            while True:
                self._owner.check_open()
                if self._in_flight or self._exhausted:
                    return bool(self._in_flight)
                if time.monotonic() - self._last_arrival > deadline:
                    raise SourceError(f"The source gave no frame within the deadline of {deadline:g} s.")
                self._changed.wait(POLL_SECONDS)

    def _read(self, feed: Feed) -> None:
        try:
            with contextlib.closing(feed):
                for arrival in feed:
                    if not self._offer(arrival):
                        break
        except BaseException as error:
            self._failure = error
        with self._changed:
            self._exhausted = True
            self._changed.notify_all()

    def _offer(self, arrival: Arrival) -> bool:
        """Returns whether more are wanted."""
        with self._changed:
            if self.stopped():
                return False
            self._last_arrival = time.monotonic()
            self._waiting.append(arrival)
            self._dispatch()
            if self._backlog is None:
                while self._waiting and not self.stopped():
                    self._changed.wait(POLL_SECONDS)
            elif len(self._waiting) > self._backlog:
                oldest = self._waiting.popleft()
                self._waiting[0] = self._waiting[0].after_dropping(oldest)
            return not self.stopped()

    def _dispatch(self) -> None:
        while self._waiting and len(self._in_flight) < self._room:
            with self._owner.lend():  # a signal handler must not wait here for tiles, which need the pools' lock
                self._in_flight.append(self._pool.submit(self._inspect, self._waiting.popleft()))
            self._changed.notify_all()
