"""From the chunks of a strip to its parts. A lost chunk, another width or another bundle ends a stretch."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from edgesdk.errors import FrameError, InferenceError
from edgesdk.images.frame import Frame, FrameLike
from edgesdk.inference.inspector import Inspector
from edgesdk.inference.strip.parts import LostRows, StripPart
from edgesdk.inference.strip.stretch import Stretch
from edgesdk.options import Count, checked
from edgesdk.system.handover import Handover

Chunk = FrameLike | LostRows | None


def inspect_strip(
    chunks: Iterable[Chunk],
    inspectors: Handover[Inspector],
    read: Callable[[FrameLike], Frame],
    overrides: Mapping[str, Any],
    first_row: int,
    max_length: int | None,
) -> Generator[StripPart, None, None]:
    row, usual_rows = first_row, 0
    stretch: Stretch | None = None
    with contextlib.ExitStack() as kept:

        def end_stretch(goes_on: bool) -> Iterator[StripPart]:
            nonlocal stretch
            ended, stretch = stretch, None
            if ended:
                yield from _computed(inspectors, ended, ended.finish(goes_on))
            kept.close()

        source = iter(chunks)
        while True:
            try:
                chunk = next(source)
            except StopIteration:
                break
            except Exception:  # the defects that were seen before the camera failed must not be lost
                yield from end_stretch(goes_on=True)
                raise
            if isinstance(chunk, np.ndarray) and chunk.ndim > 1 and not len(chunk):
                continue  # the line stood still
            frame, rows, error = _read(chunk, read, inspectors.current, usual_rows)
            if stretch and (frame is None or stretch.inspector is not inspectors.current or not stretch.takes(frame)):
                yield from end_stretch(goes_on=True)
            if frame is None:
                length = rows or "an unknown number of"
                reason = type(error)(f"From row {row} on, {length} rows were not inspected. {error}")
                yield StripPart(row, rows, inspectors.current.bundle.id, None, reason)
            else:
                if stretch is None:
                    inspector = kept.enter_context(inspectors.keep())
                    stretch = Stretch(inspector, inspector.call(overrides), row, frame.size, max_length)
                yield from _computed(inspectors, stretch, stretch.add(frame))
                usual_rows = rows
            row += rows
        yield from end_stretch(goes_on=False)


def _computed(inspectors: Handover[Inspector], stretch: Stretch, parts: Iterator[StripPart]) -> Iterator[StripPart]:
    """`close` waits while a part is computed, but not while the caller has it. If the network fails, none is lost."""
    try:
        while True:
            with inspectors.lend():
                part = next(parts, None)
            if part is None:
                return
            yield part
    except InferenceError:
        with inspectors.lend():
            seen = list(stretch.give_up())
        yield from seen
        raise


def _read(
    chunk: Chunk, read: Callable[[FrameLike], Frame], inspector: Inspector, usual_rows: int
) -> tuple[Frame | None, int, FrameError]:
    """The frame, its height, and why there is no frame. One that cannot be read is taken to be as high as the last."""
    rows = checked("LostRows", chunk.rows, Count) if isinstance(chunk, LostRows) else usual_rows
    error = FrameError("The chunk was lost.")
    if chunk is not None and not isinstance(chunk, LostRows):
        try:
            frame = read(chunk)
            rows = frame.size[1]
            inspector.views.admit(frame, is_chunk=True)
            return frame, rows, error
        except FrameError as refusal:
            error = refusal
    return None, rows, error
