"""From the chunks of a strip to its parts. A lost chunk, another width or another bundle ends a stretch."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from edgesdk.errors import EdgeSDKError, FrameError, InferenceError, OptionError
from edgesdk.images.frame import Frame, FrameLike
from edgesdk.inference.inspector import Inspector
from edgesdk.inference.strip.parts import LostRows, LostRowsError, StripPart
from edgesdk.inference.strip.stretch import Stretch
from edgesdk.options import Count, checked
from edgesdk.system.handover import Handover

Chunk = FrameLike | LostRows | None


class Strip:
    """One strip that is being inspected, for one thread at a time. `Detector.open_strip` makes it."""

    def __init__(
        self,
        inspectors: Handover[Inspector],
        read: Callable[[FrameLike], Frame],
        overrides: Mapping[str, Any],
        first_row: int,
        max_length: int | None,
    ) -> None:
        self._inspectors, self._read, self._overrides, self._max_length = inspectors, read, overrides, max_length
        self.next_row, self.has_ended = first_row, False
        self._usual_rows = 0
        self._stretch: Stretch | None = None
        self._kept = contextlib.ExitStack()

    @property
    def settled_row(self) -> int:
        """Every defect that begins before this row has been given."""
        return self._stretch.first_held_row if self._stretch else self.next_row

    def add(self, chunk: Chunk) -> list[StripPart]:
        """The parts that this chunk completes. If the network fails, one of them has the `error`."""
        return list(self._add(chunk))

    def still_open(self) -> StripPart | None:
        """The defects after `settled_row`, as if the strip broke off here. None if all rows are settled.

        The strip is left as it is, so each of them comes again when it is complete.
        """
        with self._inspectors.lend():
            return self._stretch.preview() if self._stretch else None

    def end(self, goes_on: bool = False) -> list[StripPart]:
        """The last parts. With `goes_on` the material does not end here, so what touches the last row is continuing."""
        self.has_ended = True
        return list(self._end_stretch(goes_on))

    def parts_of(self, chunks: Iterable[Chunk]) -> Generator[StripPart, None, None]:
        """The whole strip. A failure of the network ends it."""
        try:
            for part in self._all_parts(iter(chunks)):
                if isinstance(part.error, InferenceError):
                    raise part.error
                yield part
        finally:
            self.has_ended = True
            self._forget_stretch()

    def _all_parts(self, chunks: Iterator[Chunk]) -> Iterator[StripPart]:
        while True:
            try:
                chunk = next(chunks)
            except StopIteration:
                break
            except Exception:  # the defects that were seen before the camera failed must not be lost
                yield from self.end(goes_on=True)
                raise
            yield from self._add(chunk)
        yield from self.end()

    def _add(self, chunk: Chunk) -> Iterator[StripPart]:
        if self.has_ended:
            raise OptionError("This strip has ended. Open a new one.")
        if isinstance(chunk, np.ndarray) and chunk.ndim > 1 and not len(chunk):
            return  # the line stood still
        row, (frame, rows, error) = self.next_row, self._admitted(chunk)
        if error or frame is None:
            yield from self._end_stretch(goes_on=True)
            self.next_row += rows
            yield self._gap(row, rows, error or LostRowsError("The chunk was lost."), frame and frame.copy())
            return
        if self._stretch and (
            self._stretch.inspector is not self._inspectors.current or not self._stretch.takes(frame)
        ):
            yield from self._end_stretch(goes_on=True)
        if self._stretch is None:
            inspector = self._kept.enter_context(self._inspectors.keep())
            self._stretch = Stretch(inspector, inspector.call(self._overrides), row, frame.size, self._max_length)
        self.next_row, self._usual_rows = row + rows, rows
        yield from self._computed(self._stretch, self._stretch.add(frame))

    def _admitted(self, chunk: Chunk) -> tuple[Frame | None, int, FrameError | None]:
        """The frame, its height, and why it is refused. One that cannot be read is taken to be as high as the last."""
        if isinstance(chunk, LostRows):
            return None, checked("LostRows", chunk.rows, Count), None
        frame, error = None, None
        try:
            if chunk is not None:
                frame = self._read(chunk)
                self._inspectors.current.views.admit(frame, is_chunk=True)
        except FrameError as refusal:
            error = refusal.with_traceback(None)
        return frame, frame.size[1] if frame else self._usual_rows, error

    def _gap(self, row: int, rows: int, error: EdgeSDKError, frame: Frame | None) -> StripPart:
        reason = type(error)(f"From row {row} on, {rows or 'an unknown number of'} rows were not inspected. {error}")
        return StripPart(row, rows, self._inspectors.current.bundle.id, frame, reason)

    def _end_stretch(self, goes_on: bool) -> Iterator[StripPart]:
        if self._stretch:
            yield from self._computed(self._stretch, self._stretch.finish(goes_on))
        self._forget_stretch()

    def _forget_stretch(self) -> None:
        self._stretch = None
        self._kept.close()

    def _computed(self, stretch: Stretch, parts: Iterator[StripPart]) -> Iterator[StripPart]:
        """`close` waits while a part is computed, not while the caller has it. If the network fails, none is lost."""
        try:
            while True:
                with self._inspectors.lend():
                    part = next(parts, None)
                if part is None:
                    return
                yield part
        except InferenceError as error:
            row, frame = stretch.unseen_rows()
            try:
                with self._inspectors.lend():
                    seen = list(stretch.give_up())
            finally:
                self._forget_stretch()
            yield from seen
            yield self._gap(row, self.next_row - row, error, frame)
