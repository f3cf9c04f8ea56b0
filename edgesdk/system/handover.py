"""Replacing something that other threads are using, without making them wait."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Handover(Generic[Item]):
    """Lends the current item. One that was replaced is closed when its last user gives it back.

    It blocks on no lock, so a signal handler may call it.
    """

    def __init__(self, item: Item, close: Callable[[Item], None]) -> None:
        self._close, self._current = close, _Lent(item)

    @property
    def current(self) -> Item:
        return self._current.item

    @contextlib.contextmanager
    def lend(self) -> Iterator[Item]:
        while True:
            lent = self._current
            lent.users.append(None)
            try:
                if lent is self._current:  # or else it may have been closed before this thread was counted
                    yield lent.item
                    return
            finally:
                lent.users.pop()
                self._close_if_unused(lent)

    def replace(self, item: Item) -> None:
        old, self._current = self._current, _Lent(item)
        self._close_if_unused(old)

    def _close_if_unused(self, lent: "_Lent[Item]") -> None:
        if lent is not self._current and not lent.users and lent.closing.acquire(blocking=False):
            self._close(lent.item)


class _Lent(Generic[Item]):
    def __init__(self, item: Item) -> None:
        self.item, self.closing = item, threading.Lock()
        self.users: list[None] = []  # a list, since append and pop are atomic
