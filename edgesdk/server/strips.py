"""The strips that callers have open, each known by its model and its part."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Any

from edgesdk.images.frame import Frame
from edgesdk.inference.strip.parts import LostRows, StripPart
from edgesdk.inference.strip.reading import Strip
from edgesdk.server.activity import Activity
from edgesdk.server.models import Model
from edgesdk.server.refusals import Refusal, reply_for
from edgesdk.server.verdicts import verdict_of

_MOST_STRIPS, _ABANDONED_SECONDS = 32, 60

Reply = dict[str, Any]
_Key = tuple[Model, str | None]


@dataclasses.dataclass
class _Open:
    strip: Strip
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    used: float = dataclasses.field(default_factory=time.monotonic)


class Strips:
    """Each starts at row 0. So if its first chunks were lost, or the server has forgotten it, that shows as a gap."""

    def __init__(self, activity: Activity) -> None:
        self._activity, self._lock = activity, threading.Lock()
        self._open: dict[_Key, _Open] = {}

    def add(self, key: _Key, first_row: int, chunk: Frame, bundle_id: str | None) -> Reply:
        start, model = time.perf_counter(), key[0]
        self._begin_if_new(key)
        with self._using(key) as strip:
            if first_row < strip.next_row:
                raise Refusal(
                    "repeated_rows",
                    f"This chunk starts at row {first_row}, but the strip has reached row {strip.next_row}. "
                    "For a new strip, name another part or end this one.",
                )
            parts = strip.add(LostRows(first_row - strip.next_row)) if first_row > strip.next_row else []
            try:
                parts += strip.add(chunk)
            finally:
                reply = self._recorded(key, strip, parts, start)
        try:
            model.demand(bundle_id)  # it may have been swapped meanwhile
        except Refusal as refusal:
            reply |= reply_for(refusal)
        return reply

    def still_open(self, key: _Key) -> Reply:
        with self._using(key) as strip:
            return _reply(strip, [part] if (part := strip.still_open()) else [])

    def end(self, key: _Key, goes_on: bool = False) -> Reply:
        start = time.perf_counter()
        with self._using(key) as strip:
            with self._lock:
                del self._open[key]
            return self._recorded(key, strip, strip.end(goes_on), start)

    def break_off(self, keys: list[_Key] | None = None) -> None:
        """By default all. Their callers get no answer, but their last defects are counted and kept."""
        for key in list(self._open) if keys is None else keys:
            with contextlib.suppress(Refusal):
                self.end(key, goes_on=True)

    def _begin_if_new(self, key: _Key) -> None:
        with self._lock:
            if key in self._open:
                return
            longest_unused = sorted(self._open, key=lambda each: self._open[each].used)
            spare = longest_unused[:1] if len(self._open) >= _MOST_STRIPS else []
            if spare and time.monotonic() - self._open[spare[0]].used < _ABANDONED_SECONDS:
                raise Refusal("busy", f"{_MOST_STRIPS} strips are open already. End each with POST /strip/end.")
            self._open[key] = _Open(key[0].detector.open_strip())
        self.break_off(spare)

    @contextlib.contextmanager
    def _using(self, key: _Key) -> Iterator[Strip]:
        if entry := self._open.get(key):
            with entry.lock:
                if not entry.strip.has_ended:
                    entry.used = time.monotonic()
                    yield entry.strip
                    return
        raise Refusal("not_found", f"The model {key[0].name} has no open strip for the part {key[1]!r}.")

    def _recorded(self, key: _Key, strip: Strip, parts: list[StripPart], start: float) -> Reply:
        for part in parts:
            self._activity.record(verdict_of(part, *key, time.perf_counter() - start))
        return _reply(strip, parts)


def _reply(strip: Strip, parts: list[StripPart]) -> Reply:
    """Any gap makes it a refusal, which still holds the parts."""
    listed = [
        {"first_row": part.first_row, "rows": part.rows}
        | (reply_for(part.error) if part.error else part.detections.to_dict())
        for part in parts
    ]
    refusal = next((reply_for(part.error) for part in parts if part.error), {})
    return {**refusal, "next_row": strip.next_row, "settled_row": strip.settled_row, "parts": listed}
