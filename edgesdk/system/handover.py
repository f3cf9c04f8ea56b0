"""Replacing and closing something that other threads are using."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from edgesdk.errors import InferenceError

Item = TypeVar("Item")


class Handover(Generic[Item]):
    """Lends the current item, and frees each one once, when it is no longer used.

    It blocks on no lock, so a signal handler may call it. It counts in lists, since their methods are atomic.
    """

    def __init__(self, item: Item, free: Callable[[Item], None]) -> None:
        self._free, self._current, self._process = free, _Held(item), os.getpid()
        self._unfreed = [self._current]
        self._calling_threads: list[int] = []
        self.is_closed = False

    @property
    def current(self) -> Item:
        return self._current.item

    def check_open(self) -> None:
        if self.is_closed:
            raise InferenceError("This detector is closed. Open a new one.")

    @contextlib.contextmanager
    def lend(self) -> Iterator[Item]:
        """For one call, which `close` waits for."""
        thread = threading.get_ident()
        self._calling_threads.append(thread)  # first, so that a `close` that follows the check sees it
        try:
            self.check_open()
            with self.keep() as item:
                yield item
        finally:
            self._calling_threads.remove(thread)
            if self.is_closed and not self._calling_threads:
                self._free_all()

    @contextlib.contextmanager
    def keep(self) -> Iterator[Item]:
        """The item outlasts `replace`, but not `close`. So it may be used only within `lend`."""
        while True:
            held = self._current
            held.users.append(None)
            try:
                if held is self._current:  # or else it may have been freed before this thread was counted
                    yield held.item
                    return
            finally:
                held.users.pop()
                if held is not self._current and not held.users:
                    self._free_once(held)

    def replace(self, item: Item) -> None:
        with self.lend():
            held = _Held(item)
            self._unfreed.append(held)
            self._current = held

    def close(self) -> None:
        """Wait for the calls of other threads. A signal handler may be within a call, whose end then frees all."""
        self.is_closed = True
        # The child of a fork has none of the threads that were calling.
        if self._process == os.getpid() and threading.get_ident() not in self._calling_threads:
            while self._calling_threads:
                time.sleep(0.001)
            self._free_all()

    def _free_all(self) -> None:
        for held in self._unfreed.copy():
            self._free_once(held)

    def _free_once(self, held: "_Held[Item]") -> None:
        try:
            self._unfreed.remove(held)
        except ValueError:
            return
        self._free(held.item)


class _Held(Generic[Item]):
    def __init__(self, item: Item) -> None:
        self.item = item
        self.users: list[None] = []
