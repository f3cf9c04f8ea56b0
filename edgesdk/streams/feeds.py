"""Each kind of source as a sequence of arrivals."""

import contextlib
import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from edgesdk.errors import DroppedFrameError, FrameError, SourceError
from edgesdk.images.files import has_several_pages, read_pages
from edgesdk.images.frame import Decoded, Frame, FrameLike
from edgesdk.streams.addresses import Address
from edgesdk.streams.capture import POLL_SECONDS, Capture
from edgesdk.streams.messages import Ended, Withheld
from edgesdk.streams.options import StreamOptions
from edgesdk.streams.results import Tagged

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
"""Allowed on top of the timeout for a connection's first frame: a process starts, and FFmpeg waits for a key frame."""
_RETRY_SECONDS = 0.5


class Arrival(NamedTuple):
    """A frame on its way to the detector. The fields are those of `StreamResult`."""

    frame: FrameLike | FrameError
    index: int  # type: ignore[assignment]
    source: str = ""
    tag: Any = None
    dropped: int = 0
    gap: float = 0.0
    fps: float | None = None
    page: int | None = None

    def after_dropping(self, earlier: "Arrival") -> "Arrival":
        return self._replace(dropped=self.dropped + earlier.dropped + 1, gap=self.gap + earlier.gap)


Feed = Generator[Arrival, None, None]


def from_iterable(items: Iterable[FrameLike | Tagged], read: Callable[[FrameLike], Frame]) -> Feed:
    iterator, indices = iter(items), itertools.count()
    try:
        for item in iterator:
            frame, tag = item if isinstance(item, Tagged) else (item, None)
            if not isinstance(frame, str | os.PathLike):
                try:
                    # A camera fills the same buffer again as soon as it is asked for the next frame.
                    taken: Frame | FrameError = read(frame).copy()
                except FrameError as error:
                    taken = error
                yield Arrival(taken, next(indices), tag=tag)
            elif has_several_pages(frame):
                for page, pixels in enumerate(read_pages(frame)):
                    decoded = pixels if isinstance(pixels, FrameError) else Decoded(pixels)
                    yield Arrival(decoded, next(indices), os.fspath(frame), tag, page=page)
            else:
                yield Arrival(frame, next(indices), os.fspath(frame), tag)  # decoded later, by several threads
    finally:
        if isinstance(iterator, Generator):
            iterator.close()


def from_recording(address: Address, options: StreamOptions, stopped: Callable[[], bool]) -> Feed:
    patience = math.inf if address.kind == "video" else options.timeout + _CONNECT_SECONDS
    with contextlib.closing(Capture(address, False, options, stopped)) as capture:
        index = 0
        while True:
            capture.due = time.monotonic() + patience
            frame = capture.read()
            if not isinstance(frame, Frame):
                break
            capture.due = math.inf  # the caller may take as long as it likes
            yield Arrival(Decoded(frame.pixels), index, str(address), fps=capture.fps)
            index += 1
        assert isinstance(frame, Ended)
        if frame.failure:
            reason = "it stalled" if time.monotonic() > capture.due else frame.failure
            place = f" past its first {index} frames" if index else ""
            raise SourceError(f"Cannot read {address}{place}: {reason}.")


def from_camera(
    address: Address, options: StreamOptions, stopped: Callable[[], bool], on_withheld: Callable[[str], None]
) -> Feed:
    """Reconnects, and passes on no frame that is damaged, blank or a repeat. Ends only by an error or when stopped."""
    name, deadline = str(address), options.deadline or math.inf
    previous: Frame | None = None
    index = withheld = 0
    seen, was_away = math.inf, False  # when the last good frame came, and whether the connection has broken since
    while not stopped():
        with contextlib.closing(Capture(address, True, options, stopped)) as capture:
            capture.due = min(time.monotonic() + options.timeout + _CONNECT_SECONDS, seen + deadline)
            flaw = None
            while not isinstance(frame := capture.read(), Ended):
                if flaw := _flaw(frame, previous, options.allow_still):
                    # A camera's first frames are often blank, and nothing is lost.
                    withheld += previous is not None or isinstance(frame, Withheld)
                    on_withheld(flaw)
                    continue
                assert isinstance(frame, Frame)
                now = time.monotonic()
                gap = now - seen if was_away else 0.0
                dropped = max(withheld, round(gap * (capture.fps or 0)) - 1, int(was_away))
                if was_away:
                    logger.warning("%s is back after %.1f s.", name, gap)
                # The caller may draw on the frame that it is given.
                previous = frame if options.allow_still else frame.copy()
                index, withheld, seen, was_away = index + dropped + 1, 0, now, False
                capture.due = now + min(options.timeout, deadline)
                yield Arrival(Decoded(frame.pixels), index - 1, name, None, dropped, gap, capture.fps)
            reason = (flaw or "it sends nothing") if time.monotonic() > capture.due else frame.failure
        if stopped():
            return
        if previous is None:
            raise SourceError(f"Cannot read {name}: {reason}. Check the address and the camera.")
        if options.on_drop == "raise":
            raise DroppedFrameError(f"Lost {name} after frame {index - 1}: {reason}.")
        if not was_away:
            logger.warning("Lost %s: %s. Reconnecting.", name, reason)
        was_away, retry = True, time.monotonic() + _RETRY_SECONDS
        if retry > seen + deadline:
            raise SourceError(f"No good frame from {name} within the deadline of {deadline:g} s: {reason}.")
        while time.monotonic() < retry and not stopped():
            time.sleep(POLL_SECONDS)


def _flaw(frame: Frame | Withheld, previous: Frame | None, allow_still: bool) -> str | None:
    if isinstance(frame, Withheld):
        return frame.reason
    if _same(frame.pixels, np.broadcast_to(frame.pixels[0, 0], frame.pixels.shape)):
        return "its frames are blank"
    if previous is not None and not allow_still and _same(frame.pixels, previous.pixels):
        return "its picture is frozen (if the scene may be that still, set allow_still or --allow-still)"
    return None


def _same(first: Any, second: Any) -> bool:
    """A few samples settle it for nearly every frame."""
    return np.array_equal(first[::31, ::31], second[::31, ::31]) and np.array_equal(first, second)
